"""How much data aezoo takes. Past a limit it refuses before the memory is spent."""

from aezoo.errors import AezooError

ROWS = 10_000_000
"""Rows held at once, for fitting. Streamed rows are not counted."""
FEATURES = 200_000
"""Values in one prepared sample: columns and categories, or height x width x channels."""
VALUES = 500_000_000
"""Rows x features held at once: 2 GB as float32."""
TABLE_BYTES = 2_000_000_000
"""A table's text, unpacked, where it is held at once."""
CLASSES = 1_000
CATEGORIES = 10_000
"""Different texts in one column."""
FILE_PIXELS = 120_000_000
"""Pixels in one picture file."""
KEPT_PIXELS = 64 * 64
"""Picture files are shrunk to at most this many pixels."""
CHUNK_VALUES = 4_000_000
"""Wide samples come in shorter chunks, so that a chunk holds no more values than this."""


def check_size(origin: str, rows: int, features: int) -> None:
    if features > FEATURES:
        raise AezooError(
            f"{origin} has {features:,} values in each sample; the limit is {FEATURES:,}. "
            "Use fewer columns or smaller pictures."
        )
    if rows > ROWS:
        raise AezooError(f"{origin} has more than {ROWS:,} rows, the limit. Use a sample of them.")
    if rows * features > VALUES:
        raise AezooError(
            f"{origin} is too large: {rows:,} rows of {features:,} values pass the limit of "
            f"{VALUES:,} values. Use fewer rows, columns or categories."
        )


def check_bytes(origin: str, size: int) -> None:
    if size > TABLE_BYTES:
        raise AezooError(
            f"{origin} holds more than {TABLE_BYTES / 1e9:g} GB of text, the limit. Use fewer rows "
            "or columns, or save the numbers as parquet or npz."
        )


def chunk_rows(rows: int, features: int) -> int:
    return max(1, min(rows, CHUNK_VALUES // max(1, features)))
