"""A dataset as the runner uses it: one test part for everybody, and training rows by seed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from aezoo.data import Samples, check_classes, read_dataset, sorted_classes
from aezoo.datasets import Located
from aezoo.errors import AezooError, suggestion
from aezoo.pipeline import Prepared
from aezoo.pipeline.prepared import class_indices
from aezoo.progress import log
from aezoo.protocols import Batch
from aezoo.registry.sources import digest
from aezoo.splits import row_identities, stratified_split, stratified_subset
from aezoo.table_options import TableOptions
from aezoo.tasks.grouping import Grouping
from aezoo.training.pixels import Pixels


@dataclass(frozen=True)
class Split:
    """Prepared rows for one train size and seed."""

    train: Prepared
    test: Batch
    """With something in every gap."""
    gaps: np.ndarray | None
    groups: np.ndarray | None
    """Subjects and copies among the test rows, followed by those among `novel`."""
    test_rows_in_train: int
    unseen_classes: tuple[str, ...] = ()
    novel: tuple[np.ndarray, np.ndarray | None] | None = None
    """Test samples of the classes that were left out on purpose, and their gaps."""


@dataclass
class Benchmark:
    name: str
    place: str
    train: Samples
    test: Samples
    digest: str
    table_options: str
    unknown: tuple[str, ...] = ()
    novel: Samples | None = None
    _last: tuple[object, Split] | None = field(default=None, repr=False)

    @classmethod
    def read(cls, located: Located, unknown: Sequence[str], *, need_labels: bool) -> "Benchmark":
        dataset = read_dataset(
            located.source,
            located.options,
            need_labels=need_labels or bool(unknown),
        )
        name, train, test = located.name or dataset.name, dataset.train, dataset.test
        for note in dataset.notes:
            log.info("%s: %s", name, note)
        if train.labels is not None and not need_labels:  # they still split and measure the rows
            check_classes(train.labels.tolist(), by_folder=train.labelled_by_folder)
        if test is None:
            # Not the run's seed: repeats and rivals can only be paired on the same test rows.
            # Copies stay together, unless each class is nothing but copies of one row.
            for groups in (Prepared.of(train).groups, train.groups):
                share = located.test_fraction
                kept, held_out = stratified_split(train.labels, len(train), share, 0, groups)
                if len(held_out):
                    break
            else:
                raise AezooError(f"{name} has too few rows or groups to hold any out for testing.")
            train, test = train.take(kept), train.take(held_out)
        # The label column and the encoding already show in the rows.
        reading = _spelled(replace(located.options, label_column=None))
        data_hash = digest(train.digest(), test.digest(), *([reading] if reading else []))
        whole = cls(name, located.place, train, test, data_hash, _spelled(located.options))
        return whole._without(unknown) if unknown else whole

    def _without(self, unknown: Sequence[str]) -> "Benchmark":
        assert self.train.labels is not None and self.test.labels is not None
        classes = sorted_classes(self.train.labels)
        for label in set(unknown) - set(classes):
            raise AezooError(f'{self.name} has no class "{label}". {suggestion(label, classes)}')
        known, novel = ~np.isin(self.train.labels, unknown), np.isin(self.test.labels, unknown)
        if not known.any() or novel.all() or not novel.any():
            raise AezooError(f"{self.name} needs test rows of both known and unknown classes.")
        return replace(
            self,
            train=self.train.take(np.flatnonzero(known)),
            test=self.test.take(np.flatnonzero(~novel)),
            novel=self.test.take(np.flatnonzero(novel)),
            unknown=tuple(label for label in classes if label in unknown),
        )

    def train_size(self, limit: int | None) -> int:
        if limit is not None and limit > len(self.train):
            raise AezooError(
                f"the train size is {limit:,}, but {self.name} has {len(self.train):,} rows."
            )
        classes = 0 if limit is None or self.train.labels is None else len(set(self.train.labels))
        if limit is not None and limit < classes:
            raise AezooError(f"the train size is {limit}, but {self.name} has {classes} classes.")
        return limit or len(self.train)

    def split(self, limit: int | None, seed: int) -> Split:
        """Jobs come in order of size and seed, so only the latest split is kept."""
        key = limit and (limit, seed)
        if self._last is None or self._last[0] != key:
            self._last = None
            self._last = key, self._prepare(limit, seed)
        return self._last[1]

    @cached_property
    def _train_groups(self) -> np.ndarray | None:
        return Prepared.of(self.train).groups

    def _prepare(self, limit: int | None, seed: int) -> Split:
        rows = self.train
        if limit:
            chosen = stratified_subset(rows.labels, len(rows), limit, seed, self._train_groups)
            rows = rows.take(chosen)
            if abs(len(rows) - limit) > limit / 10:
                why = "since subjects and copies stay whole"
                log.warning(
                    "%s: train size %d takes %d rows, %s.", self.name, limit, len(rows), why
                )
        train = Prepared.of(rows)
        x, gaps = train.preparation.transform_with_gaps(self.test)
        groups, repeated = _groups(train, self.test, x), _rows_in_train(x, train.data.x)
        if self.test.labels is None or train.data.y is None:
            return Split(train, Batch(x, None, x), gaps, groups, repeated)
        unseen = tuple(sorted(set(map(str, self.test.labels)) - set(train.classes)))
        if unseen:
            log.warning(
                "%s: no training row has the class %s. Such test rows count as mistakes.",
                *(self.name, ", ".join(unseen[:5])),
            )
        labels = class_indices(self.test.labels, train.classes + unseen)
        novel = None
        if self.novel is not None:
            novel = train.preparation.transform_with_gaps(self.novel)
            others = _groups(train, self.novel, novel[0])
            if groups is not None or others is not None:
                own = np.arange(len(x)) if groups is None else groups
                others = np.arange(len(self.novel)) if others is None else others
                groups = np.concatenate([own, own.max() + 1 + others])
        return Split(train, Batch(x, labels, x), gaps, groups, repeated, unseen, novel)


def _groups(train: Prepared, test: Samples, x: np.ndarray) -> np.ndarray | None:
    grouping = Grouping(train.preparation)
    grouping.add(test, x)
    return grouping.groups()


def _rows_in_train(test: np.ndarray, train: Any) -> int:
    """How many test rows a model cannot tell from a training row. Both are in prepared units."""
    if isinstance(train, Pixels):
        train, test = train.raw, _as_bytes(test)
    test_rows, train_rows = row_identities(test, train)
    return int(np.isin(test_rows, train_rows).sum())


def _as_bytes(pictures: np.ndarray) -> np.ndarray:
    """Those of the pictures that bytes hold exactly, as bytes."""
    levels, exact = np.empty(pictures.shape, np.uint8), np.empty(len(pictures), bool)
    for row, picture in enumerate(pictures):
        levels[row] = np.rint(np.clip(picture * 255, 0, 255))
        exact[row] = np.abs(picture * 255 - levels[row]).max() < 1e-4
    return levels[exact]


def _spelled(options: TableOptions) -> str:
    """The options that were given about columns, as in "ignore_column=a,b label_column=c"."""
    given = vars(replace(options, encoding=None)).items()
    return " ".join(
        f"{name}={','.join(sorted(map(str, value))) if isinstance(value, tuple) else value}"
        for name, value in sorted(given)
        if value
    )
