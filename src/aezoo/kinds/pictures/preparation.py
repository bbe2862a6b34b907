"""Pictures as model input: one size, one number of channels, values in [0, 1]."""

import math
from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from aezoo.data import limits
from aezoo.data.preparation import Preparation
from aezoo.data.samples import ArraySamples, Samples
from aezoo.errors import AezooError
from aezoo.files import aligned, allocate, release
from aezoo.kinds.pictures.decoding import Picture, decode_at
from aezoo.kinds.pictures.masks import UNKNOWN
from aezoo.kinds.pictures.samples import PictureFile, PictureSamples
from aezoo.kinds.pictures.sizing import (
    Layout,
    Resize,
    channels_last,
    conformed,
    layout_of,
    placement,
    resampled,
    shrunk_size,
)
from aezoo.lazy_rows import LazyRows, Pixels
from aezoo.progress import printable

_CHUNK_VALUES = 2**21
_SHOWN_PIXELS = 2_000_000
_FAR = 4
"""Values this many times the model's range away from it are taken to be in other units."""


class PicturePreparation(Preparation):
    noun = "pictures"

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
    sized: bool = False
    """Whether the model asked for this size, in place of learning it from the training data."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 0 < self.high - self.low < math.inf:
            raise ValueError("high must lie above low")
        if isinstance(self.file_range, tuple) and self.file_range[0] >= self.file_range[1]:
            raise ValueError("a file's white must lie above its black")
        if self.layout == "hw" and self.channels != 1:
            raise ValueError("the layout has no room for channels")
        if math.prod(self.shape) > (
            most := limits.SIZED_FEATURES if self.sized else limits.FEATURES
        ):
            raise ValueError(f"there are more than {most} features")
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return self.height, self.width, self.channels

    @property
    def bounded(self) -> bool:
        return True

    @property
    def rounds(self) -> bool:
        """Whether prepared values are rounded to bytes, as those of the training data were."""
        return self.sized and self.dtype == "uint8"

    def transform(self, samples: Samples) -> np.ndarray:
        return self._transformed(samples, np.float32)

    def training_rows(self, samples: Samples) -> tuple[Any, None]:
        """As bytes, for as long as bytes hold the pictures exactly."""
        if self.rounds:
            return Pixels(LazyRows(self._transformed(samples, np.uint8))), None
        if self.sized:
            return self.transform(samples), None
        shape = (len(samples), *self.shape)
        step = max(1, _CHUNK_VALUES // math.prod(self.shape))
        kept = allocate(shape, np.uint8)
        for start in range(0, len(samples), step):
            part = self.transform(samples.take(np.arange(start, min(start + step, len(samples)))))
            if kept.dtype == np.uint8:
                scaled = part * 255
                levels = np.rint(scaled)
                if np.abs(scaled - levels).max() < 1e-4:
                    part = levels
                else:
                    earlier, kept = kept[:start], allocate(shape, np.float32)
                    np.divide(earlier, np.float32(255), out=kept[:start])
            kept[start : start + step] = part
        return Pixels(kept) if kept.dtype == np.uint8 else kept, None

    def _transformed(self, samples: Samples, dtype: type) -> np.ndarray:
        if not isinstance(samples, PictureSamples | ArraySamples):
            raise AezooError(f"{samples.origin} is a table, but the model was fitted on pictures.")
        limits.check_pictures(samples.origin, len(samples), self.shape, sized=self.sized)
        x = (allocate if self.sized else aligned)((len(samples), *self.shape), dtype)
        if isinstance(samples, ArraySamples):
            self._fill(x, samples)
            return x
        self._check_channels(samples, 3)
        if self.sized:
            pictures = samples.each(lambda file: decode_at(file.path, self.height, self.width))
        else:
            pictures = samples.pictures(self.height * self.width)
        for index, (name, picture) in enumerate(zip(samples.names, pictures, strict=True)):
            scaled = self._scaled(printable(name), picture)
            self._put(x[index], conformed(scaled, self.shape, self.resize))
        return x

    def _put(self, part: np.ndarray, values: Any) -> None:
        if self.rounds:
            levels = np.rint(np.clip(values, 0, 1) * np.float32(255))
            part[...] = levels if part.dtype == np.uint8 else levels / np.float32(255)
        else:
            np.clip(values, 0, 1, out=part)
        release(part)

    def placement(self, height: int, width: int) -> tuple[slice, slice]:
        """The rows and the columns of a prepared picture that one of this size fills."""
        if self.resize == "stretch":
            return slice(0, self.height), slice(0, self.width)
        return placement((height, width), self.height, self.width)

    def masks(self, samples: Samples) -> np.ndarray | None:
        if not isinstance(samples, PictureSamples) or samples.masks is None:
            return None
        masks = np.full((len(samples), self.height, self.width), UNKNOWN, np.int8)
        pixels = max(self.height * self.width, limits.KEPT_PIXELS)
        headers = samples.each(PictureFile.header)
        for whole, mask, header in zip(masks, samples.masks, headers, strict=True):
            part = whole[self.placement(*shrunk_size(header.height, header.width, pixels))]
            part[...] = mask.values(*part.shape)
        return masks

    def originals(self, samples: Samples, pixels: int = _SHOWN_PIXELS) -> Iterator[np.ndarray]:
        """Each picture for display: upright, uint8, and at its own size up to `pixels`.

        It is (height, width, channels), with its own channels, on the model's scale of values.
        """
        if isinstance(samples, PictureSamples):
            named = zip(samples.names, samples.pictures(pixels), strict=True)
            pictures = (self._scaled(printable(name), picture) for name, picture in named)
        else:
            assert isinstance(samples, ArraySamples)
            low, high = self._range_of(samples)
            pictures = (_spanning(one, low, high) for one in self._channels_last(samples))
        for picture in pictures:
            shown = resampled(picture, *shrunk_size(picture.shape[0], picture.shape[1], pixels))
            yield np.rint(shown.clip(0, 1) * 255).astype(np.uint8)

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
        elif self.file_range != "unknown" and _is_unit_scale(values, self.high):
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

    def _channels_last(self, samples: ArraySamples) -> np.ndarray:
        values = samples.values
        if values.ndim == 2:
            if values.shape[1] != math.prod(self.shape):
                raise AezooError(
                    f"{samples.origin} has shape {values.shape}, but the model was fitted on "
                    f"pictures: give (samples, {', '.join(map(str, self._own_shape))})."
                )
            values = values.reshape(len(values), *self._own_shape)
        layout = self.layout if values.shape[1:] == self._own_shape else layout_of(values.shape)
        return channels_last(values, layout)

    def _fill(self, x: np.ndarray, samples: ArraySamples) -> None:
        values = self._channels_last(samples)
        self._check_channels(samples, values.shape[3])
        if not len(values):
            return
        low, high = self._range_of(samples)
        same = values.shape[1:] == self.shape
        if same and values.dtype == np.uint8 and (low, high) == (0, 255) and not self.sized:
            np.divide(values, np.float32(255), out=x)  # the usual case, in one pass
            return
        if not (same or self.sized):
            self._warn_once(f"{samples.origin}: converted to the model's {self._size}.")
        step = limits.chunk_rows(len(x), max(values[0].size, x[0].size))
        for start in range(0, len(x), step):
            run = values[start : start + step]
            if self.sized:  # before scaling, so that bytes are rounded as they are in a file
                run = run if run.dtype == np.uint8 else run.astype(np.float32)
                run = np.stack([resampled(one, self.height, self.width) for one in run])
            scaled = _spanning(run, low, high)
            fitting = (
                scaled if same else [conformed(one, self.shape, self.resize) for one in scaled]
            )
            self._put(x[start : start + step], fitting)

    def _range_of(self, samples: ArraySamples) -> tuple[float, float]:
        """Black and white in these samples. Other units than the model's would give nonsense."""
        values = samples.values
        if values.dtype == np.uint8 and self.high == 1 and self.dtype != "uint8":
            return 0, 255
        low, high = self.black_and_white(values.dtype)
        least, most = array_extremes(samples)
        margin = _FAR * (high - low)
        far = least < low - margin or most > high + margin
        signed = low == 0 and -high <= least < 0 and np.mean(values < -0.25) > 0.25
        if far or signed or _is_unit_scale(values, self.high):
            raise self._other_units(samples.origin, values)
        return low, high

    def black_and_white(self, dtype: Any) -> tuple[float, float]:
        """In an array. To a model of deeper pictures, bytes mean what they do in a file."""
        if dtype == np.uint8 and self.dtype != "uint8" and isinstance(self.file_range, tuple):
            black, white = np.interp((self.low, self.high), self.file_range, (0, 255)).tolist()
            return black, white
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
        pictures = self.in_own_units(np.asarray(x, np.float32).reshape(-1, *self.shape))
        if self.layout == "chw":
            pictures = np.moveaxis(pictures, 3, 1)
        return pictures.reshape(-1, *self._own_shape)

    def in_prepared_units(self, pictures: Any) -> Any:
        """`transform` for pictures of `shape` and `dtype`, in NumPy or JAX."""
        return _spanning(pictures, *self.black_and_white(pictures.dtype)).clip(0, 1)

    def in_own_units(self, x: Any) -> Any:
        """Prepared values in the units and the type of the training data, in NumPy or JAX."""
        values = x.clip(0, 1) * (self.high - self.low) + self.low
        return values.round().astype(np.uint8) if self.dtype == "uint8" else values

    def describe(self) -> list[str]:
        resized = "scaled and padded" if self.resize == "pad" else "stretched"
        return [
            f"pictures of {self._size}; other sizes are {resized} to this",
            f"values from {self.low:g} (black) to {self.high:g} (white)",
        ]

    def images(self, x: np.ndarray) -> np.ndarray:
        """For the report's figures."""
        return x


def _spanning(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """float32, with `low` at 0 and `high` at 1."""
    if values.dtype == np.uint8 and low == 0:
        return values / np.float32(high)
    return ((values.astype(np.float64) - low) / (high - low)).astype(np.float32)


def array_extremes(samples: ArraySamples) -> tuple[float, float]:
    least, most = float(samples.values.min()), float(samples.values.max())
    if not math.isfinite(most - least):
        finite = np.isfinite(samples.values).reshape(len(samples), -1).all(axis=1)
        raise AezooError(
            f"{samples.origin}, picture {samples.rows[finite.argmin()]} has a value that is not "
            "a finite number. Correct it, or remove the picture."
        )
    return least, most


def _is_unit_scale(values: np.ndarray, high: float) -> bool:
    """Whether these are fractions of 1, which a range that runs to `high` would make black."""
    return high >= 255 and values.dtype.kind == "f" and -1 <= values.min() < values.max() <= 1
