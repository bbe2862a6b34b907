"""Which values become 0 and 1: one range for a whole dataset, learned from its training part."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from aezoo.data.samples import ArraySamples
from aezoo.errors import AezooError
from aezoo.kinds.pictures.decoding import Picture
from aezoo.progress import printable


class ValueRange(NamedTuple):
    low: float
    high: float
    of_files: tuple[float, float] | None
    """The black and white of a file of 8 or 16 bits in the same units, where they are known."""


class Extremes(NamedTuple):
    """Of one file, in its own units."""

    name: str
    least: float
    most: float
    white: int | None

    @classmethod
    def of(cls, name: str, picture: Picture) -> Self:
        return cls(name, float(picture.values.min()), float(picture.values.max()), picture.white)


def array_extremes(samples: ArraySamples) -> tuple[float, float]:
    least, most = float(samples.values.min()), float(samples.values.max())
    if not math.isfinite(most - least):
        finite = np.isfinite(samples.values).reshape(len(samples), -1).all(axis=1)
        raise AezooError(
            f"{samples.origin}, picture {samples.rows[finite.argmin()]} has a value that is not "
            "a finite number. Correct it, or remove the picture."
        )
    return least, most


def array_range(least: float, most: float, dtype: np.dtype) -> ValueRange:
    customary = _customary(least, most) or ((0, 255) if dtype == np.uint8 else None)
    low, high = customary or _span(least, most)
    # However small they are, uint16 values are those of 16-bit files.
    return ValueRange(low, high, None if dtype == np.uint16 else customary)


def files_range(files: Sequence[Extremes]) -> ValueRange:
    """The range of these files together, in the units of the deepest."""
    with_white = [file for file in files if file.white]
    without = [file for file in files if not file.white]
    if with_white and without:
        one, other = without[0], with_white[0]
        raise AezooError(
            printable(
                f"{one.name} holds values from {one.least:g} to {one.most:g} with no fixed white, "
                f"but {other.name} has its white at {other.white}, so no one scale fits both. "
                "Save all the pictures with the same type of values."
            )
        )
    if without:
        least, most = min(file.least for file in files), max(file.most for file in files)
        customary = _customary(least, most)
        low, high = customary or _span(least, most)
        return ValueRange(low, high, customary)
    white = max(file.white for file in files if file.white)
    least = min(file.least * white / file.white for file in files if file.white)
    most = max(file.most * white / file.white for file in files if file.white)
    # A camera of 10 or 12 bits fills a small part of a 16-bit file, and would look black.
    narrow = white > 255 and 0 < most - least <= white / 4
    low, high = (least, most) if narrow else (0, white)
    return ValueRange(low, high, (0, white))


def _customary(least: float, most: float) -> tuple[float, float] | None:
    """The usual range that these values fill, if any. In it, picture files mean the same."""
    if least >= -1 and most <= 1 and (most - least > 0.25 or most == least):
        return (0 if least >= 0 else -1), 1
    return (0, 255) if least >= 0 and 127 < most <= 255 else None


def _span(least: float, most: float) -> tuple[float, float]:
    return least, most if most > least else least + abs(least)


def is_unit_scale(values: np.ndarray, high: float) -> bool:
    """Whether these are fractions of 1, which a range that runs to `high` would make black."""
    return high >= 255 and values.dtype.kind == "f" and -1 <= values.min() < values.max() <= 1
