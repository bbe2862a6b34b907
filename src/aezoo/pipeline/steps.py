"""Units of work: one combination on one split, done alike here and on a cluster's workers.

A run's fit is one such step, and so is each trial of a search.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import zip_longest
from typing import Any, Protocol

import numpy as np

from aezoo.data.kinds import learn_preparation
from aezoo.data.preparation import scaling_of
from aezoo.data.rows import Grouping, Rows
from aezoo.data.samples import Samples
from aezoo.lazy_rows import Pixels
from aezoo.pipeline.cache import StageCache
from aezoo.pipeline.rounds import fit_together
from aezoo.progress import EpochListener
from aezoo.recipes import NO_NEEDS, Needs
from aezoo.registry import Combination
from aezoo.registry.sources import digest
from aezoo.series import Windows
from aezoo.settings import is_outside, nested
from aezoo.splits import row_identities
from aezoo.training.devices import accelerated


@dataclass(frozen=True)
class Split:
    """Prepared rows. All that the preparation learned, it learned from the training rows."""

    train: Rows
    test: Rows
    novel: Rows | None
    """Test rows of the classes that were left out on purpose."""
    groups: np.ndarray | None
    """Subjects, copies and blocks of time among the test rows, and then among `novel`."""
    masks: np.ndarray | None
    """Where the test samples' defects are, on an anomaly problem. See `Preparation.masks`."""
    resized: bool
    """Whether the samples are at a size that a recipe asked for."""
    stored_units: str
    """Names a model file's units, unless these training rows would give the same ones."""
    test_rows: np.ndarray | None = None
    """For a fold: the positions in the whole data of the test rows, and then of `novel`."""

    @classmethod
    def of(
        cls,
        train: Samples,
        test: Samples,
        novel: Samples | None = None,
        needs: Needs = NO_NEEDS,
    ) -> "Split":
        rows = Rows.of(train, needs)
        preparation, tested, unknown = rows.preparation, rows.like(test), None
        groups = Grouping(preparation).add(test, tested.x).groups()
        if novel is not None and tested.y is not None:
            unknown = rows.like(novel)
            others = Grouping(preparation).add(novel, unknown.x).groups()
            if groups is not None or others is not None:
                own = np.arange(len(test)) if groups is None else groups
                others = np.arange(len(novel)) if others is None else others
                groups = np.concatenate([own, own.max() + 1 + others])
        detects = len(rows.classes) == 1 and tested.y is not None
        masks = preparation.masks(test) if detects else None
        resized = needs.picture_size is not None and preparation.bounded
        stored_units = ""
        if needs.preparation is not None:
            usual = learn_preparation(train, Needs(scaling=scaling_of(preparation)))
            resized = preparation.bounded and preparation.shape != usual.shape
            if preparation.feature_units != usual.feature_units:
                stored_units = f" (stored units {digest(preparation.feature_units)[:6]})"
        return cls(rows, tested, unknown, groups, masks, resized, stored_units)

    @property
    def rescaled(self) -> str:
        """Such as " (shared scaling)", for a board's name, unless the numbers are as usual."""
        names = {"shared": " (shared scaling)", "none": " (no scaling)"}
        return self.stored_units or names.get(str(scaling_of(self.train.preparation)), "")

    @property
    def units(self) -> str:
        """What sets errors in prepared units apart from those of the usual preparation."""
        size = f" at {'x'.join(map(str, self.test.x.shape[1:]))}" if self.resized else ""
        return size + self.rescaled

    @property
    def unseen_classes(self) -> tuple[str, ...]:
        """Those of test rows that no training row has."""
        return self.test.classes[len(self.train.classes) :]

    @cached_property
    def test_rows_in_train(self) -> int:
        """How many test rows a model cannot tell from a labelled training row."""
        train, test = self.train.data.x, self.test.x
        if isinstance(train, Windows) and not train.ready_cut:  # an idle machine repeats itself
            return 0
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


class Work(Protocol):
    """One fit, and what is measured of it. It and its outcome can be pickled."""

    @property
    def combination(self) -> Combination: ...

    def fit(self, split: Split, cache: StageCache, on_epoch: EpochListener | None = None) -> Any:
        """The part of `do` that fills the cache."""

    def do(self, split: Split, cache: StageCache, on_epoch: EpochListener | None = None) -> Any:
        """The outcome. A fault in a model is an outcome too, so that it costs no other work."""

    def given_up(self, error: BaseException) -> Any:
        """The outcome that says that the work could not be done."""


@dataclass(frozen=True)
class Step:
    work: Work
    split: Split
    done: Callable[[Any], None]
    """Is given the outcome, in the user's process."""
    on_epoch: EpochListener | None = None


Workflow = Iterator[list[Step]]
"""Rounds of steps. Those of a round can run at once, and are all done before the next is drawn."""


def do_here(workflow: Workflow, cache: StageCache) -> Any:
    """Do every step in this process, and return what the workflow returns."""
    while True:
        try:
            steps = next(workflow)
        except StopIteration as ended:
            return ended.value
        if len(stackable := [step for step in steps if stacks(step.work.combination)]) > 1:
            fit_together(
                [partial(_fit_ahead, step, cache) for step in stackable], cache, stack=True
            )
        for step in steps:
            step.done(step.work.do(step.split, cache, step.on_epoch))


def stacks(combination: Combination) -> bool:
    """Whether several fits of it should go in rounds, and be trained as one computation."""
    recipes = (part for recipe in combination.recipes.values() for part in nested(recipe))
    # An outside model is never cached, so that each round would fit it again.
    return accelerated() and combination.trains and not any(map(is_outside, recipes))


def side_by_side(workflows: Sequence[Workflow]) -> Workflow:
    """One workflow, each of whose rounds holds a round of each of these."""
    for rounds in zip_longest(*workflows, fillvalue=[]):
        yield [step for steps in rounds for step in steps]


def _fit_ahead(step: Step, cache: StageCache) -> None:
    with suppress(Exception):  # `do` meets the same fault, and makes an outcome of it
        step.work.fit(step.split, cache, step.on_epoch)
