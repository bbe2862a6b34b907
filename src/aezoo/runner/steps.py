"""Units of work, which are done alike in this process and on a cluster's workers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any, Protocol

from aezoo.pipeline import StageCache
from aezoo.pipeline.rounds import fit_together
from aezoo.progress import EpochListener
from aezoo.registry import Combination
from aezoo.runner.split import Split
from aezoo.settings import has_loss, is_outside, nested
from aezoo.training.devices import accelerated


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
    recipes = [part for recipe in combination.recipes.values() for part in nested(recipe)]
    # An outside model is never cached, so that each round would fit it again.
    return accelerated() and any(map(has_loss, recipes)) and not any(map(is_outside, recipes))


def side_by_side(workflows: Sequence[Workflow]) -> Workflow:
    """One workflow, each of whose rounds holds a round of each of these."""
    for rounds in zip_longest(*workflows, fillvalue=[]):
        yield [step for steps in rounds for step in steps]


def _fit_ahead(step: Step, cache: StageCache) -> None:
    with suppress(Exception):  # `do` meets the same fault, and makes an outcome of it
        step.work.fit(step.split, cache, step.on_epoch)
