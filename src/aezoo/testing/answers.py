"""All that a model says of a batch, from one compiled call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from flax import nnx

from aezoo.recipes import Spec
from aezoo.testing.verdicts import CheckFailed, require

Answers = dict[str, np.ndarray]
"""By the name of the method."""

ROUNDING = 1e-3
"""Kernels differ by batch size, and so does their rounding, by up to this share of the output."""
CLASSWISE = ("class_scores", "class_probabilities", "class_novelty", "reconstruct_by_class")


class Answerer:
    """Models of equal structure share their compilations."""

    def __init__(self) -> None:
        # A list, since the structure of a faulty model may not be hashable.
        self._compiled: list[tuple[Any, Callable[..., Any]]] = []

    def __call__(self, model: Any, spec: Spec, x: np.ndarray) -> Answers:
        if not isinstance(model, nnx.Module):
            return _answers(model, spec, x.copy())
        graph, state = nnx.split(model)
        call = next((call for known, call in self._compiled if known == (graph, spec)), None)
        if call is None:
            call = jax.jit(lambda state, x: _answers(nnx.merge(graph, state, copy=True), spec, x))
            self._compiled.append(((graph, spec), call))
        return {method: np.asarray(output) for method, output in call(state, x).items()}


def _answers(model: Any, spec: Spec, x: Any) -> dict[str, Any]:
    n, found = len(x), {}
    if hasattr(model, "encode"):
        code = found["encode"] = model.encode(x)
        require(
            isinstance(code, jax.Array | np.ndarray) and code.ndim >= 2 and len(code) == n,
            f"`encode` gave {_shape(code)} for a batch of {n}. Return one array, ({n}, *code).",
        )
    if hasattr(model, "decode"):
        found["decode"] = model.decode(found.get("encode", x))
        require_shape("decode", found["decode"], (n, *spec.target_shape), "n, *spec.target_shape")
    for method in filter(partial(hasattr, model), CLASSWISE):
        found[method] = getattr(model, method)(x)
        drawn = spec.input_shape if method == "reconstruct_by_class" else ()
        words = "n, spec.classes, *spec.input_shape" if drawn else "n, spec.classes"
        require_shape(method, found[method], (n, spec.classes, *drawn), words)
    if hasattr(model, "anomaly_scores"):
        found["anomaly_scores"] = model.anomaly_scores(x)
        require_shape("anomaly_scores", found["anomaly_scores"], (n,), "n,")
    if hasattr(model, "anomaly_map") and len(spec.input_shape) == 3:
        grid = found["anomaly_map"] = model.anomaly_map(x)
        require(
            getattr(grid, "ndim", 0) == 3 and len(grid) == n,
            f"`anomaly_map` gave {_shape(grid)}. Return ({n}, rows, columns).",
        )
    return found


def require_shape(method: str, output: Any, shape: tuple[int, ...], words: str) -> None:
    if getattr(output, "shape", None) != shape:
        raise CheckFailed(f"`{method}` gave {_shape(output)}. Return ({words}), here {shape}.")


def _shape(output: Any) -> str:
    return f"shape {output.shape}" if hasattr(output, "shape") else f"a {type(output).__name__}"


def first_difference(ours: Answers, theirs: Answers, tolerance: float = 0.0) -> str | None:
    """The first name whose arrays differ by more than this share of their largest value."""
    for name in {**ours, **theirs}:
        if name not in ours or name not in theirs or ours[name].shape != theirs[name].shape:
            return name
        one, other = ours[name].astype(float), theirs[name].astype(float)
        room = tolerance * np.abs(one[np.isfinite(one)]).max(initial=0)
        if not np.allclose(one, other, rtol=0, atol=room, equal_nan=True):
            return name
    return None
