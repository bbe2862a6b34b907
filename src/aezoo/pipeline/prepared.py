"""Training rows as the arrays that models read."""

from dataclasses import dataclass, replace

import numpy as np

from aezoo.data import Preparation, Samples, learn_preparation, sorted_classes
from aezoo.data.preparing import class_indices, prepared_rows
from aezoo.errors import Unsuitable
from aezoo.lazy_rows import stored
from aezoo.pipeline.pool import Pool
from aezoo.protocols import Batch
from aezoo.recipes import PictureSize
from aezoo.splits import subjects_and_groups, taken, time_blocks

NORMAL = "normal"
"""The class of a detector that was fitted on rows without labels."""


@dataclass(frozen=True)
class Prepared:
    """Training rows as arrays, which any number of combinations can share."""

    preparation: Preparation
    classes: tuple[str, ...]
    data: Batch
    gaps: np.ndarray | None = None
    """What was filled in. See `Preparation.gaps`."""
    groups: np.ndarray | None = None
    """Subjects, copies and blocks of time, which every cut keeps whole. See `aezoo.splits`."""
    pool: Pool | None = None
    """Every row, if only some have labels. `data`, `gaps` and `groups` then cover only those."""
    pool_gaps: np.ndarray | None = None
    subjects: np.ndarray | None = None
    """Of the rows of `data`. See `Context.subjects`."""
    untouched: np.ndarray | None = None
    """A mask of the rows of `data` that did not choose the settings, if any did. These calibrate."""

    @property
    def unlabelled(self) -> Batch | None:
        """The rows that have no label, where others have."""
        return self.pool.unlabelled if self.pool else None

    @classmethod
    def of(
        cls, train: Samples, size: PictureSize | None = None, *, suspect: bool = False
    ) -> "Prepared":
        """The rows are taken to be good ones, unless they are `suspect`."""
        preparation = learn_preparation(train, size)
        x, gaps = prepared_rows(preparation, train)
        rows, vouched = (
            Batch(x, None, x),
            np.zeros(len(x)) if train.labels is None else train.labels,
        )
        subjects, groups = subjects_and_groups(
            stored(x), train.groups, None if suspect else vouched
        )
        groups = time_blocks(train.times, train.labels, groups)
        if train.labels is None or not (known := train.labels != "").any():
            return cls(preparation, (), rows, gaps, groups, subjects=subjects)
        classes = tuple(sorted_classes(train.labels))
        y = class_indices(train.labels[known], classes)
        if known.all():
            return cls(preparation, classes, rows._replace(y=y), gaps, groups, subjects=subjects)
        alone = np.arange(len(x))
        pool = Pool(rows, known, *(alone if each is None else each for each in (groups, subjects)))
        own_gaps = gaps[known] if gaps is not None and gaps[known].any() else None
        data = rows.take(known)._replace(y=y)
        return cls(
            preparation,
            classes,
            data,
            own_gaps,
            taken(groups, known),
            pool,
            gaps,
            taken(subjects, known),
        )

    def without_labels(self) -> "Prepared":
        """As a combination that uses no labels is fitted: on every row alike."""
        if not (pool := self.pool):
            return self
        rows = pool.rows, self.pool_gaps, pool.groups
        return Prepared(self.preparation, self.classes, *rows, subjects=pool.subjects)

    def take(self, rows: np.ndarray) -> "Prepared":
        """The rows at these positions, where there is no `pool`."""
        gaps, groups, subjects = (taken(v, rows) for v in (self.gaps, self.groups, self.subjects))
        return replace(self, data=self.data.take(rows), gaps=gaps, groups=groups, subjects=subjects)

    def as_one_class(self, detector: str) -> "Prepared":
        """As a detector is fitted: on the rows of the only class, or on all if none has a label."""
        if len(self.classes) > 1:
            raise Unsuitable(
                f"{detector} learns from normal rows alone, and the training rows have "
                f"{len(self.classes):,} classes. Name the normal one with --normal."
            )
        data = self.data._replace(y=np.zeros(len(self.data.x), np.int32))
        return replace(
            self, classes=self.classes or (NORMAL,), data=data, pool=None, pool_gaps=None
        )
