"""Classifiers with one independent model a class. The class that reconstructs a sample best wins.

Here are the bank, which takes any autoencoder as its member, and its default member, an affine
subspace. `ridge` is the same rule in closed form, for the wide codes of a pretrained encoder.
`spectra` gives codes of the windows of a series.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Projection, Spec
from aezoo_plugins.residual.ridge import RidgeSubspaces
from aezoo_plugins.residual.spectra import Spectra

_USUAL_RANK = 20


@dataclass(frozen=True)
class Subspace:
    """The affine subspace nearest to the rows, from their singular vectors.

    Attributes:
        rank: Its dimensions. Unset, it is 20, or a third of the features if that is fewer. It is
            capped below the number of features, and at what the rows span.
    """

    model: ClassVar = Projection
    reads_in_batches: ClassVar = True

    rank: aezoo.Count | None = None

    @property
    def search_space(self) -> dict[str, Any]:
        return {"rank": [self.rank, 1, 2, 4, 8, 12, 20, 30, 45, 70]}

    def _rank(self, spec: Spec) -> int:
        return min(self.rank or min(_USUAL_RANK, spec.features // 3), spec.features - 1)

    def build(self, spec: Spec, rngs: nnx.Rngs) -> Projection:
        basis = jnp.zeros((spec.features, self._rank(spec)))
        return Projection(spec, jnp.zeros(spec.features), basis, axes_name="basis")

    def fit(self, data: Batch, ctx: Context) -> Projection:
        rank = self._rank(ctx.spec)
        if self.rank and rank < self.rank:
            aezoo.log.warning(
                "The subspace's rank is capped at %d: %d would cover all %d features.",
                *(rank, self.rank, ctx.spec.features),
            )
        mean, basis, _ = aezoo.principal_axes(data.x, rank)
        return Projection(ctx.spec, mean, basis, axes_name="basis")


def _norm(x: Array) -> Array:
    return jnp.linalg.norm(x.reshape(len(x), -1), axis=1)


class ClassModel(nnx.Module):
    """A class's autoencoder, and a ball that holds the class's training rows."""

    def __init__(self, member: Any, centre: Any, radius: Any) -> None:
        self.member = member
        self.centre, self.radius = nnx.Variable(centre), nnx.Variable(radius)

    @classmethod
    def around(cls, member: Any, rows: Any) -> "ClassModel":
        centre = aezoo.mean_row(rows)
        offsets = ((block - centre).reshape(len(block), -1) for block in aezoo.row_blocks(rows))
        return cls(member, centre, max(np.linalg.norm(each, axis=1).max() for each in offsets))

    def reconstruct(self, x: Array) -> Array:
        return self.member.decode(self.member.encode(x))

    def residual(self, x: Array) -> Array:
        # Flattened first, because XLA vectorises along the last axis, which may be one channel.
        return _norm(x.reshape(len(x), -1) - self.reconstruct(x).reshape(len(x), -1))

    def novelty(self, x: Array) -> Array:
        """A row far out along the class's own axes has no residual, but it leaves the ball."""
        beyond = jnp.maximum(_norm(x - self.centre[None]) - self.radius[...], 0)
        return jnp.log(self.residual(x) ** 2 + beyond**2 + 1e-30)


class Bank(nnx.Module):
    def __init__(self, classes: list[ClassModel], relative: bool) -> None:
        self.classes, self.relative = nnx.List(classes), relative

    def class_scores(self, x: Array) -> Array:
        """Minus the L2 residual under each class's model."""
        residuals = jnp.stack([each.residual(x) for each in self.classes], axis=1)
        return -residuals / (jnp.maximum(_norm(x), 1e-12)[:, None] if self.relative else 1.0)

    def class_novelty(self, x: Array) -> Array:
        return jnp.stack([each.novelty(x) for each in self.classes], axis=1)

    def reconstruct_by_class(self, x: Array) -> Array:
        return jnp.stack([each.reconstruct(x) for each in self.classes], axis=1)

    def class_autoencoder(self, label: int) -> Any:
        return self.classes[label].member

    def select(self, classes: Sequence[int]) -> "Bank":
        return Bank([self.classes[index] for index in classes], self.relative)

    def extend(self, other: "Bank") -> "Bank":
        return Bank([*self.classes, *other.classes], self.relative)


@dataclass(frozen=True)
class ResidualBank:
    """The residual classifier: each class gets its own model, fitted on its rows alone.

    Attributes:
        member: Any model that encodes, decodes and needs no labels.
        residual: "relative" divides by the sample's norm. That changes no prediction, and makes
            the scores of faint and bold samples comparable.
    """

    model: ClassVar = Bank
    reads_in_batches: ClassVar = True

    member: aezoo.Recipe = aezoo.model_named("subspace")
    residual: Literal["plain", "relative"] = "plain"

    def __post_init__(self) -> None:
        aezoo.require_roles(self.member, "member", aezoo.Encoder, aezoo.Decoder)
        if aezoo.uses_labels(self.member):
            raise ValueError("member must need no labels, since it sees only one class.")

    def build(self, spec: Spec, rngs: nnx.Rngs) -> Bank:
        member = self.member.build(replace(spec, classes=0), rngs)
        unfitted = ClassModel(member, jnp.zeros(spec.input_shape), jnp.zeros(()))
        return Bank([nnx.clone(unfitted) for _ in range(spec.classes)], self.residual == "relative")

    def fit(self, data: Batch, ctx: Context) -> Bank:
        members = enumerate(ctx.fit_by_class(self.member, data))
        classes = [ClassModel.around(member, data.x[data.y == label]) for label, member in members]
        return Bank(classes, self.residual == "relative")

    def refit(self, model: Bank, data: Batch, ctx: Context) -> Bank:
        """The classes share nothing, so there is nothing of `model` to keep."""
        return self.fit(data, ctx)


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {
        "residual-bank": ResidualBank,
        "ridge-subspaces": RidgeSubspaces,
        "spectra": Spectra,
        "subspace": Subspace,
    }
