"""From steps to windows and back.

A gap holds the last value before it, and has a *slack*: how far off that value may be. A window's
error is discounted by its slack, so a gap raises no alarm, and what is seen around it still can.
Gaps as short as those that are usual in training have no slack, since the judges have learned them.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from aezoo import Series

LONGEST_HOLD = 32
"""Past so many steps of a gap, and before a stretch's first value, nothing is known."""
_MOST_SLACK = 3.0
_USUAL_SHARE, _LONGEST_USUAL = 0.97, 8
_LEAST_CHANGE = 0.05
"""As a share of a channel's usual change from step to step, this is as good as none."""
_EMPTY = 1e30


class Scaling(NamedTuple):
    """(channels,) each."""

    mean: np.ndarray
    deviation: np.ndarray
    """0 for a channel that was constant, and vast for one that was empty."""
    change: np.ndarray
    """The mean distance from one value to the next, in deviations."""
    hold: np.ndarray
    """Nearly every step is at most so many steps after a value."""

    @classmethod
    def of(cls, series: Series) -> Self:
        found = []
        for values, missing in zip(series.values.T, series.missing.T, strict=True):
            seen = values[~missing].astype(float)
            if len(seen) and np.ptp(seen):
                change = np.abs(np.diff(seen)).mean() / seen.std()
                found.append((seen.mean(), seen.std(), change, _usual_hold(missing)))
            else:
                found.append((seen[0], 0, 0, 0) if len(seen) else (0, _EMPTY, 0, 0))
        return cls(*np.array(found, np.float32).T)


def _usual_hold(missing: np.ndarray) -> float:
    """Of one channel's (steps,) gaps. Long ones do not count, or they would seem a stuck sensor."""
    steps = np.arange(len(missing))
    age = steps - np.maximum.accumulate(np.where(missing, 0, steps))
    return np.quantile(age[age <= _LONGEST_USUAL], _USUAL_SHARE, method="lower")


