"""The variational autoencoder: a Gaussian code, trained on a lower bound of the likelihood."""

import math
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Spec

_LEAST_VARIANCE = 1e-4
"""Data that can be rebuilt exactly would otherwise have an unbounded likelihood."""


class VariationalAutoencoder(nnx.Module):
    def __init__(self, spec: Spec, recipe: "Vae", rngs: nnx.Rngs) -> None:
        *hidden, code = recipe.sizes
        self.width = min(code, spec.features)
        widths = [spec.features, *hidden]
        self.encoder = aezoo.Dense([*widths, 2 * self.width], activation=jax.nn.silu, rngs=rngs)
        self.decoder = aezoo.Dense([self.width, *widths[::-1]], activation=jax.nn.silu, rngs=rngs)
        # Starting below the data's own variance makes the code worth using from the first step.
        self.log_variance = nnx.Param(jnp.float32(-2))
        self.shape, self.bounded, self.beta = spec.input_shape, spec.bounded, recipe.beta

    def posterior(self, x: Array) -> tuple[Array, Array]:
        """The mean and the standard deviation of q(z | x), each (n, code)."""
        mean, raw = jnp.split(self.encoder(x), 2, axis=1)
        # Unlike an exponential, this cannot overflow on an outlying row.
        return mean, jax.nn.softplus(raw) + 1e-6

    def variance(self) -> Array:
        """Of each feature about the decoder's output, for data that is not bounded."""
        return jnp.exp(self.log_variance[...]) + _LEAST_VARIANCE

    def encode(self, x: Array) -> Array:
        return self.posterior(x)[0]

    def decode(self, z: Array) -> Array:
        return aezoo.squash(self.decoder(z), self.bounded).reshape(-1, *self.shape)

    def sample(self, n: int, *, key: Array) -> Array:
        """Codes from the prior, decoded. A picture is its pixels' means; other data adds noise."""
        for_code, for_noise = jax.random.split(key)
        x = self.decode(jax.random.normal(for_code, (n, self.width)))
        if self.bounded:
            return x
        return x + jnp.sqrt(self.variance()) * jax.random.normal(for_noise, x.shape)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        """Minus the bound, from one draw of the code, in nats a feature."""
        mean, deviation = self.posterior(batch.x)
        z = mean + deviation * jax.random.normal(aezoo.fast_key(rngs.code()), mean.shape)
        surprise = aezoo.reconstruction_loss(self.decoder(z), batch.target, self.bounded)
        if not self.bounded:
            surprise = (surprise / self.variance() + jnp.log(2 * jnp.pi * self.variance())) / 2
        divergence = jnp.sum((mean**2 + deviation**2 - 1) / 2 - jnp.log(deviation), axis=1)
        return {"reconstruction": surprise, "kl": self.beta * divergence / math.prod(self.shape)}


@dataclass(frozen=True)
class Vae(aezoo.Training):
    """A variational autoencoder (Kingma and Welling, 2014), which can draw new samples.

    It maximises E_q[log p(x | z)] - beta KL(q(z | x) || N(0, I)). The likelihood is Bernoulli for
    data in [0, 1], and otherwise Gaussian with one learned variance. The code is q's mean.

    Attributes:
        sizes: The encoder's widths. The last is the code's, which is at most the data's.
        beta: At 1 the objective is the evidence lower bound. More gives a smoother code, and less
            gives closer reconstructions (Higgins et al., 2017).
    """

    model: ClassVar = VariationalAutoencoder
    reads_in_batches: ClassVar = True

    sizes: aezoo.Widths = (384, 192, 12)
    beta: aezoo.NonNegative = 1.0

    def build(self, spec: Spec, rngs: nnx.Rngs) -> VariationalAutoencoder:
        return VariationalAutoencoder(spec, self, rngs)
