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
    draws = jax.random.uniform(aezoo.fast_key(key), (5 + _KNOTS**2, 2, n), minval=-1)
    (turn, stretch, shift, nudge, hole), knots = draws[:5], draws[5:]
    half = np.array([[height - 1], [width - 1]], np.float32) / 2
    centred = np.indices((height, width), np.float32).reshape(2, -1) - half
    # The two axes turn by different angles, and the difference is a shear.
    linear = jnp.array(
        [
            [_STRETCH * stretch[0], _TURN * (0.5 * turn[1] - turn[0])],
            [_TURN * turn[0], _STRETCH * stretch[1]],
        ]
    )
    # One product sums the moves. Written term by term, XLA would redo them for every value read.
    amounts = jnp.concatenate([linear, (_SHIFT * shift * half)[None], _BEND * knots * half[None]])
    fields = np.vstack([centred, np.ones(height * width), np.kron(_bumps(height), _bumps(width)).T])
    whole_pixels = jnp.round(1.5 * nudge) * (half >= 8) + half
    amounts = (amounts * strength[None, None]).at[2].add(whole_pixels)
    places = jnp.tensordot(amounts, fields.astype(np.float32), (0, 0)) + centred[:, None]
    from_hole = jnp.abs(centred[:, None] - (hole * half)[..., None])
    erased = (from_hole < (_ERASED * strength[None] * half)[..., None]).all(axis=0)
    return jnp.where(erased[..., None], 0, aezoo.resample(x, *places)).reshape(x.shape)


def _bumps(length: int) -> np.ndarray:
    """(length, knots) weights that blend values at evenly spaced knots smoothly."""
    distance = np.linspace(0, _KNOTS - 1, length)[:, None] - np.arange(_KNOTS)
    return np.asarray(np.cos(np.pi / 2 * np.clip(distance, -1, 1)) ** 2, np.float32)
