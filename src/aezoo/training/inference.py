"""Calling a model's method on any number of rows."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import jax
import numpy as np
from flax import nnx

from aezoo.protocols import Batch, Encoder

_VALUES_PER_CALL, _MOST_ROWS = 2**20, 1024


def apply(method: Callable[[Any], Any], x: Any) -> np.ndarray:
    """`method(x)` for a model's bound method, jit-compiled and in batches of bounded size.

    >>> codes = apply(model.encode, data.x)  # doctest: +SKIP
    """
    bound: Any = method
    graph, state = nnx.split(bound.__self__)
    leaves, structure = jax.tree.flatten(state)
    call = partial(_call, graph, structure, bound.__func__, leaves)
    fitting = max(1, min(_MOST_ROWS, _VALUES_PER_CALL // math.prod(x.shape[1:])))
    rows = min(2 ** int(math.log2(fitting)), power_of_two(len(x)))
    result = None
    for start in range(0, len(x), rows):
        part = np.asarray(x[start : start + rows])
        with full_precision():
            output = np.asarray(call(pad_rows(part, rows)))
        if result is None:
            result = np.empty((len(x), *output.shape[1:]), output.dtype)
        result[start : start + rows] = output[: len(part)]
    if result is None:
        raise ValueError("there are no rows to apply the model to")
    return result


def encoded(model: Encoder, data: Batch) -> Batch:
    """`data` as the next model up sees it: codes in place of the samples and of the target."""
    codes = apply(model.encode, data.x)
    return Batch(codes, data.y, codes)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _call(graph: Any, structure: Any, function: Any, leaves: list[Any], x: Any) -> Any:
    return function(nnx.merge(graph, jax.tree.unflatten(structure, leaves), copy=True), x)


def full_precision() -> AbstractContextManager[Any]:
    """A GPU rounds the inputs of float32 products to ten bits unless it is told not to."""
    on_cpu = jax.default_backend() == "cpu"
    return nullcontext() if on_cpu else jax.default_matmul_precision("highest")


def power_of_two(at_least: int) -> int:
    """Rounding sizes up to one of these lets many sizes share one compilation."""
    return 1 << max(at_least - 1, 0).bit_length()


def pad_rows(x: np.ndarray, rows: int) -> np.ndarray:
    """`x` with its rows repeated from the start until there are `rows` of them."""
    return x if len(x) == rows else x[np.arange(rows) % len(x)]
