"""`--episodes`: a series' verdicts, gathered into one line for each alarm."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from aezoo.data.rows import Rows
from aezoo.errors import AezooError, counted
from aezoo.model.abilities import Watcher
from aezoo.pipeline import Fitted
from aezoo.pipeline.answers import Predictor
from aezoo.pipeline.calibration import USUAL_RATE, rows_needed
from aezoo.pipeline.watching import blame
from aezoo.progress import log

_RATE = 0.01
"""Lower than the usual rate, since a log has many rows and somebody reads each alarm."""


def alarm_rate(fitted: Fitted) -> float:
    """The false-reject rate of alarms, where the user names none."""
    few = fitted.calibration and len(fitted.calibration.labels) < rows_needed(_RATE)
    return USUAL_RATE if few else _RATE


def verdicts(
    fitted: Fitted, chunks: Iterable[Rows], rate: float
) -> tuple[Rows, np.ndarray, np.ndarray]:
    """All the rows of a series that comes in `chunks`, their scores, and which are rejected."""
    predictor, steps, scores, rejected = Predictor(fitted, rate), [], [], []
    for chunk in chunks:
        found = predictor(chunk)
        own = found.anomaly_scores
        scores.append(fitted.chain.novelty(chunk.x) if own is None else own)
        steps.append(chunk.x.steps)
        rejected.append(found.rejected)
    x = replace(chunk.x, steps=np.concatenate(steps))
    rows = Rows(x, x, preparation=fitted.preparation, source=chunk.source)
    return rows, np.concatenate(scores), np.concatenate(rejected)


def episodes_of(
    kind: Watcher, fitted: Fitted, chunks: Iterable[Rows], rate: float | None
) -> dict[str, Any]:
    """The columns of `predict --episodes`."""
    rate = alarm_rate(fitted) if rate is None else rate
    rows, scores, rejected = verdicts(fitted, chunks, rate)
    found = kind.episodes(rows, scores, rejected, blame(fitted, rows.x, rejected))
    alarms = counted(len(found["start"]), "alarm")
    log.info("%s in %s rows, at a false-reject rate of %g", alarms, f"{len(rows):,}", rate)
    return found


def refuse_by_row(**options: object) -> None:
    """Refuse options that add a column for each row, where there is a line for each alarm."""
    if name := next((name for name, value in options.items() if value), None):
        raise AezooError(
            f"--episodes gives a line for each alarm, so leave out --{name.replace('_', '-')}."
        )
