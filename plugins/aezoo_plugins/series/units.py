"""Errors of unlike judges and channels in one unit: their spread on held-out blocks of time."""

from typing import NamedTuple

import numpy as np

from aezoo_plugins.series.signals import Signal

_LEAST_ALONE, _LEAST_AMONG_SEVERAL, _LEAST_IF_CONSTANT = 1e-3, 0.09, 0.25
"""Spreads, in a channel's deviations. With less, the smoothest channel would drown the others."""
_MOST_RAISED = 1.25
_FENCE, _MOST_FAULTS = 6, 5


class Units(NamedTuple):
    """(channels,) each."""

    median: np.ndarray
    spread: np.ndarray

    def excess(self, errors: np.ndarray) -> np.ndarray:
        """max(0, error - median) / spread, of (channels, steps) `errors`."""
        return np.maximum(errors - self.median[:, None], 0) / self.spread[:, None]


class Ruler:
    """Finds the units of errors on one training signal."""

    def __init__(self, signal: Signal) -> None:
        self._seen = ~signal.series.missing.T
        pairs = zip(signal.values, self._seen, strict=True)
        counts = np.array([len(np.unique(values[seen])) for values, seen in pairs])
        least = _LEAST_AMONG_SEVERAL if len(counts) > 1 else _LEAST_ALONE
        self._least = np.where(counts > 1, least, _LEAST_IF_CONSTANT)
        # A switch may be thrown too seldom to show in the 95th percentile.
        self._high = np.where(counts == 2, 1, 0.95)
        # Many switches, such as a category's, weigh as much together as one sensor.
        self._dilution = np.where(counts <= 2, np.sqrt(max(np.sum(counts == 2), 1)), 1)

    def units(
        self, errors: np.ndarray, steps: np.ndarray, weight: float, least: np.ndarray
    ) -> Units:
        """From held-out (channels, steps) `errors`, at the `steps` of this mask that have values.

        The spread is the distance from the median to the 95th percentile, or the standard deviation
        if that is more. So a channel that is given to bursts counts for less. It is then divided
        by the judge's `weight`, and raised to the (channels,) `least`.
        """
        found = []
        for own, seen, high in zip(errors, self._seen & steps, self._high, strict=True):
            own = own[seen] if seen.any() else np.zeros(1)
            median, top = np.quantile(own, [0.5, high])
            found.append((median, max(top - median, own.std())))
        medians, spreads = np.array(found).T
        spreads = self._dilution * np.maximum(spreads, self._least) / weight
        return Units(medians, np.maximum(spreads, least))


class HeldOutScores:
    """The scores that set the thresholds, gathered from one kind of error after another.

    A step's own errors help to set the units, which flatters it. So it is scored in the units of
    the other folds. That adds at most a quarter, or an anomaly in training would silence alarms.
    """

    def __init__(self, signal: Signal, fold: np.ndarray) -> None:
        self._ruler, self._fold = Ruler(signal), fold
        self._own_squares, self._other_squares = np.zeros((2, len(fold)))
        self.units: list[Units] = []

    def add(self, errors: np.ndarray, weight: float, least: np.ndarray) -> None:
        """Take in held-out (channels, steps) `errors`, and note their `Ruler.units`."""
        self.units.append(units := self._ruler.units(errors, self._fold >= 0, weight, least))
        self._own_squares += np.sum(units.excess(errors) ** 2, axis=0)
        for own in self._fold == np.unique(self._fold)[:, None]:
            others = self._ruler.units(errors, ~own, weight, least)
            self._other_squares[own] += np.sum(others.excess(errors[:, own]) ** 2, axis=0)

    def scores(self) -> np.ndarray:
        squares = np.minimum(self._other_squares, _MOST_RAISED**2 * self._own_squares)
        return np.sqrt(squares / len(self.units))


def in_faults(scores: np.ndarray) -> np.ndarray:
    """(steps,) which held-out `scores` are a fault's, and so would raise the thresholds too far.

    A fault is a run above the upper quartile, whose peak exceeds that by six interquartile ranges.
    More than five such runs are the bursts that the series is given to, and none is then a fault.
    Nor is a run at either end, where few windows cover a step and any series may score high.
    """
    lower, upper = np.quantile(scores, [0.25, 0.75])
    runs = np.cumsum(np.diff(scores > upper, prepend=False))
    faults = np.setdiff1d(runs[scores > upper + _FENCE * (upper - lower)], runs[[0, -1]])
    return np.isin(runs, faults) & (len(faults) <= _MOST_FAULTS)
