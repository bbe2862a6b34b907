"""Shards in npy and safetensors files, and the rows of many of them as one array.

Rows are read with plain reads and not through a map, whose pages would count as the process's
memory, and which kills the process if a file shrinks.
"""

import hashlib
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from aezoo.data.arrays import npy_header
from aezoo.data.samples import listed, reading
from aezoo.errors import AezooError
from aezoo.files import aligned
from aezoo.lazy_rows import StreamedRows, finite_rows

SUFFIXES = (".npy", ".safetensors")

_BFLOAT16 = np.dtype("V2")
"""NumPy has no such type, and `numpy.save` writes ml_dtypes's as two plain bytes."""
_TENSOR_TYPES: dict[str, Any] = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": _BFLOAT16}
_MOST_HEADER_BYTES = 2**24
_READ_BYTES = 2**17
"""The most in one read, so that its rows are converted while they are in the processor's cache."""
_SKIPPED_BYTES = 2**14
"""A gap between wanted rows that is cheaper to read through than to seek over."""


@dataclass(frozen=True)
class Shard:
    """One file's rows. Any axes before the last, such as contexts and tokens, count as rows."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    stamp: tuple[int, int]
    """The file's size and the time of its last change."""
    digest: str = ""
    """Of its rows, once it is `checked`."""

    @classmethod
    def of(cls, path: Path) -> Self | None:
        """From the file's header. None if it holds no rows of floats, as a file of tokens does."""
        with reading(path, "a shard"), path.open("rb") as file:
            found = _in_npy(file) if path.suffix.lower() == ".npy" else _in_safetensors(file)
            if found is None:
                return None
            offset, shape, dtype = found
            if min(offset, *shape, shape[-1] - 1) < 0:
                raise ValueError(f"its shape is {shape}")
            stamp = _stamp(file)
            if (missing := offset + math.prod(shape) * dtype.itemsize - stamp[0]) > 0:
                raise EOFError(f"it is cut short by {missing:,} bytes. Copy or write it again")
            if missing and path.suffix.lower() == ".npy":
                raise ValueError("it holds more than its header says")
        return cls(path.absolute(), offset, shape, dtype, stamp)

    @property
    def count(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def width(self) -> int:
        return self.shape[-1]

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize

    def checked(self) -> Self:
        """With its `digest`, from reading it through. That refuses a value that is not finite."""
        hasher, step = hashlib.sha256(self.dtype.str.encode()), self._rows_a_read
        with self._opened() as file:
            for start in range(0, self.count, step):
                stored = self._stored(file, start, min(start + step, self.count))
                hasher.update(stored.view(np.uint8).data)
                self._floats(stored, start)
        return replace(self, digest=hasher.hexdigest())

    def blocks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """The rows at these sorted positions, as float32, in a block for each read."""
        far = np.diff(rows) * self.row_bytes > self.row_bytes + _SKIPPED_BYTES
        edges = np.flatnonzero(far | (np.diff(rows // self._rows_a_read) > 0)) + 1
        with self._opened() as file:
            for wanted in np.split(rows, edges):
                first, stop = int(wanted[0]), int(wanted[-1]) + 1
                yield self._floats(self._stored(file, first, stop), first)[wanted - first]

    @property
    def _rows_a_read(self) -> int:
        return max(1, _READ_BYTES // self.row_bytes)

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with reading(self.path, "a shard"), self.path.open("rb") as file:
            if _stamp(file) != self.stamp:
                raise ValueError("it has changed since this command began to read it")
            yield file

    def _stored(self, file: IO[bytes], start: int, stop: int) -> np.ndarray:
        file.seek(self.offset + start * self.row_bytes)
        content = file.read((stop - start) * self.row_bytes)
        return np.frombuffer(content, self.dtype).reshape(stop - start, self.width)

    def _floats(self, stored: np.ndarray, start: int) -> np.ndarray:
        if self.dtype == _BFLOAT16:  # which is the upper half of a float32
            stored = np.left_shift(stored.view("<u2"), 16, dtype=np.uint32).view(np.float32)
        with np.errstate(over="ignore"):
            floats = stored.astype(np.float32, copy=False)
        if not np.isfinite(floats).all():
            row = start + finite_rows(floats).argmin() + 1
            hint = " Large activations overflow float16, but not bfloat16."
            hint = hint if self.dtype == np.float16 else ""
            raise AezooError(f"{self.path}, row {row:,}, has a value that is not finite.{hint}")
        return floats


def _stamp(file: IO[bytes]) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


_Place = tuple[int, tuple[int, ...], np.dtype]
"""Where in its file an array starts, its shape and its type."""


def _in_npy(file: IO[bytes]) -> _Place | None:
    header = npy_header(file)
    if len(header.shape) < 2 or not (header.dtype.kind == "f" or header.dtype == _BFLOAT16):
        return None
    if header.by_column:
        raise ValueError("it is in Fortran order. Save numpy.ascontiguousarray of it")
    return file.tell(), header.shape, header.dtype


def _in_safetensors(file: IO[bytes]) -> _Place | None:
    """The file begins with the length of a JSON header, which says where each tensor lies."""
    length = int.from_bytes(file.read(8), "little")
    if not 0 < length <= _MOST_HEADER_BYTES or len(text := file.read(length)) < length:
        raise ValueError("its header is damaged or cut short")
    tensors = {
        name: tensor
        for name, tensor in json.loads(text).items()
        if name != "__metadata__" and tensor["dtype"] in _TENSOR_TYPES and len(tensor["shape"]) > 1
    }
    if not tensors:
        return None
    if len(tensors) > 1 and "activations" not in tensors:
        raise ValueError(f'it holds {listed(list(tensors), 5)}. Call one of them "activations"')
    tensor = tensors.get("activations") or next(iter(tensors.values()))
    start, stop = map(int, tensor["data_offsets"])
    shape, dtype = tuple(map(int, tensor["shape"])), np.dtype(_TENSOR_TYPES[tensor["dtype"]])
    if start < 0 or stop - start != math.prod(shape) * dtype.itemsize:
        raise ValueError("its header is damaged")
    return 8 + length + start, shape, dtype


@dataclass(frozen=True, eq=False)
class ShardRows(StreamedRows):
    """Stands for some rows of the shards laid end to end, as (rows - centre) * factor."""

    shards: tuple[Shard, ...]
    starts: np.ndarray
    """The position of each shard's first row."""
    positions: np.ndarray
    centre: np.ndarray | float = 0.0
    factor: np.ndarray | float = 1.0

    @classmethod
    def of(cls, shards: tuple[Shard, ...], positions: np.ndarray) -> Self:
        return cls(shards, np.cumsum([0, *(shard.count for shard in shards[:-1])]), positions)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.positions), self.shards[0].width

    @property
    def identity(self) -> Any:
        digests = [shard.digest for shard in self.shards]
        return digests, self.shape, self.positions, self.centre, self.factor

    def picked(self, rows: Any) -> Self:
        return replace(self, positions=self.positions[rows])

    def read(self) -> np.ndarray:
        """In whatever order the rows are wanted, each file is read once, from front to back."""
        found, order = aligned(self.shape, np.float32), np.argsort(self.positions)
        wanted, done = self.positions[order], 0
        edges = np.append(np.searchsorted(wanted, self.starts), len(wanted))
        for index in np.flatnonzero(np.diff(edges)):
            own = wanted[edges[index] : edges[index + 1]] - self.starts[index]
            for block in self.shards[index].blocks(own):
                block -= self.centre
                block *= self.factor
                found[order[done : (done := done + len(block))]] = block
        return found

    def followed_by(self, other: Self) -> Self:
        later = other.positions + sum(shard.count for shard in self.shards)
        return self.of(self.shards + other.shards, np.append(self.positions, later))
