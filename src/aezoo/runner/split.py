"""A training part and a test part, as the arrays that a run fits and measures."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aezoo.data import Samples
from aezoo.data.preparing import class_indices, prepared_rows
from aezoo.lazy_rows import Pixels, stored
from aezoo.pipeline import Prepared
from aezoo.protocols import Batch
from aezoo.recipes import PictureSize
from aezoo.splits import row_identities
from aezoo.tasks.evaluate import Grouping


@dataclass(frozen=True)
class Split:
    """Prepared rows. All that the preparation learned, it learned from the training rows."""

    train: Prepared
    test: Batch
    """With something in every gap. Pictures stay as bytes if those hold them exactly."""
    gaps: np.ndarray | None
    groups: np.ndarray | None
    """Subjects and copies among the test rows, followed by those among `novel`."""
    test_rows_in_train: int
    unseen_classes: tuple[str, ...] = ()
    novel: tuple[np.ndarray, np.ndarray | None] | None = None
    """Test samples of the classes that were left out on purpose, and their gaps."""
    test_rows: np.ndarray | None = None
    """For a fold: the positions in the whole data of the test rows, and then of `novel`."""
    masks: np.ndarray | None = None
    """Where the test pictures' defects are, on an anomaly problem. See `Preparation.masks`."""
    resized: bool = False
    """Whether these are pictures at a size that a recipe asked for."""

    @classmethod
    def of(
        cls,
        train: Samples,
        test: Samples,
        novel: Samples | None = None,
        size: PictureSize | None = None,
    ) -> "Split":
        prepared = Prepared.of(train, size)
        x, gaps = prepared_rows(prepared.preparation, test)
        groups, repeated = _groups(prepared, test, x), _rows_in_train(x, prepared.data.x)
        resized = size is not None and prepared.preparation.bounded
        split = cls(prepared, Batch(x, None, x), gaps, groups, repeated, resized=resized)
        if test.labels is None or prepared.data.y is None:
            return split
        unseen = tuple(sorted(set(map(str, test.labels)) - set(prepared.classes)))
        labels = class_indices(test.labels, prepared.classes + unseen)
        unknown = None
        if novel is not None:
            unknown = prepared_rows(prepared.preparation, novel)
            others = _groups(prepared, novel, unknown[0])
            if groups is not None or others is not None:
                own = np.arange(len(x)) if groups is None else groups
                others = np.arange(len(novel)) if others is None else others
                groups = np.concatenate([own, own.max() + 1 + others])
        return replace(
            split,
            test=Batch(x, labels, x),
            groups=groups,
            unseen_classes=unseen,
            novel=unknown,
            masks=prepared.preparation.masks(test) if len(prepared.classes) == 1 else None,
        )


def _groups(train: Prepared, test: Samples, x: Any) -> np.ndarray | None:
    grouping = Grouping(train.preparation)
    grouping.add(test, stored(x))
    return grouping.groups()


def _rows_in_train(test: Any, train: Any) -> int:
    """How many test rows a model cannot tell from a training row. Both are in prepared units."""
    if isinstance(train, Pixels) or isinstance(test, Pixels):
        train, test = _as_bytes(train), _as_bytes(test)
    test_rows, train_rows = row_identities(test, train)
    return int(np.isin(test_rows, train_rows).sum())


def _as_bytes(pictures: Any) -> np.ndarray:
    """Those of the pictures that bytes hold exactly, as bytes."""
    if isinstance(pictures, Pixels):
        return pictures.raw
    levels, exact = np.empty(pictures.shape, np.uint8), np.empty(len(pictures), bool)
    for row, picture in enumerate(pictures):
        levels[row] = np.rint(np.clip(picture * 255, 0, 255))
        exact[row] = np.abs(picture * 255 - levels[row]).max() < 1e-4
    return levels[exact]
