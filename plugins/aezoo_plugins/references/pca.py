"""Principal component analysis."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from flax import nnx

import aezoo
from aezoo import Batch, Context, Projection, Spec


@dataclass(frozen=True)
class Pca:
    """Projection on the leading principal axes. Pictures are decoded back into [0, 1].

    Attributes:
        components: The code's width, at most the number of features.
    """

    model: ClassVar = Projection
    reads_in_batches: ClassVar = True

    components: aezoo.Count = 32

    def _rank(self, spec: Spec) -> int:
        return min(self.components, spec.features)

    def build(self, spec: Spec, rngs: nnx.Rngs) -> Projection:
        axes = jnp.zeros((spec.features, self._rank(spec)))
        return Projection(spec, jnp.zeros(spec.features), axes, clip=spec.bounded)

    def fit(self, data: Batch, ctx: Context) -> Projection:
        mean, axes, _ = aezoo.principal_axes(data.x, self._rank(ctx.spec))
        return Projection(ctx.spec, mean, axes, clip=ctx.spec.bounded)
