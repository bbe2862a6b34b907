"""Handing jobs to workers, answering their questions about stages, and storing what they send."""

import pickle
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any

from distributed import Client, KilledWorker, Queue

from aezoo.errors import AezooError
from aezoo.pipeline import StageCache
from aezoo.pipeline.recipe_files import file_hashes
from aezoo.records import Record
from aezoo.registry import Combination
from aezoo.runner.benchmark import Split
from aezoo.runner.cluster import connection
from aezoo.runner.cluster.worker import BUSY, CLAIM, FIT, do_job
from aezoo.runner.ledger import Ledger
from aezoo.runner.measuring import Measures, given_up
from aezoo.runner.planning import Job, Request

_MOST_RESUBMISSIONS = 5


@dataclass
class _Submitted:
    job: Job
    blanks: list[Record]
    split: Split
    future: Any = None
    awaits: str | None = None
    """The stage that another job is fitting, while this one is set aside."""
    lost: int = 0


def dispatch(
    pending: Iterator[tuple[Job, list[Record], Split]],
    combinations: list[Combination],
    request: Request,
    ledger: Ledger,
    cache: StageCache,
) -> None:
    if (first := next(pending, None)) is None:
        return
    required = connection.requirements(combinations, ledger.plugins)
    code = connection.pack((combinations, Measures.of(ledger.plugins)))
    with connection.connect(request.workers, request.scheduler) as client:
        connection.check_workers(client, required, code)
        _Dispatcher(client, ledger, cache, required).run(chain([first], pending))


@dataclass
class _Dispatcher:
    client: Client
    ledger: Ledger
    cache: StageCache
    required: dict[str, str]
    tasks: dict[int, _Submitted] = field(default_factory=dict)
    owners: dict[str, int] = field(default_factory=dict)
    """The job that is fitting each stage. A job rerun after its worker died is still the owner."""
    scattered: dict[int, tuple[Split, Any]] = field(default_factory=dict)

    def run(self, pending: Iterator[tuple[Job, list[Record], Split]]) -> None:
        inbox, numbers, more = Queue(uuid.uuid4().hex, self.client), count(), True
        while more or self.tasks:
            if self.client.status != "running":
                raise AezooError("the scheduler has gone. The runs that finished are stored.")
            if not (threads := sum(self.client.nthreads().values())):
                connection.wait_for_a_worker(self.client)
            # Jobs are drawn as they are needed, so that only their data is held.
            running = sum(task.future is not None for task in self.tasks.values())
            if more and running < 2 * threads:
                if drawn := next(pending, None):
                    self.tasks[next(numbers)] = _Submitted(*drawn)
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

    def _submit(self, number: int, task: _Submitted, inbox: str) -> None:
        _, data = self.scattered.get(id(task.split), (None, None))
        if data is None or data.status != "finished":
            # The newest data is kept even when idle, since the next job most likely needs it.
            in_use = {id(each.split) for each in self.tasks.values()}
            self.scattered = {key: kept for key, kept in self.scattered.items() if key in in_use}
            [data] = self.client.scatter([task.split], broadcast=True, hash=False)
            self.scattered[id(task.split)] = task.split, data
        files = {name: file_hashes(recipe) for name, recipe in task.job.combination.recipes.items()}
        packed = connection.pack((task.job, task.blanks, Measures.of(self.ledger.plugins), files))
        arguments = (number, packed, data, inbox, self.required)
        task.future = self.client.submit(do_job, *arguments, pure=False, priority=-number)

    def _answer(self, inbox: Queue) -> bool:
        messages = inbox.get(batch=True)
        for kind, number, key, payload in messages:
            if kind != CLAIM:
                with self.ledger.store.locked(key):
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
            outcome = given_up(task.blanks, AezooError("it killed every worker that tried it."))
        except CancelledError as error:  # its data died with the last worker that held it
            task.lost += 1
            if task.lost <= _MOST_RESUBMISSIONS:
                return
            outcome = given_up(task.blanks, error)
        if isinstance(outcome, str):
            task.awaits = outcome
        else:
            recipes = task.job.combination.recipes
            self.ledger.enter(task.job, [result.with_recipes(recipes) for result in outcome])
            del self.tasks[number]
