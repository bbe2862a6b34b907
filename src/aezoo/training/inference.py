"""Calling a model's method on any number of rows: compiled once, and a batch at a time."""

import math
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

from aezoo.errors import AezooError
from aezoo.files import allocate, release
from aezoo.protocols import Batch, Encoder, Trainable
from aezoo.threads import threaded_map, usable_cores
from aezoo.training.devices import SMALL_VALUES, accelerated, placed, standard_settings
from aezoo.xla import compiler_options

_VALUES_PER_CALL, _MOST_ROWS = 2**20, 1024
_HEAVY_VALUES = 2**17
"""A row of this many values is heavy, whatever the model."""
_AT_ONCE_ON_CPU, _AT_ONCE_ON_ACCELERATOR = 4, 32
"""The most batches that are under way together."""


def apply(method: Callable[[Any], Any], x: Any) -> np.ndarray:
    """`method(x)` for a model's bound method, jit-compiled and in batches of bounded size.

    Args:
        method: A bound method of an NNX module, which treats each row by itself.
        x: (n, *any) rows.

    >>> layer = nnx.Linear(3, 2, rngs=nnx.Rngs(0))
    >>> apply(layer.__call__, np.ones((5000, 3), np.float32)).shape
    (5000, 2)
    """
    return batched(method)(x)


def encoded(model: Encoder, data: Batch) -> Batch:
    """`data` as the next model up sees it: codes in place of the samples and of the target.

    Args:
        model: A fitted encoder.
        data: Its input rows.
    """
    codes = apply(model.encode, data.x)
    return Batch(codes, data.y, codes)


def batched(method: Any, *, heavy: bool = False) -> Callable[[Any], np.ndarray]:
    """`apply`, with the model taken apart once: for many calls on a model that stays as it is.

    Rows are `heavy` if each is much work. A large answer for such rows lies in a mapped file.
    """
    model = method.__self__
    leaves, structure = jax.tree.flatten(nnx.state(model))
    compiled = _compiled(graph_of(model), structure, method.__func__)
    leaves_on = cache(partial(jax.device_put, leaves))
    # Beside an accelerator, the host keeps small work with a closed-form model.
    trained = (isinstance(module, Trainable) for _, module in nnx.iter_modules(model))
    closed_form = accelerated() and not any(trained)
    host_values = SMALL_VALUES - sum(map(np.size, leaves)) if closed_form else 0

    def run(x: Any) -> np.ndarray:
        plan = _plan(x.shape, heavy, host_values)
        rows, starts = plan.batch_size, range(0, max(len(x), 1), plan.batch_size)
        batches = (_padded(np.asarray(x[start : start + rows]), rows) for start in starts)
        empty: Any = allocate if plan.heavy else np.empty
        with standard_settings(), placed(small=plan.small) as device:
            answers = compiled.answers(leaves_on(device), batches, plan)
            for start, answer in zip(starts, answers, strict=True):
                if start == 0:
                    result = empty((len(x), *answer.shape[1:]), answer.dtype)
                result[start : start + rows] = answer[: len(x) - start]
                release(x)
                release(result)
        return result

    return run


class _Plan(NamedTuple):
    batch_size: int
    heavy: bool
    small: bool
    """Whether the work stays on the host, though there is an accelerator."""
    on_cpu: bool


