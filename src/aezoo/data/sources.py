"""Reading any kind of data: whole for fitting, or in chunks for applying a model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aezoo.data import limits
from aezoo.data.kinds import Adopter, Grouper, Kinds, built_in_kinds, kind_named
from aezoo.data.labels import (
    check_classes,
    check_minus_one,
    lookalikes,
    note_absent_mark,
    settle_unlabelled,
    spelling_among,
    without_mark,
)
from aezoo.data.locating import find_parts
from aezoo.data.parts import ReadRequest
from aezoo.data.preparation import Preparation
from aezoo.data.samples import Dataset, Samples, listed
from aezoo.errors import AezooError
from aezoo.progress import log, printable
from aezoo.table_options import NO_OPTIONS, TableOptions


def read_dataset(
    source: Any,
    options: TableOptions = NO_OPTIONS,
    *,
    kinds: Kinds | None = None,
    need_labels: bool = False,
    by_default: bool = False,
    classes: Sequence[str] = (),
    keep_unlabelled: bool = False,
    pooled: bool = False,
) -> Dataset:
    """Read a path, "builtin:digits", "tfds:NAME", an array, a DataFrame, (x, y) or a Dataset.

    The caller's own parts are `{"train": ..., "test": ...}`, or a pair of pairs or of DataFrames.
    Where some samples have labels, those without are left out. Where a test part has none and the
    training part has, it cannot measure anything, and is left out too.

    Args:
        source: The data.
        options: How a table is read. The columns that they name must be in the training part.
        kinds: The kinds of data that it may be. By default they are the built-in ones.
        need_labels: Whether to refuse data whose labels are missing, or are no classes.
        by_default: Whether the kind chooses the model. It may have one for data without labels.
        classes: A fitted model's classes. A label with the value of one is spelled as it is.
        keep_unlabelled: Keep the training part's samples that have no label, with the label "".
        pooled: Give the test part's samples after the training part's, all as `train`.
    """
    notes: list[str] = []
    parts, mark = find_parts(source, notes, options, kinds), options.unlabelled
    train = parts.train.read(ReadRequest(options), notes).with_options(options)
    if train.labels is not None:
        note_absent_mark(train.labels, mark, notes)
        if need_labels and mark is None:
            check_minus_one(train.labels)
    train = settle_unlabelled(without_mark(train, mark), notes, keep=keep_unlabelled)
    train = _respelled(train, classes, merge=False)
    has_default = by_default and "unlabelled" in train.kind.defaults
    if need_labels and train.labels is None and not has_default:
        raise AezooError(train.why_no_labels())
    if need_labels and train.labels is not None:
        check_classes(train.labels.tolist(), by_folder=train.labelled_by_folder)
    test = None
    if parts.test:
        label = "label" if options.label_column is None else options.label_column
        known = ReadRequest(replace(options, label_column=None), (label,))
        test = settle_unlabelled(_for_a_model(parts.test.read(known, notes), options), notes)
        if train.labels is not None and test.labels is None:
            notes.append(f"{test.origin} has no labels, so it is not used as the test part.")
            test = None
    if train.labels is not None:
        present = set(train.labels.tolist()) - {""}
        if alike := lookalikes(present):
            notes.append(f"labels that differ only in letter case stay apart: {listed(alike, 6)}.")
        if test is not None:
            test = _respelled(test, [*present, *classes])
        tested = set() if test is None or test.labels is None else set(test.labels.tolist())
        if unseen := sorted(tested - present):
            notes.append(f"labels that only the test part has: {listed(unseen, 6)}.")
    if pooled and test is not None:
        return _pooled(parts.name, train, test, notes)
    return _dataset(parts.name, train, test, notes)


def pooled(dataset: Dataset) -> Dataset:
    """With both parts as `train`. Where only the test part has labels, the others get ""."""
    train, test = dataset.train, dataset.test
    if test is None:
        return dataset
    if train.labels is None and test.labels is not None:
        train = replace(train, labels=np.full(len(train), ""))
    return _pooled(dataset.name, train, test, list(dataset.notes))


def _pooled(name: str, train: Samples, test: Samples, notes: list[str]) -> Dataset:
    notes.append(f"pooled {len(train):,} training and {len(test):,} test samples.")
    return _dataset(name, train.pooled_with(test), None, notes)


def _dataset(name: str, train: Samples, test: Samples | None, notes: list[str]) -> Dataset:
    if isinstance(train.kind, Grouper):
        train = train.kind.group(train, notes)
    return Dataset(name, train, test, tuple(dict.fromkeys(map(printable, notes))))


def _for_a_model(samples: Samples, options: TableOptions) -> Samples:
    """For samples that a preparation will read: it knows what the other options said."""
    return without_mark(samples, options.unlabelled).with_options(
        TableOptions(id_column=options.id_column, encoding=options.encoding)
    )


def _respelled(samples: Samples, classes: Sequence[str], *, merge: bool = True) -> Samples:
    """With each label spelled as its class is. Without `merge`, no two labels become one."""
    if samples.labels is None or not len(classes):
        return samples
    distinct, positions = np.unique(samples.labels, return_inverse=True)
    spelled = np.array(list(map(spelling_among(classes), distinct.tolist())), str)
    if not merge:
        names, counts = np.unique(spelled, return_counts=True)
        spelled = np.where(np.isin(spelled, names[counts > 1]), distinct, spelled)
    return replace(samples, labels=spelled[positions])


def stream(
    source: Any,
    preparation: Preparation,
    options: TableOptions = NO_OPTIONS,
    *,
    kinds: Kinds | None = None,
    classes: Sequence[str] = (),
    rows: int = 4096,
    training: bool = False,
) -> Iterator[Samples]:
    """Every sample of `source` in order, at most `rows` at a time: its test part, if it has one.

    Args:
        source: The data, as for `read_dataset`.
        preparation: That of the model which is to read the samples. It names the label column,
            and any label that means none.
        options: Only the label column, encoding, id column, `unlabelled` and `kind` matter.
        kinds: As for `read_dataset`.
        classes: The model's classes. A label with the value of one is spelled as it is.
        rows: The longest chunk. Wide samples come in shorter ones.
        training: Read the training part, even if there is a test part.
    """
    notes: list[str] = []
    options, kinds = options.over(preparation.options), kinds or built_in_kinds()
    # Kinds that share their readers say for themselves what is wrong with each other's samples.
    own = kind_named(preparation.kind, kinds)
    sharing = [kind for kind in kinds.values() if isinstance(kind, Adopter) and kind is not own]
    asked = [*sharing, own] if isinstance(own, Adopter) else [own]
    parts = find_parts(source, notes, options, {kind.name: kind for kind in asked})
    request = ReadRequest(options, preparation.usual_labels())
    test = None if training else parts.test
    if test:
        notes.append(f"{parts.name} has a training and a test part; using the test part.")
    rows = limits.chunk_rows(rows, math.prod(preparation.shape))
    for chunk in (test or parts.train).chunks(request, notes, rows):
        _report(notes)
        yield _respelled(_for_a_model(chunk, options), classes)
    _report(notes)


def _report(notes: list[str]) -> None:
    while notes:
        log.info("%s", printable(notes.pop(0)))
