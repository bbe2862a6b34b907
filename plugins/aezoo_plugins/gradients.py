"""A picture encoder that needs no training: histograms of oriented gradients, and mean colours.

Between `encode` and `decode`, pictures are (n, channels, height, width).
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import Ge, Le
from flax import nnx
from jax import Array
from jax.scipy.ndimage import map_coordinates

import aezoo
from aezoo import Batch, Context, Spec

_MOST_SHEAR, _MOST_ZOOM = 1.0, 2.0
_INK_SPREAD = 0.22
"""The standard deviation, as a share of the side, of ink that fills a picture with a margin."""
_MOST_SIDE, _MOST_DRAWN_SIDE = 64, 32
_FAINT = 1e-3
_SATURATION = 4.0
"""Hue varies far less than brightness in most pictures, and would hardly count without this."""
_SAMPLE, _RIDGE = 2048, 0.1
_CLEAR_GAIN = 0.9
"""Deskewing discards position, lean and size, so it must cut the class overlap to this share."""


def pooling(cells: int, pixels: int) -> np.ndarray:
    """(cells, pixels): Gaussian windows, evenly spaced, each of which sums to 1."""
    step = pixels / cells
    offsets = (np.arange(pixels) + 0.5)[None] / step - (np.arange(cells) + 0.5)[:, None]
    windows = np.exp(-0.5 * (offsets / 0.5) ** 2)
    return (windows / windows.sum(axis=1, keepdims=True)).astype(np.float32)


def separable(x: Array, down: np.ndarray, across: np.ndarray) -> Array:
    """Apply one matrix to the columns of each picture and another to its rows."""
    return jnp.einsum("...hw,ih,jw->...ij", x, down, across, precision="highest")


def edge_strengths(x: Array, directions: int) -> Array:
    """(n, directions, height, width): each Sobel gradient, shared between its nearest directions.

    Every channel adds its own, so that an edge between two colours of equal brightness counts.
    """
    x = jnp.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)), mode="edge")
    rise, run = x[..., 2:, :] - x[..., :-2, :], x[..., 2:] - x[..., :-2]
    down = (rise[..., :-2] + 2 * rise[..., 1:-1] + rise[..., 2:]) / 8
    across = (run[..., :-2, :] + 2 * run[..., 1:-1, :] + run[..., 2:, :]) / 8
    turns = jnp.arctan2(down, across) * (directions / (2 * np.pi))
    # Without the barrier, the compiler repeats the arctangent for every direction.
    turns, strength = jax.lax.optimization_barrier((turns, jnp.sqrt(down**2 + across**2)))
    gap = jnp.abs(
        turns[:, :, None] - (np.arange(directions) - directions // 2).reshape(1, 1, -1, 1, 1)
    )
    share = jnp.maximum(1 - jnp.minimum(gap, jnp.abs(directions - gap)), 0)
    return jnp.mean(share * strength[:, :, None], axis=1)


@jax.vmap
def deskewed(picture: Array) -> Array:
    """Each picture with its ink centred, sheared upright and brought to a standard size.

    Ink is whatever differs from the border, so dark on light works as well as light on dark.
    """
    height, width = picture.shape[1:]
    border = jnp.concatenate([picture[:, 0], picture[:, -1], picture[..., 0], picture[..., -1]], 1)
    ink = jnp.abs(picture - jnp.median(border, axis=1)[:, None, None]).sum(axis=0) + 1e-6
    ink /= ink.sum()
    rows, columns = np.indices((height, width), np.float32)
    row, column = jnp.sum(ink * rows), jnp.sum(ink * columns)
    down, across = rows - row, columns - column
    tall = jnp.sum(ink * down**2) + 1e-3
    shear = jnp.clip(jnp.sum(ink * down * across) / tall, -_MOST_SHEAR, _MOST_SHEAR)
    wide = jnp.sum(ink * (across - shear * down) ** 2)
    # The width goes only half way to the standard, so that a thin shape stays thinner.
    zooms = jnp.sqrt(tall) / (_INK_SPREAD * height), (jnp.sqrt(wide) / (_INK_SPREAD * width)) ** 0.5
    down, across = (
        (places - places.mean()) * jnp.clip(zoom, 1 / _MOST_ZOOM, _MOST_ZOOM)
        for places, zoom in zip((rows, columns), zooms, strict=True)
    )
    source = [row + down, column + across + shear * down]
    return jax.vmap(lambda plane: map_coordinates(plane, source, order=1, mode="nearest"))(picture)


def _saturated(x: Array, factor: float) -> Array:
    grey = x.mean(axis=1, keepdims=True)
    return grey + factor * (x - grey)


def _resized(x: Array, size: tuple[int, ...]) -> Array:
    return jax.image.resize(x, (*x.shape[:2], *size), "linear")


class GradientEncoder(nnx.Module):
    def __init__(self, shape: tuple[int, ...], directions: int, grid: int, colour: float) -> None:
        self.shape, self.directions = shape, directions
        self.size = tuple(min(side, _MOST_SIDE) for side in shape[:2])
        self.drawn_size = tuple(min(side, _MOST_DRAWN_SIDE) for side in shape[:2])
        self.grid = tuple(min(side, grid) for side in self.size)
        self.colour_weight = colour / float(np.sqrt(np.prod(self.grid) * shape[2]))
        self.deskew = nnx.Variable(jax.device_put(np.False_))
        self.detail = nnx.Variable(jax.device_put(np.zeros((1, 1), np.float32)))

    def encode(self, x: Array) -> Array:
        return self._code(self._prepared(x))

    def decode(self, z: Array) -> Array:
        """A rough picture, deskewed if the code was: blurred colours, plus detail linear in z."""
        blurred = self._blurred(z)
        drawn = blurred + (z @ self.detail[...]).reshape(blurred.shape)
        return jnp.clip(_resized(drawn, self.shape[:2]), 0, 1).transpose(0, 2, 3, 1) ** 2

    def code_and_detail(self, x: Array) -> Array:
        """Each picture's code, and after it the pixels that its blurred colours leave out."""
        x = self._prepared(x)
        z = self._code(x)
        missing = _resized(x, self.drawn_size) - self._blurred(z)
        return jnp.concatenate([z, missing.reshape(len(x), -1)], axis=1)

    def _prepared(self, x: Array) -> Array:
        # The square root brings out edges in the shadows.
        x = jnp.sqrt(jnp.maximum(_resized(x.transpose(0, 3, 1, 2), self.size), 0))
        return jax.lax.cond(self.deskew[...], deskewed, lambda same: same, x)

    def _code(self, x: Array) -> Array:
        windows = [pooling(*sizes) for sizes in zip(self.grid, self.size, strict=True)]
        edges = separable(edge_strengths(x, self.directions), *windows).reshape(len(x), -1)
        # The floor keeps the noise of a blank picture from being blown up to full contrast.
        edges /= edges.sum(axis=1, keepdims=True) + _FAINT * np.prod(self.grid)
        colours = _saturated(separable(x, *windows), _SATURATION).reshape(len(x), -1)
        return jnp.concatenate([jnp.sqrt(edges), colours * self.colour_weight], axis=1)

    def _blurred(self, z: Array) -> Array:
        colours = z.reshape(len(z), -1, *self.grid)[:, self.directions :]
        return _resized(_saturated(colours, 1 / _SATURATION) / self.colour_weight, self.drawn_size)


