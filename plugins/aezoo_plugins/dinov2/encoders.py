"""Codes from the network's tokens: one for a picture, or one for each of its patches."""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from aezoo import unit_length
from aezoo_plugins.dinov2.transformer import Transformer

_SPREAD_WEIGHT = 3.0
"""The tokens' deviations are all positive, so pictures differ less in them than in a token."""
_THUMBNAIL = (8, 8, 3)
_THUMBNAIL_VALUES = math.prod(_THUMBNAIL)


def _pooled(patches: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """The mean and the standard deviation of the patch tokens, as they are in a code."""
    mean = jnp.average(patches, axis=0, weights=weights)
    variance = jnp.average((patches - mean[None]) ** 2, axis=0, weights=weights)
    return unit_length(mean), _SPREAD_WEIGHT * unit_length(jnp.sqrt(variance + 1e-12))


def _code(tokens: Array, picture: Array) -> Array:
    thumbnail = jax.image.resize(picture, _THUMBNAIL, "linear") / _THUMBNAIL_VALUES**0.5
    return jnp.concatenate([unit_length(tokens[0]), *_pooled(tokens[1:]), thumbnail.ravel()])


class PictureEncoder(nnx.Module):
    def __init__(self, network: Transformer) -> None:
        self.network = network

    def encode(self, x: Array) -> Array:
        return jax.lax.map(lambda picture: _code(self._tokens(picture), picture), x)

    def decode(self, z: Array) -> Array:
        """The thumbnail at the end of the code, enlarged."""
        thumbnails = z[:, -_THUMBNAIL_VALUES:].reshape(-1, *_THUMBNAIL) * _THUMBNAIL_VALUES**0.5
        size = (count * self.network.sizes.patch for count in self.network.grid)
        return jnp.clip(jax.image.resize(thumbnails, (len(z), *size, 3), "cubic"), 0, 1)

    def relevance_map(self, x: Array, direction: Array) -> Array:
        """A class activation map: how the code would move if each patch were given more weight.

        The patches' mean stands in for the class token, whose space they share.
        """

        def of_picture(picture: Array, towards: Array) -> Array:
            tokens = self._tokens(picture)

            def along(weights: Array) -> Array:
                mean, deviation = _pooled(tokens[1:], weights)
                return jnp.concatenate([mean, mean, deviation]) @ towards[:-_THUMBNAIL_VALUES]

            count = len(tokens) - 1
            slopes = count * jax.grad(along)(jnp.ones(count))
            return (_code(tokens, picture) @ towards + slopes).reshape(self.network.grid)

        return jax.vmap(of_picture)(x, direction)

    def _tokens(self, picture: Array) -> Array:
        return self.network.normalised(self.network.hidden_states(picture)[-1])


class PatchEncoder(nnx.Module):
    def __init__(self, network: Transformer, blocks: tuple[int, ...]) -> None:
        self.network, self.blocks = network, blocks

    def encode(self, x: Array) -> Array:
        return jax.lax.map(self._patches, x)

    def _patches(self, picture: Array) -> Array:
        states = self.network.hidden_states(picture)
        total = jnp.stack([states[block][1:] for block in self.blocks]).sum(axis=0)
        return unit_length(total).reshape(*self.network.grid, -1)
