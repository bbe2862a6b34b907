"""Running a file in onnxruntime, to see that it gives the model's answers on every made-up row."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import onnxruntime

from aezoo.data import stream
from aezoo.model.exporting.interface import Interface
from aezoo.model.exporting.outputs import outputs
from aezoo.model.rows import Chunk, prepared
from aezoo.pipeline import Fitted
from aezoo.pipeline.calibration import Rejection

Answers = dict[str, np.ndarray]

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

    def disagreement(self, session: onnxruntime.InferenceSession) -> str | None:
        """A phrase for the first output that differs on a row by more than rounding explains."""
        names = [output.name for output in session.get_outputs()]
        data = stream(self.interface.made_up(np.random.default_rng(0)), self.fitted.preparation)
        for chunk in prepared(self.fitted, data, name_gaps=False):
            feeds = zip(self.interface.inputs, self.interface.feeds(chunk.samples), strict=True)
            found = dict(zip(names, session.run(names, dict(feeds)), strict=True))
            if fault := next(self._faults(chunk, found), None):
                return fault
        return None

    def _faults(self, chunk: Chunk, found: Answers) -> Iterator[str]:
        expected = outputs(
            self.fitted, self.rejection, self.interface.restored, chunk.x, chunk.gaps
        )
        for name, wanted in expected.items():
            if found[name].shape != wanted.shape:
                yield f'"{name}" has the shape {found[name].shape} in place of {wanted.shape}'
        if (best := expected.pop("prediction", None)) is not None:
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

    def _sway(self, chunk: Chunk, rows: np.ndarray, name: str) -> np.ndarray:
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
