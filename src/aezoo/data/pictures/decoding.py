"""Picture files as a person sees them: upright, on white, whatever their depth or colour mode."""

import io
import math
import warnings
from functools import cache
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from aezoo.data import limits
from aezoo.data.samples import reading
from aezoo.errors import AezooError
from aezoo.progress import printable

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow knows more formats, but some of those run other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF", "TGA")
_READABLE = (
    ".png .jpg .jpeg .jpe .jfif .bmp .gif .tif .tiff .webp .pbm .pgm .ppm .pnm .jp2 .avif .tga"
)
# Skipping a phone's photos as stray files would quietly lose samples, so they are named instead.
SUFFIXES = frozenset([*_READABLE.split(), ".heic", ".heif"])


def shrunk_size(height: int, width: int, pixels: int) -> tuple[int, int]:
    """The largest size of this shape within `pixels`, but never an enlargement."""
    if height * width <= pixels:
        return height, width
    short = max(1, math.isqrt(pixels * min(height, width) // max(height, width)))
    long = min(pixels // short, round(short * max(height, width) / min(height, width)))
    return (short, long) if height <= width else (long, short)


def decode(path: Path, pixels: int = limits.KEPT_PIXELS) -> np.ndarray:
    """(height, width, 1 or 3), uint8 or uint16, shrunk to `pixels`. One channel if it is grey."""
    from PIL import Image, ImageOps

    # Pillow's warnings are about odd metadata, or about size, which is checked here.
    with (
        reading(path, "a picture"),
        warnings.catch_warnings(action="ignore"),
        path.open("rb") as handle,
        _open(path, handle) as file,
    ):
        height, width = shrunk_size(file.height, file.width, pixels)
        # A JPEG can be decoded straight to a fraction of its size.
        file.draft(None, (4 * width, 4 * height))
        file.load()
        ImageOps.exif_transpose(file, in_place=True)
        if (file.height > file.width) != (height > width):
            height, width = width, height
        deep = file.mode.startswith(("I", "F"))
        picture = _deep_grey(file) if deep else _flattened(file)
        if picture.size != (width, height):
            picture = picture.resize((width, height), Image.Resampling.BILINEAR)
        values = np.asarray(picture)
        if picture.mode == "RGB" and (profile := file.info.get("icc_profile")):
            values = np.asarray(_in_srgb(picture, profile))
    if deep:
        values = np.rint(values).astype(np.uint16)
    if values.ndim == 2:
        return values[..., None]
    return values[..., :1].copy() if (values == values[..., :1]).all() else values


def _open(path: Path, handle: IO[bytes]) -> "Image":
    from PIL import Image, UnidentifiedImageError

    too_large = AezooError(
        printable(f"{path} has more than {limits.FILE_PIXELS:,} pixels, the limit. Shrink it.")
    )
    try:
        # Given a name, Pillow maps the file into memory, and then garbles a turned TIFF.
        picture = Image.open(handle, formats=_known_formats())
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        raise ValueError(
            "it is damaged, or in a format that aezoo cannot open. Save it as PNG or JPEG, or "
            "remove it"
        ) from error
    if picture.width * picture.height > limits.FILE_PIXELS:
        raise too_large
    return picture


@cache
def _known_formats() -> tuple[str, ...]:
    from PIL import Image

    available = set(Image.registered_extensions().values())
    return tuple(name for name in _FORMATS if name in available)


def _deep_grey(picture: "Image") -> "Image":
    """More than 8 bits of grey, as floats from 0 to 65535. Pillow's own conversion would clip."""
    from PIL import Image

    values = np.asarray(picture).astype(np.float32)
    low, high = values.min(), values.max()
    tags = getattr(picture, "tag_v2", {})
    white = 65535
    if picture.mode == "F" and high <= 255:
        # Editors keep white at 1, and let highlights pass it a little.
        white = 1 if high <= 2 else 255
    elif tags.get(258) == (12,):  # TIFF's BitsPerSample
        white = 4095
    if not (low >= -0.1 * white and high <= 2 * white):
        raise ValueError(
            f"its values run from {low:g} to {high:g}, so black and white are unknown. Save it "
            "with 8 or 16 bits, or give the values in an npz file"
        )
    clear = values == picture.info.get("transparency", np.nan)
    values = np.clip(values * np.float32(65535 / white), 0, 65535)
    if tags.get(262) == 0:  # TIFF's WhiteIsZero, which Pillow undoes only up to 8 bits
        values = 65535 - values
    values[clear] = 65535
    return Image.fromarray(values)


def _flattened(picture: "Image") -> "Image":
    """In mode L or RGB, with anything transparent laid on white."""
    from PIL import Image

    if picture.has_transparency_data:
        layer = picture.convert("RGBA")
        page = Image.new("RGB", picture.size, "white")
        page.paste(layer, mask=layer)
        return page
    if picture.mode == "CMYK" and (profile := picture.info.pop("icc_profile", None)):
        picture = _in_srgb(picture, profile)
    mode = "L" if picture.mode in ("1", "L") else "RGB"
    return picture if picture.mode == mode else picture.convert(mode)


def _in_srgb(picture: "Image", profile: bytes) -> "Image":
    """Viewers apply an embedded colour profile, and ignore one that is broken."""
    from PIL import ImageCms

    try:
        converted = ImageCms.profileToProfile(
            picture, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
        )
    except ImageCms.PyCMSError:
        return picture
    if converted is None:
        return picture
    # Rounding in the conversion must not turn a grey picture into a coloured one.
    values = np.asarray(picture)
    grey = picture.mode == "RGB" and (values == values[..., :1]).all()
    return converted.convert("L").convert("RGB") if grey else converted


def conformed(picture: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A float32 (height, width, channels) picture, stretched to `shape` and given its channels."""
    height, width, channels = shape
    if picture.shape[2] == 3 and channels == 1:
        picture = picture @ np.array([[0.299], [0.587], [0.114]], np.float32)
    if picture.shape[:2] != (height, width):
        from PIL import Image

        planes = (Image.fromarray(picture[..., index]) for index in range(picture.shape[2]))
        resized = (plane.resize((width, height), Image.Resampling.BILINEAR) for plane in planes)
        picture = np.dstack([np.asarray(plane) for plane in resized])
    return picture if picture.shape == shape else np.broadcast_to(picture, shape)
