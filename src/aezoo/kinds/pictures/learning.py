"""The size that training pictures are given, and which of their values become 0 and 1.

One range of values holds for a whole dataset, so that a dark picture stays dark.
"""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import median_high, median_low
from typing import NamedTuple, Self

import numpy as np

from aezoo.data import limits
from aezoo.data.samples import ArraySamples, Samples
from aezoo.errors import AezooError, Unsuitable
from aezoo.kinds.pictures import decoding
from aezoo.kinds.pictures.decoding import Picture
from aezoo.kinds.pictures.preparation import PicturePreparation, array_extremes
from aezoo.kinds.pictures.samples import PictureFile, PictureSamples
from aezoo.kinds.pictures.sizing import Layout, channels_last, layout_of, shrunk_size
from aezoo.progress import printable
from aezoo.recipes import PictureSize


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


def are_photographs(samples: Samples) -> str | None:
    """A phrase that says why these samples count as photographs, or None. It reads only headers.

    Files do if their median shorter side is 128 pixels or more. So does an array of that size, if
    it is in colour or holds grey bytes. Other arrays are more likely measurements.

    >>> from aezoo.data import read_dataset
    >>> are_photographs(read_dataset(np.zeros((2, 200, 300, 3), np.uint8)).train)
    'their shorter side is 200 pixels'
    """
    side, which = 0, "shorter side"
    if isinstance(samples, PictureSamples) and len(samples):
        side = median_low(header.shorter_side for header in samples.each(PictureFile.header))
        which = "median shorter side"
    elif isinstance(samples, ArraySamples) and (values := samples.values).ndim > 2:
        height, width, channels = channels_last(values, layout_of(values.shape)).shape[1:]
        if channels == 3 or (channels == 1 and values.dtype == np.uint8):
            side = min(height, width)
    return f"their {which} is {side:,} pixels" if side >= limits.PHOTOGRAPH_SIDE else None


def learn_pictures(train: Samples, size: PictureSize | None) -> PicturePreparation:
    """At the `size` that the model asks for, if it asks."""
    if isinstance(train, PictureSamples):
        return _of_files(train, size)
    assert isinstance(train, ArraySamples)
    return _of_array(train, size)


def _of_array(train: ArraySamples, size: PictureSize | None) -> PicturePreparation:
    dtype, layout = train.values.dtype, layout_of(train.values.shape)
    shape = channels_last(train.values, layout).shape[1:]
    if size:
        if shape[2] not in (1, 3):
            raise Unsuitable(
                f"the pictures in {train.origin} have {shape[2]} channels, and this model takes "
                "grey or colour pictures, with 1 or 3."
            )
        shape = size.shape(shape[1] / shape[0])
    limits.check_pictures(train.origin, len(train), shape, sized=bool(size))
    scale = _array_range(*array_extremes(train), dtype)
    return _learned(shape, layout, scale, is_bytes=dtype == np.uint8, sized=bool(size))


def _of_files(train: PictureSamples, size: PictureSize | None) -> PicturePreparation:
    shape, extremes = _at_size(train, size) if size else _as_thumbnails(train)
    is_bytes = all(file.white == 255 for file in extremes)
    return _learned(shape, "hw", _files_range(extremes), is_bytes=is_bytes, sized=bool(size))


def _at_size(train: PictureSamples, size: PictureSize) -> tuple[tuple[int, ...], list[Extremes]]:
    """Headers say it all, unless some file is so deep that its values must give the range."""
    headers = list(train.each(PictureFile.header))
    shape = size.shape(_usual_aspect([header.width / header.height for header in headers]))
    limits.check_pictures(train.origin, len(train), shape, sized=True)
    if not any(header.deep for header in headers):
        return shape, [Extremes(train.origin, 0, 255, 255)]
    pictures = train.each(lambda file: decoding.decode_at(file.path, *shape[:2]))
    return shape, list(map(Extremes.of, train.names, pictures))


def _usual_aspect(aspects: list[float]) -> float:
    """The median, rounded as coarsely as the middle half of the pictures allows.

    Folds of pictures of mixed shapes then nearly always agree on one size, and share their codes.
    """
    low, middle, high = np.quantile(np.log2(aspects), [0.25, 0.5, 0.75], method="higher")
    rounded = (step * round(middle / step) for step in (1, 1 / 2, 1 / 4, 1 / 8))
    return float(2 ** next((each for each in rounded if low <= each <= high), middle))


def _as_thumbnails(train: PictureSamples) -> tuple[tuple[int, ...], list[Extremes]]:
    shapes, extremes, values = [], [], 0
    for name, picture in zip(train.names, train.pictures(), strict=True):
        shapes.append(picture.values.shape)
        extremes.append(Extremes.of(name, picture))
        values += picture.values.size
        if len(shapes) % 100 == 0:
            limits.check_size(train.origin, len(train), values // len(shapes))
    sizes = [shape[:2] for shape in shapes]
    (height, width), count = Counter(sizes).most_common(1)[0]
    if 2 * count <= len(sizes):
        height, width = map(median_high, zip(*sizes, strict=True))
        height, width = shrunk_size(height, width, limits.KEPT_PIXELS)
    shape = height, width, max(shape[2] for shape in shapes)
    limits.check_size(train.origin, len(train), math.prod(shape))
    return shape, extremes


def _learned(
    shape: tuple[int, ...], layout: Layout, scale: ValueRange, *, is_bytes: bool, sized: bool
) -> PicturePreparation:
    height, width, channels = shape
    return PicturePreparation(
        height=height,
        width=width,
        channels=channels,
        low=scale.low,
        high=scale.high,
        layout="hwc" if layout == "hw" and channels > 1 else layout,
        dtype="uint8" if is_bytes else "float32",
        resize="stretch" if sized else "pad",
        grey_profiles=True,
        file_range=scale.of_files or "unknown",
        sized=sized,
    )


def _array_range(least: float, most: float, dtype: np.dtype) -> ValueRange:
    customary = _customary(least, most) or ((0, 255) if dtype == np.uint8 else None)
    low, high = customary or _span(least, most)
    # However small they are, uint16 values are those of 16-bit files.
    return ValueRange(low, high, None if dtype == np.uint16 else customary)


def _files_range(files: Sequence[Extremes]) -> ValueRange:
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
