"""Embedded ICC profiles. As viewers do, aezoo applies them, and ignores one that is broken."""

import io
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

_TABLE_STEP = 5
"""Of 255. Closer entries would round to the same 8 bits in the shadows, and flatten them."""


def is_grey(profile: bytes) -> bool:
    return profile[16:20] == b"GRAY"  # the header's colour space


def image_in_srgb(image: "Image", profile: bytes) -> "Image":
    """An 8-bit image in mode L, RGB or CMYK, converted to mode RGB if the profile suits it."""
    from PIL import ImageCms

    # Optimised, a grey curve is sampled so coarsely that shadows are several levels out.
    flags = ImageCms.Flags.NOOPTIMIZE if image.mode == "L" else ImageCms.Flags.NONE
    try:
        converted = ImageCms.profileToProfile(
            image,
            io.BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            outputMode="RGB",
            flags=flags,
        )
    except ImageCms.PyCMSError:
        return image
    return image if converted is None else converted


def in_srgb(values: np.ndarray, white: int, profile: bytes) -> np.ndarray:
    """A (height, width, 1 or 3) picture in sRGB, with the type and channels that it had."""
    grey = values.shape[2] == 1
    if is_grey(profile) and not grey:
        return values
    inputs = values if is_grey(profile) else np.broadcast_to(values, (*values.shape[:2], 3))
    if values.dtype == np.uint8:
        return _converted(inputs, profile, grey)
    from scipy.ndimage import map_coordinates

    # Pillow converts only 8 bits, so deeper values are interpolated in a table of its results.
    places = np.moveaxis(inputs, 2, 0) * (255 / _TABLE_STEP / white)
    planes = [map_coordinates(t, places, order=1, mode="nearest") for t in _table(profile, grey)]
    return np.dstack(planes) * np.float32(white / 255)


def _converted(values: np.ndarray, profile: bytes, grey: bool) -> np.ndarray:
    from PIL import Image

    image = image_in_srgb(Image.fromarray(values[..., 0] if is_grey(profile) else values), profile)
    # Rounding in the conversion must not turn a grey picture into a coloured one.
    return np.atleast_3d(np.asarray(image.convert("L") if grey else image))


@lru_cache(maxsize=8)
def _table(profile: bytes, grey: bool) -> np.ndarray:
    """(output channels, levels), with an axis of levels for each input channel."""
    channels = 1 if is_grey(profile) else 3
    levels = np.arange(0, 256, _TABLE_STEP, dtype=np.uint8)
    inputs = np.stack(np.meshgrid(*[levels] * channels, indexing="ij"), axis=-1)
    outputs = _converted(inputs.reshape(len(levels), -1, channels), profile, grey)
    return np.moveaxis(outputs.reshape(*inputs.shape[:-1], -1), -1, 0).astype(np.float32)
