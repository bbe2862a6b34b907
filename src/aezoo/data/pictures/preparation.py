"""Pictures as model input: one size, one number of channels, values in [0, 1]."""

import math
from collections import Counter
from statistics import median_high
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from aezoo.data import limits
from aezoo.data.pictures import ranges
from aezoo.data.pictures.decoding import Picture
from aezoo.data.pictures.folders import PictureSamples
from aezoo.data.pictures.sizing import Resize, conformed, shrunk_size
from aezoo.data.preparation import Preparation
from aezoo.data.samples import ArraySamples, Samples
from aezoo.errors import AezooError
from aezoo.progress import printable

Layout = Literal["hw", "hwc", "chw"]

_FAR = 4
"""Values this many times the model's range away from it are taken to be in other units."""


class PicturePreparation(Preparation):
    kind: Literal["pictures"] = "pictures"
    height: int = Field(gt=0)
    width: int = Field(gt=0)
    channels: int = Field(gt=0)
    low: float
    """The value in the training data that becomes 0."""
    high: float
    """The value that becomes 1."""
    layout: Layout
    """The order of one sample's axes in the training data."""
    dtype: Literal["uint8", "float32"]
    """What `restore` gives."""
    # The defaults below are what models of format 1 were fitted with.
    resize: Resize = "stretch"
    """How a picture of another aspect ratio gets this size."""
    grey_profiles: bool = False
    """Whether grey ICC profiles are applied."""
    file_range: tuple[float, float] | Literal["unknown", "guessed"] = "guessed"
    """The black and white of a file of 8 or 16 bits, in the units of `low` and `high`.

    Where they are "unknown", 8-bit files run from `low` to `high`, and deeper files are in those
    units. With "guessed", all files run from `low` to `high`, each up to its own guessed white.
    """

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 0 < self.high - self.low < math.inf:
            raise ValueError("high must lie above low")
        if isinstance(self.file_range, tuple) and self.file_range[0] >= self.file_range[1]:
            raise ValueError("a file's white must lie above its black")
        if self.layout == "hw" and self.channels != 1:
            raise ValueError("the layout has no room for channels")
        if math.prod(self.shape) > limits.FEATURES:
            raise ValueError(f"there are more than {limits.FEATURES} features")
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return self.height, self.width, self.channels

    def transform(self, samples: Samples) -> np.ndarray:
        limits.check_size(samples.origin, len(samples), math.prod(self.shape))
        x = _aligned((len(samples), *self.shape))
        if isinstance(samples, PictureSamples):
            self._check_channels(samples, 3)
            pictures = samples.pictures(self.height * self.width)
            for index, (name, picture) in enumerate(zip(samples.names, pictures, strict=True)):
                scaled = self._scaled(printable(name), picture)
                x[index] = conformed(scaled, self.shape, self.resize).clip(0, 1)
        elif isinstance(samples, ArraySamples):
            self._fill(x, samples)
        else:
            raise AezooError(f"{samples.origin} is a table, but the model was fitted on pictures.")
        return x

    def _scaled(self, name: str, picture: Picture) -> np.ndarray:
        """A file's values as float32, with `low` at 0 and `high` at 1."""
        values, white = picture.values, picture.white
        if not self.grey_profiles and picture.before_grey_profile is not None:
            values = picture.before_grey_profile
        if self.file_range == "guessed":
            if picture.guessed_white is None:
                raise self._other_units(name, values)
            return (values / np.float32(picture.guessed_white)).clip(0, 1)
        if white and self.file_range == (self.low, self.high):
            return values / np.float32(white)
        if white and self.file_range != "unknown":
            own = np.interp(values, (0, white), self.file_range)
        elif white == 255:
            self._warn_once(
                f"black and white in 8-bit pictures are taken to be {self.low:g} and "
                f"{self.high:g}, the extremes of the values that the model was fitted on."
            )
            return values / np.float32(white)
        elif self.file_range != "unknown" and ranges.is_unit_scale(values, self.high):
            raise self._other_units(name, values)
        else:
            own = values.astype(np.float64)
        scaled = ((own - self.low) / (self.high - self.low)).astype(np.float32)
        outside = np.maximum(-scaled, scaled - 1)
        # By shares of the pixels, so that a glint or a hot pixel stops nothing.
        if np.mean(outside > _FAR) > 0.1:
            raise self._other_units(name, own)
        if np.mean(outside > 0.1) > 0.01:
            self._warn_once(
                f"some pictures pass the values that the model was fitted on, {self.low:g} to "
                f"{self.high:g}, and are clipped to them."
            )
        return scaled.clip(0, 1)

    def _other_units(self, origin: str, values: np.ndarray) -> AezooError:
        return AezooError(
            f"{origin} has values from {values.min():g} to {values.max():g}, but the model was "
            f"fitted on pictures from {self.low:g} to {self.high:g}. Scale them in the same way."
        )

    def _check_channels(self, samples: Samples, channels: int) -> None:
        if channels != self.channels and not {channels, self.channels} <= {1, 3}:
            raise AezooError(
                f"the pictures in {samples.origin} don't have the {self.channels} channels that "
                "the model was fitted on."
            )

    def _fill(self, x: np.ndarray, samples: ArraySamples) -> None:
        values = samples.values
        if values.ndim == 2:
            if values.shape[1] != math.prod(self.shape):
                raise AezooError(
                    f"{samples.origin} has shape {values.shape}, but the model was fitted on "
                    f"pictures: give (samples, {', '.join(map(str, self._own_shape))})."
                )
            values = values.reshape(len(values), *self._own_shape)
        layout = self.layout if values.shape[1:] == self._own_shape else _layout(values.shape)
        values = _channels_last(values, layout)
        self._check_channels(samples, values.shape[3])
        if not len(values):
            return
        low, high = self._range_of(samples)
        same = values.shape[1:] == self.shape
        if same and values.dtype == np.uint8 and (low, high) == (0, 255):
            np.divide(values, np.float32(255), out=x)  # the usual case, in one pass
            return
        if not same:
            self._warn_once(f"{samples.origin}: converted to the model's {self._size}.")
        step = limits.chunk_rows(len(x), values[0].size)
        for start in range(0, len(x), step):
            run = values[start : start + step]
            if run.dtype == np.uint8 and low == 0:
                scaled = run / np.float32(high)
            else:
                scaled = ((run.astype(np.float64) - low) / (high - low)).astype(np.float32)
            sized = scaled if same else [conformed(one, self.shape, self.resize) for one in scaled]
            np.clip(sized, 0, 1, out=x[start : start + step])

    def _range_of(self, samples: ArraySamples) -> tuple[float, float]:
        """Black and white in these samples. Other units than the model's would give nonsense."""
        values = samples.values
        if values.dtype == np.uint8 and self.high == 1 and self.dtype != "uint8":
            return 0, 255
        low, high = self.low, self.high
        if values.dtype == np.uint8 and isinstance(self.file_range, tuple):
            # Bytes mean what they do in a file, also to a model of 16-bit files.
            low, high = np.interp((low, high), self.file_range, (0, 255)).tolist()
        least, most = _extremes(samples)
        margin = _FAR * (high - low)
        far = least < low - margin or most > high + margin
        signed = low == 0 and -high <= least < 0 and np.mean(values < -0.25) > 0.25
        if far or signed or ranges.is_unit_scale(values, self.high):
            raise self._other_units(samples.origin, values)
        return low, high

    @property
    def _own_shape(self) -> tuple[int, ...]:
        sizes = dict(zip("hwc", self.shape, strict=True))
        return tuple(sizes[axis] for axis in self.layout)

    @property
    def _size(self) -> str:
        colour = {1: "grey", 3: "colour"}.get(self.channels, f"{self.channels} channels")
        return f"{self.width}x{self.height} pixels, {colour}"

    def restore(self, x: np.ndarray) -> np.ndarray:
        pictures = np.clip(np.asarray(x, np.float32).reshape(-1, *self.shape), 0, 1)
        if self.layout == "chw":
            pictures = np.moveaxis(pictures, 3, 1)
        values = pictures.reshape(-1, *self._own_shape) * (self.high - self.low) + self.low
        return np.rint(values).astype(np.uint8) if self.dtype == "uint8" else values

    def describe(self) -> list[str]:
        resized = "scaled and padded" if self.resize == "pad" else "stretched"
        return [
            f"pictures of {self._size}; other sizes are {resized} to this",
            f"values from {self.low:g} (black) to {self.high:g} (white)",
        ]


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    """An empty float32 array at a multiple of 64 bytes, which JAX reads without copying it."""
    room = np.empty(math.prod(shape) + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)


