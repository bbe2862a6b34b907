"""`--episodes`: a series' verdicts, gathered into one line for each alarm."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from aezoo.data.rows import Rows
from aezoo.errors import AezooError, counted
from aezoo.model.abilities import Watcher
from aezoo.pipeline import Fitted
from aezoo.pipeline.answers import Predictor
from aezoo.pipeline.calibration import USUAL_RATE, rows_needed
from aezoo.pipeline.watching import blame
from aezoo.progress import log
from aezoo.series import Series, Windows

_RATE = 0.01
"""Lower than the usual rate, since a log has many rows and somebody reads each alarm."""
_MOST_QUIET = 16
"""Steps. An alarm that lets up for no longer than this is still the same alarm."""
_MOST_DOUBT = 64
"""Steps. So is one whose rows are rejected for this long without a high score of their own."""


@runtime_checkable
class Locator(Protocol):
    """A `SeriesDetector` that can tell a fault from the steps that share a window with it."""

    def own_scores(self, series: Series) -> np.ndarray:
        """(steps,) in the unit of `step_scores`, but high only where a fault itself is."""


def alarm_rate(fitted: Fitted) -> float:
    """The false-reject rate of alarms, where the user names none."""
    few = fitted.calibration and len(fitted.calibration.labels) < rows_needed(_RATE)
    return USUAL_RATE if few else _RATE


def alarm_rows(x: Windows, rejected: np.ndarray, most_quiet: int = _MOST_QUIET) -> list[np.ndarray]:
    """Each alarm's rows, in time order: all from its first rejected row to its last."""
    order = np.argsort(x.steps, kind="stable")
    places = np.flatnonzero(rejected[order])
    steps = x.steps[order[places]]
    apart = (np.diff(steps) > most_quiet + 1) | (np.diff(x.series.stretch[steps]) != 0)
    runs = np.split(places, np.flatnonzero(apart) + 1)
    return [order[run[0] : run[-1] + 1] for run in runs if len(run)]


def narrowed(fitted: Fitted, x: Windows, rejected: np.ndarray, rate: float) -> np.ndarray:
    """(n,) the `rejected` rows, less those that only share a window with a fault.

    A row stays if its own score passes the threshold, or is half of the highest in its alarm. So
    every alarm keeps some rows, and a weak onset is not lost beside a great peak.
    """
    detector, kept = fitted.chain.series_detector, np.zeros(len(x), bool)
    if x.live or not (isinstance(detector, Locator) and fitted.calibration and rejected.any()):
        return rejected
    own, [threshold] = (
        x.of_rows(detector.own_scores(x.series)),
        fitted.calibration.thresholds(rate, 1),
    )
    for rows in alarm_rows(x, rejected):
        kept[rows] = own[rows] >= min(threshold, own[rows][rejected[rows]].max() / 2)
    for rows in alarm_rows(x, kept & rejected, _MOST_DOUBT):
        kept[rows] = True
    return kept & rejected


def verdicts(
    fitted: Fitted, chunks: Iterable[Rows], rate: float
) -> tuple[Rows, np.ndarray, np.ndarray]:
    """All the rows of a series that comes in `chunks`, their scores, and which are in alarms."""
    predictor, steps, scores, rejected = Predictor(fitted, rate), [], [], []
    for chunk in chunks:
        found = predictor(chunk)
        own = found.anomaly_scores
        scores.append(fitted.chain.novelty(chunk.x) if own is None else own)
        steps.append(chunk.x.steps)
        rejected.append(found.rejected)
    x = replace(chunk.x, steps=np.concatenate(steps))
    rows = Rows(x, x, preparation=fitted.preparation, source=chunk.source)
    return rows, np.concatenate(scores), narrowed(fitted, x, np.concatenate(rejected), rate)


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
