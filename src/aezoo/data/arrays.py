"""Arrays in IDX, npy and npz files, read a run of rows at a time and never through pickle."""

import gzip
import math
import re
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from aezoo.data import limits
from aezoo.data.labels import label_texts
from aezoo.data.parts import Parts, ReadRequest
from aezoo.data.samples import (
    ArraySamples,
    atom_values,
    check_factors_shape,
    check_label_count,
    factor_values,
    listed,
    reading,
)
from aezoo.errors import AezooError

SUFFIXES = (".npz", ".npy")

_IDX_NAME = re.compile(r"(.*?)(images|labels)[-._]idx\d[-._]\w+(\.gz)?", re.IGNORECASE)
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_X_NAMES = ("x", "images", "data", "features", "arr_0")
_Y_NAMES = ("y", "labels", "label", "target", "targets", "arr_1")
_READ_BYTES = 1 << 22


@dataclass(frozen=True)
class _Header:
    shape: tuple[int, ...]
    dtype: np.dtype
    by_column: bool = False


@dataclass(frozen=True)
class StoredArray:
    """A header, then the values."""

    origin: str
    form: str
    open: Callable[[], AbstractContextManager[Any]]
    parse_header: Callable[[IO[bytes]], _Header]
    path: Path
    member: str | None = None
    """Its name within an npz file."""

    def header(self) -> _Header:
        with reading(self.origin, self.form), self.open() as handle:
            header = self.parse_header(handle)
        if header.dtype.hasobject:
            raise AezooError(
                f"{self.origin} holds pickled Python objects, which are unsafe to load. Save "
                "numbers, and text labels as y.astype(str)."
            )
        if not header.shape or min(header.shape) <= 0:
            raise AezooError(f"{self.origin} holds no samples: its shape is {header.shape}.")
        return header

    def runs(self, rows: int) -> Iterator[np.ndarray]:
        with reading(self.origin, self.form), self.open() as handle:
            header = self.parse_header(handle)
            total, *sample = header.shape
            if header.by_column:
                # No row is whole before the last column has been read.
                limits.check_array(self.origin, header.shape)
                whole = _values(handle, header.shape[::-1], header.dtype).T
                yield from (whole[start : start + rows] for start in range(0, total, rows))
            else:
                for start in range(0, total, rows):
                    yield _values(handle, (min(rows, total - start), *sample), header.dtype)
            # Reaching the end also makes gzip and zip compare their checksums.
            if handle.read(1):
                raise ValueError("it holds more than its header says")


