"""Exporting a model: what its file computes, the check of that file, and the steps in turn.

One function, `outputs`, is made of `predict`'s own code. Traced by JAX, it becomes the graph. Run
on NumPy's arrays, it gives the answers that the file must match in onnxruntime before it is saved.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnx_ir as ir
import onnxruntime

from aezoo.data import Samples
from aezoo.data.rows import Rows
from aezoo.errors import AezooError
from aezoo.export.assembly import assembled, converted
from aezoo.export.graph import OUTPUTS, Interface
from aezoo.files import replacing
from aezoo.pipeline import Chain, Fitted
from aezoo.pipeline.answers import (
    answers,
    gives_probabilities,
    predicted_classes,
    prepared,
    rejection_of,
)
from aezoo.pipeline.calibration import Rejection
from aezoo.pipeline.chain import TracedStage
from aezoo.progress import log
from aezoo.settings import is_outside


def outputs(
    fitted: Fitted, rejection: Rejection | None, restored: Callable[[Any], Any], x: Any, gaps: Any
) -> dict[str, Any]:
    """Those that the model has, for the `x` and `gaps` of a `Rows`.

    A prediction is a position among the classes. `restored` gives prepared values their own units.
    """
    chain = fitted.chain
    given = answers(fitted, x, gaps, rejection, gives_probabilities(fitted))
    found = {
        "scores": given.scores,
        "probabilities": given.probabilities,
        "anomaly_score": given.anomaly_scores,
        "rejected": given.rejected,
    }
    if predicted_classes(fitted):
        found["prediction"] = given.best
    if chain.localises:
        found["anomaly_map"] = chain.anomaly_maps(x)
    if chain.encoders:
        found["code"] = chain.encode(x)
    if chain.decoder:
        found["reconstruction"] = restored(chain.reconstruct(x))
    return {name: found[name] for name in OUTPUTS if found.get(name) is not None}


Answers = dict[str, np.ndarray]
Reader = Callable[[Any], Iterable[Samples]]

_TOLERANCE = 1e-3
"""As a share of the range of an output."""
_HUGE = 100
"""A row with a prepared value past this does not count towards that range."""
_ROUNDING = 1e-5
"""The share of a number that float32 may lose on its way through a model."""
_NUDGES, _MOST_SWAYS = 4, 5
"""A few nudges see only part of how far rounding can move an output."""
_ERRORS_ONLY_RAISED = 4


def session_of(file: bytes) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY_RAISED
    return onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])


@dataclass(frozen=True)
class Check:
    """Compares a file with the model that it was made from. A model keeps no real rows."""

    fitted: Fitted
    rejection: Rejection | None
    interface: Interface
    read: Reader

    def disagreement(self, session: onnxruntime.InferenceSession) -> str | None:
        """A phrase for the first output that differs on a row by more than rounding explains."""
        names = [output.name for output in session.get_outputs()]
        data = self.read(self.interface.made_up(np.random.default_rng(0)))
        for chunk in prepared(self.fitted, data, name_gaps=False):
            feeds = zip(self.interface.inputs, self.interface.feeds(chunk.samples), strict=True)
            found = dict(zip(names, session.run(names, dict(feeds)), strict=True))
            if fault := next(self._faults(chunk, found), None):
                return fault
        return None

    def _faults(self, chunk: Rows, found: Answers) -> Iterator[str]:
        expected = outputs(
            self.fitted, self.rejection, self.interface.restored, chunk.x, chunk.gaps
        )
        for name, wanted in expected.items():
            if found[name].shape != wanted.shape:
                yield f'"{name}" has the shape {found[name].shape} in place of {wanted.shape}'
        if self.fitted.chain.faults:  # whose prediction is no score's, and is compared by itself
            positions = {name: i for i, name in enumerate(predicted_classes(self.fitted))}
            found["prediction"] = np.array([positions[name] for name in found["prediction"]])
        elif (best := expected.pop("prediction", None)) is not None:
            # The scores are compared, so where the file's own best class is another, two are tied.
            own_best = found["scores"].argmax(axis=1) if "scores" in found else best
            if (found["prediction"] != np.array(self.fitted.classes, object)[own_best]).any():
                yield '"prediction" is not the class with the best score'
            if "rejected" in found:  # which goes by the best class's threshold
                tied = own_best != best
                expected["rejected"] = np.where(tied, found["rejected"], expected["rejected"])
        huge = (np.abs(chunk.filled) > _HUGE).reshape(len(chunk.x), -1).any(axis=1)
        for name, wanted in expected.items():
            errors = excess(found[name], wanted, huge)
            rows = np.flatnonzero(errors)
            if len(rows) and (errors[rows] > _MOST_SWAYS * self._sway(chunk, rows, name)).any():
                yield f'"{name}" differs on {len(rows):,} of {len(errors):,} made-up samples'

    def _sway(self, chunk: Rows, rows: np.ndarray, name: str) -> np.ndarray:
        """(rows,) how far the model's own output moves when all its numbers are rounded otherwise.

        That is next to nothing, unless a row lies at a tie (on a threshold, say, or midway between
        two vectors of a codebook), or the output is a small difference of large numbers.
        """
        x, gaps = chunk.x[rows], None if chunk.gaps is None else chunk.gaps[rows]
        chain, rule = self.fitted.chain, self.rejection

        def output(nudged: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
            stages = {
                key: replace(stage, weights={k: nudged(v) for k, v in stage.weights.items()})
                for key, stage in chain.stages.items()
            }
            fitted = replace(self.fitted, chain=replace(chain, stages=stages, codes=None))
            own_rule = rule and replace(rule, thresholds=nudged(rule.thresholds))
            return outputs(fitted, own_rule, self.interface.restored, nudged(x), gaps)[name]

        plain = output(np.asarray)
        # Each way and its opposite, since one of the two tips a tie.
        nudges = (
            partial(_nudged, np.random.default_rng(seed), by)
            for seed in range(_NUDGES)
            for by in (_ROUNDING, -_ROUNDING)
        )
        return np.max([_distances(output(nudge), plain) for nudge in nudges], axis=0)


def _nudged(rng: np.random.Generator, by: float, array: np.ndarray) -> np.ndarray:
    """Whole numbers stay as they are: they are exact, and may be positions or categories."""
    if array.dtype.kind != "f":
        return array
    factors = 1 + by * rng.standard_normal(array.shape, np.float32)
    return np.where(array == array.round(), array, array * factors).astype(array.dtype)


def excess(found: np.ndarray, wanted: np.ndarray, huge: np.ndarray) -> np.ndarray:
    """(rows,) by how much each row of an output is further off than it may be; 0 if it is not.

    A `huge` row is judged by its own size, so that it does not loosen the check on the rest.
    """
    errors = _distances(found, wanted)
    if wanted.dtype.kind != "f":
        return np.maximum(errors - (wanted.dtype == np.uint8), 0)
    answered = np.isfinite(wanted).reshape(len(wanted), -1).all(axis=1)  # or `predict` would stop
    usual = wanted[answered & ~huge]
    allowed = _TOLERANCE * (np.ptp(usual) if usual.size else 0)
    allowed += np.where(huge, _TOLERANCE, _ROUNDING) * _distances(np.nan_to_num(wanted), 0)
    return np.where(answered, np.maximum(errors - allowed, 0), 0)


def _distances(a: np.ndarray, b: np.ndarray | float) -> np.ndarray:
    """(rows,) the largest difference within each row, which is infinite if one is NaN."""
    with np.errstate(invalid="ignore"):
        apart = np.abs(a.astype(float) - b).reshape(len(a), -1)
    return np.where(np.isnan(apart), np.inf, apart).max(axis=1, initial=0)


_BLOCK, _BLOCK_WITH_GAPS, _BLOCK_VALUES = 16, 1, 2**16
"""The rows that the file answers at once. One row takes as long as a block, so they are few."""
_MOST_BYTES = 2**31 - 2**25
"""Protobuf's limit on a whole file, less room for the graph."""