@dataclass(frozen=True, eq=False)
class Signal:
    """A series in standard deviations, from which windows are cut. Arrays are (channels, steps)."""

    series: Series
    scaling: Scaling

    @cached_property
    def _age(self) -> np.ndarray:
        """The steps since the latest value, or more than `LONGEST_HOLD` if there was none."""
        steps = np.arange(len(self.series))
        age = steps - np.maximum.accumulate(np.where(self.series.missing.T, -1, steps), axis=1)
        return np.where(age > self.series.since_start, LONGEST_HOLD + 1, age)

    @property
    def _overdue(self) -> np.ndarray:
        """The steps by which a gap has outlasted the usual ones."""
        return np.maximum(self._age - self.scaling.hold[:, None], 0)

    @cached_property
    def values(self) -> np.ndarray:
        mean, deviation, *_ = (each[:, None] for each in self.scaling)
        offsets = np.subtract(self.series.values.T, mean, dtype=float, order="C")
        # A constant channel has no unit of its own, so any move at all is one unit or more.
        moved = np.sign(offsets) * np.maximum(np.abs(offsets), 1)
        scaled = np.divide(offsets, deviation, out=moved, where=deviation > 0)
        return np.where(self._age > LONGEST_HOLD, 0, scaled)

    @cached_property
    def _changes(self) -> np.ndarray:
        """How far each value is from the one before; NaN if either is unknown."""
        known = (self._age == 0) & (np.roll(self._age, 1, axis=1) <= LONGEST_HOLD)
        changes = np.abs(self.values - np.roll(self.values, 1, axis=1))
        return np.where(known & (self.series.since_start > 0), changes, np.nan)

    def roughness(self) -> Series:
        """The logs of the changes, by which a sensor that sticks is as far out as a spike."""
        least = _LEAST_CHANGE * np.where(self.scaling.change > 0, self.scaling.change, 1)
        return Series.of(np.log(least + self._changes.T), self.series.starts)

    @cached_property
    def _sums(self) -> np.ndarray:
        return running_sums(self.values)

    @cached_property
    def _slack_sums(self) -> np.ndarray:
        """In a gap, a channel may go on at its usual pace, plus the pace that it last had."""
        last_seen = np.maximum(np.arange(len(self.series)) - self._age, 0)
        pace = np.nan_to_num(np.take_along_axis(self._changes, last_seen, axis=1))
        slack = np.minimum(self._overdue * (self.scaling.change[:, None] + pace), _MOST_SLACK)
        return running_sums(np.where(self._age > LONGEST_HOLD, _MOST_SLACK, slack))

    def windows(self, ends: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """(channels, windows, segments) the mean of each segment of the windows with these `ends`.

        `edges` are the (segments + 1,) bounds, from 0 to the window's length.
        """
        return np.diff(self._sums.take(self._bounds(ends, edges), axis=1)) / np.diff(edges)

    def slack(self, ends: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """How far each of `windows` may be off, for its gaps and its steps before the stretch."""
        bounds, widths = self._bounds(ends, edges), np.diff(edges)
        slack = _MOST_SLACK * (widths - np.diff(bounds))[None]
        if self.has_gaps:
            slack = slack + np.diff(self._slack_sums.take(bounds, axis=1))
        return slack / widths

    @cached_property
    def has_gaps(self) -> bool:
        return bool(self.series.missing.any())

    def fullest(self, ends: np.ndarray, length: int) -> np.ndarray:
        """(channels, windows) which windows to learn from: those with hardly more gaps than any."""
        gaps = (self._gap_sums[:, ends + 1] - self._gap_sums[:, ends + 1 - length]) / length
        return gaps <= np.quantile(gaps, 0.05, axis=1, keepdims=True) + 0.15

    @cached_property
    def _gap_sums(self) -> np.ndarray:
        return running_sums(self._overdue > 0)

    def _bounds(self, ends: np.ndarray, edges: np.ndarray) -> np.ndarray:
        firsts = ends - self.series.since_start[ends]
        return np.maximum(ends[:, None] + 1 - edges[-1] + edges, firsts[:, None])


def stride(length: int) -> int:
    """Between the windows that are scored: about an eighth of their length, and a power of two."""
    return 1 << max(length.bit_length() - 4, 0)


def scored_windows(series: Series, length: int, every: int) -> np.ndarray:
    """The last step of every so many whole windows in each stretch, and of its final one."""
    past = series.since_start - (length - 1)
    final = np.append(series.since_start[1:] == 0, True)
    return np.flatnonzero((past >= 0) & ((past % every == 0) | final))


class Errors(NamedTuple):
    """Of the `scored_windows` of a series."""

    length: int
    every: int
    whole: np.ndarray
    """(channels, windows)"""
    recent: np.ndarray
    """(channels, windows) of just their last steps, so that a live alarm ends with its cause."""
    echo: int = 0
    """For how many steps a forecast goes on reading a faulty value, and so erring."""

    def mean(self, series: Series) -> np.ndarray:
        """(channels, steps) the mean over the windows that cover each step; 0 if there are none."""
        ended, sums = self._ended(series), running_sums(self.whole)
        first, stop = ended[: len(series)], ended[self.length :]
        return (sums.take(stop, axis=1) - sums.take(first, axis=1)) / np.maximum(stop - first, 1)

    def least(self, series: Series) -> np.ndarray:
        """(channels, steps) the least of those, which is high only where the fault itself is."""
        # It is slow to import, and only alarms need it.
        from scipy.ndimage import maximum_filter1d, minimum_filter1d

        def least_ahead(errors: np.ndarray, steps: int) -> np.ndarray:
            return minimum_filter1d(errors, steps, mode="nearest", origin=-(steps // 2))

        ends, errors = scored_windows(series, self.length, self.every), self.whole
        if self.every > 1:
            # The window that just misses a fault may not be scored, but then its neighbour is.
            stretch, own = series.stretch[ends], np.arange(len(ends))
            before = np.maximum(own - 1, np.searchsorted(stretch, stretch))
            after = np.minimum(own + 1, np.searchsorted(stretch, stretch, "right") - 1)
            errors = np.minimum(errors, np.minimum(errors[:, before], errors[:, after]))
        at_ends = np.full((len(errors), len(series)), np.inf)
        at_ends[:, ends] = errors
        found = np.nan_to_num(least_ahead(at_ends, self.length), posinf=0)
        # An error that follows a greater one counts only so far as it outlasts that one's echo.
        greatest = maximum_filter1d(found, self.echo + 1, mode="nearest", origin=self.echo // 2)
        return np.where(found < greatest, least_ahead(found, self.echo + 1), found)

    def latest(self, series: Series) -> np.ndarray:
        """(channels, steps) the recent error of the latest window to have ended; 0 if none has."""
        if not self.recent.size:
            return np.zeros((len(self.recent), len(series)))
        past = series.since_start - (self.length - 1)
        latest = self._ended(series)[np.maximum(np.arange(len(series)) - past % self.every, 0)]
        return self.recent.take(latest, axis=1, mode="clip") * (past >= 0)

    def _ended(self, series: Series) -> np.ndarray:
        """(steps + length,) how many windows have ended before each step."""
        ends = scored_windows(series, self.length, self.every)
        return np.append(0, np.cumsum(np.bincount(ends, minlength=len(series) + self.length - 1)))


def running_sums(values: np.ndarray) -> np.ndarray:
    """(channels, n) -> (channels, n + 1): the sum of all that come before each place."""
    sums = np.zeros((len(values), values.shape[1] + 1))
    np.cumsum(values, axis=1, out=sums[:, 1:])
    return sums
