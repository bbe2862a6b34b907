"""Units of work, which are done alike in this process and on a cluster's workers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from aezoo.pipeline import StageCache
from aezoo.progress import EpochListener
from aezoo.registry import Combination
from aezoo.runner.split import Split


class Work(Protocol):
    """One fit, and what is measured of it. It and its outcome can be pickled."""

    @property
    def combination(self) -> Combination: ...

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
        for step in steps:
            step.done(step.work.do(step.split, cache, step.on_epoch))
