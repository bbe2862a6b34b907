"""`Rows`: samples as the arrays that models read, and what is known of each row.

Data has two forms. `Samples` are what was read, and `Rows` what is fitted and predicted. Every cut
is an array of positions in one or the other.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from aezoo.data import limits
from aezoo.data.kinds import learn_preparation
from aezoo.data.labels import sorted_classes
from aezoo.data.preparation import class_indices, groups_of
from aezoo.data.samples import Samples
from aezoo.errors import AezooError
from aezoo.lazy_rows import finite_rows, stored
from aezoo.protocols import Batch
from aezoo.recipes import NO_NEEDS, Needs
from aezoo.series import Windows
from aezoo.splits import Splitter, row_groups, subjects_and_groups, taken, time_blocks

UNLABELLED = -1
NORMAL = "normal"
"""The class of a detector that was fitted on rows without labels."""

_PER_ROW = ("y", "gaps", "groups", "subjects", "positions", "factors")
_MOST_VALUES = 2**24
"""Copies are looked for only while earlier batches hold fewer values, which bounds the memory."""


@dataclass(frozen=True, eq=False)
class Rows:
    """n rows in the order read, so that hiding some labels changes no label-free fit.

    Attributes:
        x: (n, *sample) what the next model reads: prepared samples, or their codes.
        filled: The prepared samples with something in every gap, for as long as a decoder or a
            metric needs them. Otherwise it is `x`.
        y: (n,) positions in `classes`, or `UNLABELLED`. None if no row has a label.
        gaps: Which of a table's cells were filled in. See `Preparation.gaps`.
        groups: (n,) ids that no split separates. See `aezoo.splits`. None if not known.
        subjects: (n,) each row's subject, such as a patient. See `Context.subjects`. Or None.
        ordered: Whether the groups are blocks of time.
        classes: The labels, as text.
        preparation: What made the samples into arrays.
        source: The samples that new rows came from, to name them by.
        positions: (n,) in `source`, if these are not all of them.
        factors, atoms: For test rows, the samples' own. No model is given them.
    """

    x: Any
    filled: Any
    y: Any = None
    gaps: np.ndarray | None = None
    groups: Any = None
    subjects: Any = None
    ordered: bool = False
    classes: tuple[str, ...] = ()
    preparation: Any = None
    source: Samples | None = None
    positions: np.ndarray | None = None
    factors: np.ndarray | None = None
    atoms: np.ndarray | None = None

    @classmethod
    def of(cls, train: Samples, needs: Needs = NO_NEEDS, *, suspect: bool = False) -> Self:
        """Training rows, under a preparation that is learned from them.

        It meets a combination's `needs`. Copies of a row form a group, unless it is
        very common in its class. Rows that may hold outliers are `suspect`, and must be very common
        in the whole data. See `aezoo.splits.subjects_and_groups`.
        """
        preparation, labels = learn_preparation(train, needs), train.labels
        x, gaps = preparation.training_rows(train)
        if isinstance(x, Windows):  # a machine is no subject, and equal windows are no copies
            subjects, groups = None, x.blocks(train.times, labels)
        else:
            subjects = groups = train.groups
            if train.copies_stay_together:
                vouched = None if suspect else np.zeros(len(x)) if labels is None else labels
                subjects, groups = subjects_and_groups(stored(x), train.groups, vouched)
            groups = time_blocks(train.times, labels, groups)
        groups, subjects = (np.arange(len(x)) if v is None else v for v in (groups, subjects))
        ordered = train.times is not None
        rows = cls(x, x, None, gaps, groups, subjects, ordered, preparation=preparation)
        return rows if labels is None else rows.with_labels(labels, sorted_classes(labels))

    @classmethod
    def given(cls, data: "Batch | Self") -> Self:
        """The rows that a recipe hands over, of which nothing more is known."""
        return cls(data.x, data.target, data.y) if isinstance(data, Batch) else data

    def like(self, samples: Samples) -> "Rows":
        """Test rows, prepared as these were. Any classes of their own come after these rows'."""
        x, gaps = self.preparation.training_rows(samples)
        if isinstance(x, Windows):  # which tasks cut all at once
            limits.check_array(samples.origin, x.shape)
        rows = Rows(x, x, gaps=gaps, preparation=self.preparation)
        rows = replace(rows, factors=samples.factors, atoms=samples.atoms)
        if samples.labels is None or self.y is None:
            return rows
        return rows.with_labels(
            samples.labels, [*self.classes, *np.unique(samples.labels).tolist()]
        )

    def __len__(self) -> int:
        return len(self.x)

    def __bool__(self) -> Literal[True]:
        return True  # so that `rows and ...` only asks whether there is a row set

    def take(self, rows: np.ndarray) -> Self:
        """The rows at these positions, or where this mask is true."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        if np.array_equal(rows, np.arange(len(self))):  # which saves a copy of everything
            return self
        x, kept = self.x[rows], {name: taken(getattr(self, name), rows) for name in _PER_ROW}
        if self.source is not None and self.positions is None:
            kept["positions"] = rows
        if kept["gaps"] is not None and not kept["gaps"].any():
            kept["gaps"] = None
        filled = x if self.filled is self.x else self.filled[rows]
        return replace(self, x=x, filled=filled, **kept)  # type: ignore[arg-type]

    def with_values(self, x: Any, filled: Any = None) -> Self:
        """The same rows in another form, such as their codes."""
        return replace(self, x=x, filled=x if filled is None else filled)

    def with_labels(self, labels: np.ndarray, classes: Sequence[str]) -> Self:
        """With these (n,) labels, of which "" is none. Any that `classes` lacks come after them."""
        if not (known := labels != "").any():
            return self
        classes = tuple(dict.fromkeys([*classes, *labels[known].tolist()]))
        y = np.full(len(self), UNLABELLED, np.int32)
        y[known] = class_indices(labels[known], classes)
        return replace(self, y=y, classes=classes)

    def without_labels(self) -> Self:
        """As a combination that uses no labels is fitted: if some have none, then all alike."""
        return self if self.labelled.all() else replace(self, y=None)

    def apart_from(self, held: np.ndarray) -> np.ndarray:
        """The positions of the rows that share no group with those at the positions `held`."""
        return np.flatnonzero(~np.isin(self.groups, self.groups[held]))

    @property
    def labelled(self) -> np.ndarray:
        """(n,) a mask of the rows that have a label, or of all the rows if none has."""
        return np.ones(len(self), bool) if self.y is None else self.y != UNLABELLED

    @property
    def known(self) -> Self:
        """Only the `labelled` rows."""
        return self if self.labelled.all() else self._known

    @cached_property
    def _known(self) -> Self:
        return self.take(self.labelled)

    @cached_property
    def data(self) -> Batch:
        """The `labelled` rows as a recipe gets them."""
        return Batch(self.known.x, self.known.y, self.known.filled)

    @cached_property
    def unlabelled(self) -> Batch | None:
        """The rows that have no label, where others have."""
        return None if self.labelled.all() else replace(self.take(~self.labelled), y=None).data

    @cached_property
    def samples(self) -> Samples:
        assert self.source is not None
        return self.source if self.positions is None else self.source.take(self.positions)

    @property
    def incomplete(self) -> np.ndarray:
        """(n,) whether a cell was empty or a category new."""
        return np.zeros(len(self), bool) if self.gaps is None else self.gaps.max(axis=1) > 0

    def finite(self, answers: Any) -> Any:
        return finite(self.samples, answers)


def finite(samples: Samples, answers: np.ndarray) -> np.ndarray:
    """`answers`, unless some are not numbers: no class may come from comparing NaNs."""
    if not (sound := finite_rows(answers)).all():
        raise not_finite(samples, int(sound.argmin()))
    return answers


def not_finite(samples: Samples, row: int) -> AezooError:
    return AezooError(
        f"{samples.origin}, sample {samples.names[row]}: the model's answer is not finite. Its "
        "values may be far outside those that the model was fitted on."
    )


@dataclass
class Grouping:
    """Which test rows are not independent. `add` each batch of them, and then call `groups`."""

    preparation: Any
    _x: list[np.ndarray] | None = field(default_factory=list)
    _subjects: list[np.ndarray] = field(default_factory=list)
    _times: list[np.ndarray] = field(default_factory=list)
    _ids: list[Any] = field(default_factory=list)

    def add(self, samples: Samples, x: Any) -> Self:
        """`x` is the samples in prepared units."""
        fits = self._x is not None and sum(math.prod(each.shape) for each in self._x) < _MOST_VALUES
        compared = fits and samples.copies_stay_together and not samples.reach
        self._x = [*(self._x or ()), stored(x)] if compared else None
        self._times += [] if samples.times is None else [samples.times]
        if samples.groups is not None:
            self._subjects.append(samples.groups)
        elif (ids := self.preparation.subject_ids(samples)) is not None:
            self._ids.append(ids)
        return self

    def groups(self) -> np.ndarray | None:
        """(n,) integers, or None if every row stands alone."""
        known = np.concatenate(self._subjects) if self._subjects else None
        if self._ids:
            known = self.preparation.subjects(self._ids)
        if self._x:
            known = row_groups(np.concatenate(self._x) if self._x[1:] else self._x[0], known)
        return time_blocks(np.concatenate(self._times) if self._times else None, None, known)


def splitter_of(samples: Samples) -> Splitter:
    """What cuts `samples` before they are prepared. It takes a pass over them, to find copies."""
    order = samples.times, samples.places, samples.reach
    return Splitter(len(samples), samples.labels, groups_of(samples), *order)
