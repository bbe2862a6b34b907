"""A 3 by 3 convolution that is quick on a CPU. Other devices use XLA's own.

XLA's CPU convolution runs at half the rate of its matrix product, and inside a compiled loop its
gradients are tens of times slower still. So on a CPU it is written as matrix products.

A fitted model is applied with the plain sums. Training mostly takes Winograd's form (Toom-Cook;
Lavin and Gray, 2016), which needs a fifth of the multiplications and rounds to about five digits.
Along one side, m outputs need only m + 2 products: the input and the kernel are read as polynomials
and evaluated at m + 2 points, multiplied there, and interpolated back.
"""

from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from aezoo.networks.resolution import blocks

_HEIGHT, _WIDTH = 1, 2
_LONGEST_RUN = 7
"""Longer runs save more products, but rounding errors grow exponentially with their length."""


def convolve(x: Array, kernel: Array) -> Array:
    """(n, h, w, inputs) and (3, 3, inputs, outputs) -> (n, h, w, outputs), padded with zeros.

    It also takes windows of a series, (n, steps, inputs), with a kernel of (3, inputs, outputs).
    """
    if x.ndim == 3:
        return _beside(x, 1) @ kernel.reshape(-1, kernel.shape[-1])
    return _by_products(x, kernel) if jax.default_backend() == "cpu" else _native(x, kernel)


@jax.custom_vjp
def _by_products(x: Array, kernel: Array) -> Array:
    return _native(x, kernel) if _widens(kernel) else _by_rows(x, kernel)


def _in_training(x: Array, kernel: Array) -> Array:
    if _widens(kernel):
        return _by_windows(x, kernel)
    # Winograd's transforms cost in proportion to the side, and save in proportion to the channels.
    if 2 * max(x.shape[1:3]) > x.shape[-1]:
        return _by_rows(x, kernel)
    return _by_winograd(x.transpose(1, 2, 0, 3), kernel).transpose(2, 0, 1, 3)


# Only a call that is differentiated takes the form for training.
_by_products.defvjp(
    lambda x, kernel: jax.vjp(_in_training, x, kernel),
    lambda pull_back, cotangent: pull_back(cotangent),
)


def _widens(kernel: Array) -> bool:
    """As a first layer does, whose input is so narrow that whole windows are the cheapest."""
    return 4 * kernel.shape[2] <= kernel.shape[3]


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


class Transforms(NamedTuple):
    """Along a side, the convolution of x is `output @ ((input @ x) * (kernel @ k))`."""

    input: np.ndarray
    kernel: np.ndarray
    output: np.ndarray


def _evaluation(points: int, terms: int) -> np.ndarray:
    """(points, terms) powers. Points spread evenly round the projective line round the least."""
    angles, powers = np.pi * np.arange(points)[:, None] / points, np.arange(terms)
    return np.asarray(np.sin(angles) ** powers * np.cos(angles) ** powers[::-1])


@cache
def transforms(length: int) -> Transforms:
    """For a side of this length, padded with a zero at each end and cut into even runs."""
    inputs, kernels, outputs = [], [], []
    padded = np.eye(length + 2, length, -1)
    for run in np.array_split(np.arange(length), blocks(length, _LONGEST_RUN)):
        points = len(run) + 2
        inputs.append(np.linalg.inv(_evaluation(points, points)).T @ padded[run[0] : run[-1] + 3])
        kernels.append(_evaluation(points, 3))
        outputs.append(_evaluation(points, len(run)) @ np.eye(length)[run])
    stacked = np.vstack(inputs), np.vstack(kernels), np.vstack(outputs).T
    return Transforms(*(matrix.astype(np.float32) for matrix in stacked))


def _along_sides(down: np.ndarray, across: np.ndarray, x: Array) -> Array:
    """(h, w, a, b) -> (len(down), len(across), a, b): each matrix applied along its side."""
    height, width, *rest = x.shape
    rows = jnp.matmul(down, x.reshape(height, -1)).reshape(len(down), width, -1)
    flat = jnp.broadcast_to(across, (len(down), *across.shape)) @ rows
    return flat.reshape(len(down), len(across), *rest)


@jax.custom_vjp
def _by_winograd(x: Array, kernel: Array) -> Array:
    """(h, w, n, inputs) and (3, 3, inputs, outputs) -> (h, w, n, outputs).

    It takes two fifths off a training step of `residual-conv`, against `_by_rows`.
    """
    return _forward(x, kernel)[0]


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    down, across = transforms(x.shape[0]), transforms(x.shape[1])
    x_at_points = _along_sides(down.input, across.input, x)
    products = x_at_points @ _along_sides(down.kernel, across.kernel, kernel)
    return _along_sides(down.output, across.output, products), (x_at_points, kernel)


def _backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    """As JAX would derive it, but with the factors laid out as XLA's quickest product needs."""
    x_at_points, kernel = saved
    down, across = transforms(cotangent.shape[0]), transforms(cotangent.shape[1])
    cotangent = _along_sides(down.output.T, across.output.T, cotangent)
    by_x = cotangent @ _along_sides(down.kernel, across.kernel, kernel.mT)
    by_kernel = x_at_points.mT @ cotangent
    return (
        _along_sides(down.input.T, across.input.T, by_x),
        _along_sides(down.kernel.T, across.kernel.T, by_kernel),
    )


_by_winograd.defvjp(_forward, _backward)
