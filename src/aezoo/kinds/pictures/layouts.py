"""The order of the axes in an array of pictures."""

from typing import Literal

import numpy as np

Layout = Literal["hw", "hwc", "chw"]


def layout_of(shape: tuple[int, ...]) -> Layout:
    """`shape` begins with the number of pictures."""
    if len(shape) == 3:
        return "hw"
    return "chw" if shape[1] in (1, 3, 4) and shape[3] > 4 else "hwc"


def channels_last(values: np.ndarray, layout: Layout) -> np.ndarray:
    if layout == "hw":
        return values[..., None]
    return np.moveaxis(values, 1, 3) if layout == "chw" else values
