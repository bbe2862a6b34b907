"""A variational autoencoder to inherit from. A family changes its prior, posterior or loss."""

from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from aezoo.networks.architecture import Architecture
from aezoo.networks.autoencoder import Autoencoder
from aezoo.networks.distributions import Normal
from aezoo.protocols import Batch, Loss
from aezoo.recipes import Context, Spec
from aezoo.training import fast_key, reconstruction_loss, squash

_LEAST_VARIANCE = 1e-4
"""Data that can be rebuilt exactly would otherwise have an unbounded likelihood."""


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

    It can encode, decode, sample and give its likelihood. A subclass may return any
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
