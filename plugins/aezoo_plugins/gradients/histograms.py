"""Pooled histograms of edge directions. Pictures are (n, channels, height, width) throughout."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.ndimage import map_coordinates

_MOST_SHEAR = 1.0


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
    """Each picture with its ink centred, and sheared so that it leans neither way.

    Ink is whatever differs from the border, so dark on light works as well as light on dark.
    """
    height, width = picture.shape[1:]
    border = jnp.concatenate([picture[:, 0], picture[:, -1], picture[..., 0], picture[..., -1]], 1)
    ink = jnp.abs(picture - border.mean(axis=1)[:, None, None]).sum(axis=0) + 1e-6
    ink /= ink.sum()
    rows, columns = np.indices((height, width), np.float32)
    row, column = jnp.sum(ink * rows), jnp.sum(ink * columns)
    lean = jnp.sum(ink * (rows - row) * (columns - column))
    shear = jnp.clip(lean / (jnp.sum(ink * (rows - row) ** 2) + 1e-3), -_MOST_SHEAR, _MOST_SHEAR)
    rows, columns = rows - (height - 1) / 2, columns - (width - 1) / 2
    source = [rows + row, columns + column + shear * rows]
    return jax.vmap(lambda plane: map_coordinates(plane, source, order=1, mode="nearest"))(picture)
