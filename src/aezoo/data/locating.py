"""Which kind of data reads a source, and where its training and test parts are."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from aezoo.data import arrays
from aezoo.data.kinds import Adopter, Kind, Kinds, built_in_kinds, kind_named
from aezoo.data.labels import label_texts
from aezoo.data.parts import USUAL_DATA, HeldPart, Part, Parts, ReadRequest, check_path
from aezoo.data.samples import ArraySamples, Dataset, Samples, check_label_count, listed
from aezoo.data.sprites import sprites
from aezoo.data.superposition import superposition
from aezoo.errors import AezooError, suggestion
from aezoo.table_options import NO_OPTIONS, TableOptions


def find_parts(
    source: Any, notes: list[str], options: TableOptions = NO_OPTIONS, kinds: Kinds | None = None
) -> Parts:
    """The readers of a source's training and test parts. Adds to `notes` what it leaves unread.

    Each kind is asked in turn, a plugin's first; or only the one that `options` names.
    """
    kinds = kinds or built_in_kinds()
    if given := given_parts(source):
        train, test = given
        parts = find_parts(train, notes, options, kinds)
        if test is None:
            return replace(parts, test=None)
        tested = find_parts(test, notes, options, kinds)
        return replace(parts, test=tested.test or tested.train)

    asked = [kind_named(options.kind, kinds)] if options.kind else [*reversed([*kinds.values()])]
    x, y = source if _is_pair(source) else (_checked(source), None)
    reader, found = _first_reading(x, asked, options, notes)
    if y is not None:
        found = _with_labels(found, y)
    if isinstance(found, Samples):
        found = Dataset(_name(source), found)
    if isinstance(found, Dataset):
        notes += found.notes
        test = None if found.test is None else HeldPart(found.test)
        found = Parts(found.name, HeldPart(found.train), test)
    train = KindPart(found.train, reader, asked, options)
    return Parts(found.name, train, found.test and replace(train, part=found.test))


@dataclass(frozen=True)
class KindPart:
    """A part whose samples are given their kind as they are read."""

    part: Part
    reader: Kind | None
    """The kind that found the part, if one did."""
    kinds: list[Kind]
    """Those that may adopt its samples."""
    options: TableOptions

    def read(self, request: ReadRequest, notes: list[str]) -> Samples:
        return self._with_kind(self.part.read(request, notes))

    def chunks(self, request: ReadRequest, notes: list[str], rows: int) -> Iterator[Samples]:
        return map(self._with_kind, self.part.chunks(request, notes, rows))

    def _with_kind(self, samples: Samples) -> Samples:
        named = self.options.kind
        if samples.kind is not None and named in (None, samples.kind.name):
            return samples  # they were read before
        if self.reader is not None and not isinstance(self.reader, Adopter):
            return replace(samples, kind=self.reader, kind_was_named=bool(named))
        for kind in self.kinds:
            if isinstance(kind, Adopter) and (own := kind.adopt(samples, self.options)) is not None:
                return replace(own, kind=kind, kind_was_named=bool(named))
        raise _not_of_kind(samples.origin, self.kinds)


def _not_of_kind(origin: object, kinds: list[Kind]) -> AezooError:
    names = " or ".join(f'"{kind.name}"' for kind in kinds)
    return AezooError(f"{origin} holds no data of the kind {names}.")


def _checked(source: Any) -> Any:
    """A path as a `Path` that exists, and any other source as it is."""
    if not isinstance(source, str | os.PathLike) or is_catalogued(source):
        return source
    if not os.fspath(source):
        raise AezooError(f"the data's path is empty. Give {USUAL_DATA}.")
    check_path(path := Path(source).expanduser())
    return path


def is_catalogued(source: Any) -> bool:
    """Whether `source` names data that aezoo fetches itself, and so is no path."""
    return isinstance(source, str) and source.startswith(("builtin:", "tfds:"))


def _name(source: Any) -> str:
    if not isinstance(source, str | os.PathLike):
        return "data"
    path = Path(source).expanduser()
    return path.resolve().name if path.is_dir() else path.stem


def _first_reading(
    source: Any, kinds: list[Kind], options: TableOptions, notes: list[str]
) -> tuple[Kind | None, Samples | Dataset | Parts]:
    """The first kind that reads `source`, and what it gives. A plain array needs no kind."""
    if isinstance(source, Samples | Dataset):
        return None, source
    if isinstance(source, str) and source.startswith("builtin:"):
        return None, _builtin(source.removeprefix("builtin:"))
    if isinstance(source, list) and source and type(source[0]) is list:
        # Nested lists of numbers are converted once, and not by each kind that looks at them.
        with suppress(ValueError):
            source = values if (values := np.asarray(source)).dtype.kind in "biuf" else source
    for kind in kinds:
        if isinstance(found := kind.read(source, options, notes), Samples | Dataset | Parts):
            return kind, found
        if found is not None:
            raise AezooError(
                f'the kind "{kind.name}": `read` must return samples, such as '
                f"aezoo.ArraySamples.of(...), or None, and not a {type(found).__name__}."
            )
    if isinstance(source, Path) or is_catalogued(source):
        raise _not_of_kind(source, kinds)
    if options.kind and hasattr(source, "columns"):
        raise _not_of_kind("the DataFrame", kinds)
    return None, _array(source)


def _builtin(name: str) -> Dataset:
    makers = {"digits": _digits, "sprites": sprites, "superposition": superposition}
    if name not in makers:
        raise AezooError(f'no built-in data named "{name}". {suggestion(name, makers)}')
    return makers[name]()


def _digits() -> Dataset:
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    samples = ArraySamples.of("digits", (x.reshape(-1, 8, 8) / 16).astype(np.float32))
    return Dataset("digits", _with_labels(samples, y))


def _array(x: Any) -> ArraySamples:
    try:
        values = np.asarray(x)
    except ValueError as error:
        raise AezooError("the samples in the array differ in shape.") from error
    if not values.ndim:
        raise AezooError(
            f"cannot use a {type(x).__name__} as data. Give a path, an array or a DataFrame."
        )
    arrays.check_array("the array", values.shape, values.dtype)
    return ArraySamples.of("the array", values)


def _with_labels(found: Samples | Dataset | Parts, y: Any) -> Samples:
    """The caller's own labels go before any that the samples have."""
    if isinstance(found, Parts):
        found = found.train.read(ReadRequest(usual_labels=()), [])
    samples = found.train if isinstance(found, Dataset) else found
    labels = label_texts(y, samples.origin)
    check_label_count(samples.origin, len(samples), len(labels))
    return replace(samples, labels=labels)


def given_parts(source: Any) -> tuple[Any, Any] | None:
    """The training and the test part, if `source` is the caller's own two. The test may be None."""
    if isinstance(source, Mapping):
        if source.get("train") is None or not set(source) <= {"train", "test"}:
            raise AezooError(
                'data that is a dict holds its parts under the keys "train" and "test", and this '
                f"one has {listed(list(map(str, source)), 5) or 'none'}. Give a table as a "
                "DataFrame."
            )
        return source["train"], source.get("test")
    if not _is_pair(source):
        return None
    pairs = all(_is_pair(part) and hasattr(part[0], "__len__") for part in source)
    # Two samples as nested tuples, beside two labels that are text, are no parts.
    if pairs and not isinstance(source[1][0], str | bytes):
        return source
    # Labels in a DataFrame are one column, or one-hot under other names than the features'.
    one, other = (list(getattr(part, "columns", ())) for part in source)
    named = all(isinstance(name, str) for name in one)
    return source if len(one) > 1 and named and set(one) == set(other) else None


def _is_pair(source: Any) -> bool:
    return isinstance(source, tuple) and len(source) == 2
