"""Changing the resolution of pictures and feature maps, of shape (n, height, width, c).

`fold` and `unfold` also take windows of a series, of shape (n, steps, c).
"""

import jax
import jax.numpy as jnp
from jax import Array

from aezoo.errors import Unsuitable
from aezoo.recipes import Spec


def picture_shape(spec: Spec) -> tuple[int, int, int]:
    """The samples' height, width and channels; or `Unsuitable` if they are not pictures."""
    if spec.kind == "series":
        raise Unsuitable("this model needs pictures, and these samples are windows of a series.")
    if len(spec.input_shape) != 3:
        raise Unsuitable(
            f"a convolution needs pictures, and these samples are rows of {spec.features} values, "
            "with no height or width. Use a dense model."
        )
    height, width, channels = spec.input_shape
    return height, width, channels


def blocks(length: int, side: int) -> int:
    """How many blocks of `side` it takes to cover `length`."""
    return -(-length // side)


def _tiles(x: Array, side: int) -> Array:
    """(n, rows, side, columns, side, c), with the last row and column repeated to fill it."""
    n, height, width, channels = x.shape
    x = jnp.pad(x, ((0, 0), (0, -height % side), (0, -width % side), (0, 0)), mode="edge")
    return x.reshape(n, blocks(height, side), side, blocks(width, side), side, channels)


def fold(x: Array, side: int) -> Array:
    """Each square of `side` by `side` positions becomes the channels of one position.

    In a window, each run of `side` steps does.
    """
    if x.ndim == 3:
        x = jnp.pad(x, ((0, 0), (0, -x.shape[1] % side), (0, 0)), mode="edge")
        return x.reshape(len(x), -1, side * x.shape[2])
    tiles = _tiles(x, side).swapaxes(2, 3)
    return tiles.reshape(*tiles.shape[:3], -1)


def unfold(x: Array, side: int, height: int, width: int | None = None) -> Array:
    """The inverse of `fold`, for an original of this height and width, or of this many steps."""
    if x.ndim == 3:
        return x.reshape(len(x), x.shape[1] * side, -1)[:, :height]
    n, rows, columns, _ = x.shape
    tiles = x.reshape(n, rows, columns, side, side, -1).swapaxes(2, 3)
    return tiles.reshape(n, rows * side, columns * side, -1)[:, :height, :width]


def shrink(x: Array, side: int) -> Array:
    """The mean of each square of `side` by `side` positions."""
    return _tiles(x, side).mean(axis=(2, 4))


def pooled_length(length: int) -> int:
    """The length of a side after `max_pool`."""
    return max(length // 2, 1)


def _pairs(x: Array) -> Array:
    """(n, rows, 2, columns, 2, c), less an odd last row or column. A side of 1 stays whole."""
    n, height, width, channels = x.shape
    rows, columns = pooled_length(height), pooled_length(width)
    shape = (n, rows, min(height, 2), columns, min(width, 2), channels)
    return x[:, : 2 * rows, : 2 * columns].reshape(shape)


@jax.custom_jvp
def max_pool(x: Array) -> Array:
    """The greatest of each 2 by 2 square. In a tie, each of the equals gets the whole gradient.

    On a CPU, `nnx.max_pool` and its gradient take over ten times as long.
    """
    pairs = _pairs(x)
    rows = jnp.maximum(pairs[:, :, 0], pairs[:, :, -1])
    return jnp.maximum(rows[:, :, :, 0], rows[:, :, :, -1])


@max_pool.defjvp
def _pool_tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (tangent,) = primals, tangents
    greatest = max_pool(x)
    wins = _pairs(x) == greatest[:, :, None, :, None]
    return greatest, jnp.where(wins, _pairs(tangent), 0).sum(axis=(2, 4))
