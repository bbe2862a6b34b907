"""The size and the scale of values that training pictures are given."""

import math
from collections import Counter
from statistics import median_high, median_low

import numpy as np

from aezoo.data import limits
from aezoo.data.samples import ArraySamples, Samples
from aezoo.errors import Unsuitable
from aezoo.kinds.pictures import decoding, ranges
from aezoo.kinds.pictures.files import PictureFile
from aezoo.kinds.pictures.layouts import Layout, channels_last, layout_of
from aezoo.kinds.pictures.preparation import PicturePreparation
from aezoo.kinds.pictures.samples import PictureSamples
from aezoo.kinds.pictures.sizing import shrunk_size
from aezoo.recipes import PictureSize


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


def learn_picture_array(train: ArraySamples, size: PictureSize | None) -> PicturePreparation:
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
    scale = ranges.array_range(*ranges.array_extremes(train), dtype)
    return _learned(shape, layout, scale, is_bytes=dtype == np.uint8, sized=bool(size))


def learn_picture_files(train: PictureSamples, size: PictureSize | None) -> PicturePreparation:
    shape, extremes = _at_size(train, size) if size else _as_thumbnails(train)
    is_bytes = all(file.white == 255 for file in extremes)
    return _learned(shape, "hw", ranges.files_range(extremes), is_bytes=is_bytes, sized=bool(size))


def _at_size(
    train: PictureSamples, size: PictureSize
) -> tuple[tuple[int, ...], list[ranges.Extremes]]:
    """Headers say it all, unless some file is so deep that its values must give the range."""
    headers = list(train.each(PictureFile.header))
    shape = size.shape(_usual_aspect([header.width / header.height for header in headers]))
    limits.check_pictures(train.origin, len(train), shape, sized=True)
    if not any(header.deep for header in headers):
        return shape, [ranges.Extremes(train.origin, 0, 255, 255)]
    pictures = train.each(lambda file: decoding.decode_at(file.path, *shape[:2]))
    return shape, list(map(ranges.Extremes.of, train.names, pictures))


def _usual_aspect(aspects: list[float]) -> float:
    """The median, rounded as coarsely as the middle half of the pictures allows.

    Folds of pictures of mixed shapes then nearly always agree on one size, and share their codes.
    """
    low, middle, high = np.quantile(np.log2(aspects), [0.25, 0.5, 0.75], method="higher")
    rounded = (step * round(middle / step) for step in (1, 1 / 2, 1 / 4, 1 / 8))
    return float(2 ** next((each for each in rounded if low <= each <= high), middle))


def _as_thumbnails(train: PictureSamples) -> tuple[tuple[int, ...], list[ranges.Extremes]]:
    shapes, extremes, values = [], [], 0
    for name, picture in zip(train.names, train.pictures(), strict=True):
        shapes.append(picture.values.shape)
        extremes.append(ranges.Extremes.of(name, picture))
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
    shape: tuple[int, ...], layout: Layout, scale: ranges.ValueRange, *, is_bytes: bool, sized: bool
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
