"""Layers, noise and warps that several families share, and the random keys that they draw from."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.extend.random import define_prng_impl
from jax.scipy.ndimage import map_coordinates

_QUANTILE_BITS = 14
_USUAL_DRAWS = 2**19

validating = jax.make_user_context(False)
"""True while the validation loss is traced. Unlike a plain flag, it is part of `jax.jit`'s key."""


def fast_key(key: Array) -> Array:
    """A key for `jax.random`, derived from `key`, that draws large arrays many times faster.

    On a CPU, XLA runs JAX's default generator as a loop of twenty passes over memory, and noise for
    a batch costs more than the batch's matrix products. This one hashes each element's index with
    the key in one fused pass. It is good enough for dropout and corruption, and no more is claimed.
    """
    return jax.random.wrap_key_data(jax.random.key_data(key)[:2], impl=_IMPL)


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


def gaussian_noise(shape: tuple[int, ...], *, key: Array) -> Array:
    """Standard normal noise for a whole batch, drawn from 16,384 equally likely quantiles.

    The furthest are 4 deviations out.

    Args:
        shape: Of the noise.
        key: A random key, such as `rngs.noise()`.

    >>> round(float(gaussian_noise((100_000,), key=jax.random.key(0)).std()), 1)
    1.0
    """
    places = jax.random.bits(fast_key(key), shape, jnp.uint32) >> (32 - _QUANTILE_BITS)
    shares = (places.astype(jnp.float32) + 0.5) / 2**_QUANTILE_BITS
    return math.sqrt(2) * jax.lax.erf_inv(2 * shares - 1)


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


@partial(jax.jit, static_argnums=(1, 2))
def _uniform(key: Array, count: int, dtype: Any) -> Array:
    return jax.random.uniform(fast_key(key), (count,), dtype, -1)


def glorot(key: Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
    """Glorot's uniform initialiser, in a form that compiles quickly.

    Args:
        key: A random key, such as `rngs.params()`.
        shape: Of the weights, ending in (inputs, outputs).
        dtype: Of the weights.
    """
    count, fans = math.prod(shape), (shape[-2] + shape[-1]) * math.prod(shape[:-2])
    # A fast key's shorter draw is the start of a longer one, so most layers share a compilation.
    draws: Any = _uniform(key, max(count, _USUAL_DRAWS), dtype)
    draws = draws if isinstance(draws, jax.core.Tracer) else np.asarray(draws)
    limit = np.sqrt(3 * np.asarray(2 / max(fans, 1), dtype))
    return jax.device_put(draws[:count].reshape(shape) * limit)


def _zeros(key: Array, shape: Sequence[int], dtype: Any = jnp.float32) -> Array:
    """`jnp.zeros` would be compiled for each shape."""
    return jax.device_put(np.zeros(shape, dtype))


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
            nnx.Linear(fan_in, fan_out, kernel_init=glorot, bias_init=_zeros, rngs=rngs)
            for fan_in, fan_out in pairwise(widths)
        )

    def __call__(self, x: Array) -> Array:
        x = x.reshape(len(x), -1)
        for depth, layer in enumerate(self.layers):
            x = layer(self.activation(x) if depth else x)
        return x


def resample(pictures: Array, rows: Array, columns: Array) -> Array:
    """Each picture at fractional positions, interpolated bilinearly. Its edge continues outwards.

    Args:
        pictures: (n, height, width, channels).
        rows: (n, *points) positions down each picture, in pixels.
        columns: (n, *points) positions across it.

    Returns:
        (n, *points, channels).
    """
    read_channel = partial(map_coordinates, order=1, mode="nearest")
    read_picture = jax.vmap(read_channel, in_axes=(2, None), out_axes=-1)
    return jax.vmap(read_picture)(pictures, (rows, columns))