@dataclass(frozen=True)
class Gradients:
    """Histograms of edge directions on a grid, beside the mean colour of each cell.

    After Dalal and Triggs, "Histograms of oriented gradients for human detection" (2005). The
    histograms together are scaled to sum to 1 and square-rooted, so that contrast doesn't count.
    Pictures of any size and any number of channels will do; a side over 64 pixels is shrunk to 64.

    Nothing in a code is fitted. Only the decoder is, by ridge regression, to draw explanations.

    Attributes:
        directions: How many directions a histogram tells apart.
        grid: The cells along each side, or one a pixel if that is fewer.
        colour: The weight of the colours beside the edges. At 1, a black picture is as far from
            a white one as a blank picture is from one with edges.
        deskew: Whether to centre each picture, shear it upright and even out its size. Unset, it is
            done if that leaves clearly fewer training pictures nearest to one of another class.
    """

    model: ClassVar = GradientEncoder
    reads_in_batches: ClassVar = True
    supervised: ClassVar = False

    directions: Annotated[int, Ge(2), Le(36)] = 12
    grid: Annotated[int, Ge(1), Le(16)] = 7
    colour: Annotated[float, Ge(1e-3), Le(1000)] = 0.8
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
        pixels = np.prod(model.drawn_size) * model.shape[2]

        def trial(deskew: bool) -> list[np.ndarray]:
            model.deskew = nnx.Variable(jax.device_put(np.bool_(deskew)))
            return np.split(aezoo.apply(model.code_and_detail, sample.x), [-pixels], axis=1)

        deskew = self.deskew
        if deskew is None:
            plain, upright = (_class_overlap(trial(each)[0], sample.y) for each in (False, True))
            deskew = upright < _CLEAR_GAIN * plain
        model.detail = nnx.Variable(_ridge_regression(*trial(deskew)))
        return model


def _class_overlap(codes: np.ndarray, y: np.ndarray) -> float:
    """A soft count of the rows that lie nearer to another class than to the rest of their own."""
    norms = np.sum(codes**2, axis=1)
    gaps = np.maximum(norms[:, None] + norms[None] - 2 * codes @ codes.T, 1e-6)
    np.fill_diagonal(gaps, np.inf)
    same = y[:, None] == y[None]
    own, other = (np.min(gaps, axis=1, where=side, initial=np.inf) for side in (same, ~same))
    judged = np.isfinite(own) & np.isfinite(other)
    return float(np.sum(1 + np.tanh(5 * np.log(own[judged] / other[judged]))) / 2)


@jax.jit
def _ridge_regression(codes: Array, targets: Array) -> Array:
    gram = jnp.matmul(codes.T, codes, precision="highest") + _RIDGE * jnp.eye(codes.shape[1])
    return jax.scipy.linalg.solve(gram, codes.T @ targets, assume_a="pos")


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"gradients": Gradients}
