"""One autoencoder a class. The class that reconstructs a sample best wins."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import jax.numpy as jnp
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec


def _norm(x: Array) -> Array:
    return jnp.linalg.norm(x.reshape(len(x), -1), axis=1)


class Bank(nnx.Module):
    def __init__(self, members: list[Any], relative: bool) -> None:
        self.members, self.relative = nnx.List(members), relative

    def reconstruct_by_class(self, x: Array) -> Array:
        return jnp.stack([member.decode(member.encode(x)) for member in self.members], axis=1)

    def class_scores(self, x: Array) -> Array:
        """Minus the L2 residual under each class's model."""
        residuals = [_norm(x - member.decode(member.encode(x))) for member in self.members]
        scale = jnp.maximum(_norm(x), 1e-12)[:, None] if self.relative else 1.0
        return -jnp.stack(residuals, axis=1) / scale


@dataclass(frozen=True)
class ResidualBank:
    """The residual classifier: each class gets its own model, fitted on its rows alone.

    Attributes:
        member: Any model that encodes, decodes and needs no labels.
        residual: "relative" divides by the sample's norm. That changes no prediction, and makes
            the scores of faint and bold samples comparable.
    """

    model: ClassVar = Bank

    member: aezoo.Recipe = aezoo.model_named("subspace")
    residual: Literal["plain", "relative"] = "plain"

    def __post_init__(self) -> None:
        aezoo.require_roles(self.member, "member", aezoo.Encoder, aezoo.Decoder)
        if aezoo.uses_labels(self.member):
            raise ValueError("member must need no labels, since it sees only one class.")

    def build(self, spec: Spec, rngs: nnx.Rngs) -> Bank:
        members = [self.member.build(replace(spec, classes=0), rngs) for _ in range(spec.classes)]
        return Bank(members, self.residual == "relative")

    def fit(self, data: Batch, ctx: Context) -> Bank:
        return Bank(ctx.fit_by_class(self.member, data), self.residual == "relative")
