"""Codes from the network's tokens: one for a picture, or one for each of its patches."""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from aezoo_plugins.dinov2.transformer import Transformer

_SPREAD_WEIGHT = 3.0
"""The tokens' deviations are all positive, so pictures differ less in them than in a token."""
_THUMBNAIL = (8, 8, 3)
_THUMBNAIL_VALUES = math.prod(_THUMBNAIL)


def _unit(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.sum(x**2, axis=-1, keepdims=True) + 1e-12)


class PictureEncoder(nnx.Module):
    def __init__(self, network: Transformer) -> None:
        self.network = network

    def encode(self, x: Array) -> Array:
        return jax.lax.map(self._code, x)

    def decode(self, z: Array) -> Array:
        """The thumbnail at the end of the code, enlarged."""
        thumbnails = z[:, -_THUMBNAIL_VALUES:].reshape(-1, *_THUMBNAIL) * _THUMBNAIL_VALUES**0.5
        size = (count * self.network.sizes.patch for count in self.network.grid)
        return jnp.clip(jax.image.resize(thumbnails, (len(z), *size, 3), "cubic"), 0, 1)

    def relevance_map(self, x: Array, direction: Array) -> Array:
        """The slope of the code along `direction`, as each patch is given more weight.

        That is its weight in the last block's attention, and in the mean and the deviation.
        """

        def of_picture(picture: Array, towards: Array) -> Array:
            slope = jax.grad(lambda presence: self._code(picture, presence) @ towards)
            return slope(jnp.ones(len(self.network.positions[...])))[1:].reshape(self.network.grid)

        return jax.vmap(of_picture)(x, direction)

    def _code(self, picture: Array, presence: Array | None = None) -> Array:
        *earlier, last = self.network.blocks
        tokens = self.network.embedded(picture)
        for block in earlier:
            tokens = block(tokens)
        tokens = self.network.normalised(last(tokens, presence))
        weights = None if presence is None else presence[1:]
        mean = jnp.average(tokens[1:], axis=0, weights=weights)
        variance = jnp.average((tokens[1:] - mean[None]) ** 2, axis=0, weights=weights)
        pooled = _unit(tokens[0]), _unit(mean), _SPREAD_WEIGHT * _unit(jnp.sqrt(variance + 1e-12))
        thumbnail = jax.image.resize(picture, _THUMBNAIL, "linear") / _THUMBNAIL_VALUES**0.5
        return jnp.concatenate([*pooled, thumbnail.ravel()])


class PatchEncoder(nnx.Module):
    def __init__(self, network: Transformer, blocks: tuple[int, ...]) -> None:
        self.network, self.blocks = network, blocks

    def encode(self, x: Array) -> Array:
        return jax.lax.map(self._patches, x)

    def _patches(self, picture: Array) -> Array:
        states = self.network.hidden_states(picture)
        total = jnp.stack([states[block][1:] for block in self.blocks]).sum(axis=0)
        return _unit(total).reshape(*self.network.grid, -1)
