"""Calling a model's method on any number of rows."""

import math
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from flax import nnx

from aezoo.errors import AezooError
from aezoo.protocols import Batch, Encoder

_VALUES_PER_CALL, _MOST_ROWS = 2**20, 1024

WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
"""Left to itself, XLA uses only half of each AVX-512 register. Other processors are unaffected."""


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

    >>> codes = apply(model.encode, data.x)  # doctest: +SKIP
    """
    return batched(method)(x)


def batched(method: Any) -> Callable[[Any], np.ndarray]:
    """`apply`, with the model taken apart once: for many calls on a model that stays as it is."""
    leaves, structure = jax.tree.flatten(nnx.state(method.__self__))
    compiled = _compiled(graph_of(method.__self__), structure, method.__func__)

    def run(x: Any) -> np.ndarray:
        fitting = max(1, min(_MOST_ROWS, _VALUES_PER_CALL // math.prod(x.shape[1:])))
        rows = min(2 ** int(math.log2(fitting)), power_of_two(len(x)))

        def answer(start: int) -> np.ndarray:
            part = np.asarray(x[start : start + rows])
            with full_precision():
                return np.asarray(compiled(leaves, pad_rows(part, rows)))[: len(part)]

        first = answer(0)
        result = np.empty((len(x), *first.shape[1:]), first.dtype)
        result[:rows] = first
        # One at a time: two calls of batched LAPACK routines at once can deadlock XLA's threads.
        for start in range(rows, len(x), rows):
            result[start : start + rows] = answer(start)
        return result

    return run


@lru_cache(maxsize=256)
def _compiled(graph: Any, structure: Any, function: Any) -> Callable[[list[Any], Any], Any]:
    """Models of one structure share a compilation."""

    def call(leaves: list[Any], x: Any) -> Any:
        return function(nnx.merge(graph, jax.tree.unflatten(structure, leaves), copy=True), x)

    return jax.jit(call, compiler_options=WIDE_VECTORS)


def encoded(model: Encoder, data: Batch) -> Batch:
    """`data` as the next model up sees it: codes in place of the samples and of the target."""
    codes = apply(model.encode, data.x)
    return Batch(codes, data.y, codes)


def full_precision() -> AbstractContextManager[Any]:
    """A GPU rounds the inputs of float32 products to ten bits unless it is told not to."""
    on_cpu = jax.default_backend() == "cpu"
    return nullcontext() if on_cpu else jax.default_matmul_precision("highest")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def power_of_two(at_least: int) -> int:
    """Rounding sizes up to one of these lets many sizes share one compilation."""
    return 1 << max(at_least - 1, 0).bit_length()


def pad_rows(x: np.ndarray, rows: int) -> np.ndarray:
    """`x` with its rows repeated from the start until there are `rows` of them."""
    return x if len(x) == rows else x[np.arange(rows) % len(x)]
