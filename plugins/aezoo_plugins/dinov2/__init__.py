"""A frozen, pretrained vision transformer, which encodes a picture or each of its patches.

The two encoders and their recipes are here. `transformer` is the network, and `checkpoints` finds
its weights and loads them.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
from annotated_types import Ge, Le, MaxLen, MinLen
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, PictureSize, Spec, unit_length
from aezoo_plugins.dinov2.checkpoints import (
    RELEASES,
    arrays_in,
    fill,
    folder_architecture,
    folder_weights,
)
from aezoo_plugins.dinov2.transformer import Architecture, Transformer

_SPREAD_WEIGHT = 3.0
"""The tokens' deviations are all positive, so pictures differ less in them than in a token."""
_THUMBNAIL = (8, 8, 3)
_THUMBNAIL_VALUES = math.prod(_THUMBNAIL)
Side = Annotated[int, Ge(1), Le(1024)]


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


@dataclass(frozen=True)
class _Pretrained(ABC):
    """The choice of a network, which both encoders share.

    Attributes:
        size: Which network to download: of 88 MB, 346 MB, 1.2 GB or 4.5 GB.
        weights: A folder to load in place of that. It holds the `config.json` and
            `model.safetensors` of a `Dinov2Model` from transformers.
        revision: The commit on Hugging Face. Unset, it is a pinned one for "small" and "base". For
            the others it is the one that was downloaded last, or else the newest.
        architecture: The network's sizes. They are read from the folder, or follow from `size`.
    """

    pretrained: ClassVar = True
    reads_in_batches: ClassVar = True

    size: Literal["small", "base", "large", "giant"] = "small"
    weights: Path | None = None
    revision: str | None = None
    architecture: Architecture | None = None

    @abstractmethod
    def build(self, spec: Spec, rngs: nnx.Rngs) -> Any: ...

    @property
    def _sizes(self) -> Architecture:
        return self.architecture or RELEASES[self.size].architecture

    def opened(self, plugins: Any) -> Self:
        """With all that `build` needs among its settings."""
        if self.weights:
            return replace(self, architecture=folder_architecture(self.weights))
        return replace(self, revision=RELEASES[self.size].commit(self.revision))

    def fit(self, data: Batch, ctx: Context) -> Any:
        """No row is read, so the model is the same whatever it was fitted on."""
        model = nnx.eval_shape(lambda: self.build(ctx.spec, nnx.Rngs(0)))
        release = RELEASES[self.size]
        if self.weights:
            path = folder_weights(self.weights)
        else:
            path = release.file(release.commit(self.revision))
        with arrays_in(path) as read:
            fill(model.network, read)
        return model

    def _network(self, spec: Spec, depth: int) -> Transformer:
        if spec.kind != "pictures" or not spec.bounded:
            raise aezoo.Unsuitable("the DINOv2 encoder needs pictures.")
        (height, width, channels), patch = spec.input_shape, self._sizes.patch
        if height % patch or width % patch or channels != 3:
            raise aezoo.Unsuitable(
                f"the DINOv2 encoder needs colour pictures whose sides are multiples of {patch}. "
                "It gets them as a combination's first stage."
            )
        return Transformer(self._sizes, (height // patch, width // patch), depth)


@dataclass(frozen=True)
class Dinov2(_Pretrained):
    """A picture's code from a frozen vision transformer, which is downloaded once.

    The network is that of Oquab and others, "DINOv2: learning robust visual features without
    supervision" (2023). The code holds its class token, the mean and the standard deviation of its
    patch tokens, and a thumbnail of 8 by 8 pixels, from which `decode` makes a rough drawing.

    Attributes:
        side: Pictures are stretched to a square of about this many pixels a side.
    """

    model: ClassVar = PictureEncoder
    decodes_roughly: ClassVar = True

    side: Side = 308

    @property
    def picture_size(self) -> PictureSize:
        return PictureSize(self.side, self._sizes.patch)

    def build(self, spec: Spec, rngs: nnx.Rngs) -> PictureEncoder:
        return PictureEncoder(self._network(spec, self._sizes.depth))


@dataclass(frozen=True)
class Dinov2Patches(_Pretrained):
    """A token of unit length for each patch of 14 by 14 pixels, from the same network as `dinov2`.

    The code has the shape (rows, columns, width).

    Attributes:
        side: Pictures get about `side` by `side` pixels, in their usual proportions.
        blocks: The blocks, counted from 1, whose outputs are averaged. Later blocks are neither run
            nor saved. Unset, they are the middle third: 5 to 8 of 12.
    """

    model: ClassVar = PatchEncoder

    side: Side = 448
    blocks: Annotated[tuple[Annotated[int, Ge(1)], ...], MinLen(1), MaxLen(64)] | None = None

    @property
    def picture_size(self) -> PictureSize:
        return PictureSize(self.side, self._sizes.patch, keeps_shape=True)

    def build(self, spec: Spec, rngs: nnx.Rngs) -> PatchEncoder:
        depth = self._sizes.depth
        blocks = self.blocks or tuple(range(depth // 3 + 1, depth - depth // 3 + 1))
        if max(blocks) > depth:
            raise aezoo.AezooError(f"blocks names block {max(blocks)}, and there are {depth}.")
        return PatchEncoder(self._network(spec, max(blocks)), blocks)


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"dinov2": Dinov2, "dinov2-patches": Dinov2Patches}
