"""Small copies of pictures, which are all that a run stores for its figures."""

import numpy as np

from aezoo.metrics.detection import resized


def thumbnails(pictures: np.ndarray, side: int = 64) -> np.ndarray:
    """(..., height, width, channels) pictures, shrunk until neither side is longer than `side`.

    Rows of a table, which have at most three axes, are left as they are.
    """
    if pictures.ndim < 4:
        return pictures
    *leading, height, width, channels = pictures.shape
    if (longest := max(height, width)) <= side:
        return pictures
    shape = max(1, height * side // longest), max(1, width * side // longest)
    planes = np.moveaxis(pictures, -1, -3).reshape(-1, height, width)
    small = np.array([resized(plane, shape) for plane in planes], np.float32)
    return np.moveaxis(small.reshape(*leading, channels, *shape), -3, -1)