def export(
    fitted: Fitted, interface: Interface, read: Reader, path: Path, false_reject_rate: float | None
) -> None:
    """See `Model.export`. `read` is the model's own, for the made-up data."""
    for name, stage in fitted.chain.stages.items():
        if is_outside(stage.recipe):
            raise AezooError(
                f'cannot export {fitted.combination}: "{name}" is a model of another library, '
                "and only those written in JAX can be converted."
            )
    stages = fitted.chain.stages.values()
    _refuse_past_the_limit(fitted, (array for each in stages for array in each.weights.values()))
    rejection = None if false_reject_rate is None else rejection_of(fitted, false_reject_rate)
    whole = _graph(fitted, rejection, interface, gaps=False)
    with_gaps = (
        _graph(fitted, rejection, interface, gaps=True) if fitted.chain.marginalises else None
    )
    with _refusing(fitted, "its ONNX graph does not run"):
        model = assembled(interface, predicted_classes(fitted), whole, with_gaps)
        model.producer_version = version("aezoo")
        facts = _metadata(fitted, false_reject_rate) | interface.metadata
        model.metadata_props.update({key: json.dumps(value) for key, value in facts.items()})
        # A graph may hold more than the model's arrays, such as a product of two of them.
        constants = (value for graph in model.graphs() for value in graph.initializers.values())
        _refuse_past_the_limit(fitted, (value.const_value for value in constants))
        file = ir.to_proto(model).SerializeToString()
        fault = Check(fitted, rejection, interface, read).disagreement(session_of(file))
    if fault:
        raise AezooError(f"cannot export {fitted.combination}: in onnxruntime, {fault}.")
    with replacing(path) as scratch:
        scratch.write_bytes(file)
    names = ", ".join(output.name for output in model.graph.outputs)
    log.info("The file gives %s, and agrees with the model.", names)


