"""A 3 by 3 convolution that is quick on a CPU.

XLA's CPU convolution runs at half the rate of its matrix product, and inside a compiled loop its
gradients are tens of times slower still. So on a CPU it is written as matrix products. Training
takes Winograd's, which round to about five digits; a fitted model is applied with the plain sums.
Other devices use XLA's own convolution.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from aezoo.networks import winograd

_HEIGHT, _WIDTH = 1, 2


def convolve(x: Array, kernel: Array) -> Array:
    """(n, h, w, inputs) and (3, 3, inputs, outputs) -> (n, h, w, outputs), padded with zeros."""
    return _by_products(x, kernel) if jax.default_backend() == "cpu" else _native(x, kernel)


def _native(x: Array, kernel: Array) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)


def _neighbours(x: Array, axis: int) -> list[Array]:
    """Each position's previous neighbour along `axis`, itself, and its next; zero past the edge."""
    padded = jnp.pad(x, [(1, 1) if each == axis else (0, 0) for each in range(x.ndim)])
    return [lax.slice_in_dim(padded, i, i + x.shape[axis], axis=axis) for i in range(3)]


def _beside(x: Array, axis: int) -> Array:
    """(n, h, w, c) -> (n, h, w, 3 c): each position, between its neighbours along `axis`."""
    return jnp.concatenate(_neighbours(x, axis), axis=-1)


def _product(maps: Array, matrix: Array) -> Array:
    return (maps.reshape(-1, len(matrix)) @ matrix).reshape(*maps.shape[:3], -1)


def _by_windows(x: Array, kernel: Array) -> Array:
    return _product(_beside(_beside(x, _WIDTH), _HEIGHT), kernel.reshape(-1, kernel.shape[-1]))


def _by_rows(x: Array, kernel: Array) -> Array:
    """One part for each row of the kernel, shifted into place: three copies of x, and not nine."""
    rows = kernel.transpose(1, 2, 0, 3).reshape(3 * kernel.shape[2], -1)
    parts = jnp.split(_product(_beside(x, _WIDTH), rows), 3, axis=-1)
    above, level, below = (_neighbours(part, _HEIGHT)[i] for i, part in enumerate(parts))
    return above + level + below


def _widens(kernel: Array) -> bool:
    """As a first layer does, whose input is so narrow that whole windows are the cheapest."""
    return 4 * kernel.shape[2] <= kernel.shape[3]


@jax.custom_vjp
def _by_products(x: Array, kernel: Array) -> Array:
    return _native(x, kernel) if _widens(kernel) else _by_rows(x, kernel)


def _in_training(x: Array, kernel: Array) -> Array:
    if _widens(kernel):
        return _by_windows(x, kernel)
    # Winograd's transforms cost in proportion to the side, and save in proportion to the channels.
    if 2 * max(x.shape[1:3]) > x.shape[-1]:
        return _by_rows(x, kernel)
    return winograd.convolve(x.transpose(1, 2, 0, 3), kernel).transpose(2, 0, 1, 3)


def _forward(x: Array, kernel: Array) -> tuple[Array, Any]:
    return jax.vjp(_in_training, x, kernel)


_by_products.defvjp(_forward, lambda pull_back, cotangent: pull_back(cotangent))
