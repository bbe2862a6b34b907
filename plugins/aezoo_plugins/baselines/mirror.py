"""A dense decoder for the codes of any encoder."""

from dataclasses import dataclass
from typing import ClassVar

from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Spec


class MirrorDecoder(nnx.Module):
    def __init__(self, spec: Spec, sizes: tuple[int, ...], rngs: nnx.Rngs) -> None:
        self.layers = aezoo.Dense([spec.features, *sizes, spec.target_features], rngs=rngs)
        self.shape, self.bounded = spec.target_shape, spec.bounded

    def decode(self, z: Array) -> Array:
        return aezoo.squash(self.layers(z), self.bounded).reshape(-1, *self.shape)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Array:
        return aezoo.reconstruction_loss(self.layers(batch.x), batch.target, self.bounded)


@dataclass(frozen=True)
class Mirror(aezoo.Training):
    """Dense relu layers from codes back to samples.

    Attributes:
        sizes: The hidden widths, from the code outwards. The default mirrors the default stack.
    """

    model: ClassVar = MirrorDecoder
    reads_in_batches: ClassVar = True

    sizes: aezoo.Widths = (64, 128)

    def build(self, spec: Spec, rngs: nnx.Rngs) -> MirrorDecoder:
        return MirrorDecoder(spec, self.sizes, rngs)
