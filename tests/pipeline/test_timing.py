import gc
import threading
from types import SimpleNamespace

import jax
import pytest
from jax._src import monitoring

import aezoo
from aezoo.pipeline import timing
from aezoo.pipeline.timing import Duration, Stopwatch

TRACE = "/jax/core/compile/jaxpr_trace_duration"
COMPILE = "/jax/core/compile/backend_compile_duration"


@pytest.fixture
def clock(monkeypatch):
    """A clock that only the test moves."""
    clock = SimpleNamespace(now=100.0)
    clock.time = clock.perf_counter = lambda: clock.now
    monkeypatch.setattr(timing, "time", clock)
    return clock


def test_nested_and_overlapping_compilations_count_once_and_only_within_the_block(clock):
    record = jax.monitoring.record_event_time_span
    with Stopwatch() as watch:
        record(TRACE, 90, 101)
        record(TRACE, 103, 104)
        record(TRACE, 102, 105)
        other = threading.Thread(target=record, args=(COMPILE, 104, 107))
        other.start()
        other.join()
        record("/something/else", 107, 110)
        clock.now = 110
    assert watch.elapsed() == Duration(10, 1 + 5)


def test_jax_reports_a_functions_first_call_as_compiling_and_not_its_second(monkeypatch):
    double = jax.jit(lambda x: 2 * x)
    monkeypatch.setattr(timing, "gc", SimpleNamespace(callbacks=[]))
    with Stopwatch() as first:
        double(1.0)
    with Stopwatch() as second:
        double(1.0)
    assert first.elapsed().compile_seconds > 0 == second.elapsed().compile_seconds


def test_a_full_garbage_collection_is_not_charged_to_the_fit():
    with Stopwatch() as watch:
        gc.collect()
    assert watch.elapsed().compile_seconds > 0


def test_a_banks_compiling_is_part_of_its_fit_time_and_leaves_no_listener(blobs):
    before = monitoring.get_event_time_span_listeners(), list(gc.callbacks)
    [row] = aezoo.run("residual-svd", data=(blobs[0][:, :5], blobs[1])).itertuples()
    assert 0 < row.compile_seconds < row.fit_seconds
    assert (monitoring.get_event_time_span_listeners(), gc.callbacks) == before
