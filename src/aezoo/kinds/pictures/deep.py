"""Picture files with more than 8 bits a channel: read whole, or refused.

Pillow has no mode for 16-bit colour, and keeps only each value's high byte. Told that the bytes
are in the other order, it keeps the low one, so such a file is decoded twice.
"""

import re
import sys
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

# TIFF's tags, and the values of them that matter here.
_BITS, _PHOTOMETRIC, _PLANAR, _SAMPLE_FORMAT = 258, 262, 284, 339
_WHITE_IS_ZERO, _SEPARATE_PLANES, _UNSIGNED, _SIGNED = (0,), (2,), (1,), (2,)

_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_COLOUR_LAYOUTS = ("RGB", "RGBX", "RGBA")


def is_deep(file: "ImageFile") -> bool:
    """Whether 8 unsigned bits cannot hold an unloaded file's values."""
    if file.format in ("JPEG2000", "AVIF") and file.fp:
        _check_coded_depth(file, file.fp)
    return (
        _is_deep_grey(file)
        or (file.format == "PPM" and _pnm_white(file) > 255)
        or (file.format == "PNG" and ";16" in _raw_mode(file))
        or 16 in _tag(file, _BITS)
    )


def _is_deep_grey(file: "ImageFile") -> bool:
    return file.mode.startswith(("I", "F")) or _tag(file, _SAMPLE_FORMAT) == _SIGNED


def deep_values(
    file: "ImageFile", reopen: Callable[[], "ImageFile"]
) -> tuple[np.ndarray, int | None]:
    """The values of an unloaded file that `is_deep`, upright and on white.

    Gives float32 (height, width, 1 or 3) in the file's units, and white's value in those units.
    Floats, signed integers and 32-bit integers have no white. `reopen` opens the file again.
    """
    key = file.info.get("transparency")
    white: int | None
    if file.format == "PPM" and (most := _pnm_white(file)) > 255:
        values, white = _pnm(file), most
    elif _is_deep_grey(file):
        values, white = _grey(file)
    else:
        values, white = _colour(file, reopen, _raw_mode(file)), 65535
    picture: np.ndarray = values.astype(np.float32)
    if not np.isfinite(picture).all():
        raise ValueError("it has a value that is not a finite number. Correct it, or remove it")
    if white and picture.shape[2] in (2, 4):
        opacity = picture[..., -1:] / white
        picture = picture[..., :-1] * opacity + white * (1 - opacity)
    elif white and key is not None:
        picture[(values == key).all(axis=2)] = white
    return picture, white


def _tag(file: "ImageFile", number: int) -> tuple[int, ...]:
    value = getattr(file, "tag_v2", {}).get(number, ())
    return value if isinstance(value, tuple) else (value,)


def _raw_mode(file: "ImageFile") -> str:
    """Pillow's name for the layout of the file's bytes, such as "RGB;16B"."""
    arguments: Any = file.tile[0].args if file.tile else None
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _pixels(file: "ImageFile", raw_mode: str | None = None) -> np.ndarray:
    """(height, width, channels), upright, with the bytes taken to be in `raw_mode`."""
    from PIL import ImageOps

    if raw_mode:
        file.tile = [
            tile._replace(
                args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode
            )
            for tile in file.tile
        ]
    file.load()
    ImageOps.exif_transpose(file, in_place=True)
    return np.atleast_3d(np.asarray(file))


def _too_deep(what: str) -> ValueError:
    return ValueError(
        f"only part of each value can be read from {what}. Save it as a PNG of 8 or 16 bits"
    )


def _grey(file: "ImageFile") -> tuple[np.ndarray, int | None]:
    bits, kind = _tag(file, _BITS), _tag(file, _SAMPLE_FORMAT)
    inverted = _tag(file, _PHOTOMETRIC) == _WHITE_IS_ZERO
    # libtiff gives bytes in this machine's order, which Pillow allows for only in unsigned files.
    native = {"F;32BF": "F;32NF", "I;32BS": "I;32NS", "I;16BS": "I;16NS"}.get(_raw_mode(file))
    values = _pixels(file, native if file.tile[0].codec_name == "libtiff" else None)
    if file.mode == "L":
        return values.view(np.int8), None
    if bits == (32,) and kind in ((), _UNSIGNED):
        return values.view(np.uint32), None
    if file.mode == "F" or kind == _SIGNED:
        return values, None
    white = 4095 if bits == (12,) else 65535
    # Pillow undoes the inversion only up to 8 bits.
    return white - values if inverted else values, white


def _colour(file: "ImageFile", reopen: Callable[[], "ImageFile"], raw_mode: str) -> np.ndarray:
    """uint16 with 3 channels, or with 2 or 4 of which the last is opacity."""
    if raw_mode == "LA;16B":
        return _pixels(file, "RGBA").view(">u2")  # four bytes, which one pass can keep
    layout, _, order = raw_mode.partition(";16")
    if layout not in _COLOUR_LAYOUTS or _tag(file, _PLANAR) == _SEPARATE_PLANES:
        raise _too_deep("a 16-bit TIFF in CMYK, in separate planes or with premultiplied alpha")
    high = _pixels(file).astype(np.uint16)
    with reopen() as again:
        return high << 8 | _pixels(again, f"{layout};16{_OTHER_ORDER[order]}")


def _pnm_white(file: "ImageFile") -> int:
    """The largest value that the header allows, where Pillow would rescale the values by it."""
    tile: Any = file.tile[0]
    return tile.args[-1] if tile.codec_name != "raw" and file.mode != "1" else 0


def _pnm(file: "ImageFile") -> np.ndarray:
    tile, channels = file.tile[0], len(file.getbands())
    count = file.height * file.width * channels
    assert file.fp
    file.fp.seek(tile.offset)
    if tile.codec_name == "ppm_plain":
        words = re.sub(rb"#[^\r\n]*", b"", file.fp.read()).split(maxsplit=count)[:count]
        values = np.array(words, np.uint16)
    else:
        values = np.frombuffer(file.fp.read(2 * count), ">u2")
    if len(values) < count:
        raise EOFError("it is cut short. Copy or download it again")
    return values.reshape(file.height, file.width, channels)


def _check_coded_depth(file: "ImageFile", handle: IO[bytes]) -> None:
    """Pillow's JPEG 2000 and AVIF decoders drop bits, and do not say how many the file has."""
    handle.seek(0)
    content = handle.read()
    if file.format == "AVIF":
        configuration = content.partition(b"av1C")[2][:3]
        if configuration[2:] and configuration[2] & 0x40:  # high_bitdepth
            raise _too_deep("an AVIF of more than 8 bits")
        return
    segment = content.partition(b"\xff\x4f\xff\x51")[2][:39]  # SIZ, which opens the codestream
    bits = (segment[38] & 0x7F) + 1
    if bits > (16 if file.mode.startswith("I") else 8):
        raise _too_deep(f"this JPEG 2000 file of {bits} bits")
