"""Pictures kept as bytes, at a quarter of the memory, until a batch needs them."""

from typing import Any

import numpy as np

from aezoo.protocols import Batch


class Pixels:
    """Stands for the float32 array `raw / 255`. Indexing keeps it bytes; `np.asarray` converts."""

    dtype = np.dtype(np.float32)

    def __init__(self, raw: np.ndarray) -> None:
        self.raw, self.shape = raw, raw.shape

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, rows: Any) -> "Pixels":
        return Pixels(self.raw[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(np.divide(self.raw, 255, dtype=np.float32), dtype)


def stored(array: Any) -> Any:
    """What holds the values: the bytes of `Pixels`, and any other array itself."""
    return array.raw if isinstance(array, Pixels) else array


def as_floats(data: Batch) -> Batch:
    x = np.asarray(data.x)
    return Batch(x, data.y, x if data.target is data.x else np.asarray(data.target))
