"""The ways to corrupt a batch."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

import aezoo

Noise = Literal["gaussian", "masking", "salt-and-pepper"]


def corrupt(x: Array, noise: Noise, level: float, bounded: bool, *, key: Array) -> Array:
    """`level` is the Gaussian's standard deviation, or else the share of values replaced.

    Masking replaces with zero. Salt and pepper are 1 and 0 for `bounded` data, which stays within
    [0, 1]; for other data, they are each feature's extremes in the batch.
    """
    key = aezoo.fast_key(key)
    if noise == "gaussian":
        noisy = x + level * jax.random.normal(key, x.shape)
        return jnp.clip(noisy, 0, 1) if bounded else noisy
    draw = jax.random.uniform(key, x.shape)
    if noise == "masking":
        return jnp.where(draw < level, 0, x)
    pepper, salt = (0.0, 1.0) if bounded else (x.min(0, keepdims=True), x.max(0, keepdims=True))
    return jnp.where(draw < level / 2, pepper, jnp.where(draw < level, salt, x))
