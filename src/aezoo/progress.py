"""Progress bars and messages, on standard error.

Messages go to the "aezoo" logger. Bars appear only on a terminal or in a notebook, and only for
work that has lasted long enough to need one.
"""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

log = logging.getLogger("aezoo")

_SHOW_AFTER_SECONDS = 0.5
_lock = threading.Lock()
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a terminal shows and never obeys it."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


@cache
def _bars() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
    from rich.progress import TimeRemainingColumn as Remaining

    console = Console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        Remaining(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        disable=not (console.is_terminal or console.is_jupyter),
    )


@contextmanager
def bar(description: str, total: int | None) -> Iterator[Callable[..., None]]:
    """Yield `advance(steps=1, note="")`. Several threads may each hold a bar."""
    started, done, task = time.monotonic(), 0, None

    def advance(steps: int = 1, note: str = "") -> None:
        nonlocal done, task
        with _lock:
            done += steps
            if task is None and time.monotonic() - started > _SHOW_AFTER_SECONDS:
                task = _bars().add_task(printable(description), total=total, note=note)
                _bars().start()
            if task is not None:
                _bars().update(task, completed=done, note=note)

    try:
        yield advance
    finally:
        if task is not None:
            with _lock:
                _bars().remove_task(task)
                if not _bars().tasks and not _bars().disable:
                    _bars().stop()
