"""Calling a model's method on any number of rows."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from itertools import chain, islice
from typing import Any

import jax
import numpy as np
from flax import nnx

from aezoo.errors import AezooError
from aezoo.files import allocate, release
from aezoo.protocols import Batch, Encoder, Trainable
from aezoo.threads import threaded_map
from aezoo.threads import usable_cores as usable_cores
from aezoo.training.devices import SMALL_VALUES, accelerated, placed
from aezoo.xla import compiler_options, refuse_if_forked

_VALUES_PER_CALL, _MOST_ROWS = 2**20, 1024
_IN_FLIGHT, _IN_A_WAVE = 4, 32
_HEAVY_VALUES = 2**17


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


def batched(method: Any, *, heavy: bool = False) -> Callable[[Any], np.ndarray]:
    """`apply`, with the model taken apart once: for many calls on a model that stays as it is.

    Rows are `heavy` if each is much work, as large rows always are. A CPU then takes one a call,
    in several threads, which is faster than batches and compiles one shape. A large answer for
    such rows lies in a mapped file. An accelerator always gets full batches, so that it compiles
    one shape too; and it leaves small work with a closed-form model to the host.
    """
    leaves, structure = jax.tree.flatten(nnx.state(method.__self__))
    compiled = _compiled(graph_of(method.__self__), structure, method.__func__)
    modules = (module for _, module in nnx.iter_modules(method.__self__))
    beside_host = accelerated()
    closed_form = beside_host and not any(isinstance(module, Trainable) for module in modules)
    room = SMALL_VALUES - sum(map(np.size, leaves)) if closed_form else 0
    leaves_on = cache(partial(jax.device_put, leaves))

    def run(x: Any) -> np.ndarray:
        values = max(math.prod(x.shape[1:]), 1)  # a subspace of rank 0 has empty codes
        is_heavy = heavy or values >= _HEAVY_VALUES
        small = not is_heavy and len(x) * values < room
        on_cpu = small or not beside_host
        singly = is_heavy and on_cpu
        fitting = 1 if singly else max(1, min(_MOST_ROWS, _VALUES_PER_CALL // values))
        rows = 2 ** int(math.log2(fitting))
        rows = min(rows, power_of_two(len(x))) if on_cpu or is_heavy or not len(x) else rows
        batches = (
            pad_rows(np.asarray(x[start : start + rows]), rows)
            for start in range(0, max(len(x), 1), rows)
        )
        answers = compiled.answers_in_threads if singly else compiled.answers
        answers = answers if on_cpu else compiled.answers_in_waves
        empty: Any = allocate if is_heavy else np.empty
        with standard_settings(), placed(small=small) as device:
            for index, answer in enumerate(answers(leaves_on(device), batches)):
                if index == 0:
                    result = empty((len(x), *answer.shape[1:]), answer.dtype)
                result[index * rows : (index + 1) * rows] = answer[: len(x) - index * rows]
                release(x)
                release(result)
        return result

    return run


class _Compiled:
    def __init__(self, graph: Any, structure: Any, function: Any) -> None:
        def call(leaves: list[Any], x: Any) -> Any:
            return function(nnx.merge(graph, jax.tree.unflatten(structure, leaves), copy=True), x)

        self._call = jax.jit(call, compiler_options=compiler_options())
        self._overlaps: dict[Any, bool] = {}

    def answers(self, leaves: list[Any], batches: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        """A batch starts before the last has ended, so that no core waits between them."""
        running: deque[jax.Array] = deque()
        for batch in batches:
            if running and (len(running) == _IN_FLIGHT or not self._may_overlap(leaves, batch)):
                yield np.asarray(running.popleft())
            running.append(self._call(leaves, batch))
        yield from map(np.asarray, running)

    def answers_in_waves(
        self, leaves: list[Any], batches: Iterator[np.ndarray]
    ) -> Iterator[np.ndarray]:
        """The host waits for an accelerator once in many batches."""
        first = next(batches)
        batches = chain([first], batches)
        safe = jax.default_backend() != "cpu" or self._may_overlap(leaves, first)
        launched = (self._call(leaves, batch) for batch in batches)
        while wave := list(islice(launched, _IN_A_WAVE if safe else 1)):
            yield from jax.device_get(wave)

    def answers_in_threads(
        self, leaves: list[Any], batches: Iterator[np.ndarray]
    ) -> Iterator[np.ndarray]:
        @standard_settings()
        def answer(batch: np.ndarray) -> np.ndarray:
            return np.asarray(self._call(leaves, batch))

        first = next(batches)
        if _shapes(leaves, first) in self._overlaps:
            batches = chain([first], batches)
        else:  # alone, or else each thread would compile it
            yield answer(first)
        workers = min(usable_cores(), _IN_FLIGHT) if self._may_overlap(leaves, first) else 1
        yield from threaded_map(answer, batches, workers)

    def _may_overlap(self, leaves: list[Any], batch: np.ndarray) -> bool:
        """Not if it calls out of XLA: two batched LAPACK routines at once can deadlock."""
        if (shapes := _shapes(leaves, batch)) not in self._overlaps:
            self._overlaps[shapes] = "custom_call" not in self._call.lower(leaves, batch).as_text()
        return self._overlaps[shapes]


def _shapes(leaves: list[Any], batch: np.ndarray) -> tuple[Any, ...]:
    return batch.shape, *map(np.shape, leaves)


_compiled = lru_cache(maxsize=256)(_Compiled)
"""Models of one structure share a compilation."""


def encoded(model: Encoder, data: Batch) -> Batch:
    """`data` as the next model up sees it: codes in place of the samples and of the target.

    Args:
        model: A fitted encoder.
        data: Its input rows.
    """
    codes = apply(model.encode, data.x)
    return Batch(codes, data.y, codes)


@contextmanager
def standard_settings() -> Iterator[None]:
    """The JAX settings that models are written for, in this block and this thread alone.

    A seed then gives one model whatever the host program has set. Its checks for NaN and for rank
    promotion stay in force, since they change no number and help a plugin's author.
    """
    refuse_if_forked()
    # A GPU rounds the inputs of float32 products to ten bits unless it is told not to.
    precision = None if jax.default_backend() == "cpu" else "highest"
    with (
        jax.enable_x64(False),
        jax.default_matmul_precision(precision),
        jax.numpy_dtype_promotion("standard"),
        jax.default_prng_impl("threefry2x32"),
        jax.threefry_partitionable(True),
        jax.transfer_guard("allow"),
    ):
        yield


def power_of_two(at_least: int) -> int:
    """Rounding sizes up to one of these lets many sizes share one compilation."""
    return 1 << max(at_least - 1, 0).bit_length()


def pad_rows(x: np.ndarray, rows: int) -> np.ndarray:
    """`x` with its rows repeated from the start until there are `rows` of them."""
    return x if len(x) == rows else x[np.arange(rows) % len(x)]
