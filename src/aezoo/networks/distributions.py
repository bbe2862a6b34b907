"""Distributions of codes. A variational family is mostly its choice of these."""

import math
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array


class Prior(Protocol):
    """p(z)"""

    def sample(self, n: int, *, key: Array) -> Array:
        """(n, width) codes."""

    def log_density(self, z: Array) -> Array:
        """(..., width) -> (...)"""


class Posterior(Protocol):
    """q(z | x) for each of n rows."""

    @property
    def centre(self) -> Array:
        """(n, width) the code that stands for each row."""

    def draw(self, draws: int, *, key: Array) -> tuple[Array, Array]:
        """(draws, n, width) codes that gradients pass through, and (draws, n) log densities."""


class Normal(NamedTuple):
    """A Gaussian with a diagonal covariance: a `Prior`, or with one for each row, a `Posterior`.

    Attributes:
        mean: (width,) or (n, width).
        deviation: The standard deviations, of the same shape.

    >>> round(float(Normal.standard(2).log_density(jnp.zeros(2))), 3)
    -1.838
    """

    mean: Array
    deviation: Array

    @classmethod
    def standard(cls, width: int) -> "Normal":
        """N(0, I)"""
        return cls(jnp.zeros(width), jnp.ones(width))

    @classmethod
    def from_outputs(cls, outputs: Array) -> "Normal":
        """From a network's (n, 2 width) linear outputs."""
        mean, raw = jnp.split(outputs, 2, axis=-1)
        # Unlike an exponential, this cannot overflow on an outlying row.
        return cls(mean, jax.nn.softplus(raw) + 1e-6)

    @property
    def centre(self) -> Array:
        """The mean."""
        return self.mean

    def sample(self, n: int, *, key: Array) -> Array:
        """(n, *mean.shape) codes."""
        return self.draw(n, key=key)[0]

    def draw(self, draws: int, *, key: Array) -> tuple[Array, Array]:
        """`sample`'s codes, and their log densities."""
        noise = jax.random.normal(key, (draws, *self.mean.shape))
        mean, deviation = self.mean[None], self.deviation[None]
        return mean + deviation * noise, _log_densities(noise, deviation).sum(axis=-1)

    def log_densities(self, z: Array) -> Array:
        """(..., width) -> (..., width): the log density of each coordinate by itself."""
        mean, deviation = (jax.lax.broadcast_to_rank(each, max(z.ndim, each.ndim)) for each in self)
        return _log_densities((z - mean) * (1 / deviation), deviation)

    def log_density(self, z: Array) -> Array:
        """(..., width) -> (...)"""
        return self.log_densities(z).sum(axis=-1)

    def kl_from_standard(self) -> Array:
        """KL(self || N(0, I)) = sum of (mean^2 + deviation^2 - 1) / 2 - log deviation."""
        terms = (self.mean**2 + self.deviation**2 - 1) / 2 - jnp.log(self.deviation)
        return terms.sum(axis=-1)


def _log_densities(standardised: Array, deviation: Array) -> Array:
    return -(standardised**2) / 2 - (jnp.log(deviation) + math.log(2 * math.pi) / 2)
