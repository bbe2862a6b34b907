"""Handing jobs to workers, answering their questions about stages, and storing what they send."""

import pickle
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, Queue

from aezoo.errors import AezooError
from aezoo.pipeline import StageCache
from aezoo.pipeline.cache import file_hashes
from aezoo.pipeline.steps import Split, Step, Workflow
from aezoo.registry import Combination, Plugins
from aezoo.runner.cluster import connection
from aezoo.runner.cluster.worker import BUSY, CLAIM, FIT, do_job
from aezoo.runner.planning import Request
from aezoo.tasks.evaluate import Measures

_MOST_RESUBMISSIONS = 5


@dataclass
class _Submitted:
    step: Step
    workflow: Workflow
    future: Any = None
    awaits: str | None = None
    """The stage that another job is fitting, while this one is set aside."""
    lost: int = 0


def dispatch(
    pending: Iterator[Workflow],
    combinations: list[Combination],
    measures: Measures,
    request: Request,
    plugins: Plugins,
    cache: StageCache,
) -> None:
    if (first := next(pending, None)) is None:
        return
    required = connection.requirements(combinations, plugins)
    code = connection.pack((combinations, measures))
    with connection.connect(request.workers, request.scheduler) as client:
        connection.check_workers(client, required, code)
        local = cache.store if request.workers and not cache.force else None
        store = local.root.absolute() if local else None
        dispatcher = _Dispatcher(client, cache, required, store, bool(measures.kinds))
        dispatcher.run(chain([first], pending))


@dataclass
class _Dispatcher:
    client: Client
    cache: StageCache
    required: dict[str, str]
    shared_store: Path | None = None
    packs_data: bool = False
    """Whether a split may hold a plugin's classes. Otherwise Dask sends its arrays uncopied."""
    tasks: dict[int, _Submitted] = field(default_factory=dict)
    owners: dict[str, int] = field(default_factory=dict)
    """The job that is fitting each stage. A job rerun after its worker died is still the owner."""
    scattered: dict[int, tuple[Split, Any]] = field(default_factory=dict)
    numbers: Iterator[int] = field(default_factory=count)

    def run(self, pending: Iterator[Workflow]) -> None:
        inbox, more = Queue(uuid.uuid4().hex, self.client), True
        while more or self.tasks:
            if self.client.status != "running":
                raise AezooError("the scheduler has gone. The runs that finished are stored.")
            if not (threads := sum(self.client.nthreads().values())):
                connection.wait_for_a_worker(self.client)
            # Jobs are drawn as they are needed, so that only their data is held.
            running = sum(task.future is not None for task in self.tasks.values())
            if more and running < 2 * threads:
                if drawn := next(pending, None):
                    self._draw_round(drawn)
                more = drawn is not None
            elif not self._answer(inbox):
                time.sleep(0.02)
            ended = [n for n, task in self.tasks.items() if task.future and task.future.done()]
            # A job sends its stages before it ends, so all that these have sent is read first.
            self._answer(inbox)
            for number in ended:
                self._collect(number)
            for number, task in self.tasks.items():
                if task.future is None and task.awaits not in self.owners:
                    self._submit(number, task, inbox.name)

    def _draw_round(self, workflow: Workflow) -> None:
        for step in next(filter(None, workflow), []):
            self.tasks[next(self.numbers)] = _Submitted(step, workflow)

    def _submit(self, number: int, task: _Submitted, inbox: str) -> None:
        work, split = task.step.work, task.step.split
        _, data = self.scattered.get(id(split), (None, None))
        if data is None or data.status != "finished":
            # The newest data is kept even when idle, since the next job most likely needs it.
            in_use = {id(each.step.split) for each in self.tasks.values()}
            self.scattered = {key: kept for key, kept in self.scattered.items() if key in in_use}
            sent = connection.Packed(split) if self.packs_data else split
            [data] = self.client.scatter([sent], broadcast=True, hash=False)
            self.scattered[id(split)] = split, data
        files = {name: file_hashes(recipe) for name, recipe in work.combination.recipes.items()}
        packed = connection.pack((work, files))
        arguments = (number, packed, data, inbox, self.required, self.shared_store)
        task.future = self.client.submit(do_job, *arguments, pure=False, priority=-number)

    def _answer(self, inbox: Queue) -> bool:
        messages = inbox.get(batch=True)
        for kind, number, key, payload in messages:
            if kind != CLAIM:
                assert self.cache.store
                with self.cache.store.locked(key):
                    self.cache.keep(key, pickle.loads(payload))
                self.owners.pop(key, None)
                continue
            if found := self.cache.fetch(key):
                answer: bytes | str = pickle.dumps(found)
            else:
                answer = FIT if self.owners.setdefault(key, number) == number else BUSY
            answers = Queue(payload, self.client)
            answers.put(answer)
            answers.close()
        return bool(messages)

    def _collect(self, number: int) -> None:
        task = self.tasks[number]
        future, task.future, task.awaits = task.future, None, None
        self.owners = {key: owner for key, owner in self.owners.items() if owner != number}
        try:
            outcome = future.result()
        except KilledWorker:
            outcome = task.step.work.given_up(AezooError("it killed every worker that tried it."))
        except CancelledError as error:  # its data died with the last worker that held it
            task.lost += 1
            if task.lost <= _MOST_RESUBMISSIONS:
                return
            outcome = task.step.work.given_up(error)
        if isinstance(outcome, str):
            task.awaits = outcome
        else:
            task.step.done(outcome)
            del self.tasks[number]
            if not any(each.workflow is task.workflow for each in self.tasks.values()):
                self._draw_round(task.workflow)
