"""Reading any kind of data: whole for fitting, or in chunks for applying a model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aezoo.data import limits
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
from aezoo.data.pooling import pooled_samples
from aezoo.data.preparation import Preparation
from aezoo.data.samples import ArraySamples, Dataset, Samples, listed
from aezoo.errors import AezooError
from aezoo.kinds.pictures.near_copies import with_near_copies
from aezoo.kinds.pictures.samples import PictureSamples
from aezoo.kinds.tables.cells import folded
from aezoo.kinds.tables.preparation import TablePreparation
from aezoo.progress import log, printable
from aezoo.table_options import NO_OPTIONS, TableOptions

_IF_ALL_NORMAL = "If all its rows are normal ones, fit a detector with --combination anomaly."


def read_dataset(
    source: Any,
    options: TableOptions = NO_OPTIONS,
    *,
    need_labels: bool = False,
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
        need_labels: Whether to refuse data whose labels are missing, or are no classes.
        classes: A fitted model's classes. A label with the value of one is spelled as it is.
        keep_unlabelled: Keep the training part's samples that have no label, with the label "".
        pooled: Give the test part's samples after the training part's, all as `train`.
    """
    notes: list[str] = []
    parts, mark = find_parts(source, notes), options.unlabelled
    train = parts.train.read(ReadRequest(options), notes).with_options(options)
    if train.labels is not None:
        note_absent_mark(train.labels, mark, notes)
        if need_labels and mark is None:
            check_minus_one(train.labels)
    train = settle_unlabelled(without_mark(train, mark), notes, keep=keep_unlabelled)
    train = _respelled(train, classes, merge=False)
    if need_labels and train.labels is None:
        raise AezooError(_no_labels(train))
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
    return _dataset(name, pooled_samples(train, test), None, notes)


def _dataset(name: str, train: Samples, test: Samples | None, notes: list[str]) -> Dataset:
    train = _grouped(train, notes)
    return Dataset(name, train, test, tuple(dict.fromkeys(map(printable, notes))))


def _for_a_model(samples: Samples, options: TableOptions) -> Samples:
    """For samples that a preparation will read: it knows what the other options said."""
    return without_mark(samples, options.unlabelled).with_options(
        TableOptions(id_column=options.id_column, encoding=options.encoding)
    )


def _grouped(samples: Samples, notes: list[str]) -> Samples:
    if isinstance(samples, ArraySamples | PictureSamples):
        return with_near_copies(samples, notes)
    from aezoo.kinds.tables.groups import with_groups
    from aezoo.kinds.tables.samples import TableSamples

    assert isinstance(samples, TableSamples)
    return with_groups(samples, notes)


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


def _no_labels(samples: Samples) -> str:
    if isinstance(samples, PictureSamples):
        return (
            f"{samples.origin} has no labels. Put each class's pictures in a folder of its own, or "
            "add a table with the columns file and label. If all the pictures are normal ones, "
            "fit a detector with --normal good."
        )
    if isinstance(samples, ArraySamples):
        return (
            f"{samples.origin} has no labels. Give them as y, or in a labels file for IDX. "
            f"{_IF_ALL_NORMAL}"
        )
    from aezoo.kinds.tables.samples import TableSamples

    assert isinstance(samples, TableSamples)
    fault = 'has no column named "label"'
    if samples.label_column:
        fault = f"has nothing in its column {listed([samples.label_column])}"
    return (
        f"{samples.origin} {fault}. Name the column of classes with --label-column. "
        f"The columns are {listed(samples.table.column_names, 60)}. {_IF_ALL_NORMAL}"
    )


def stream(
    source: Any,
    preparation: Preparation,
    options: TableOptions = NO_OPTIONS,
    *,
    classes: Sequence[str] = (),
    rows: int = 4096,
) -> Iterator[Samples]:
    """Every sample of `source` in order, at most `rows` at a time: its test part, if it has one.

    Args:
        source: The data, as for `read_dataset`.
        preparation: That of the model which is to read the samples. It names the label column,
            and any label that means none.
        options: Only the label column, the encoding, the id column and `unlabelled` matter.
        classes: The model's classes. A label with the value of one is spelled as it is.
        rows: The longest chunk. Wide samples come in shorter ones.
    """
    notes: list[str] = []
    options = options.over(TableOptions(unlabelled=preparation.unlabelled))
    parts, request = find_parts(source, notes), ReadRequest(options)
    if isinstance(preparation, TablePreparation):
        taken = {folded(column.name) for column in preparation.columns}
        taken |= set(map(folded, preparation.left_out))
        remembered = (preparation.label_column,) if preparation.label_column else ()
        request = ReadRequest(options, remembered + (() if "label" in taken else ("label",)))
    if parts.test:
        notes.append(f"{parts.name} has a training and a test part; using the test part.")
    rows = limits.chunk_rows(rows, math.prod(preparation.shape))
    for chunk in (parts.test or parts.train).chunks(request, notes, rows):
        _report(notes)
        yield _respelled(_for_a_model(chunk, options), classes)
    _report(notes)


def _report(notes: list[str]) -> None:
    while notes:
        log.info("%s", printable(notes.pop(0)))
