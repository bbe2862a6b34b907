"""Picture files as a person sees them: upright, on white and in sRGB."""

from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from aezoo.data import limits
from aezoo.data.pictures import profiles
from aezoo.data.pictures.deep import deep_values
from aezoo.data.pictures.sizing import shrunk_size, stretched
from aezoo.data.samples import reading
from aezoo.errors import AezooError
from aezoo.progress import printable

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

# Pillow knows more formats, but some of those run other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF", "TGA")
_READABLE = (
    ".png .jpg .jpeg .jpe .jfif .bmp .gif .tif .tiff .webp .pbm .pgm .ppm .pnm .jp2 .avif .tga"
)
# Skipping a phone's photos as stray files would quietly lose samples, so they are named instead.
SUFFIXES = frozenset([*_READABLE.split(), ".heic", ".heif"])


@dataclass(frozen=True, eq=False)
class Picture:
    values: np.ndarray
    """(height, width, 1 or 3) in the file's units: uint8, or float32 from a deeper file."""
    white: int | None
    """The value that the file's bit depth makes white. Floats, for one, have none."""
    guessed_white: int | None
    """For models of format 1: `white`, or else a guess from this file's values alone."""
    before_grey_profile: np.ndarray | None = None
    """For models of format 1: the values as stored, if a grey ICC profile has changed them."""


def decode(path: Path, pixels: int = limits.KEPT_PIXELS) -> Picture:
    """The file's first frame, shrunk to at most `pixels`. It has one channel if it is grey.

    This changes nothing in the process, not even the filters of warnings, so threads may call it.
    """
    with reading(path, "a picture"), path.open("rb") as handle, _open(path, handle) as file:
        if deep := deep_values(file, partial(_open, path, handle)):
            values, white = deep
            guess = white or _guessed_white(values, floats=file.mode == "F")
            values = stretched(values, *shrunk_size(values.shape[0], values.shape[1], pixels))
        else:
            values, white, guess = _eight_bits(file, pixels), 255, 255
        if values.shape[2] == 3 and (values == values[..., :1]).all():
            values = values[..., :1].copy()
        profile = file.info.get("icc_profile")
        if not (white and profile):
            return Picture(values, white, guess)
        stored = values if profiles.is_grey(profile) else None
        return Picture(profiles.in_srgb(values, white, profile), white, guess, stored)


def _open(path: Path, handle: IO[bytes]) -> "ImageFile":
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


def _guessed_white(values: np.ndarray, *, floats: bool) -> int | None:
    least, most = values.min(), values.max()
    white = 65535 if most > 255 or not floats else 255 if most > 2 else 1
    return white if least >= -0.1 * white and most <= 2 * white else None


def _eight_bits(file: "ImageFile", pixels: int) -> np.ndarray:
    from PIL import Image, ImageOps

    height, width = shrunk_size(file.height, file.width, pixels)
    # A JPEG can be decoded straight to a fraction of its size.
    file.draft(None, (4 * width, 4 * height))
    file.load()
    ImageOps.exif_transpose(file, in_place=True)
    if (file.height > file.width) != (height > width):
        height, width = width, height
    image = _flattened(file)
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image))


def _flattened(picture: "Image") -> "Image":
    """In mode L or RGB, with anything transparent laid on white."""
    from PIL import Image

    if picture.has_transparency_data:
        layer = picture.convert("RGBA")
        page = Image.new("RGB", picture.size, "white")
        page.paste(layer, mask=layer)
        return page
    if picture.mode == "CMYK" and (profile := picture.info.pop("icc_profile", None)):
        picture = profiles.image_in_srgb(picture, profile)
    mode = "L" if picture.mode in ("1", "L") else "RGB"
    return picture if picture.mode == mode else picture.convert(mode)
