"""Random keys for noise that is drawn afresh at every training step.

On a CPU, XLA runs JAX's default generator as a loop of twenty passes over memory, and noise for a
batch costs more than the batch's matrix products. This generator hashes each element's index with
the key in one fused pass. It is good enough for dropout and corruption, and no more is claimed.
"""

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.random import define_prng_impl

_QUANTILE_BITS = 14


def _mix(x: Array) -> Array:
    """MurmurHash3's 32-bit finaliser: a bijection in which every input bit moves every other."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def _hash(key: Array, counter: Array) -> Array:
    return _mix(_mix(counter * jnp.uint32(0x9E3779B9) + key[0]) ^ key[1])


def _bits(key: Array, width: int, shape: Sequence[int]) -> Array:
    if width > 32:
        raise NotImplementedError("fast keys draw at most 32 bits an element")
    counter = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return _hash(key, counter).astype(f"uint{width}")


def _fold_in(key: Array, data: Array | int) -> Array:
    counter = jnp.asarray(data).astype(jnp.uint32)
    return jnp.stack([_hash(key + 1, counter), _hash(key + 2, counter)])


_IMPL = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _fold_in(jnp.zeros(2, jnp.uint32), seed),
    split=lambda key, shape: _bits(key + 3, 32, (*shape, 2)),
    random_bits=_bits,
    fold_in=_fold_in,
    name="aezoo_hash",
    tag="hash",
)


validating = jax.make_user_context(False)
"""True while the validation loss is traced. Unlike a plain flag, it is part of `jax.jit`'s key."""


def fast_key(key: Array) -> Array:
    """A key for `jax.random`, derived from `key`, that draws large arrays many times faster."""
    return jax.random.wrap_key_data(jax.random.key_data(key)[:2], impl=_IMPL)


def gaussian_noise(shape: tuple[int, ...], *, key: Array) -> Array:
    """Standard normal noise for a whole batch, drawn from 16,384 equally likely quantiles.

    The furthest are 4 deviations out. On a CPU, this takes a third of `jax.random.normal`'s time.

    Args:
        shape: Of the noise.
        key: A random key, such as `rngs.noise()`.

    >>> round(float(gaussian_noise((100_000,), key=jax.random.key(0)).std()), 1)
    1.0
    """
    places = jax.random.bits(fast_key(key), shape, jnp.uint32) >> (32 - _QUANTILE_BITS)
    return jnp.asarray(_normal_quantiles()).at[places].get(mode="promise_in_bounds")


@cache
def _normal_quantiles() -> np.ndarray:
    shares = (np.arange(2**_QUANTILE_BITS) + 0.5) / 2**_QUANTILE_BITS
    return np.array(list(map(NormalDist().inv_cdf, shares)), np.float32)


def dropout(x: Array, rate: float, *, key: Array) -> Array:
    """`x` with a share `rate` of its elements zeroed, and the rest scaled to keep the mean.

    In the validation loss, which early stopping watches, it returns `x` as it is.

    Args:
        x: Of any shape.
        rate: From 0 up to, but not including, 1.
        key: A random key, such as `rngs.dropout()`.

    >>> sorted(set(dropout(jnp.ones(100), 0.5, key=jax.random.key(0)).tolist()))
    [0.0, 2.0]
    """
    if not rate or validating.value:
        return x
    return jnp.where(jax.random.bernoulli(fast_key(key), rate, x.shape), 0, x / (1 - rate))
