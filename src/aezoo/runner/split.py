"""A training part and a test part, as the arrays that a run fits and measures."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from aezoo.data import Samples
from aezoo.pipeline import Prepared
from aezoo.pipeline.prepared import class_indices
from aezoo.protocols import Batch
from aezoo.splits import row_identities
from aezoo.tasks.grouping import Grouping
from aezoo.training.pixels import Pixels


@dataclass(frozen=True)
class Split:
    """Prepared rows. All that the preparation learned, it learned from the training rows."""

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
    test_rows: np.ndarray | None = None
    """For a fold: the positions in the whole data of the test rows, and then of `novel`."""

    @classmethod
    def of(cls, train: Samples, test: Samples, novel: Samples | None = None) -> "Split":
        prepared = Prepared.of(train)
        x, gaps = prepared.preparation.transform_with_gaps(test)
        groups, repeated = _groups(prepared, test, x), _rows_in_train(x, prepared.data.x)
        if test.labels is None or prepared.data.y is None:
            return cls(prepared, Batch(x, None, x), gaps, groups, repeated)
        unseen = tuple(sorted(set(map(str, test.labels)) - set(prepared.classes)))
        labels = class_indices(test.labels, prepared.classes + unseen)
        unknown = None
        if novel is not None:
            unknown = prepared.preparation.transform_with_gaps(novel)
            others = _groups(prepared, novel, unknown[0])
            if groups is not None or others is not None:
                own = np.arange(len(x)) if groups is None else groups
                others = np.arange(len(novel)) if others is None else others
                groups = np.concatenate([own, own.max() + 1 + others])
        return cls(prepared, Batch(x, labels, x), gaps, groups, repeated, unseen, unknown)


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
