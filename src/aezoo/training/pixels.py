"""Large rows that are not copied or converted until a batch needs them."""

from typing import Any

import numpy as np

from aezoo.files.mapped import allocate, release
from aezoo.protocols import Batch


class LazyRows:
    """Stands for `source[rows]`. Picking rows copies nothing, and `np.asarray` reads them.

    So the folds of an array that lies in a file cost no memory.
    """

    def __init__(self, source: np.ndarray, rows: np.ndarray | None = None) -> None:
        self._source, self._rows = source, np.arange(len(source)) if rows is None else rows
        self.shape, self.dtype = (len(self._rows), *source.shape[1:]), source.dtype

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            return np.asarray(self)[index]
        if (rows := self._rows[index]).ndim == 1:
            return LazyRows(self._source, rows)
        picked = np.take(self._source, rows, axis=0)
        release(self._source)
        return picked

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if not copy and np.array_equal(self._rows, np.arange(len(self._source))):
            return np.asarray(self._source, dtype)
        picked = allocate(self.shape, dtype or self.dtype)
        for row in range(len(self)):
            picked[row] = self[row]
            release(picked)
        return picked


class Pixels:
    """Stands for the float32 array `raw / 255`. Indexing keeps it bytes; `np.asarray` converts."""

    dtype = np.dtype(np.float32)

    def __init__(self, raw: Any) -> None:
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
