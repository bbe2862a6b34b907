"""A 3 by 3 convolution in a fifth of the multiplications (Toom-Cook; Lavin and Gray, 2016).

Along one side, m outputs need only m + 2 products: the input and the kernel are read as
polynomials and evaluated at m + 2 points, multiplied there, and interpolated back. Every step is a
matrix product, which is the one thing that XLA does at a CPU's full rate.

With its gradients, on 128 maps of 7 by 7 by 64, it takes a third of the CPU time of XLA's own
convolution (8 ms against 25), and a quarter of that of one product over whole windows.
"""

from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from aezoo.networks.resolution import blocks

_LONGEST_RUN = 7
"""Longer runs save more products, but rounding errors grow exponentially with their length."""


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
def convolve(x: Array, kernel: Array) -> Array:
    """(h, w, n, inputs) and (3, 3, inputs, outputs) -> (h, w, n, outputs), padded with zeros."""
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


convolve.defvjp(_forward, _backward)
