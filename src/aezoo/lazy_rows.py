"""Large rows that are not copied or converted until a batch needs them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from aezoo.files import allocate, release
from aezoo.protocols import Batch

_BYTES_AT_ONCE, _BYTES_A_READ = 2**24, 2**16
"""Reading one byte of a mapped file brings the pages around it into memory too."""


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
        picked, start = allocate(self.shape, dtype or self.dtype), 0
        for block in self.blocks():
            picked[start : (start := start + len(block))] = block
            release(picked)
        return picked

    def blocks(self) -> Iterator[np.ndarray]:
        """The rows, read a few at a time, so that little of the file is ever in memory."""
        step = max(1, _BYTES_AT_ONCE // max(self._source[:1].nbytes, _BYTES_A_READ))
        for start in range(0, len(self), step):
            yield np.take(self._source, self._rows[start : start + step], axis=0)
            release(self._source)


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
