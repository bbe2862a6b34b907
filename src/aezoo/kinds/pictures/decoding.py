"""Picture files as a person sees them: upright, on white and in sRGB.

As viewers do, aezoo applies an embedded ICC profile, and ignores one that is broken.
"""

import io
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from aezoo.data import limits
from aezoo.data.samples import reading
from aezoo.errors import AezooError
from aezoo.kinds.pictures.deep import deep_values, is_deep
from aezoo.kinds.pictures.sizing import resampled, resampled_image, shrunk_size, stretched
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

_ENDINGS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_ORIENTATION, _QUARTER_TURNS = 0x0112, (5, 6, 7, 8)
_TABLE_STEP = 5
"""Of 255. Closer entries would round to the same 8 bits in the shadows, and flatten them."""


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


class Header(NamedTuple):
    """Of the picture once it is upright."""

    height: int
    width: int
    deep: bool
    """Whether it has more than 8 bits a channel."""

    @property
    def shorter_side(self) -> int:
        return min(self.height, self.width)


def inspect(path: Path) -> tuple[Header, Picture | None]:
    """The file's header, and what `decode` gives if that costs little or may well fail.

    So a file that is cut short is refused when the data is read, and not after an hour's fitting.
    """
    with _opened(path) as (file, handle):
        height, width = file.size if _is_on_its_side(file) else file.size[::-1]
        header = Header(height, width, is_deep(file))
        if header.shorter_side >= limits.PHOTOGRAPH_SIDE and _ends_as_it_should(file, handle):
            return header, None
        return header, _decoded(file, partial(_open, path, handle), limits.KEPT_PIXELS)


def decode(path: Path, pixels: int = limits.KEPT_PIXELS) -> Picture:
    """The file's first frame, shrunk to at most `pixels`. It has one channel if it is grey.

    This changes nothing in the process, not even the filters of warnings, so threads may call it.
    """
    with _opened(path) as (file, handle):
        return _decoded(file, partial(_open, path, handle), pixels)


def decode_at(path: Path, height: int, width: int) -> Picture:
    """As `decode`, but stretched to exactly this size."""
    with _opened(path) as (file, handle):
        return _decoded(file, partial(_open, path, handle), (height, width))


def brightness(path: Path) -> np.ndarray:
    """(height, width) each pixel's brightest channel, as stored and upright; 0 if transparent."""
    from PIL import ImageOps

    with _opened(path, "a mask") as (file, _):
        file.load()
        ImageOps.exif_transpose(file, in_place=True)
        if file.mode.startswith(("I", "F")) or (
            file.mode == "L" and not file.has_transparency_data
        ):
            return np.asarray(file)
        layers = np.asarray(file.convert("RGBA"))
        return layers[..., :3].max(axis=2) * (layers[..., 3] > 0)


@contextmanager
def _opened(path: Path, form: str = "a picture") -> Iterator[tuple["ImageFile", IO[bytes]]]:
    with reading(path, form), path.open("rb") as handle, _open(path, handle) as file:
        yield file, handle


def _decoded(
    file: "ImageFile", reopen: Callable[[], "ImageFile"], size: int | tuple[int, int]
) -> Picture:
    """`size` is a bound on the pixels, or else the exact height and width."""
    if is_deep(file):
        values, white = deep_values(file, reopen)
        guess = white or _guessed_white(values, floats=file.mode == "F")
        if isinstance(size, int):
            values = stretched(values, *shrunk_size(values.shape[0], values.shape[1], size))
        else:
            values = resampled(values, *size)
    else:
        values = _shrunk(file, size) if isinstance(size, int) else _resampled(file, *size)
        white, guess = 255, 255
    if values.shape[2] == 3 and (values == values[..., :1]).all():
        values = values[..., :1].copy()
    profile = file.info.get("icc_profile")
    if not (white and profile):
        return Picture(values, white, guess)
    stored = values if _is_grey(profile) else None
    return Picture(_in_srgb(values, white, profile), white, guess, stored)


