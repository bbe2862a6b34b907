"""The linear autoencoder in closed form: an affine subspace from the SVD."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from flax import nnx

import aezoo
from aezoo import Batch, Context, Projection, Spec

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