def _values(handle: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    # Growing as the bytes arrive, a header that lies costs no memory.
    content = bytearray()
    while len(content) < size:
        if not (piece := handle.read(min(_READ_BYTES, size - len(content)))):
            raise EOFError("it is cut short. Copy or download it again")
        content += piece
    return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def _idx_header(handle: IO[bytes]) -> _Header:
    zeros, code, axes = struct.unpack(">HBB", _values(handle, (4,), np.dtype("u1")).tobytes())
    if zeros or code not in _IDX_TYPES:
        raise ValueError("it does not begin as an IDX file does")
    shape = _values(handle, (axes,), np.dtype(">u4"))
    return _Header(tuple(shape.tolist()), np.dtype(_IDX_TYPES[code]))


def npy_header(handle: IO[bytes]) -> _Header:
    npy = np.lib.format
    first_version = npy.read_magic(handle) == (1, 0)
    parse = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
    shape, by_column, dtype = parse(handle)
    return _Header(shape, dtype, by_column)


def check_array(origin: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind not in "biuf":
        raise AezooError(
            f"{origin} holds values of type {dtype}, but samples must be real numbers."
        )
    if not 2 <= len(shape) <= 4 or 0 in shape:
        raise AezooError(
            f"{origin} has shape {shape}. Samples must be (rows, features), (rows, height, width) "
            "or (rows, height, width, channels), and not empty."
        )
    limits.check_array(origin, (1, *shape[1:]))


@dataclass(frozen=True)
class ArrayPart:
    x: StoredArray
    y: StoredArray | None = None
    factors: StoredArray | None = None
    atoms: StoredArray | None = None

    def read(self, request: ReadRequest, notes: list[str]) -> ArraySamples:
        limits.check_array(self.x.origin, shape := self._shape())
        [samples] = self._runs(shape[0])
        return samples

    def chunks(self, request: ReadRequest, notes: list[str], rows: int) -> Iterator[ArraySamples]:
        return self._runs(limits.chunk_rows(rows, math.prod(self._shape()[1:])))

    def _shape(self) -> tuple[int, ...]:
        header = self.x.header()
        check_array(self.x.origin, header.shape, header.dtype)
        if self.y:
            labels = self.y.header()
            check_label_count(self.x.origin, header.shape[0], labels.shape[0])
            label_values = math.prod(labels.shape[1:]) * math.ceil(labels.dtype.itemsize / 4)
            limits.check_size(self.y.origin, 1, label_values)
        if self.factors:
            check_factors_shape(self.factors.origin, self.factors.header().shape, header.shape[0])
        return header.shape

    def _runs(self, rows: int) -> Iterator[ArraySamples]:
        arrays = [array.runs(rows) for array in (self.x, self.y, self.factors) if array]
        atoms = self._atoms()
        for index, (x, *more) in enumerate(zip(*arrays, strict=True)):
            yield ArraySamples(
                origin=self.x.origin,
                rows=index * rows + np.arange(1, len(x) + 1),
                labels=label_texts(more[0], self.y.origin) if self.y else None,
                factors=factor_values(self.factors.origin, more[-1]) if self.factors else None,
                atoms=atoms,
                values=x,
            )

    def _atoms(self) -> np.ndarray | None:
        if not self.atoms:
            return None
        limits.check_array(self.atoms.origin, shape := self.atoms.header().shape)
        [values] = self.atoms.runs(shape[0])
        return atom_values(self.atoms.origin, values, self.x.header().shape[1:])


def is_idx(path: Path) -> bool:
    return _IDX_NAME.fullmatch(path.name) is not None


def _open_idx(path: Path) -> AbstractContextManager[Any]:
    # Browsers unpack downloads without renaming them, so the name proves nothing.
    with path.open("rb") as handle:
        packed = handle.read(2) == b"\x1f\x8b"
    return gzip.open(path) if packed else path.open("rb")


def idx_part(images: Path, labels: Path | None) -> ArrayPart:
    def stored(path: Path) -> StoredArray:
        return StoredArray(str(path), "an IDX file", partial(_open_idx, path), _idx_header, path)

    return ArrayPart(stored(images), stored(labels) if labels else None)


def idx_parts(files: list[Path]) -> dict[Path, ArrayPart]:
    """Each images file, paired with the labels file whose name begins in the same way."""
    found: dict[str, dict[str, Path]] = {"images": {}, "labels": {}}
    for path in sorted(files):
        if match := _IDX_NAME.fullmatch(path.name):
            found[match[2].lower()].setdefault(match[1].lower(), path)
    return {
        path: idx_part(path, found["labels"].get(start)) for start, path in found["images"].items()
    }


def idx_folder(folder: Path, files: list[Path]) -> Parts:
    parts = idx_parts(files)
    tests = [part for path, part in parts.items() if re.search("t10k|test", path.name.lower())]
    trains = [part for part in parts.values() if part not in tests]
    if not parts or len(tests) > 1 or len(trains) > 1:
        raise AezooError(
            f"{folder} should hold one IDX images file for training and at most one for testing, "
            f"such as train-images-idx3-ubyte.gz. It has {listed([path.name for path in files])}."
        )
    return Parts(folder.resolve().name, *trains, *tests)


@contextmanager
def _open_member(path: Path, member: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(member) as handle:
        yield handle


def numpy_file(path: Path) -> Parts:
    """An npy file, or an npz with x and any y, factors and atoms; or with x_train and so on."""
    if path.suffix.lower() == ".npy":
        array = StoredArray(str(path), "an npy file", partial(path.open, "rb"), npy_header, path)
        return Parts(path.stem, ArrayPart(array))
    with reading(path, "an npz file"), zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}

    def find(names: tuple[str, ...], *patterns: str) -> StoredArray | None:
        for key in (pattern.format(name) for name in names for pattern in patterns):
            if key in members:
                opener = partial(_open_member, path, members[key])
                return StoredArray(
                    f"{path} ({key})", "an array", opener, npy_header, path, members[key]
                )
        return None

    def part(*patterns: str) -> ArrayPart | None:
        x = find(tuple(members) if len(members) == 1 else _X_NAMES, *patterns)
        others = find(_Y_NAMES, *patterns), find(("factors",), *patterns), find(("atoms",), "{}")
        if x is None:
            return None
        return ArrayPart(x, *others) if len(members) > 1 else ArrayPart(x)

    train = part("{}", "{}_train", "train_{}")
    if train is None:
        raise AezooError(
            f"{path} has no array named x; it holds {listed(list(members)) or 'nothing'}. "
            "Save it with numpy.savez(file, x=samples, y=labels)."
        )
    return Parts(path.stem, train, part("{}_test", "test_{}"))
