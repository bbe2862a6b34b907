"""Layers that several families share."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from aezoo.training.noise import fast_key

_USUAL_DRAWS = 2**19


@partial(jax.jit, static_argnums=(1, 2))
def _uniform(key: Array, count: int, dtype: Any) -> Array:
    return jax.random.uniform(fast_key(key), (count,), dtype, -1)


def glorot(key: Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
    """Glorot's uniform initialiser, in a form that compiles quickly.

    Args:
        key: A random key, such as `rngs.params()`.
        shape: Of the weights, ending in (inputs, outputs).
        dtype: Of the weights.
    """
    count, fans = math.prod(shape), (shape[-2] + shape[-1]) * math.prod(shape[:-2])
    # A fast key's shorter draw is the start of a longer one, so most layers share a compilation.
    draws: Any = _uniform(key, max(count, _USUAL_DRAWS), dtype)
    draws = draws if isinstance(draws, jax.core.Tracer) else np.asarray(draws)
    limit = np.sqrt(3 * np.asarray(2 / max(fans, 1), dtype))
    return jax.device_put(draws[:count].reshape(shape) * limit)


def _zeros(key: Array, shape: Sequence[int], dtype: Any = jnp.float32) -> Array:
    """`jnp.zeros` would be compiled for each shape."""
    return jax.device_put(np.zeros(shape, dtype))


def unit_length(x: Array) -> Array:
    """`x` scaled to length 1 along its last axis. Zeros stay zeros, with a finite gradient.

    >>> unit_length(jnp.array([[0.0, -4.0], [0.0, 0.0]])).round().tolist()
    [[0.0, -1.0], [0.0, 0.0]]
    """
    return x * jax.lax.rsqrt(jnp.sum(x**2, axis=-1, keepdims=True) + 1e-12)


class Dense(nnx.Module):
    """Linear layers of the given widths, input first, with an activation between each two.

    It flattens each row, and its output is linear: (n, *any) -> (n, widths[-1]).

    Args:
        widths: The input's features, and then each layer's outputs.
        activation: Applied between layers.
        rngs: For the first weights.

    >>> Dense([6, 4, 2], rngs=nnx.Rngs(0))(jnp.ones((5, 2, 3))).shape
    (5, 2)
    """

    def __init__(
        self,
        widths: Sequence[int],
        *,
        activation: Callable[[Array], Array] = jax.nn.relu,
        rngs: nnx.Rngs,
    ) -> None:
        self.activation = activation
        self.layers = nnx.List(
            nnx.Linear(fan_in, fan_out, kernel_init=glorot, bias_init=_zeros, rngs=rngs)
            for fan_in, fan_out in pairwise(widths)
        )

    def __call__(self, x: Array) -> Array:
        x = x.reshape(len(x), -1)
        for depth, layer in enumerate(self.layers):
            x = layer(self.activation(x) if depth else x)
        return x
