"""Reading pictures between their pixels, which is what every warp ends with."""

from functools import partial

import jax
from jax import Array
from jax.scipy.ndimage import map_coordinates


def resample(pictures: Array, rows: Array, columns: Array) -> Array:
    """Each picture at fractional positions, interpolated bilinearly. Its edge continues outwards.

    Args:
        pictures: (n, height, width, channels).
        rows: (n, *points) positions down each picture, in pixels.
        columns: (n, *points) positions across it.

    Returns:
        (n, *points, channels).
    """
    read_channel = partial(map_coordinates, order=1, mode="nearest")
    read_picture = jax.vmap(read_channel, in_axes=(2, None), out_axes=-1)
    return jax.vmap(read_picture)(pictures, (rows, columns))