def _layout(shape: tuple[int, ...]) -> Layout:
    if len(shape) == 3:
        return "hw"
    return "chw" if shape[1] in (1, 3, 4) and shape[3] > 4 else "hwc"


def _channels_last(values: np.ndarray, layout: Layout) -> np.ndarray:
    if layout == "hw":
        return values[..., None]
    return np.moveaxis(values, 1, 3) if layout == "chw" else values


def _extremes(samples: ArraySamples) -> tuple[float, float]:
    least, most = float(samples.values.min()), float(samples.values.max())
    if not math.isfinite(most - least):
        finite = np.isfinite(samples.values).reshape(len(samples), -1).all(axis=1)
        raise AezooError(
            f"{samples.origin}, picture {samples.rows[finite.argmin()]} has a value that is not "
            "a finite number. Correct it, or remove the picture."
        )
    return least, most


def learn_picture_array(train: ArraySamples) -> PicturePreparation:
    dtype = train.values.dtype
    scale = ranges.array_range(*_extremes(train), dtype)
    layout = _layout(train.values.shape)
    return _learned(
        _channels_last(train.values, layout).shape[1:], layout, scale, dtype == np.uint8
    )


def learn_picture_files(train: PictureSamples) -> PicturePreparation:
    shapes: list[tuple[int, ...]] = []
    extremes: list[ranges.Extremes] = []
    for name, picture in zip(train.names, train.pictures(), strict=True):
        shapes.append(picture.values.shape)
        extremes.append(ranges.Extremes.of(name, picture))
    sizes = [shape[:2] for shape in shapes]
    (height, width), count = Counter(sizes).most_common(1)[0]
    if 2 * count <= len(sizes):
        height, width = map(median_high, zip(*sizes, strict=True))
        height, width = shrunk_size(height, width, limits.KEPT_PIXELS)
    channels = max(shape[2] for shape in shapes)
    limits.check_size(train.origin, len(train), height * width * channels)
    is_bytes = all(file.white == 255 for file in extremes)
    layout: Layout = "hw" if channels == 1 else "hwc"
    return _learned((height, width, channels), layout, ranges.files_range(extremes), is_bytes)


def _learned(
    shape: tuple[int, ...], layout: Layout, scale: ranges.ValueRange, is_bytes: bool
) -> PicturePreparation:
    height, width, channels = shape
    return PicturePreparation(
        height=height,
        width=width,
        channels=channels,
        low=scale.low,
        high=scale.high,
        layout=layout,
        dtype="uint8" if is_bytes else "float32",
        resize="pad",
        grey_profiles=True,
        file_range=scale.of_files or "unknown",
    )
