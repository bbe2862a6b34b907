"""Pooled histograms of edge directions. Pictures are (n, channels, height, width) throughout."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.ndimage import map_coordinates

_MOST_SHEAR, _MOST_ZOOM = 1.0, 2.0
_INK_SPREAD = 0.22
"""The standard deviation, as a share of the side, of ink that fills a picture with a margin."""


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
