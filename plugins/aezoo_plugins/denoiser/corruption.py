"""The ways to corrupt a batch."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

import aezoo
from aezoo.training import gaussian_noise

Noise = Literal["gaussian", "masking", "salt-and-pepper"]


def corrupt(x: Array, noise: Noise, level: float, bounded: bool, *, key: Array) -> Array:
    """`level` is the Gaussian's standard deviation, or else the share of values replaced.

    Masking replaces with zero. Salt and pepper are 1 and 0 for `bounded` data, which stays within
    [0, 1]; for other data, they are each feature's extremes in the batch.
    """
    if noise == "gaussian":
        noisy = x + level * gaussian_noise(x.shape, key=key)
        return jnp.clip(noisy, 0, 1) if bounded else noisy
    draw = jax.random.uniform(aezoo.fast_key(key), x.shape)
    if noise == "masking":
        return jnp.where(draw < level, 0, x)
    pepper, salt = (0.0, 1.0) if bounded else (x.min(0, keepdims=True), x.max(0, keepdims=True))
    return jnp.where(draw < level / 2, pepper, jnp.where(draw < level, salt, x))
