"""A convolutional encoder and decoder for pictures of any size, and for windows of a series.

Each level halves the resolution by folding 2 by 2 positions into channels, and the decoder unfolds
them again (Shi et al., 2016). Most of the work is done at the coarsest level. A window has one
side, its steps, and is treated along that side alone.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from aezoo.networks.convolution import convolve
from aezoo.networks.resolution import blocks, fold, picture_shape, unfold
from aezoo.recipes import Spec
from aezoo.training import glorot

_GRID = 16
"""Before a dense code: the most positions along a side that the first layer works on."""


@dataclass(frozen=True)
class Levels:
    """The structure that a convolutional encoder and its decoder share.

    Attributes:
        spec: Of the pictures or windows.
        channels: At each level, the finest first.
        activation: Between layers.
        depth: Residual convolutions at the coarsest level, on each side of the code.
        spatial: Whether the code keeps the positions of the coarsest level.
    """

    spec: Spec
    channels: tuple[int, ...]
    activation: Callable[[Array], Array] = jax.nn.relu
    depth: int = 1
    spatial: bool = False

    @property
    def sides(self) -> tuple[int, ...]:
        """A picture's height and width, or a window's steps."""
        spec = self.spec
        return (spec.input_shape if spec.kind == "series" else picture_shape(spec))[:-1]

    @property
    def patch(self) -> int:
        """The pixels or steps along a side of one position at the finest level."""
        return 2 if self.spatial else max(2, blocks(max(self.sides), _GRID))

    @property
    def patch_values(self) -> int:
        """The values that such a position holds."""
        return self.patch ** len(self.sides) * self.spec.input_shape[-1]

    @property
    def grids(self) -> list[tuple[int, ...]]:
        """The positions along each side, at each level."""
        spans = (self.patch * 2**level for level in range(len(self.channels)))
        return [tuple(blocks(side, span) for side in self.sides) for span in spans]

    @property
    def folds(self) -> list[tuple[int, int]]:
        """From each level to the next: the values in the positions folded, and the new channels."""
        return [(2 ** len(self.sides) * fine, coarse) for fine, coarse in pairwise(self.channels)]

    @property
    def coded_values(self) -> int:
        """The values that one code vector is computed from."""
        return self.channels[-1] * (1 if self.spatial else math.prod(self.grids[-1]))


def _linear(inputs: int, outputs: int, rngs: nnx.Rngs) -> nnx.Linear:
    """Applied to a feature map, this is a 1 by 1 convolution."""
    return nnx.Linear(inputs, outputs, kernel_init=glorot, rngs=rngs)


class _Convolution(nnx.Module):
    """3 positions along each side, with a bias."""

    def __init__(self, inputs: int, outputs: int, levels: Levels, rngs: nnx.Rngs) -> None:
        axes = len(levels.sides)
        self.kernel = nnx.Param(glorot(rngs.params(), (*[3] * axes, inputs, outputs)))
        self.bias = nnx.Param(jnp.zeros((1, *[1] * axes, outputs)))

    def __call__(self, x: Array) -> Array:
        return convolve(x, self.kernel[...]) + self.bias[...]


class _Residuals(nnx.Module):
    """x + convolution(activation(x)), `depth` times over."""

    def __init__(self, width: int, depth: int, levels: Levels, rngs: nnx.Rngs) -> None:
        self.layers = nnx.List(_Convolution(width, width, levels, rngs) for _ in range(depth))
        self.activation = levels.activation

    def __call__(self, x: Array) -> Array:
        for layer in self.layers:
            x = x + layer(self.activation(x))
        return x


class ConvEncoder(nnx.Module):
    """(n, *sides, channels) -> (n, outputs), or (n, *coarsest grid, outputs) if spatial."""

    def __init__(self, levels: Levels, outputs: int, rngs: nnx.Rngs) -> None:
        self.levels, channels = levels, levels.channels
        self.stem = _Convolution(levels.patch_values, channels[0], levels, rngs)
        self.downs = nnx.List(_linear(fine, coarse, rngs) for fine, coarse in levels.folds)
        self.analysis = _Residuals(channels[-1], levels.depth, levels, rngs)
        self.to_code = _linear(levels.coded_values, outputs, rngs)

    def __call__(self, x: Array) -> Array:
        levels = self.levels
        x = self.stem(fold(x - 0.5 * levels.spec.bounded, levels.patch))
        for down in self.downs:
            x = down(fold(levels.activation(x), 2))
        x = self.analysis(x)
        return self.to_code(x if levels.spatial else x.reshape(len(x), -1))


class ConvDecoder(nnx.Module):
    """From a `ConvEncoder`'s codes to (n, *sides, channels). The last layer is linear."""

    def __init__(self, levels: Levels, inputs: int, rngs: nnx.Rngs) -> None:
        self.levels, channels = levels, levels.channels
        self.from_code = _linear(inputs, levels.coded_values, rngs)
        self.synthesis = _Residuals(channels[-1], levels.depth, levels, rngs)
        self.ups = nnx.List(_linear(coarse, fine, rngs) for fine, coarse in levels.folds)
        self.blend = _Residuals(channels[0], 1, levels, rngs)
        self.to_pixels = _linear(channels[0], levels.patch_values, rngs)

    def __call__(self, z: Array) -> Array:
        levels, (*finer, coarsest) = self.levels, self.levels.grids
        x = self.synthesis(self.from_code(z).reshape(len(z), *coarsest, -1))
        for up, grid in reversed(list(zip(self.ups, finer, strict=True))):
            x = unfold(up(levels.activation(x)), 2, *grid)
        patches = self.to_pixels(levels.activation(self.blend(x)))
        return unfold(patches, levels.patch, *levels.sides)
