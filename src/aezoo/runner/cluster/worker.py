"""A job as a worker does it. The user's process holds the store, and is asked about each stage."""

import pickle
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from distributed import Queue, get_client

from aezoo.errors import AezooError
from aezoo.pipeline import StageCache
from aezoo.pipeline.cache import StageResult, file_hashes
from aezoo.pipeline.codes import CodeCache
from aezoo.pipeline.steps import Split
from aezoo.records import Store
from aezoo.runner.cluster.connection import differences

CLAIM, DONE, FIT, BUSY = "claim", "done", "fit", "busy"

_ANSWER_SECONDS = 600


class _Busy(BaseException):
    """Another job is fitting this stage. It is no `Exception`, so that no recipe catches it."""


class _RemoteCache(StageCache):
    def __init__(self, job: int, inbox: str) -> None:
        super().__init__()
        client = get_client()
        self._job, self._turn = job, threading.Lock()
        self._inbox, self._answers = Queue(inbox, client), Queue(uuid.uuid4().hex, client)

    @contextmanager
    def claim(self, key: str) -> Iterator[StageResult | None]:
        with self._turn:
            self._inbox.put((CLAIM, self._job, key, self._answers.name))
            answer = self._answers.get(timeout=_ANSWER_SECONDS)
        if answer == BUSY:
            raise _Busy(key)
        yield None if answer == FIT else pickle.loads(answer)

    def keep(self, key: str, fit: StageResult) -> StageResult:
        self._inbox.put((DONE, self._job, key, pickle.dumps(fit)))
        self.fitted.add(key)
        return fit

    def close(self) -> None:
        self._answers.close()
        self._inbox.close()


def do_job(
    number: int,
    packed: bytes,
    split: Split,
    inbox: str,
    required: dict[str, str],
    store: Path | None = None,
) -> Any:
    """The work's outcome; or the key of a stage that it must wait for, without holding a worker.

    A worker on the user's machine is given the `store`, whose remembered codes it shares.
    """
    if faults := differences(required):  # a worker may have joined since all were checked
        raise AezooError(f"a worker that joined late {'; '.join(faults)}.")
    work, files = pickle.loads(packed)
    for name, recipe in work.combination.recipes.items():
        here = file_hashes(recipe)
        if any(file not in here for file in files[name]):
            fault = f'a worker lacks, or has another version of, a file that model "{name}" loads.'
            return work.given_up(AezooError(f"{fault} Copy it to the same path there."))
    cache = _RemoteCache(number, inbox)
    if store:
        cache.codes = CodeCache(Store(store))
    try:
        return work.do(split, cache)
    except _Busy as busy:
        return str(busy)
    finally:
        cache.close()
