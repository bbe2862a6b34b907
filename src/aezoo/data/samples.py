"""Samples as they were read, before any preparation, and how messages speak of them."""

import hashlib
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from aezoo.data import limits
from aezoo.errors import AezooError
from aezoo.progress import printable
from aezoo.table_options import TableOptions

IF_ALL_NORMAL = "If all its rows are normal ones, fit a detector with --combination anomaly."

_PER_SAMPLE = ("rows", "labels", "groups", "times", "places", "ids", "factors")
_MOST_FACTORS, _MOST_ATOMS = 100, 20_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Samples(ABC):
    """The samples of one kind of data. A subclass holds their values, as `ArraySamples` does."""

    labelled_by_folder: ClassVar[bool] = False
    """Folders are classes on purpose, whatever their names look like."""
    copies_stay_together: ClassVar[bool] = True
    """Whether equal samples are looked for, and kept on one side of every split."""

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
    places: np.ndarray | None = None
    """In a series, numbers that count on from each row to the next of the same machine."""
    ids: np.ndarray | None = None
    """The cells of the id column that the user named, as written."""
    factors: np.ndarray | None = None
    """(n, count) the true factors that each sample was made from, to measure a code against."""
    atoms: np.ndarray | None = None
    """(count, features) the true directions that the samples are sparse sums of."""
    mark: str | None = None
    """The label that the user said means none. It is no longer among `labels`."""
    kind: Any = None
    """The `Kind` that they were read as. aezoo fills it in, so a reader need not."""
    kind_was_named: bool = False
    """Whether the user chose it, with `--kind`."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def names(self) -> Sequence[str]:
        """What output calls each sample: its row number, or its file's path."""
        return [str(row) for row in self.rows.tolist()]

    @property
    def reach(self) -> int:
        """In a series, the rows in a window. A cut leaves a gap of this many."""
        return 0

    def carried_columns(self) -> dict[str, Any]:
        """By name, any (n,) columns that always go into the output, as a series' times do."""
        return {}

    def take(self, indices: ArrayLike) -> Self:
        """The samples at these positions (or where this mask is true). They keep their names."""
        chosen = np.asarray(indices)
        chosen = np.flatnonzero(chosen) if chosen.dtype == bool else chosen.astype(np.intp)
        marks = {name: getattr(self, name) for name in _PER_SAMPLE}
        kept: dict[str, Any] = {k: v[chosen] for k, v in marks.items() if v is not None}
        return replace(self, **(kept | self._values_at(chosen)))

    def with_options(self, options: TableOptions) -> Self:
        """These samples, read as the options for a table's columns say."""
        options.require_no_series(self.origin)
        for name in ("ignore", "keep", "category", "group", "id"):
            if getattr(options, f"{name}_column"):
                raise AezooError(
                    f"--{name}-column needs a table with named columns, and {self.origin} is not "
                    "one. Leave the option out."
                )
        return self

    def digest(self) -> str:
        """A hash of the values and all that is known of them, whatever the files' names."""
        hasher = hashlib.sha256(
            repr(None if self.labels is None else self.labels.tolist()).encode()
        )
        marks = (each.astype(np.int64) for each in (self.groups, self.times) if each is not None)
        truths = (each for each in (self.factors, self.atoms) if each is not None)
        for piece in chain(*map(array_content, (*marks, *truths)), self._content()):
            hasher.update(piece)
        return hasher.hexdigest()

    def pooled_with(self, test: Self) -> Self:
        """These samples and then those of a test part, numbered on, and not yet grouped."""
        if type(self) is not type(test):
            raise cannot_pool(self, test, "they are different kinds of data")
        if len({each.shape[1] for each in (self.factors, test.factors) if each is not None}) > 1:
            raise cannot_pool(self, test, "they have different numbers of factors")
        last = self.rows.max()
        marks: dict[str, Any] = {
            "origin": f"{self.origin} (and, after row {last}, {test.origin})",
            "rows": np.append(self.rows, test.rows + last),
            "labels": _both(self.labels, test.labels),
            "ids": _both(self.ids, test.ids),
            "factors": _both(self.factors, test.factors),
            "groups": None,
        }
        return replace(self, **(marks | self._values_with(test)))

    def why_no_labels(self) -> str:
        """The error for samples that need labels and have none, with the way out."""
        return f"{self.origin} has no labels. {IF_ALL_NORMAL}"

    def labels_are_text(self) -> bool:
        """Whether the source stores its labels as text, so that the label 7 is no number."""
        return False

    def given_labels(self, source: Any) -> Any:
        """The labels as the caller's own object `source` holds them, if they came from there."""
        return None

    def sample_files(self) -> Sequence[Path]:
        """The files that hold one sample each, or its annotations. No output may replace them."""
        return ()

    @property
    def are_large(self) -> bool:
        """Whether each sample is so costly to read that the test of time order reads fewer."""
        return False

    def sketch(self) -> np.ndarray:
        """(n, features): enough of each sample to tell whether it is like its neighbours."""
        return self._prepared().reshape(len(self), -1)

    def fingerprints(self) -> np.ndarray:
        """(n, ...): values that are equal for the copies of a sample."""
        return self._prepared()

    def dates(self) -> Iterator[tuple[str, np.ndarray]]:
        """Other orders that might be the order in time: a name, and (n,) values to sort by."""
        return iter(())

    def _prepared(self) -> np.ndarray:
        return with_kind_of(self, self.kind.learn(self)).transform_with_gaps(self)[0]

    def _values_with(self, test: Self) -> dict[str, Any]:
        """The subclass's own fields, for these samples and then those of `test`."""
        raise cannot_pool(self, test, f'the kind "{self.kind.name}" cannot join two parts')

    @abstractmethod
    def _values_at(self, indices: np.ndarray) -> dict[str, Any]:
        """The subclass's own fields, cut down to `indices`."""

    @abstractmethod
    def _content(self) -> Iterator[bytes | memoryview]: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class ArraySamples(Samples):
    """Samples that are the rows of one array. Make them with `of`.

    `Samples` describes the fields that they inherit: `origin`, `rows`, `labels`, `groups`, `times`,
    `places`, `ids`, `factors`, `atoms`, `mark`, `kind` and `kind_was_named`.

    >>> samples = ArraySamples.of("sounds", np.zeros((2, 8000)), labels=["bell", "horn"])
    >>> samples.take([1]).labels.tolist(), samples.names
    (['horn'], ['1', '2'])
    """

    values: np.ndarray
    """(n, ...) as they were read; or (n,) objects, if they are texts or differ in shape."""
    paths: Sequence[Path] = ()
    """The file that each sample came from, if each has its own."""

    @classmethod
    def of(
        cls,
        origin: object,
        values: ArrayLike,
        labels: Sequence[str | None] | None = None,
        paths: Sequence[Path] = (),
        factors: ArrayLike | None = None,
        atoms: ArrayLike | None = None,
    ) -> Self:
        """Samples numbered from 1.

        Args:
            origin: What messages call the place that they came from.
            values: Each sample's array of numbers, in any shape, or its text.
            labels: Each sample's class. "" and None mean that it has none.
            paths: Each sample's file, by which output then calls it.
            factors: (n, count) numbers that each sample was made from, for the task `disentangle`.
            atoms: (count, *sample) directions that the samples are sums of, for the task `recover`.
        """
        values = _stacked(origin, values)
        if labels is not None:
            check_label_count(str(origin), len(values), len(labels))
            labels = ["" if label is None else label for label in labels]
        if paths and len(paths) != len(values):
            raise AezooError(f"{origin} has {len(values):,} samples but {len(paths):,} paths.")
        if factors is not None:
            check_factors_shape(str(origin), np.shape(factors), len(values))
        return cls(
            origin=str(origin),
            rows=np.arange(1, len(values) + 1),
            labels=None if labels is None else np.array(labels, str),
            values=values,
            paths=paths,
            factors=None if factors is None else factor_values(str(origin), factors),
            atoms=None if atoms is None else atom_values(str(origin), atoms, values.shape[1:]),
        )

    @property
    def names(self) -> Sequence[str]:
        return list(map(path_text, self.paths)) or super().names

    def with_options(self, options: TableOptions) -> Self:
        if options.encoding is not None:
            raise AezooError(
                f"--encoding is for text files, and {self.origin} is not one. Leave the option out."
            )
        return super().with_options(options)

    def why_no_labels(self) -> str:
        if self.paths:
            return super().why_no_labels()
        return (
            f"{self.origin} has no labels. Give them as y, or in a labels file for IDX. "
            f"{IF_ALL_NORMAL}"
        )

    def sample_files(self) -> Sequence[Path]:
        return self.paths

    @property
    def are_large(self) -> bool:
        return self.values.dtype == object or self.values[0].size > 500

    def sketch(self) -> np.ndarray:
        if self.values.dtype.kind not in "biuf":
            return super().sketch()
        return np.nan_to_num(self.values.reshape(len(self), -1).astype(float))

    def fingerprints(self) -> np.ndarray:
        return self.values if self.values.ndim > 2 else super().fingerprints()

    def _values_at(self, indices: np.ndarray) -> dict[str, Any]:
        paths = [self.paths[i] for i in indices] if self.paths else ()
        return {"values": self.values[indices], "paths": paths}

    def _values_with(self, test: Self) -> dict[str, Any]:
        one, other = self.values, test.values
        if one.shape[1:] != other.shape[1:]:
            shapes = f"their samples have the shapes {one.shape[1:]} and {other.shape[1:]}"
            raise cannot_pool(self, test, shapes)
        # The type of a picture's whole numbers says what is white.
        floats = one.dtype.kind == other.dtype.kind == "f"
        if one.ndim > 2 and one.dtype != other.dtype and not floats:
            raise cannot_pool(self, test, f"their pixels are {one.dtype} and {other.dtype}")
        limits.check_array(self.origin, (len(one) + len(other), *one.shape[1:]))
        paths = [*self.paths, *test.paths] if self.paths and test.paths else ()
        return {"values": np.concatenate([one, other]), "paths": paths}

    def _content(self) -> Iterator[bytes | memoryview]:
        arrays = map(np.asarray, self.values) if self.values.dtype == object else [self.values]
        return chain.from_iterable(map(array_content, arrays))


