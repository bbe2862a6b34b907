"""How often a series is sampled, and laying its rows on steps that are that far apart."""

from datetime import timedelta
from typing import Self

import numpy as np
from pydantic import Field

from aezoo.data import limits
from aezoo.data.preparation import Stored
from aezoo.errors import AezooError
from aezoo.kinds.series.samples import SeriesSamples
from aezoo.kinds.series.times import DAY
from aezoo.series import Series

_MOST_SKIPPED = 10
"""Steps without a row. A longer pause is an outage, after which a new stretch starts."""
_ENOUGH_TICKS = 8
"""Fewer intervals say too little of a sampling rate."""
_SLACK = 1.2


class Clock(Stored):
    step: float = Field(gt=0)
    """The median interval from one time to the next."""
    quartiles: tuple[float, float]
    """Of those intervals. The middle half of new data's must reach between them."""
    rows_a_time: int = Field(default=1, ge=1)
    """More than one where times are rounded, as to the second in a log of ten rows a second."""
    in_seconds: bool = False
    day_first: bool | None = None

    @classmethod
    def of(cls, samples: SeriesSamples) -> Self:
        return cls.of_ticks(ticks(samples, samples.moments.values)).model_copy(
            update={name: getattr(samples.moments, name) for name in ("in_seconds", "day_first")}
        )

    @classmethod
    def of_ticks(cls, ticks: np.ndarray) -> Self:
        """From the intervals between consecutive rows."""
        moved = np.flatnonzero(ticks > 0)
        low, step, high = np.quantile(
            ticks[moved] if len(moved) else 1.0, [0.25, 0.5, 0.75], method="lower"
        )
        rows = np.median(np.diff(moved, prepend=-1, append=len(ticks)))
        return cls(step=step, quartiles=(low, high), rows_a_time=int(rows))

    @property
    def rate(self) -> str:
        """As in "a row every 0:05:00"."""
        step = self.step / self.rows_a_time
        if self.in_seconds and 60 <= step < 1e9:
            return f"a row every {timedelta(seconds=round(step))}"
        return f"a row every {step:g}{' s' * self.in_seconds}"

    def in_own_unit(self, samples: SeriesSamples) -> np.ndarray:
        """(n,) the times. Against dates, plain numbers are a spreadsheet's days, or seconds."""
        times = samples.moments
        if times.in_seconds == self.in_seconds:
            return times.values
        factor = DAY if self.in_seconds else 1 / DAY
        step = Clock.of(samples).step / self.step
        return times.values * (factor if abs(np.log(step * factor)) < abs(np.log(step)) else 1)

    def check(self, ticks: np.ndarray, origin: str) -> None:
        """Refuse intervals at another sampling rate: each window would span another time."""
        if len(ticks) < _ENOUGH_TICKS or not ticks.any():
            return
        new = Clock.of_ticks(ticks).model_copy(update={"in_seconds": self.in_seconds})
        ours, theirs = (np.array(each.quartiles) / each.rows_a_time for each in (self, new))
        if theirs[0] > _SLACK * ours[1] or ours[0] > _SLACK * theirs[1]:
            raise AezooError(
                f"{origin} has {new.rate}, and the model was fitted on {self.rate}. Resample the "
                "data to that rate, or fit a model at this one. If it holds several machines, fit "
                "with --group-column."
            )

    def strides(self, ticks: np.ndarray, same_values: np.ndarray) -> np.ndarray:
        """The steps from each row to the next: 0 to a copy of it, and -1 across an outage."""
        skipped = np.maximum(np.rint(np.minimum(ticks / self.step, 1e6)) - 1, 0) * self.rows_a_time
        strides = np.where(skipped > _MOST_SKIPPED, -1, skipped + 1).astype(int)
        return np.where((ticks == 0) & same_values & (self.rows_a_time == 1), 0, strides)

    def laid_out(self, samples: SeriesSamples, values: np.ndarray) -> tuple[Series, np.ndarray]:
        """The series of the rows' (n, channels) `values`, and the (n,) step that each falls on."""
        order, times = samples.order, self.in_own_unit(samples)
        intervals, same_machine = np.diff(times[order]), np.diff(samples.machines[order]) == 0
        tied, same = np.flatnonzero(intervals == 0), np.zeros(len(intervals), bool)
        same[tied] = are_equal(values[order[tied]], values[order[tied + 1]])
        strides = np.append(-1, np.where(same_machine, self.strides(intervals, same), -1))
        steps = np.cumsum(np.abs(strides)) - 1
        limits.check_size(samples.origin, int(steps[-1]) + 1, values.shape[1])
        spaced, own = np.full((steps[-1] + 1, values.shape[1]), np.nan, np.float32), steps.copy()
        own[order] = steps
        spaced[own] = values
        return Series.of(spaced, steps[strides < 0]), own


def ticks(samples: SeriesSamples, times: np.ndarray) -> np.ndarray:
    """The intervals between the `times` of each machine's consecutive rows."""
    order = samples.order
    return np.diff(times[order])[np.diff(samples.machines[order]) == 0]


def are_equal(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Whether rows are equal, in their gaps too."""
    return ((one == other) | (np.isnan(one) & np.isnan(other))).all(axis=-1)
