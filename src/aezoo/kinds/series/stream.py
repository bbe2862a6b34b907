"""Scores that look at no later row: for a whole file, or for rows as they arrive."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from aezoo.data.labels import folded
from aezoo.data.rows import Rows
from aezoo.errors import AezooError
from aezoo.kinds.series.clock import are_equal, ticks
from aezoo.kinds.series.samples import SeriesSamples, is_set_back
from aezoo.kinds.series.times import DAY
from aezoo.model.label_values import label_array
from aezoo.model.results import answers_for
from aezoo.pipeline import Fitted
from aezoo.pipeline.answers import Predictor
from aezoo.series import Series, Windows

if TYPE_CHECKING:
    import pandas as pd

    from aezoo.model import Model

_JUDGED_TICKS = 50
"""The sampling rate is judged on this many intervals, however small the pieces are."""


def live(fitted: Fitted) -> Fitted:
    """The same model with windows that end at their rows, and with the thresholds for those."""
    preparation: Any = fitted.preparation
    preparation.require_rows("--live")
    calibration = fitted.calibration
    if calibration and calibration.live_novelty is not None:
        calibration = replace(calibration, novelty=calibration.live_novelty)
    moved = preparation.model_copy(update={"live": True})
    return replace(fitted, preparation=moved, calibration=calibration)


class _Past(NamedTuple):
    """What a stream keeps of one machine."""

    values: np.ndarray
    """(steps, channels) the end of its last stretch, with NaN in the gaps."""
    time: float
    """Of its last row."""


class Stream:
    """What `Model.stream` returns. It keeps only as many rows as the next scores depend on."""

    def __init__(self, model: "Model", false_reject_rate: float | None) -> None:
        self._model, self._fitted = model, live(model.fitted)
        self._preparation = cast(Any, self._fitted.preparation)
        self._predictor = Predictor(self._fitted, false_reject_rate)
        detector = self._fitted.chain.series_detector
        self._memory = detector.memory() if detector else self._preparation.steps
        self._past: dict[str, _Past] = {}
        self._ticks, self._count = np.zeros(0), 0

    def predict(self, rows: Any) -> "pd.DataFrame":
        """The answers of `Model.predict(..., live=True)` on all rows so far, for the new `rows`.

        They are data as `Model.predict` takes it, or one row as a dict. After an error the stream
        is as it was.
        """
        rows = [rows] if isinstance(rows, Mapping) else rows
        preparation, clock = self._preparation, self._preparation.clock
        [samples] = map(preparation.settled, self._model.read(rows))
        samples = replace(samples, rows=samples.rows + self._count)
        values, gaps = preparation.channels(samples.readings)
        parts, starts, steps = [], [], np.zeros(len(samples), int)
        past, intervals, done = {}, [self._ticks], 0
        for machine in np.unique(samples.machines):
            own = samples.take(chosen := samples.machines == machine)
            name = folded(str([*own.carried.values()][-1][0])) if own.group_column else ""
            new, places = clock.laid_out(own, values[chosen])
            before, tick = self._before(self._past.get(name), own, _with_gaps(new)[0])
            parts.append(np.concatenate([before, _with_gaps(new)]))
            own_starts = np.append(0, new.starts[1:] + len(before))
            starts.append(done + own_starts)
            steps[chosen], done = done + len(before) + places, done + len(parts[-1])
            past[name] = _Past(
                self._tail(parts[-1][own_starts[-1] :]), clock.in_own_unit(own).max()
            )
            intervals += [np.array(tick), ticks(own, clock.in_own_unit(own))]
        recent = np.concatenate(intervals)[-_JUDGED_TICKS:]
        if len(recent) == _JUDGED_TICKS:
            clock.check(recent, "the stream")
        series = Series.of(np.concatenate(parts), np.concatenate(starts))
        x = Windows(series, steps, preparation.steps, live=True)
        found = self._predictor(Rows(x, x, gaps=gaps, source=samples))
        self._past, self._ticks, self._count = self._past | past, recent, self._count + len(samples)
        labels = label_array(self._fitted.label_values or self._fitted.classes)
        return answers_for(rows, [found.columns(None, labels)], None)

    def _before(
        self, past: _Past | None, new: SeriesSamples, first: np.ndarray
    ) -> tuple[np.ndarray, list[float]]:
        """The steps that lead up to a machine's `new` rows, and the interval up to the `first`."""
        clock, nothing = self._preparation.clock, np.zeros((0, len(first)), np.float32)
        if past is None:
            return nothing, []
        tick = clock.in_own_unit(new).min() - past.time if new.time_column else clock.step
        if clock.in_seconds and past.time < 1e8:  # times of day, which start again at midnight
            tick %= DAY
        if is_set_back(tick, clock.step, clock.in_seconds):
            tick = clock.step
        if tick < 0:
            raise AezooError(
                f"sample {new.names[new.order[0]]} is earlier than a row that the stream has had. "
                "Give it only new rows, or start another stream."
            )
        [stride] = clock.strides(np.array([tick]), are_equal(past.values[-1], first))
        if stride < 1:  # an outage, or a copy of the last row
            return (nothing if stride else past.values[:-1]), [tick]
        return np.pad(past.values, ((0, stride - 1), (0, 0)), constant_values=np.nan), [tick]

    def _tail(self, stretch: np.ndarray) -> np.ndarray:
        """Less the steps that no later score can reach. A gap at the cut keeps its last value."""
        if (dropped := (len(stretch) - 2) // self._memory - 1) < 1:
            return stretch
        tail = stretch[dropped * self._memory :].copy()
        tail[0] = Series.of(stretch).values[dropped * self._memory]
        return tail


def _with_gaps(series: Series) -> np.ndarray:
    return np.where(series.missing, np.nan, series.values)
