"""Affine autoregressive flows, on masked networks (Germain et al., 2015)."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

import aezoo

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
