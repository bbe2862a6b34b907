"""Random changes to a training batch, which keep an autoencoder from memorising its rows."""

import math

import jax
import jax.numpy as jnp
from jax import Array

import aezoo
from aezoo.training import gaussian_noise

_WARPED_SHARE = 0.75
"""Interpolation blurs, so some pictures are left alone for the decoder to learn sharpness from."""


def grainy_noise(shape: tuple[int, ...], grain: int, *, key: Array) -> Array:
    """Standard normal noise. For pictures it is drawn every `grain` pixels, and interpolated."""
    if len(shape) != 4 or grain == 1:
        return gaussian_noise(shape, key=key)
    rows, height, width, channels = shape
    coarse = (rows, math.ceil(height / grain), math.ceil(width / grain), channels)
    return jax.image.resize(gaussian_noise(coarse, key=key), shape, "linear")


def warped(x: Array, strength: float, *, key: Array) -> Array:
    """Pictures (n, height, width, channels), most under a random linear map about their centre.

    The map is the identity plus entries drawn evenly from -`strength` to `strength`.
    """
    draws = jax.random.uniform(aezoo.fast_key(key), (5, len(x), 1, 1))
    a, b, c, d = strength * (2 * draws[:4] - 1) * (draws[4:] < _WARPED_SHARE)
    rows, columns = jnp.indices((1, *x.shape[1:3]))[1:]
    down, across = rows - (x.shape[1] - 1) / 2, columns - (x.shape[2] - 1) / 2
    return aezoo.resample(x, rows + a * down + b * across, columns + c * down + d * across)
