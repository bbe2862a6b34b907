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
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from rich.progress import Progress

log = logging.getLogger("aezoo")
"""The logger of all aezoo's notes and warnings, which a plugin may write to as well."""

_SHOW_AFTER_SECONDS, _REFRESH_SECONDS = 0.5, 0.25
_lock = threading.Lock()
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


class EpochReport(NamedTuple):
    """One finished epoch of a stage's training, with its mean losses. `epoch` counts from 1."""

    stage: str
    epoch: int
    epochs: int
    loss: float
    parts: dict[str, float]
    validation_loss: float | None


EpochListener = Callable[[EpochReport], None]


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
        refresh_per_second=1 / _REFRESH_SECONDS,
        disable=console.is_jupyter or not console.is_terminal,
    )


class _NotebookOutput:
    """The bars as a cell's output. Rich's own live display needs ipywidgets, and warns without."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._drawn = 0.0

    def refresh(self, bars: "Progress") -> None:
        display = import_module("IPython.display").display
        if not bars.tasks:
            self._handle.update({"text/plain": ""}, raw=True)
            self._handle = None
        elif self._handle is None:
            self._handle = display(bars, display_id=True)
        elif time.monotonic() - self._drawn > _REFRESH_SECONDS:
            self._handle.update(bars)
            self._drawn = time.monotonic()


_notebook = _NotebookOutput()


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
                if _bars().console.is_jupyter:
                    _notebook.refresh(_bars())

    try:
        yield advance
    finally:
        if task is not None:
            with _lock:
                _bars().remove_task(task)
                if _bars().console.is_jupyter:
                    _notebook.refresh(_bars())
                elif not _bars().tasks and not _bars().disable:
                    _bars().stop()


@contextmanager
def epoch_bar(description: str, epochs: int) -> Iterator[EpochListener]:
    """Yield a listener that shows a training's epochs as a bar."""
    with bar(description, epochs) as advance:
        shown = 0

        def show(report: EpochReport) -> None:
            nonlocal shown
            advance(report.epoch - shown, f"loss {report.loss:.4g}")
            shown = report.epoch

        yield show
