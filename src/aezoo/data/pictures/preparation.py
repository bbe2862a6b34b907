"""Pictures as model input: one size, one number of channels, values in [0, 1]."""

import math
from collections import Counter
from statistics import median_high
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from aezoo.data import limits
from aezoo.data.pictures.decoding import conformed, shrunk_size
from aezoo.data.pictures.folders import PictureSamples
from aezoo.data.preparation import Preparation
from aezoo.data.samples import ArraySamples, Samples
from aezoo.errors import AezooError

Layout = Literal["hw", "hwc", "chw"]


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

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 0 < self.high - self.low < math.inf:
            raise ValueError("high must lie above low")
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
            for index, picture in enumerate(samples.pictures(self.height * self.width)):
                white = np.float32(255 if picture.dtype == np.uint8 else 65535)
                x[index] = conformed(picture / white, self.shape).clip(0, 1)
        elif isinstance(samples, ArraySamples):
            self._fill(x, samples)
        else:
            raise AezooError(f"{samples.origin} is a table, but the model was fitted on pictures.")
        return x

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
            sized = scaled if same else [conformed(picture, self.shape) for picture in scaled]
            np.clip(sized, 0, 1, out=x[start : start + step])

    def _range_of(self, samples: ArraySamples) -> tuple[float, float]:
        """Black and white in these samples. Other units than the model's would give nonsense."""
        values = samples.values
        if values.dtype == np.uint8 and self.high == 1 and self.dtype != "uint8":
            return 0, 255
        least, most = _extremes(samples)
        margin = 4 * (self.high - self.low)
        shrunken = self.high >= 255 and -1 <= least < most <= 1 and values.dtype.kind == "f"
        signed = self.low == 0 and -self.high <= least < 0 and np.mean(values < -0.25) > 0.25
        if shrunken or signed or least < self.low - margin or most > self.high + margin:
            raise AezooError(
                f"{samples.origin} has values from {least:g} to {most:g}, but the model was fitted "
                f"on pictures from {self.low:g} to {self.high:g}. Scale them in the same way."
            )
        return self.low, self.high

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
        return [
            f"pictures of {self._size}; other sizes are resized to this",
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
    least, most = _extremes(train)
    is_bytes = train.values.dtype == np.uint8
    # Where the values fit a customary range, use it, so that picture files mean the same.
    if least >= -1 and most <= 1 and (most - least > 0.25 or most == least):
        low, high = (0.0 if least >= 0 else -1.0), 1.0
    elif is_bytes or (least >= 0 and 127 < most <= 255):
        low, high = 0.0, 255.0
    else:
        low, high = least, most if most > least else least + abs(least)
    layout = _layout(train.values.shape)
    _, height, width, channels = _channels_last(train.values, layout).shape
    return PicturePreparation(
        height=height,
        width=width,
        channels=channels,
        low=low,
        high=high,
        layout=layout,
        dtype="uint8" if is_bytes else "float32",
    )


def learn_picture_files(train: PictureSamples) -> PicturePreparation:
    shapes = Counter(picture.shape for picture in train.pictures())
    sizes = [shape[:2] for shape in shapes.elements()]
    (height, width), count = Counter(sizes).most_common(1)[0]
    if 2 * count <= len(sizes):
        height, width = map(median_high, zip(*sizes, strict=True))
        height, width = shrunk_size(height, width, limits.KEPT_PIXELS)
    channels = max(shape[2] for shape in shapes)
    limits.check_size(train.origin, len(train), height * width * channels)
    return PicturePreparation(
        height=height,
        width=width,
        channels=channels,
        low=0,
        high=255,
        layout="hw" if channels == 1 else "hwc",
        dtype="uint8",
    )