@dataclass(frozen=True)
class Dataset:
    """Samples in the parts that their source gives them."""

    name: str
    """What boards call it."""
    train: Samples
    """The samples to learn from."""
    test: Samples | None = None
    """The samples to measure on, if the source sets some aside."""
    notes: tuple[str, ...] = ()
    """What was skipped or assumed, a line each."""


def with_kind_of(train: Samples, learned: Any) -> Any:
    """The preparation that was `learned` from `train`, with its kind's name filled in."""
    kind = train.kind
    # A model file is read back by `kind.preparation`, so any other class would fail only then.
    can_be_read = type(learned) is kind.preparation or hasattr(kind, "restored")
    if not (can_be_read and hasattr(learned, "transform_with_gaps")):
        raise AezooError(
            f'the kind "{kind.name}": `learn` returned a {type(learned).__name__}. It must return '
            "an instance of the kind's `preparation`, a class that extends aezoo.Preparation."
        )
    asked = {"unlabelled": train.mark or None, "kind_was_named": train.kind_was_named}
    return learned.model_copy(update={"kind": kind.name, **asked})


def _stacked(origin: object, values: Any) -> np.ndarray:
    # As one array of strings, every text would take the memory of the longest.
    if not (isinstance(values, Sequence) and any(isinstance(each, str) for each in values)):
        with suppress(ValueError):  # they differ in shape
            if (array := np.asarray(values)).dtype != object:
                return array
    held = np.empty(len(values), object)
    for index, each in enumerate(values):
        held[index] = each if isinstance(each, str) else np.asarray(each)
        if not isinstance(each, str) and held[index].dtype == object:
            raise AezooError(
                f"{origin}, sample {index + 1}, is a {type(each).__name__}. Give "
                "aezoo.ArraySamples.of each sample as an array of numbers, or as text."
            )
    return held


