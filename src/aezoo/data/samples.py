"""Samples as they were read, before any preparation."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from aezoo.errors import AezooError
from aezoo.progress import printable
from aezoo.table_options import TableOptions


@dataclass(frozen=True, eq=False, kw_only=True)
class Samples(ABC):
    """Rows of a table, rows of an array, or picture files."""

    labelled_by_folder: ClassVar[bool] = False
    """Folders are classes on purpose, whatever their names look like."""

    origin: str
    """What messages call the place they came from."""
    rows: np.ndarray
    """Each sample's number in that place, from 1."""
    labels: np.ndarray | None = None
    """Text, as written; "" where a sample has none."""
    groups: np.ndarray | None = None
    """Integers. Samples that share one come from one subject, and are never split apart."""
    times: np.ndarray | None = None
    """Each sample's place in time, where neighbours are alike, and so are held out in blocks."""
    ids: np.ndarray | None = None
    """The cells of the id column that the user named, as written."""
    mark: str | None = None
    """The label that the user said means none. It is no longer among `labels`."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def names(self) -> Sequence[str]:
        """What output calls each sample: its row number, or its file's path."""
        return [str(row) for row in self.rows.tolist()]

    def take(self, indices: ArrayLike) -> Self:
        """The samples at these positions (or where this mask is true). They keep their names."""
        chosen = np.asarray(indices)
        chosen = np.flatnonzero(chosen) if chosen.dtype == bool else chosen.astype(np.intp)
        marks = {name: getattr(self, name) for name in ("rows", "labels", "groups", "times", "ids")}
        kept: dict[str, Any] = {k: v[chosen] for k, v in marks.items() if v is not None}
        return replace(self, **(kept | self._values_at(chosen)))

    def with_options(self, options: TableOptions) -> Self:
        """These samples, read as the options for a table's columns say."""
        for name in ("ignore", "keep", "category", "group", "id"):
            if getattr(options, f"{name}_column"):
                raise AezooError(
                    f"--{name}-column needs a table with named columns, and {self.origin} is not "
                    "one. Leave the option out."
                )
        return self

    def digest(self) -> str:
        """A hash of the values, labels, groups and times, whatever their files are called."""
        hasher = hashlib.sha256(
            repr(None if self.labels is None else self.labels.tolist()).encode()
        )
        marks = (each.astype(np.int64) for each in (self.groups, self.times) if each is not None)
        for piece in chain(*map(array_content, marks), self._content()):
            hasher.update(piece)
        return hasher.hexdigest()

    @abstractmethod
    def _values_at(self, indices: np.ndarray) -> dict[str, Any]:
        """The subclass's own fields, cut down to `indices`."""

    @abstractmethod
    def _content(self) -> Iterator[bytes | memoryview]: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class ArraySamples(Samples):
    """(n, features) for a table without names; two or three further axes for pictures."""

    values: np.ndarray

    def with_options(self, options: TableOptions) -> Self:
        if options.encoding is not None:
            raise AezooError(
                f"--encoding is for text files, and {self.origin} is not one. Leave the option out."
            )
        return super().with_options(options)

    def _values_at(self, indices: np.ndarray) -> dict[str, Any]:
        return {"values": self.values[indices]}

    def _content(self) -> Iterator[bytes | memoryview]:
        return array_content(self.values)


@dataclass(frozen=True)
class Dataset:
    name: str
    train: Samples
    test: Samples | None = None
    notes: tuple[str, ...] = ()
    """What was skipped or assumed, a line each."""


def array_content(values: np.ndarray) -> Iterator[bytes | memoryview]:
    yield f"{values.dtype.str}{values.shape}".encode()
    yield np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


def quoted(text: str) -> str:
    """Somebody's text, made short and harmless enough for a message."""
    return f'"{printable(text if len(text) <= 60 else text[:57] + "...")}"'


def listed(texts: Sequence[str], most: int = 20) -> str:
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(quoted, texts[:most])) + more


def cannot_pool(train: Samples, test: Samples, reason: str) -> AezooError:
    return AezooError(
        f"cannot pool the training part ({train.origin}) with the test part ({test.origin}): "
        f"{reason}. Store both parts alike, or leave out --folds."
    )


@contextmanager
def reading(origin: object, form: str) -> Iterator[None]:
    """Name the file when the library that decodes it fails inside the block."""
    try:
        yield
    except (AezooError, MemoryError):
        raise
    # Decoders raise nearly every kind of exception on damaged bytes.
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0] or "it is damaged"
        raise AezooError(
            printable(f"cannot read {origin} as {form}: {cause.rstrip('.')}.")
        ) from error
