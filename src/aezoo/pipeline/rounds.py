"""Doing several fits at once: a bank's members, a run's repeats, or a search's trials.

Each fit has a thread. On an accelerator they also go in rounds. A fit that reaches a stage which is
only a training stops there. Once all have stopped, those trainings are stacked under `vmap`, and
their results go into the stage cache. Each fit then starts again, finds its stage, and goes on.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from aezoo.errors import Diverged, explain
from aezoo.files import WriteError
from aezoo.pipeline.cache import StageCache, StageResult
from aezoo.pipeline.timing import Stopwatch
from aezoo.progress import log
from aezoo.threads import usable_cores
from aezoo.training.devices import placed, standard_settings
from aezoo.training.together import Trainer, train_together

Result = TypeVar("Result")

_MOST_STACKED = 256

_workers: ContextVar[int] = ContextVar("workers", default=1)
_tried: ContextVar[set[str] | None] = ContextVar("tried", default=None)
"""While fits go in rounds, the keys of the stages that have had their turn in a stack."""


@dataclass(frozen=True)
class Waiting:
    """A stage whose model is built, and not yet trained."""

    key: str
    trainer: Callable[[Stopwatch, int, bool], Trainer]
    """From the stack's clock, the number that share it, and whether this one shows its progress."""
    result: Callable[[], StageResult]


class Postponed(BaseException):
    """Ends a fit until the next round. It is no `Exception`, so that no recipe catches it."""

    def __init__(self, stages: Sequence[Waiting]) -> None:
        self.stages = stages


def concurrency() -> int:
    """How many fits share the clock with this thread's."""
    return _workers.get()


def may_wait(key: str, cache: StageCache) -> bool:
    """Whether this stage should be postponed, to be trained along with others."""
    tried = _tried.get()
    return tried is not None and key not in tried and not cache.holds(key)


def fit_together(
    fits: Sequence[Callable[[], Result]], cache: StageCache, *, stack: bool
) -> list[Result]:
    """The results of `fits`. If they are to `stack` their trainings, each may be called again."""
    if _tried.get() is not None:  # a bank within a repeat, whose rounds it joins
        outcomes = [_attempt(fit) for fit in fits]
        if waiting := _waiting(outcomes):
            raise Postponed(waiting)
        return outcomes
    tried: set[str] = set()
    found: dict[int, Any] = {}
    due = list(range(len(fits)))
    while due:
        with placed(small=False):  # so that the threads know this one's default device
            workers, context = min(len(due), usable_cores()), copy_context()
        context.run(_workers.set, workers)
        context.run(_tried.set, tried if stack else None)
        tasks = [partial(context.copy().run, _attempt, fits[index]) for index in due]
        found.update(zip(due, _in_threads(tasks, workers, cache.stop), strict=True))
        waiting = _waiting([found[index] for index in due])
        tried.update(stage.key for stage in waiting)
        for start in range(0, len(waiting), _MOST_STACKED):
            # In a thread too, where Ctrl-C waits for the end of a call or a checkpoint.
            stacked = partial(context.run, _train, waiting[start : start + _MOST_STACKED], cache)
            _in_threads([stacked], 1, cache.stop)
        due = [index for index in due if isinstance(found[index], Postponed)]
    return list(found.values())


def _attempt(fit: Callable[[], Any]) -> Any:
    try:
        return fit()
    except Postponed as postponed:
        return postponed.with_traceback(None)  # which would keep all the fit's arrays alive


def _waiting(outcomes: list[Any]) -> list[Waiting]:
    """Each stage once, since trials may share one."""
    postponed = (each for each in outcomes if isinstance(each, Postponed))
    return list({stage.key: stage for each in postponed for stage in each.stages}.values())


def _train(stages: list[Waiting], cache: StageCache) -> None:
    """A stage that fails here is left to its own fit, which tries alone and reports why."""
    trained: list[Waiting] = []

    def member(stage: Waiting, trainer: Trainer) -> Trainer:
        try:
            yield from trainer
        except Diverged:  # which must not stop the others
            return
        trained.append(stage)

    with ExitStack() as claims, standard_settings():
        # In the order of the keys, so that two processes never wait for each other.
        keys = sorted(stage.key for stage in stages)
        missing = {key for key in keys if not claims.enter_context(cache.claim(key))}
        stages = [stage for stage in stages if stage.key in missing]
        try:
            with Stopwatch() as watch:
                trainers = [
                    member(stage, stage.trainer(watch, len(stages), stage is stages[0]))
                    for stage in stages
                ]
                train_together(trainers)
            for stage in trained:
                cache.keep(stage.key, stage.result())
        except WriteError:
            raise
        except Exception as error:
            log.info("%d models train one by one, since together: %s", len(stages), explain(error))


def _in_threads(
    tasks: Sequence[Callable[[], Result]], workers: int, stop: threading.Event
) -> list[Result]:
    """The tasks' results. After Ctrl-C, `stop` is set to end those that are running."""
    with ThreadPoolExecutor(workers) as pool:
        try:
            jobs = [pool.submit(task) for task in tasks]
            for job in jobs:
                # A wait with no timeout can sleep through Ctrl-C.
                while not wait([job], timeout=0.1).done:
                    pass
                job.result()
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                stop.set()
            pool.shutdown(wait=False, cancel_futures=True)
            raise
    return [job.result() for job in jobs]