def check_label_count(origin: str, samples: int, labels: int) -> None:
    if samples != labels:
        raise AezooError(f"{origin} has {samples:,} samples but {labels:,} labels.")


def check_factors_shape(origin: str, shape: tuple[int, ...], samples: int) -> None:
    if shape[:1] != (samples,) or len(shape) > 2 or not 0 < math.prod(shape[1:]) <= _MOST_FACTORS:
        raise AezooError(
            f"{origin}: the factors have shape {shape}. Give a row of 1 to {_MOST_FACTORS} numbers "
            f"for each of the {samples:,} samples."
        )


def factor_values(origin: str, factors: ArrayLike) -> np.ndarray:
    """(n, count) floats, from one factor or from several."""
    values = np.asarray(factors)
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise AezooError(f"{origin}: the factors must be finite numbers. Number any categories.")
    return values.reshape(len(values), -1).astype(float)


def atom_values(origin: str, atoms: ArrayLike, sample: tuple[int, ...]) -> np.ndarray:
    """(count, features) floats, for samples of the shape `sample`."""
    values, features = np.asarray(atoms), math.prod(sample)
    if values.shape[1:] not in (sample, (features,)) or not 0 < len(values) <= _MOST_ATOMS:
        raise AezooError(
            f"{origin}: the atoms have shape {values.shape}. Give 1 to {_MOST_ATOMS:,} rows, each "
            f"of {features:,} numbers as a sample is."
        )
    rows = values.reshape(-1, features)
    if rows.dtype.kind not in "biuf" or not (np.isfinite(rows).all() and rows.any(axis=1).all()):
        raise AezooError(f"{origin}: the atoms must be finite numbers, and none may be all zeros.")
    return rows.astype(np.float32)


def _both(one: np.ndarray | None, other: np.ndarray | None) -> np.ndarray | None:
    return None if one is None or other is None else np.concatenate([one, other])


def path_text(path: Path) -> str:
    """A file's name need not be valid text, but output must be."""
    return os.fsencode(path).decode(errors="backslashreplace")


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


def as_frame(data: Any) -> Any:
    """A DataFrame for a list of dicts or named tuples, a structured array or an Arrow table.

    Any other `data` comes back as it is.

    >>> as_frame([{"site": "NA", "depth": 2}, {"site": "EU"}]).columns.tolist()
    ['site', 'depth']
    """
    if hasattr(data, "to_pandas") and hasattr(data, "schema"):
        return data.to_pandas()
    are_records = isinstance(data, list) and len(data) > 0 and all(map(_is_record, data))
    if are_records or (isinstance(data, np.ndarray) and data.dtype.names and data.ndim == 1):
        import pandas as pd

        return pd.DataFrame(data)
    return data


def _is_record(row: object) -> bool:
    return isinstance(row, Mapping) or hasattr(row, "_fields")
