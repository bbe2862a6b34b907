"""A variational autoencoder trained on a tighter bound, from several draws of the code."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

from annotated_types import Ge, Le
from flax import nnx
from jax import Array
from jax.nn import logsumexp

import aezoo
from aezoo import Batch, Spec


class ImportanceWeighted(aezoo.VariationalAutoencoder):
    def __init__(self, spec: Spec, recipe: "Iwae", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        self.draws, self.groups, self.elbo_weight = recipe.draws, recipe.groups, recipe.elbo_weight

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Array:
        batch, count = self.observed(batch, rngs), self.groups * self.draws
        reconstruction, log_ratio = self.bound_terms(batch, count, key=rngs.code())
        log_weights = -self.features * (reconstruction + log_ratio)
        by_group = logsumexp(log_weights.reshape(self.groups, self.draws, -1), axis=1)
        tight, loose = by_group.mean(axis=0) - math.log(self.draws), log_weights.mean(axis=0)
        return -(self.elbo_weight * loose + (1 - self.elbo_weight) * tight) / self.features


@dataclass(frozen=True)
class Iwae(aezoo.Variational):
    """An importance-weighted autoencoder (Burda et al., 2016).

    With w = p(x, z) / q(z | x) for each of K draws of z, it maximises L_K = log(mean of w), which
    approaches log p(x) as K grows. The multiple and combination bounds (Rainforth et al., 2018)
    give the encoder a less noisy gradient. The decoder runs once for each draw.

    Attributes:
        draws: K.
        groups: The multiple bound (MIWAE) is the mean of L_K over this many sets of draws.
        elbo_weight: The combination bound (CIWAE) gives this weight to the evidence lower bound,
            the mean of log w, and the rest to L_K.
    """

    model: ClassVar = ImportanceWeighted

    draws: Annotated[int, Ge(1), Le(5000)] = 5
    groups: Annotated[int, Ge(1), Le(100)] = 1
    elbo_weight: Annotated[float, Ge(0), Le(1)] = 0.0
