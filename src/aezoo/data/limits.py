"""How much data aezoo takes. Past a limit it refuses before the memory is spent."""

import math
from typing import Any

from aezoo.errors import AezooError
from aezoo.lazy_rows import MOST_VALUES, StreamedRows

ROWS = 10_000_000
"""Rows held at once, for fitting. Rows that a model only answers are not counted."""
STREAMED_ROWS = 200_000_000
"""Rows in shards, for fitting. They stay on disk, but each has its place in a few index arrays."""
FEATURES = 200_000
"""Values in one prepared sample: columns and categories, or height x width x channels."""
STREAMED_VALUES = 2**25
"""Of streamed rows, this many values are measured at once, and at most so many are held out."""
VALUES = MOST_VALUES
"""Rows x features held at once: 2 GB as float32."""
TABLE_BYTES = 2_000_000_000
"""A table's text, unpacked, where it is held at once."""
CLASSES = 1_000
CATEGORIES = 10_000
"""Different texts in one column."""
FILE_PIXELS = 120_000_000
"""Pixels in one picture file."""
KEPT_PIXELS = 64 * 64
"""Picture files are shrunk to at most this many pixels, unless the model asks for a size."""
SIZED_FEATURES = 1024 * 1024 * 3
"""`FEATURES` for pictures at a size that the model asks for, and for an array that is to get it."""
SIZED_VALUES = 8_000_000_000
"""`VALUES` for pictures at such a size, which lie in a temporary file: 8 GB as bytes."""
PHOTOGRAPH_SIDE = 128
"""A picture whose shorter side has this many pixels is a photograph."""
CHUNK_VALUES = 4_000_000
"""Wide samples come in shorter chunks, so that a chunk holds no more values than this."""


def check_size(origin: str, rows: int, features: int, *, pictures: bool = False) -> None:
    """With `pictures`, the samples may yet be brought to a smaller size."""
    if features > (most := SIZED_FEATURES if pictures else FEATURES):
        raise AezooError(
            f"{origin} has {features:,} values in each sample; the limit is {most:,}. "
            "Use fewer columns or smaller pictures."
        )
    if rows > ROWS:
        raise AezooError(f"{origin} has more than {ROWS:,} rows, the limit. Use a sample of them.")
    if rows * features > VALUES:
        raise AezooError(
            f"{origin} is too large: {rows:,} rows of {features:,} values pass the limit of "
            f"{VALUES:,} values. Use fewer rows, columns or categories."
        )


def check_streamed(origin: str, rows: int, features: int) -> None:
    check_size(origin, 1, features)
    if rows > STREAMED_ROWS:
        raise AezooError(
            f"{origin} has {rows:,} rows; the limit is {STREAMED_ROWS:,}. Use fewer shards."
        )


def check_array(origin: str, shape: tuple[int, ...]) -> None:
    """`check_size` for an array. Samples with several axes may yet be brought to a smaller size."""
    check_size(origin, shape[0], math.prod(shape[1:]), pictures=len(shape) > 2)


def check_pictures(origin: str, rows: int, shape: tuple[int, ...], *, sized: bool) -> None:
    """For prepared pictures, which are `sized` if the model asked for this shape."""
    features, size = math.prod(shape), f"{shape[1]:,}x{shape[0]:,} pixels"
    if not sized:
        check_size(origin, rows, features)
    elif features > SIZED_FEATURES:
        raise AezooError(
            f"the model asks for pictures of {size}, which have {features:,} values; the limit is "
            f"{SIZED_FEATURES:,}. Set a smaller size."
        )
    elif rows * features > SIZED_VALUES:
        raise AezooError(
            f"{origin} has {rows:,} pictures, and at {size} the limit is "
            f"{SIZED_VALUES // features:,}. Use fewer pictures, or set a smaller size."
        )


def check_bytes(origin: str, size: int) -> None:
    if size > TABLE_BYTES:
        raise AezooError(
            f"{origin} holds more than {TABLE_BYTES / 1e9:g} GB of text, the limit. Use fewer rows "
            "or columns, or save the numbers as parquet or npz."
        )


def chunk_rows(rows: int, features: int) -> int:
    return max(1, min(rows, CHUNK_VALUES // max(1, features)))


def held_share(share: float, x: Any) -> float:
    """The share of the rows `x` to hold out: `share`, or less of very many that are streamed."""
    if not isinstance(x, StreamedRows):
        return share
    return min(share, STREAMED_VALUES / math.prod(x.shape))
