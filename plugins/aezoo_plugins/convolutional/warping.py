"""Random changes to a picture's geometry, for augmentation."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import aezoo

# At full strength, the most by which each moves a picture's edge, as a share of its half side.
_TURN, _STRETCH, _SHIFT, _BEND = 0.2, 0.13, 0.1, 0.1
_KNOTS = 4
_ERASED = 0.18
"""The side of the erased square, as a share of the picture's."""


def warp(x: Array, strength: Array, *, key: Array) -> Array:
    """Each picture turned, stretched, sheared, shifted and bent, with a small square erased.

    x is (n, height, width, channels) and strength is (n,). At strength 0 a picture still moves by
    up to one whole pixel, which blurs nothing, along any side of more than 16. Its edge is
    continued outwards.
    """
    n, height, width, _ = x.shape
    draws = jax.random.uniform(aezoo.fast_key(key), (5 + _KNOTS**2, 2, n, 1, 1), minval=-1)
    turn, stretch, shift, nudge, hole = draws[:5]
    knots = draws[5:].reshape(_KNOTS, _KNOTS, 2, n)
    grid = np.indices((height, width), np.float32)[:, None]
    half = np.array([height - 1, width - 1], np.float32).reshape(2, 1, 1, 1) / 2
    # The two axes turn by different angles, and the difference is a shear.
    angles = _TURN * jnp.stack([turn[0], 0.5 * turn[1] - turn[0]])
    bend = jnp.einsum("hi,wj,ijan->anhw", _bumps(height), _bumps(width), knots)
    moves = angles * (grid - half)[::-1] + _STRETCH * stretch * (grid - half)
    moves += (_SHIFT * shift + _BEND * bend) * half
    whole_pixels = jnp.round(1.5 * nudge) * (half >= 8)
    strength = strength.reshape(1, n, 1, 1)
    erased = jnp.abs(grid - half - hole * half) < _ERASED * strength * half
    return jnp.where(
        erased.all(axis=0)[..., None], 0, _sample(x, grid + strength * moves + whole_pixels)
    )


def _bumps(length: int) -> np.ndarray:
    """(length, knots) weights that blend values at evenly spaced knots smoothly."""
    distance = np.linspace(0, _KNOTS - 1, length)[:, None] - np.arange(_KNOTS)
    return np.asarray(np.cos(np.pi / 2 * np.clip(distance, -1, 1)) ** 2, np.float32)


def _sample(x: Array, places: Array) -> Array:
    """x at (2, n, height, width) fractional rows and columns, interpolated bilinearly."""

    def channel(picture: Array, at: Array) -> Array:
        return jax.scipy.ndimage.map_coordinates(picture, list(at), order=1, mode="nearest")

    return jax.vmap(jax.vmap(channel, (2, None), 2), (0, 1))(x, places)
