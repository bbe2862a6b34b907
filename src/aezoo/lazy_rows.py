"""Large rows that are not copied or converted until a batch needs them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from aezoo.errors import Unsuitable
from aezoo.files import allocate, release
from aezoo.protocols import Batch

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_VALUES = 500_000_000
"""In one array in memory. `aezoo.data.limits` has the other limits."""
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


class StreamedRows(ABC):
    """Stands for a float32 array of (rows, features) that may be far too large for memory.

    Picking rows reads nothing. `np.asarray` reads them, unless they are too many.
    """

    dtype, ndim = np.dtype(np.float32), 2

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def identity(self) -> Any:
        """Plain data and arrays that decide the values, and are far quicker to digest."""

    @abstractmethod
    def picked(self, rows: Any) -> Self:
        """The rows of a slice, a mask or an array of positions."""

    @abstractmethod
    def read(self) -> np.ndarray: ...

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            return np.asarray(self)[index]
        if isinstance(index, slice) or np.ndim(index) == 1:
            return self.picked(index)
        return np.asarray(self.picked(np.ravel(index))).reshape(*np.shape(index), self.shape[1])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if math.prod(self.shape) > MOST_VALUES:
            raise Unsuitable(
                f"it needs {len(self):,} rows of {self.shape[1]:,} values as one array, and the "
                f"limit is {MOST_VALUES:,} values. Use fewer rows, or a model that is trained in "
                "batches."
            )
        return np.asarray(self.read(), dtype)


@dataclass(frozen=True, eq=False)
class SparseRows(StreamedRows):
    """Stands for the dense form of a dictionary's codes, for a later stage to read."""

    matrix: "csr_array"

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def identity(self) -> Any:
        return self.shape, self.matrix.indptr, self.matrix.indices, self.matrix.data

    def picked(self, rows: Any) -> Self:
        return type(self)(self.matrix[rows])

    def read(self) -> np.ndarray:
        return self.matrix.toarray()


def finite_rows(values: Any) -> np.ndarray:
    """(n,) whether each row is all finite, by its extremes, which need no copy of large codes."""
    if isinstance(values, SparseRows):
        return np.isfinite(values.matrix.sum(axis=1))
    rows = tuple(range(1, values.ndim))
    return np.isfinite(values.min(rows, initial=0)) & np.isfinite(values.max(rows, initial=0))


def stored(array: Any) -> Any:
    """What holds the values: the bytes of `Pixels`, and any other array itself."""
    return array.raw if isinstance(array, Pixels) else array


def as_floats(data: Batch) -> Batch:
    x = np.asarray(data.x)
    return Batch(x, data.y, x if data.target is data.x else np.asarray(data.target))
