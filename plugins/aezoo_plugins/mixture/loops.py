"""Loops for NumPy and JAX alike."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

_State = TypeVar("_State")


def fold(start: Any, stop: Any, step: Callable[[Any, _State], _State], state: _State) -> _State:
    """`state = step(index, state)` for each index in a range, in Python if `state` is NumPy's.

    Otherwise it is a `while_loop`, since jax2onnx takes a `fori_loop` only with fixed bounds.
    """
    if isinstance(jax.tree.leaves(state)[0], np.ndarray):
        for index in range(start, stop):
            state = step(index, state)
        return state
    return jax.lax.while_loop(
        lambda now: now[0] < stop, lambda now: (now[0] + 1, step(*now)), (jnp.int32(start), state)
    )[1]


def map_over(function: Callable[..., Any], *arrays: Any) -> Any:
    """`function` of the arrays' entries along their first axis, one at a time, and stacked."""
    if isinstance(arrays[0], np.ndarray):
        return np.stack(list(map(function, *arrays)))
    return jax.lax.map(lambda entries: function(*entries), arrays)
