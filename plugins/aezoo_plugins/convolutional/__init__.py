"""Convolutional networks: the autoencoder is here, and the supervised encoder in `encoder`."""

from dataclasses import dataclass
from typing import ClassVar

from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec, networks
from aezoo_plugins.convolutional.encoder import ConvEncoder


class ConvolutionalAutoencoder(networks.ConvEncoder, networks.ConvDecoder):
    """The convolutional body's two halves, whose layers model files name without a prefix."""

    def __init__(self, spec: Spec, recipe: "ConvAutoencoder", rngs: nnx.Rngs) -> None:
        levels = networks.Levels(spec, recipe.widths, depth=recipe.depth, spatial=recipe.spatial)
        networks.ConvEncoder.__init__(self, levels, recipe.code_width(spec), rngs)
        networks.ConvDecoder.__init__(self, levels, recipe.code_width(spec), rngs)
        self.bounded = spec.bounded

    def encode(self, x: Array) -> Array:
        return networks.ConvEncoder.__call__(self, x)

    def decode(self, z: Array) -> Array:
        return aezoo.squash(networks.ConvDecoder.__call__(self, z), self.bounded)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Array:
        output = networks.ConvDecoder.__call__(self, self.encode(batch.x))
        return aezoo.reconstruction_loss(output, batch.target, self.bounded)


@dataclass(frozen=True)
class ConvAutoencoder(aezoo.Training):
    """A convolutional autoencoder (Masci et al., 2011) for pictures, or windows of a series.

    Each level halves the resolution by folding 2 by 2 positions into channels, and the decoder
    unfolds them again (Shi et al., 2016). Most of the work is done at the coarsest level. Any size
    and any number of channels will do. On a window, the convolutions run along time.

    Attributes:
        widths: The channels at each level, the finest first.
        depth: Residual convolutions at the coarsest level, on each side of the code.
        code: The code's width. A code as wide as the data could simply copy it, and is narrowed
            to half the data's width.
        spatial: Keep `code` channels at every position of the coarsest level, in place of one
            vector a picture. That keeps fine detail, as a denoiser should, but is seldom a
            bottleneck, as the members of a residual bank must be.
    """

    model: ClassVar = ConvolutionalAutoencoder
    reads_in_batches: ClassVar = True

    widths: aezoo.Widths = (32, 64)
    depth: aezoo.Count = 1
    code: aezoo.Count = 32
    spatial: bool = False
    usual_epochs: aezoo.Count = 8
    batch_size: aezoo.Count = 64
    warmup: aezoo.Fraction = 0.03

    def code_width(self, spec: Spec) -> int:
        could_copy = self.code >= spec.features and not self.spatial
        return max(1, spec.features // 2) if could_copy else self.code

    def build(self, spec: Spec, rngs: nnx.Rngs) -> ConvolutionalAutoencoder:
        return ConvolutionalAutoencoder(spec, self, rngs)

    def initial_model(self, data: Batch, ctx: Context) -> ConvolutionalAutoencoder:
        model = self.build(ctx.spec, ctx.rngs)
        if (width := self.code_width(ctx.spec)) != self.code:
            aezoo.log.warning("The convolutional autoencoder's code is capped at %d wide.", width)
        return model


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"conv-ae": ConvAutoencoder, "conv-encoder": ConvEncoder}
