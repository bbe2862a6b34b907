"""Timing a fit, and the part of that time which JAX spends compiling."""

import gc
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import jax

_COMPILE_EVENTS = (
    "/jax/core/compile/jaxpr_trace_duration",
    "/jax/core/compile/jaxpr_to_mlir_module_duration",
    "/jax/core/compile/backend_compile_duration",
)


@dataclass(frozen=True)
class Duration:
    """Wall-clock seconds, and how many of them went on tracing, lowering and compiling."""

    seconds: float = 0.0
    compile_seconds: float = 0.0

    def __add__(self, other: "Duration") -> "Duration":
        return Duration(self.seconds + other.seconds, self.compile_seconds + other.compile_seconds)

    def __sub__(self, other: "Duration") -> "Duration":
        return Duration(self.seconds - other.seconds, self.compile_seconds - other.compile_seconds)

    def share(self, parts: int) -> "Duration":
        """One of `parts` equal shares, with 0 <= compile_seconds <= seconds."""
        seconds = max(self.seconds, 0.0)
        return Duration(seconds / parts, min(max(self.compile_seconds, 0.0), seconds) / parts)


def total(durations: Iterable[Duration]) -> Duration:
    return sum(durations, Duration())


def count_as_spent(seconds: float) -> None:
    """Add to this thread's running stopwatches the time of work that a cache has spared."""
    _spared.seconds += seconds


class Stopwatch:
    """Times a `with` block.

    Compiling counts whichever thread does it, because a bank's members share their compiled code:
    while one compiles it, the others wait.
    """

    def __enter__(self) -> Self:
        self._spans = _listener.join()
        self._first_span = len(self._spans)
        self._started = time.perf_counter()
        self._started_at = time.time()  # the clock of JAX's events
        self._spared_before = _spared.seconds
        self._final: Duration | None = None
        return self

    def __exit__(self, *error: object) -> None:
        self._final = self.elapsed()
        _listener.leave()

    def elapsed(self) -> Duration:
        """The time so far; or that of the whole block, once it has ended."""
        if self._final:
            return self._final
        seconds, compiling, counted_to = time.perf_counter() - self._started, 0.0, self._started_at
        # Spans nest, and overlap between threads, so this measures their union.
        for start, end in sorted(self._spans[self._first_span :]):
            compiling += max(end - max(start, counted_to), 0.0)
            counted_to = max(counted_to, end)
        return Duration(seconds + (_spared.seconds - self._spared_before), compiling)


class _Listener:
    """Notes when each piece of compiling starts and ends, for as long as any stopwatch runs.

    All stopwatches share one, since JAX's list of listeners is not safe to change from threads.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stopwatches = 0
        self._spans: list[tuple[float, float]] = []
        self._collecting_since = time.time()

    def join(self) -> list[tuple[float, float]]:
        with self._lock:
            if not self._stopwatches:
                self._spans = []
                jax.monitoring.register_event_time_span_listener(self._on_event)
                gc.callbacks.append(self._on_collection)
            self._stopwatches += 1
            return self._spans

    def leave(self) -> None:
        with self._lock:
            self._stopwatches -= 1
            if not self._stopwatches:
                jax.monitoring.unregister_event_time_span_listener(self._on_event)
                gc.callbacks.remove(self._on_collection)

    def _on_event(self, event: str, start_time: float, end_time: float, **_: str | int) -> None:
        if event in _COMPILE_EVENTS:
            self._spans.append((start_time, end_time))

    def _on_collection(self, phase: str, details: dict[str, int]) -> None:
        """Tracing's garbage sets off full collections, each of which can outlast a small fit."""
        if phase == "start":
            self._collecting_since = time.time()
        elif details["generation"] == 2:
            self._spans.append((self._collecting_since, time.time()))


class _Spared(threading.local):
    seconds = 0.0


_listener, _spared = _Listener(), _Spared()
