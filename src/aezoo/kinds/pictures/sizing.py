"""Arrays of pictures brought to (height, width, channels), and to another size."""

import math
from typing import TYPE_CHECKING, Literal

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

Resize = Literal["pad", "stretch"]

_FADE_PIXELS = 3
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)

Layout = Literal["hw", "hwc", "chw"]


def layout_of(shape: tuple[int, ...]) -> Layout:
    """`shape` begins with the number of pictures."""
    if len(shape) == 3:
        return "hw"
    return "chw" if shape[1] in (1, 3, 4) and shape[3] > 4 else "hwc"


def channels_last(values: np.ndarray, layout: Layout) -> np.ndarray:
    if layout == "hw":
        return values[..., None]
    return np.moveaxis(values, 1, 3) if layout == "chw" else values


def shrunk_size(height: int, width: int, pixels: int) -> tuple[int, int]:
    """The largest size of this shape within `pixels`, but never an enlargement."""
    if height * width <= pixels:
        return height, width
    short = max(1, math.isqrt(pixels * min(height, width) // max(height, width)))
    long = min(pixels // short, round(short * max(height, width) / min(height, width)))
    return (short, long) if height <= width else (long, short)


def stretched(picture: np.ndarray, height: int, width: int) -> np.ndarray:
    """A float32 picture at exactly this size."""
    if picture.shape[:2] == (height, width):
        return picture
    from PIL import Image

    planes = (Image.fromarray(picture[..., index]) for index in range(picture.shape[2]))
    resized = (plane.resize((width, height), Image.Resampling.BILINEAR) for plane in planes)
    return np.dstack([np.asarray(plane) for plane in resized])


def resampled(picture: np.ndarray, height: int, width: int) -> np.ndarray:
    """As `stretched` but sharper, as pretrained networks expect. Bytes stay bytes."""
    if picture.shape[:2] == (height, width):
        return picture
    from PIL import Image

    planes = (Image.fromarray(picture[..., index]) for index in range(picture.shape[2]))
    resized = np.dstack([np.asarray(resampled_image(plane, height, width)) for plane in planes])
    # The filter overshoots at edges. Bytes stop at black and white by themselves.
    return resized if picture.dtype == np.uint8 else resized.clip(picture.min(), picture.max())


def resampled_image(image: "Image", height: int, width: int) -> "Image":
    """Pillow widens the bicubic filter as it shrinks, so fine patterns do not alias."""
    from PIL import Image

    return image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)


def placement(size: tuple[int, ...], height: int, width: int) -> tuple[slice, slice]:
    """The rows and the columns that a picture of `size` fills when it is `padded`."""
    scale = min(height / size[0], width / size[1])
    rows, columns = (max(1, round(side * scale)) for side in size[:2])
    top, left = (height - rows) // 2, (width - columns) // 2
    return slice(top, top + rows), slice(left, left + columns)


def padded(picture: np.ndarray, height: int, width: int) -> np.ndarray:
    """A float32 picture at the largest scale that fits this size, in the middle of it.

    The picture fades into the median colour of its rim. Black bars would draw two strong edges
    whose place tells the aspect ratio, a repeated rim would draw streaks, and a mirrored picture
    would show its objects twice.
    """
    down, across = placement(picture.shape, height, width)
    top, left = down.start, across.start
    rows, columns = down.stop - top, across.stop - left
    picture = stretched(picture, rows, columns)
    if (rows, columns) == (height, width):
        return picture
    rim = picture[[0, -1]] if rows < height else picture[:, [0, -1]]
    background = np.median(rim, axis=(0, 1))
    y, x = np.ogrid[-top : height - top, -left : width - left]
    nearest_y, nearest_x = y.clip(0, rows - 1), x.clip(0, columns - 1)
    distance = abs(y - nearest_y) + abs(x - nearest_x)
    fade = np.minimum(distance / _FADE_PIXELS, 1, dtype=np.float32)[..., None]
    return (1 - fade) * picture[nearest_y, nearest_x] + fade * background


def conformed(picture: np.ndarray, shape: tuple[int, ...], resize: Resize) -> np.ndarray:
    """A float32 picture with the height, width and channels of `shape`."""
    height, width, channels = shape
    if picture.shape[2] == 3 and channels == 1:
        picture = picture @ _LUMA
    picture = (padded if resize == "pad" else stretched)(picture, height, width)
    return picture if picture.shape == shape else np.broadcast_to(picture, shape)
