"""A variational autoencoder to inherit from. A family changes its prior, posterior or loss."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from aezoo.networks.autoencoder import Architecture, Autoencoder
from aezoo.protocols import Batch, Loss
from aezoo.recipes import Context, Spec
from aezoo.training import fast_key, reconstruction_loss, squash

_LEAST_VARIANCE = 1e-4
"""Data that can be rebuilt exactly would otherwise have an unbounded likelihood."""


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


def divergence(q: Posterior, p: Prior, *, key: Array) -> Array:
    """(n,) KL(q || p) in nats. It is exact for two `Normal`s, and otherwise from one draw."""
    if isinstance(q, Normal) and isinstance(p, Normal):
        mean, deviation = (jnp.broadcast_to(each, q.mean.shape) for each in p)
        return Normal((q.mean - mean) / deviation, q.deviation / deviation).kl_from_standard()
    z, log_q = q.draw(1, key=key)
    return (log_q - p.log_density(z))[0]


@dataclass(frozen=True, kw_only=True)
class Variational(Architecture):
    """The settings that all variational families share. See `aezoo.VariationalAutoencoder`.

    Attributes:
        sizes: A dense encoder's hidden widths, and then the code's width for either body. The
            code is at most as wide as the data.
        observation: The family of p(x | z). "auto" is Bernoulli for data in [0, 1], and otherwise
            Gaussian. A Gaussian has one learned variance for all features.
        binarise: Dynamic binarisation: under a Bernoulli p(x | z), each pixel is drawn afresh as 0
            or 1 at every step. Set it for the task `likelihood`, whose test rows are so drawn.
    """

    observation: Literal["auto", "gaussian"] = "auto"
    binarise: bool = False

    def code_width(self, spec: Spec) -> int:
        """The prior keeps even a wide code from copying the data."""
        return min(self.sizes[-1], spec.features)

    def initial_model(self, data: Batch, ctx: Context) -> Any:
        """The model that training starts from."""
        return self.build(ctx.spec, ctx.rngs)


class VariationalAutoencoder(Autoencoder):
    """p(z) p(x | z) and q(z | x), trained on the evidence lower bound from one draw of the code.

    It can encode, decode, sample, and give its rate and likelihood. A subclass may return any
    `aezoo.networks.Prior` from `prior`, and any `aezoo.networks.Posterior` from `posterior`.

    Args:
        spec: Of the samples.
        recipe: The settings.
        rngs: For the first weights.
        outputs: The encoder's outputs, if they are not twice as many as the code's `width`.

    >>> model = VariationalAutoencoder(Spec((6,), (6,)), Variational(sizes=(2,)), nnx.Rngs(0))
    >>> model.log_weights(jnp.ones((5, 6)), 100, key=jax.random.key(0)).shape
    (100, 5)
    """

    def __init__(
        self, spec: Spec, recipe: Variational, rngs: nnx.Rngs, *, outputs: int | None = None
    ) -> None:
        super().__init__(spec, recipe, rngs, outputs=outputs or 2 * recipe.code_width(spec))
        self.bernoulli = spec.bounded and recipe.observation == "auto"
        self.binarise = recipe.binarise and self.bernoulli
        # Starting below the data's own variance makes the code worth using from the first step.
        self.log_variance = nnx.Param(jnp.float32(-2))

    def prior(self) -> Any:
        """p(z), which here is N(0, I)."""
        return Normal.standard(self.width)

    def posterior(self, x: Array) -> Any:
        """q(z | x) for each row, which here is a diagonal Gaussian."""
        return Normal.from_outputs(self.encoder(x))

    def variance(self) -> Array:
        """Of each feature about the decoder's output, where p(x | z) is Gaussian."""
        return jnp.exp(self.log_variance[...]) + _LEAST_VARIANCE

    def observation_model(self) -> str:
        """The family of p(x | z)."""
        return "bernoulli" if self.bernoulli else "gaussian"

    def encode(self, x: Array) -> Array:
        """The centre of q(z | x)."""
        return self.posterior(x).centre

    def sample(self, n: int, *, key: Array) -> Array:
        """Codes from the prior, decoded. A picture is its pixels' means; other data adds noise."""
        for_code, for_noise = jax.random.split(key)
        x = self.decode(self.prior().sample(n, key=for_code))
        if self.bounded:
            return x
        return x + jnp.sqrt(self.variance()) * jax.random.normal(for_noise, x.shape)

    def reconstruction(self, z: Array, target: Array) -> Array:
        """-log p(target | z) in nats a feature: (..., n, width) and (n, *sample) -> (..., n)."""
        output, rows = self.decoder(z.reshape(-1, self.width)), z.shape[:-1]
        target = jnp.broadcast_to(target.reshape(len(target), -1), (*rows, self.features))
        target = target.reshape(len(output), -1)
        if self.bernoulli:
            return reconstruction_loss(output, target, True).reshape(rows)
        error = reconstruction_loss(squash(output, self.bounded), target, False).reshape(rows)
        return (error / self.variance() + jnp.log(2 * jnp.pi * self.variance())) / 2

    def observed(self, batch: Batch, rngs: nnx.Rngs) -> Batch:
        """`batch`, binarised if the settings ask. A corrupted input is left as it is."""
        if not self.binarise:
            return batch
        target = jax.random.bernoulli(fast_key(rngs.pixels()), batch.target).astype(jnp.float32)
        return Batch(target if batch.x is batch.target else batch.x, batch.y, target)

    def one_draw(self, batch: Batch, rngs: nnx.Rngs) -> tuple[Any, Array, Array]:
        """What most losses start from: q(z | x), (n, width) codes from it, and `reconstruction`."""
        batch = self.observed(batch, rngs)
        q = self.posterior(batch.x)
        (z,), _ = q.draw(1, key=fast_key(rngs.code()))
        return q, z, self.reconstruction(z, batch.target)

    def bound_terms(self, batch: Batch, draws: int, *, key: Array) -> tuple[Array, Array]:
        """-log p(x | z) and log q(z | x) - log p(z), each (draws, n) and in nats a feature."""
        z, log_q = self.posterior(batch.x).draw(draws, key=fast_key(key))
        log_ratio = (log_q - self.prior().log_density(z)) / self.features
        return self.reconstruction(z, batch.target), log_ratio

    def log_weights(self, x: Array, draws: int, *, key: Array) -> Array:
        """(draws, n) log p(x, z) - log q(z | x), in nats."""
        reconstruction, log_ratio = self.bound_terms(Batch(x, None, x), draws, key=key)
        return -self.features * (reconstruction + log_ratio)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Loss:
        """Minus the evidence lower bound, in nats a feature."""
        reconstruction, log_ratio = self.bound_terms(self.observed(batch, rngs), 1, key=rngs.code())
        return {"reconstruction": reconstruction[0], "kl": log_ratio[0]}

    def monitored(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        """The curve "kl" is in nats a row, whatever weight the loss gives it."""
        # These are the steps and keys of `loss`, so that XLA computes them once for both.
        q = self.posterior(self.observed(batch, rngs).x)
        return {"kl": divergence(q, self.prior(), key=fast_key(rngs.code()))}
