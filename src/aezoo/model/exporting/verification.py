"""Running a file in onnxruntime, to see that it gives the model's answers."""

from collections.abc import Iterator

import numpy as np
import onnxruntime

_TOLERANCE = 1e-3
"""As a share of the range of an output."""
_ROUNDING = 1e-5
"""As a share of its size, for an output that hardly varies."""
_MOST_TIPPED = 0.05
"""The share of rows that may differ, since rounding can tip a choice between two near equals."""
_ERRORS_ONLY_RAISED = 4


def answers_of(file: bytes, feeds: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The file's outputs, by name."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY_RAISED
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, feeds), strict=True))


def disagreements(found: dict[str, np.ndarray], expected: dict[str, np.ndarray]) -> Iterator[str]:
    """A phrase for each output that is not as expected."""
    for name, wanted in expected.items():
        if found[name].shape != wanted.shape:
            yield f'"{name}" has the shape {found[name].shape} in place of {wanted.shape}'
            continue
        differs = ~_agrees(found[name], wanted).reshape(len(wanted), -1).all(axis=1)
        if differs.mean() > _MOST_TIPPED:
            yield f'"{name}" differs on {differs.sum()} of {len(wanted)} made-up samples'


def _agrees(found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    if wanted.dtype == np.uint8:
        return np.abs(found.astype(int) - wanted) <= 1
    if wanted.dtype.kind != "f":
        return found == wanted
    finite = wanted[np.isfinite(wanted)]
    allowed = _TOLERANCE * np.ptp(finite) if finite.size else 0
    return np.isclose(found, wanted, rtol=_ROUNDING, atol=allowed, equal_nan=True)
