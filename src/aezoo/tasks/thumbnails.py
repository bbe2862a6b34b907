"""Samples in the form that a run stores for the report, which may not have their kind's plugin."""

from typing import Protocol, runtime_checkable

import numpy as np

from aezoo.data.preparation import Preparation
from aezoo.metrics.classification import resized


@runtime_checkable
class Drawable(Protocol):
    """A preparation whose samples can be shown as images."""

    def images(self, x: np.ndarray) -> np.ndarray:
        """(n, height, width, channels) from 0 to 1, for (n, *sample) prepared values."""


def thumbnails(
    preparation: Preparation, side: int = 64, **arrays: np.ndarray
) -> dict[str, np.ndarray]:
    """Each (..., *sample) array as small images, or as it is if its features have names.

    Samples that can be shown in neither way are left out.
    """
    if not isinstance(preparation, Drawable):
        return arrays if preparation.feature_names else {}
    found = {}
    for name, x in arrays.items():
        images = shrunk(preparation.images(x.reshape(-1, *preparation.shape)), side)
        found[name] = images.reshape(*x.shape[: -len(preparation.shape)], *images.shape[1:])
    return found


def shrunk(images: np.ndarray, side: int = 64) -> np.ndarray:
    """(n, height, width, channels) images, with neither side longer than `side`."""
    count, height, width, channels = images.shape
    if (longest := max(height, width)) <= side:
        return images
    shape = max(1, height * side // longest), max(1, width * side // longest)
    planes = np.moveaxis(images, -1, 1).reshape(-1, height, width)
    small = np.array([resized(plane, shape) for plane in planes], np.float32)
    return np.moveaxis(small.reshape(count, channels, *shape), 1, -1)
