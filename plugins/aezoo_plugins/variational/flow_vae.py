"""A variational autoencoder whose posterior, and perhaps its prior, is a normalising flow.

The flows are affine and autoregressive, on masked networks (Germain et al., 2015).
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import Ge, Le
from flax import nnx
from jax import Array

import aezoo
from aezoo import Normal, Spec

_MOST_LOG_SCALE = 3.0
"""Of one step. Unbounded scales overflow on an outlying row."""


class Step(nnx.Module):
    """y_i = z_i exp(s_i) + m_i, where s_i and m_i depend on z_1 ... z_(i-1) and on any context."""

    def __init__(self, width: int, hidden: int, context: int, rngs: nnx.Rngs) -> None:
        self.width, self.hidden = width, hidden
        self.network = aezoo.Dense([width + context, hidden, hidden, 2 * width], rngs=rngs)
        # Each step starts as the identity.
        self.network.layers[-1].kernel = nnx.Param(jnp.zeros((hidden, 2 * width)))

    def _shift_and_log_scale(self, z: Array, context: Array) -> tuple[Array, Array]:
        # A unit of degree d sees the first d coordinates, and feeds only units of degree d or more.
        inputs = np.pad(np.arange(self.width) + 1, (0, context.shape[1]))
        hidden, outputs = (np.arange(units) % self.width for units in (self.hidden, 2 * self.width))
        degrees = pairwise([inputs, hidden, hidden, outputs])
        x = jnp.concatenate([z, context], axis=1)
        for depth, (layer, (a, b)) in enumerate(zip(self.network.layers, degrees, strict=True)):
            assert layer.bias is not None
            kernel = layer.kernel[...] * (a[:, None] <= b)
            x = (jax.nn.silu(x) if depth else x) @ kernel + layer.bias[None]
        shift, raw = jnp.split(x, 2, axis=1)
        return shift, _MOST_LOG_SCALE * jnp.tanh(raw / _MOST_LOG_SCALE)

    def __call__(self, z: Array, context: Array) -> tuple[Array, Array]:
        shift, log_scale = self._shift_and_log_scale(z, context)
        return z * jnp.exp(log_scale) + shift, log_scale.sum(axis=1)

    def inverse(self, y: Array, context: Array) -> Array:
        def settle_a_coordinate(_: int, z: Array) -> Array:
            shift, log_scale = self._shift_and_log_scale(z, context)
            return (y - shift) * jnp.exp(-log_scale)

        return jax.lax.fori_loop(0, self.width, settle_a_coordinate, y)


class Flow(nnx.Module):
    """Several steps, with the order of the coordinates reversed after each."""

    def __init__(self, width: int, steps: int, hidden: int, context: int, rngs: nnx.Rngs) -> None:
        self.steps = nnx.List(Step(width, hidden, context, rngs) for _ in range(steps))

    def __call__(self, z: Array, context: Array | None = None) -> tuple[Array, Array]:
        """(..., n, width) and (n, any) -> the mapped codes, and (..., n) log determinants."""
        y = z.reshape(-1, z.shape[-1])
        context = y[:, :0] if context is None else jnp.tile(context, (len(y) // len(context), 1))
        log_determinant = jnp.zeros(len(y))
        for step in self.steps:
            y, log_scale = step(y, context)
            y, log_determinant = y[:, ::-1], log_determinant + log_scale
        return y.reshape(z.shape), log_determinant.reshape(z.shape[:-1])

    @jax.jit  # or each batch of samples would compile its loops again
    def inverse(self, y: Array) -> Array:
        """(n, width) -> (n, width), for a flow with no context. It takes `width` passes a step."""
        for step in reversed(self.steps):
            y = step.inverse(y[:, ::-1], y[:, :0])
        return y


class FlowPosterior(NamedTuple):
    base: Normal
    flow: Flow
    context: Array

    @property
    def centre(self) -> Array:
        return self.flow(self.base.mean, self.context)[0]

    def draw(self, draws: int, *, key: Array) -> tuple[Array, Array]:
        start, log_density = self.base.draw(draws, key=key)
        z, log_determinant = self.flow(start, self.context)
        return z, log_density - log_determinant


class FlowPrior(NamedTuple):
    base: Normal
    to_base: Flow

    def sample(self, n: int, *, key: Array) -> Array:
        return self.to_base.inverse(self.base.sample(n, key=key))

    def log_density(self, z: Array) -> Array:
        noise, log_determinant = self.to_base(z)
        return self.base.log_density(noise) + log_determinant


class FlowAutoencoder(aezoo.VariationalAutoencoder):
    def __init__(self, spec: Spec, recipe: "FlowVae", rngs: nnx.Rngs) -> None:
        width = recipe.code_width(spec)
        super().__init__(spec, recipe, rngs, outputs=3 * width)
        self.posterior_flow = Flow(width, recipe.steps, recipe.flow_width, width, rngs)
        self.prior_flow = Flow(width, recipe.prior_steps, recipe.flow_width, 0, rngs)

    def posterior(self, x: Array) -> FlowPosterior:
        outputs = self.encoder(x)
        base = Normal.from_outputs(outputs[:, self.width :])
        return FlowPosterior(base, self.posterior_flow, context=outputs[:, : self.width])

    def prior(self) -> FlowPrior:
        return FlowPrior(Normal.standard(self.width), self.prior_flow)


@dataclass(frozen=True)
class FlowVae(aezoo.Variational):
    """A VAE with an inverse autoregressive flow for its posterior (Kingma et al., 2016).

    A Gaussian code z_0 passes through affine autoregressive steps, which also read a context from
    the encoder: log q(z | x) = log N(z_0) - sum of log scales. It maximises the evidence lower
    bound. The prior may be an autoregressive flow too (Chen et al., 2017).

    Attributes:
        steps: Those of the posterior's flow.
        prior_steps: Those of the prior's flow. With none, the prior is N(0, I).
        flow_width: The width of each step's two hidden layers.
    """

    model: ClassVar = FlowAutoencoder

    steps: Annotated[int, Ge(0), Le(64)] = 2
    prior_steps: Annotated[int, Ge(0), Le(64)] = 0
    flow_width: aezoo.Count = 128

    @property
    def search_space(self) -> dict[str, object]:
        return super().search_space | {"prior_steps": sorted({self.prior_steps, 0, 2})}