def _graph(
    fitted: Fitted, rejection: Rejection | None, interface: Interface, *, gaps: bool
) -> dict[str, ir.Value]:
    """The outputs for one block of rows: whole ones, or for a chain that marginalises, any."""
    traced = replace(fitted, chain=fitted.chain.traceable(gaps=gaps))

    def of_block(samples: Any) -> dict[str, Any]:
        filled, marks = interface.prepared(samples)
        x = traced.chain.model_input(filled, marks if gaps else None)
        return outputs(traced, rejection, interface.restored, x, marks)

    dtype, shape = interface.sample
    size = np.clip(_BLOCK_VALUES // math.prod(shape), 1, _BLOCK_WITH_GAPS if gaps else _BLOCK)
    with _refusing(fitted, "it cannot be converted to ONNX"):
        try:
            return converted(of_block, jax.ShapeDtypeStruct((int(size), *shape), dtype))
        except Exception:
            _refuse_the_stage_at_fault(fitted, traced.chain, gaps)
            raise


def _refuse_the_stage_at_fault(fitted: Fitted, traced: Chain, gaps: bool) -> None:
    """Convert, one by one, the methods that `traced` was asked for."""
    for name, stage in traced.stages.items():
        assert isinstance(stage, TracedStage)
        for (method, _), x in stage.rows.items():
            alone = partial(fitted.chain.traceable(gaps=gaps).stages[name].apply, method)
            with _refusing(fitted, f'{method} of "{name}" cannot be converted to ONNX'):
                converted(alone, jax.ShapeDtypeStruct(x.shape, x.dtype))


def _refuse_past_the_limit(fitted: Fitted, arrays: Iterable[Any]) -> None:
    if (size := sum(array.nbytes for array in arrays)) > _MOST_BYTES:
        raise AezooError(
            f"cannot export {fitted.combination}: its arrays take {size / 2**30:.2f} GB, and an "
            "ONNX file holds less than 2 GB. Fit a smaller model, or use this one through aezoo."
        )


def _metadata(fitted: Fitted, false_reject_rate: float | None) -> dict[str, Any]:
    return {
        "combination": fitted.combination,
        "classes": predicted_classes(fitted),
        "balanced": fitted.balanced,
        "false_reject_rate": false_reject_rate,
    }


@contextmanager
def _refusing(fitted: Fitted, fault: str) -> Iterator[None]:
    """A plugin's code and the converter may raise anything."""
    try:
        yield
    except (AezooError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise AezooError(f"cannot export {fitted.combination}: {fault}. {cause}") from error
