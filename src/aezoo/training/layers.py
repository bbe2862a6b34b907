"""Layers that several families share."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from aezoo.training.noise import fast_key


@partial(jax.jit, static_argnums=(1, 2))
def glorot(key: Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
    """Glorot's uniform initialiser, in a form that compiles quickly.

    Args:
        key: A random key, such as `rngs.params()`.
        shape: Of the weights, ending in (inputs, outputs).
        dtype: Of the weights.
    """
    return jax.nn.initializers.glorot_uniform()(fast_key(key), shape, dtype)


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
            nnx.Linear(fan_in, fan_out, kernel_init=glorot, rngs=rngs)
            for fan_in, fan_out in pairwise(widths)
        )

    def __call__(self, x: Array) -> Array:
        x = x.reshape(len(x), -1)
        for depth, layer in enumerate(self.layers):
            x = layer(self.activation(x) if depth else x)
        return x
