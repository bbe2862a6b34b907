"""A convolutional autoencoder for pictures of any size."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import jax
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec
from aezoo_plugins.convolutional import resolution
from aezoo_plugins.convolutional.layers import Convolution, Residuals

_GRID = 16
"""Before a dense code: the most positions along a side that the first layer works on."""


def _linear(inputs: int, outputs: int, rngs: nnx.Rngs) -> nnx.Linear:
    """Applied to a feature map, this is a 1 by 1 convolution."""
    return nnx.Linear(inputs, outputs, kernel_init=aezoo.glorot, rngs=rngs)


class ConvolutionalAutoencoder(nnx.Module):
    def __init__(self, spec: Spec, recipe: "ConvAutoencoder", rngs: nnx.Rngs) -> None:
        height, width, channels = resolution.picture_shape(spec)
        self.size, self.bounded, self.spatial = (height, width), spec.bounded, recipe.spatial
        self.patch = 2 if recipe.spatial else max(2, resolution.blocks(max(height, width), _GRID))
        self.sizes = tuple(
            (resolution.blocks(height, side), resolution.blocks(width, side))
            for side in (self.patch * 2**level for level in range(len(recipe.widths)))
        )
        first, last = recipe.widths[0], recipe.widths[-1]
        self.stem = Convolution(self.patch**2 * channels, first, rngs)
        self.downs = nnx.List(_linear(4 * a, b, rngs) for a, b in pairwise(recipe.widths))
        self.analysis = Residuals(last, recipe.depth, rngs)
        coded = last if recipe.spatial else last * math.prod(self.sizes[-1])
        self.to_code = _linear(coded, recipe.code_width(spec), rngs)
        self.from_code = _linear(recipe.code_width(spec), coded, rngs)
        self.synthesis = Residuals(last, recipe.depth, rngs)
        self.ups = nnx.List(_linear(b, 4 * a, rngs) for a, b in pairwise(recipe.widths))
        self.blend = Residuals(first, 1, rngs)
        self.to_pixels = _linear(first, self.patch**2 * channels, rngs)

    def encode(self, x: Array) -> Array:
        x = self.stem(resolution.fold(x - 0.5 * self.bounded, self.patch))
        for down in self.downs:
            x = down(resolution.fold(jax.nn.relu(x), 2))
        x = self.analysis(x)
        return self.to_code(x if self.spatial else x.reshape(len(x), -1))

    def _output(self, z: Array) -> Array:
        x = self.synthesis(self.from_code(z).reshape(len(z), *self.sizes[-1], -1))
        for level in reversed(range(len(self.ups))):
            x = resolution.unfold(self.ups[level](jax.nn.relu(x)), 2, *self.sizes[level])
        return resolution.unfold(self.to_pixels(jax.nn.relu(self.blend(x))), self.patch, *self.size)

    def decode(self, z: Array) -> Array:
        return aezoo.squash(self._output(z), self.bounded)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Array:
        output = self._output(self.encode(batch.x))
        return aezoo.reconstruction_loss(output, batch.target, self.bounded)


@dataclass(frozen=True)
class ConvAutoencoder(aezoo.Training):
    """A convolutional autoencoder (Masci et al., 2011) for pictures of any size and channels.

    Each level halves the resolution by folding 2 by 2 positions into channels, and the decoder
    unfolds them again (Shi et al., 2016). Most of the work is done at the coarsest level.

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
