"""The settings of the two encoders."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from annotated_types import Ge, Le, MaxLen, MinLen
from flax import nnx

import aezoo
from aezoo import Batch, Context, PictureSize, Spec
from aezoo_plugins.dinov2.checkpoints import (
    RELEASES,
    arrays_in,
    folder_architecture,
    folder_weights,
)
from aezoo_plugins.dinov2.conversion import fill
from aezoo_plugins.dinov2.encoders import PatchEncoder, PictureEncoder
from aezoo_plugins.dinov2.transformer import Architecture, Transformer

Side = Annotated[int, Ge(1), Le(1024)]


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
        if len(spec.input_shape) != 3 or not spec.bounded:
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
