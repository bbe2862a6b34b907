"""A variational autoencoder whose prior is a mixture of its own posteriors."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Normal, Spec

_ROWS_EACH = 10
"""A pseudo-input starts as the mean of this many rows, so that none starts as a training row."""


class Mixture(NamedTuple):
    """Equal parts of several Gaussians."""

    components: Normal

    def sample(self, n: int, *, key: Array) -> Array:
        for_choice, for_noise = jax.random.split(key)
        chosen = jax.random.randint(for_choice, (n,), 0, len(self.components.mean))
        return Normal(*(each[chosen] for each in self.components)).sample(1, key=for_noise)[0]

    def log_density(self, z: Array) -> Array:
        each = self.components.log_density(z[..., None, :])
        return jax.nn.logsumexp(each, axis=-1) - math.log(each.shape[-1])


class VampAutoencoder(aezoo.VariationalAutoencoder):
    def __init__(self, spec: Spec, recipe: "VampVae", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        self.pseudo_inputs = nnx.Param(jnp.zeros((recipe.components, *spec.input_shape)))

    def prior(self) -> Mixture:
        return Mixture(self.posterior(self.pseudo_inputs[...]))


@dataclass(frozen=True)
class VampVae(aezoo.Variational):
    """A VAE with a VampPrior (Tomczak and Welling, 2018).

    The prior is p(z) = mean of q(z | u_k) over K learned pseudo-inputs u_k, which here may leave
    the data's range. It maximises the evidence lower bound.

    Attributes:
        components: K, or a tenth of the training rows if that is fewer. Each step encodes them all.
    """

    model: ClassVar = VampAutoencoder

    components: aezoo.Count = 128

    @property
    def search_space(self) -> dict[str, Any]:
        return super().search_space | {"components": sorted({self.components, 32, 128, 500})}

    def initial_model(self, data: Batch, ctx: Context) -> VampAutoencoder:
        model = super().initial_model(data, ctx)
        count = max(1, min(self.components, len(data.x) // _ROWS_EACH))
        rows = np.random.default_rng(ctx.seed).permutation(len(data.x))[: count * _ROWS_EACH]
        means = [np.asarray(data.x[each]).mean(axis=0) for each in np.split(rows, count)]
        model.pseudo_inputs = nnx.Param(jnp.asarray(np.stack(means)))
        return model