def _is_on_its_side(file: "ImageFile") -> bool:
    """Whether an unloaded file's width is the upright picture's height."""
    # Pillow gives a TIFF's size upright, and would decode a whole PNG to look for late EXIF.
    if file.format == "TIFF" or (file.format == "PNG" and "exif" not in file.info):
        return False
    return file.getexif().get(_ORIENTATION) in _QUARTER_TURNS


def _ends_as_it_should(file: "ImageFile", handle: IO[bytes]) -> bool:
    ending = _ENDINGS.get(str(file.format), b"")
    handle.seek(-len(ending), os.SEEK_END)
    return handle.read() == ending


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


def _shrunk(file: "ImageFile", pixels: int) -> np.ndarray:
    from PIL import Image

    height, width = shrunk_size(file.height, file.width, pixels)
    image = _upright(file, 4 * height, 4 * width)
    if (image.height > image.width) != (height > width):
        height, width = width, height
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image))


def _resampled(file: "ImageFile", height: int, width: int) -> np.ndarray:
    # A JPEG's own shrinking aliases, so the last part of the way is left to the better filter.
    least = [math.ceil(1.5 * side) for side in (height, width)]
    image = _upright(file, *(least[::-1] if _is_on_its_side(file) else least))
    return np.atleast_3d(np.asarray(resampled_image(image, height, width)))


def _upright(file: "ImageFile", height: int, width: int) -> "Image":
    """A JPEG is decoded straight to a fraction of its size, which is at least this as stored."""
    from PIL import ImageOps

    file.draft(None, (width, height))
    file.load()
    ImageOps.exif_transpose(file, in_place=True)
    return _flattened(file)


def _flattened(picture: "Image") -> "Image":
    """In mode L or RGB, with anything transparent laid on white."""
    from PIL import Image

    if picture.has_transparency_data:
        layer = picture.convert("RGBA")
        page = Image.new("RGB", picture.size, "white")
        page.paste(layer, mask=layer)
        return page
    if picture.mode == "CMYK" and (profile := picture.info.pop("icc_profile", None)):
        picture = _image_in_srgb(picture, profile)
    mode = "L" if picture.mode in ("1", "L") else "RGB"
    return picture if picture.mode == mode else picture.convert(mode)


def _is_grey(profile: bytes) -> bool:
    return profile[16:20] == b"GRAY"  # the header's colour space


def _image_in_srgb(image: "Image", profile: bytes) -> "Image":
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


def _in_srgb(values: np.ndarray, white: int, profile: bytes) -> np.ndarray:
    """A (height, width, 1 or 3) picture in sRGB, with the type and channels that it had."""
    grey = values.shape[2] == 1
    if _is_grey(profile) and not grey:
        return values
    inputs = values if _is_grey(profile) else np.broadcast_to(values, (*values.shape[:2], 3))
    if values.dtype == np.uint8:
        return _converted(inputs, profile, grey)
    from scipy.ndimage import map_coordinates

    # Pillow converts only 8 bits, so deeper values are interpolated in a table of its results.
    places = np.moveaxis(inputs, 2, 0) * (255 / _TABLE_STEP / white)
    planes = [
        map_coordinates(t, places, order=1, mode="nearest") for t in _srgb_table(profile, grey)
    ]
    return np.dstack(planes) * np.float32(white / 255)


def _converted(values: np.ndarray, profile: bytes, grey: bool) -> np.ndarray:
    from PIL import Image

    image = _image_in_srgb(
        Image.fromarray(values[..., 0] if _is_grey(profile) else values), profile
    )
    # Rounding in the conversion must not turn a grey picture into a coloured one.
    return np.atleast_3d(np.asarray(image.convert("L") if grey else image))


@lru_cache(maxsize=8)
def _srgb_table(profile: bytes, grey: bool) -> np.ndarray:
    """(output channels, levels), with an axis of levels for each input channel."""
    channels = 1 if _is_grey(profile) else 3
    levels = np.arange(0, 256, _TABLE_STEP, dtype=np.uint8)
    inputs = np.stack(np.meshgrid(*[levels] * channels, indexing="ij"), axis=-1)
    outputs = _converted(inputs.reshape(len(levels), -1, channels), profile, grey)
    return np.moveaxis(outputs.reshape(*inputs.shape[:-1], -1), -1, 0).astype(np.float32)
