"""A picture encoder that needs no training: where the edges point, and what colour lies where."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import Ge, Le
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec
from aezoo_plugins.gradients.histograms import deskewed, edge_strengths, pooling, separable

_MOST_SIDE, _MOST_DRAWN_SIDE = 64, 32
_SAMPLE = 2048
_FAINT = 1e-3


class GradientEncoder(nnx.Module):
    def __init__(self, shape: tuple[int, ...], directions: int, grid: int, colour: float) -> None:
        self.shape, self.directions, self.colour = shape, directions, colour
        self.size = tuple(min(side, _MOST_SIDE) for side in shape[:2])
        self.drawn_size = tuple(min(side, _MOST_DRAWN_SIDE) for side in shape[:2])
        self.grid = tuple(min(side, grid) for side in self.size)
        self.deskew = nnx.Variable(jax.device_put(np.False_))
        self.detail = nnx.Variable(jax.device_put(np.zeros((1, 1), np.float32)))

    def encode(self, x: Array) -> Array:
        x = self._upright(x)
        windows = [pooling(*sizes) for sizes in zip(self.grid, self.size, strict=True)]
        edges = separable(edge_strengths(x, self.directions), *windows).reshape(len(x), -1)
        # The floor keeps the noise of a blank picture from being blown up to full contrast.
        edges /= edges.sum(axis=1, keepdims=True) + _FAINT * np.prod(self.grid)
        colours = separable(x, *windows).reshape(len(x), -1)
        return jnp.concatenate([jnp.sqrt(edges), colours * self._colour_weight], axis=1)

    def decode(self, z: Array) -> Array:
        """A rough picture, upright if the encoder deskews: blurred colours, plus linear detail."""
        blurred = self._blurred(z)
        drawn = blurred + (z @ self.detail[...]).reshape(blurred.shape)
        return jnp.clip(_resized(drawn, self.shape[:2]), 0, 1).transpose(0, 2, 3, 1)

    def missing_detail(self, x: Array) -> Array:
        """(n, pixels): what the blurred colours leave out of each picture."""
        missing = _resized(self._upright(x), self.drawn_size) - self._blurred(self.encode(x))
        return missing.reshape(len(x), -1)

    @property
    def _colour_weight(self) -> float:
        return self.colour / float(np.sqrt(np.prod(self.grid)))

    def _upright(self, x: Array) -> Array:
        x = _resized(x.transpose(0, 3, 1, 2), self.size)
        return jax.lax.cond(self.deskew[...], deskewed, lambda same: same, x)

    def _blurred(self, z: Array) -> Array:
        colours = z.reshape(len(z), -1, *self.grid)[:, self.directions :]
        return _resized(colours / self._colour_weight, self.drawn_size)


def _resized(x: Array, size: tuple[int, ...]) -> Array:
    return jax.image.resize(x, (*x.shape[:2], *size), "linear")


@dataclass(frozen=True)
class Gradients:
    """Histograms of edge directions on a grid, beside the mean colour of each cell.

    Attributes:
        directions: How many directions a histogram tells apart.
        grid: The cells along each side.
        colour: The weight of the colours.
        deskew: Whether to centre each picture and shear it upright.
    """

    model: ClassVar = GradientEncoder
    supervised: ClassVar = False

    directions: Annotated[int, Ge(2), Le(36)] = 8
    grid: Annotated[int, Ge(1), Le(16)] = 9
    colour: Annotated[float, Ge(1e-3), Le(1000)] = 1.0
    deskew: bool | None = None

    @property
    def uses_labels(self) -> bool:
        return self.deskew is None

    def build(self, spec: Spec, rngs: nnx.Rngs) -> GradientEncoder:
        if len(spec.input_shape) != 3 or not spec.bounded:
            raise aezoo.Unsuitable("the gradient encoder needs pictures.")
        return GradientEncoder(spec.input_shape, self.directions, self.grid, self.colour)

    def fit(self, data: Batch, ctx: Context) -> GradientEncoder:
        model = self.build(ctx.spec, ctx.rngs)
        rng = np.random.default_rng(np.asarray(jax.random.key_data(ctx.rngs())))
        sample = data.take(rng.permutation(len(data.x))[:_SAMPLE])

        def codes(deskew: bool) -> np.ndarray:
            model.deskew = nnx.Variable(jax.device_put(np.bool_(deskew)))
            return aezoo.apply(model.encode, sample.x)

        deskew = self.deskew
        if deskew is None:
            deskew = _confusion(codes(True), sample.y) < _confusion(codes(False), sample.y)
        detail = _ridge(codes(deskew), aezoo.apply(model.missing_detail, sample.x))
        model.detail = nnx.Variable(detail)
        return model


def _confusion(codes: np.ndarray, y: np.ndarray) -> float:
    """A soft count of the rows that lie nearer to another class than to the rest of their own."""
    norms = np.sum(codes**2, axis=1)
    gaps = np.maximum(norms[:, None] + norms[None] - 2 * codes @ codes.T, 1e-6)
    np.fill_diagonal(gaps, np.inf)
    same = y[:, None] == y[None]
    own, other = (np.min(gaps, axis=1, where=side, initial=np.inf) for side in (same, ~same))
    judged = np.isfinite(own) & np.isfinite(other)
    return float(np.sum(1 + np.tanh(5 * np.log(own[judged] / other[judged]))) / 2)


@jax.jit
def _ridge(codes: Array, targets: Array) -> Array:
    gram = codes.T @ codes + 0.1 * jnp.eye(codes.shape[1])
    return jax.scipy.linalg.solve(gram, codes.T @ targets, assume_a="pos")