def _plan(shape: tuple[int, ...], heavy: bool, host_values: int) -> _Plan:
    """The device and the batch size for rows of `shape`. Fewer than `host_values` are small."""
    count, values = shape[0], max(math.prod(shape[1:]), 1)  # a subspace of rank 0 has empty codes
    heavy = heavy or values >= _HEAVY_VALUES
    small = not heavy and count * values < host_values
    on_cpu = small or not accelerated()
    if heavy and on_cpu:  # one row in each thread is faster than batches, and compiles one shape
        return _Plan(1, heavy, small, on_cpu)
    fitting = max(1, min(_MOST_ROWS, _VALUES_PER_CALL // values))
    rows = 2 ** int(math.log2(fitting))
    # An accelerator gets full batches even for a few light rows, so that it compiles one shape too.
    if on_cpu or heavy or not count:
        rows = min(rows, power_of_two(count))
    return _Plan(rows, heavy, small, on_cpu)


class _Compiled:
    """A method, compiled for all models of one structure. Their arrays are its `leaves`."""

    def __init__(self, graph: Any, structure: Any, function: Any) -> None:
        def call(leaves: list[Any], x: Any) -> Any:
            return function(nnx.merge(graph, jax.tree.unflatten(structure, leaves), copy=True), x)

        self._call = jax.jit(call, compiler_options=compiler_options())
        self._overlaps: dict[Any, bool] = {}

    def answers(self, leaves: list[Any], batches: Iterator[Any], plan: _Plan) -> Iterator[Any]:
        """Each batch's answer, in order."""
        if plan.heavy and plan.on_cpu:
            return self._in_threads(leaves, batches)
        return self._in_waves(leaves, batches, plan.on_cpu)

    def _in_waves(self, leaves: list[Any], batches: Iterator[Any], on_cpu: bool) -> Iterator[Any]:
        """Several batches start before the host waits for any, so that the device is kept busy."""
        at_once = _AT_ONCE_ON_CPU if on_cpu else _AT_ONCE_ON_ACCELERATOR
        on_gpu = not on_cpu and jax.default_backend() != "cpu"
        wave: list[jax.Array] = []
        for batch in batches:
            if wave and (len(wave) == at_once or not (on_gpu or self._may_overlap(leaves, batch))):
                yield from jax.device_get(wave)
                wave = []
            wave.append(self._call(leaves, batch))
        yield from jax.device_get(wave)

    def _in_threads(self, leaves: list[Any], batches: Iterator[Any]) -> Iterator[Any]:
        @standard_settings()
        def answer(batch: np.ndarray) -> np.ndarray:
            return np.asarray(self._call(leaves, batch))

        first = next(batches)
        if _shapes(leaves, first) in self._overlaps:
            batches = chain([first], batches)
        else:  # alone, or else each thread would compile it
            yield answer(first)
        workers = min(usable_cores(), _AT_ONCE_ON_CPU) if self._may_overlap(leaves, first) else 1
        yield from threaded_map(answer, batches, workers)

    def _may_overlap(self, leaves: list[Any], batch: np.ndarray) -> bool:
        """Not if it calls out of XLA on a CPU: two batched LAPACK routines at once can deadlock."""
        if (shapes := _shapes(leaves, batch)) not in self._overlaps:
            self._overlaps[shapes] = "custom_call" not in self._call.lower(leaves, batch).as_text()
        return self._overlaps[shapes]


_compiled = lru_cache(maxsize=256)(_Compiled)


def _shapes(leaves: list[Any], batch: np.ndarray) -> tuple[Any, ...]:
    return batch.shape, *map(np.shape, leaves)


def _padded(x: np.ndarray, rows: int) -> np.ndarray:
    """`x` with its rows repeated from the start until there are `rows` of them."""
    return x if len(x) == rows else x[np.arange(rows) % len(x)]


def power_of_two(at_least: int) -> int:
    """Rounding sizes up to one of these lets many sizes share one compilation."""
    return 1 << max(at_least - 1, 0).bit_length()


class Unhashable(AezooError):
    """A model has a plain attribute that could change under its compiled code."""


def graph_of(model: nnx.Module) -> Any:
    """The model's structure, which is the key of its compiled code."""
    graph = nnx.graphdef(model)
    try:
        hash(graph)
    except TypeError as error:
        suspects = (
            f"{type(module).__name__}.{name}"
            for _, module in nnx.iter_modules(model)
            for name, value in vars(module).items()
            if type(value) in (list, dict, set) and not name.startswith("_pytree")
        )
        raise Unhashable(
            f"{next(suspects, 'An attribute')} must be hashable, as the model's structure keys its "
            f"compiled code ({error}). Use a tuple, or a frozen dataclass."
        ) from error
    return graph
