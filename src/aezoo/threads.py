"""Sharing work among the machine's cores."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any, Literal, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def one_thread(library: Literal["blas", "openmp"]) -> AbstractContextManager[Any]:
    """A block in which such libraries start no threads of their own.

    On many small matrices, their threads only get in each other's way.
    """
    return _controller(len(sys.modules)).limit(limits=1, user_api=library)


@lru_cache(1)
def _controller(modules: int) -> Any:
    """Finding the loaded libraries takes milliseconds, and only an import brings a new one."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def threaded_map(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """`map`, in threads that keep only a few items ahead of the caller."""
    if workers < 2:
        yield from map(function, items)
        return
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            if len(running) == 2 * workers:
                yield running.popleft().result()
            running.append(pool.submit(function, item))
        while running:
            yield running.popleft().result()


def one_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """`items`, of which a thread makes the next while the caller uses this one. None ends them."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
