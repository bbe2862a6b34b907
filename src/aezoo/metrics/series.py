"""VUS-PR, which judges anomaly scores of rows in time order, as the TSB-AD benchmark computes it.

Paparrizos et al., 2022, Volume Under the Surface; Liu and Paparrizos, 2024, The Elephant in the
Room. `tools/release/check_vus_pr.py` compares both functions with that benchmark's own code.
"""

import numpy as np
from numpy.typing import ArrayLike

from aezoo.metrics import RATE, Score

_THRESHOLDS = 250
_ROWS_READ, _LAGS = 20_000, range(3, 401)
_PERIODS, _WITHOUT_PERIOD = range(6, 304), 125


def tolerance(first_column: ArrayLike) -> int:
    """The widest buffer for `vus_pr`: the period of a series' (n,) first column, gaps being NaN.

    It is the lag of the highest peak of the autocorrelation of the first 20,000 rows, among lags up
    to 400. If that is not from 6 to 303, or there is no peak, it is 125.

    >>> tolerance(np.arange(500) % 24), tolerance(np.arange(500))
    (24, 125)
    """
    values = np.asarray(first_column, float)[:_ROWS_READ]
    known = np.isfinite(values)
    centred = np.where(known, values - values[known].sum() / max(known.sum(), 1), 0)
    lags = np.array([lag for lag in _LAGS if lag < len(values)], int)
    covariance = np.array([centred[lag:] @ centred[:-lag] for lag in lags])
    peaks = 1 + np.flatnonzero(covariance[1:-1] > np.maximum(covariance[:-2], covariance[2:]))
    period = int(lags[peaks[covariance[peaks].argmax()]]) if len(peaks) else 0
    return period if period in _PERIODS else _WITHOUT_PERIOD


def vus_pr(
    anomalous: ArrayLike, scores: ArrayLike, tolerance: int, starts: ArrayLike = (0,)
) -> Score:
    """Average precision that gives some credit near an anomaly, averaged over how near.

    For a width w, each run of anomalous rows gets a buffer of w // 2 rows on either side. A normal
    row in one buffer, d rows from the run, is worth sqrt(1 - d / w), and a row in several is worth
    1. Runs whose buffers overlap are one event. Let a threshold flag N rows, among them A of the P
    anomalous ones and normal ones worth B in all. Then

        precision = (A + B) / N
        recall    = min(1, (A + B) / (P + B / 2)) * the share of events with a flagged row
        AP(w)     = sum over falling thresholds of precision * the rise in recall
        VUS-PR    = the mean of AP(w) for w = 0, 1, ..., tolerance

    The thresholds are the scores at 250 evenly spaced ranks. One row can decide whether a whole
    event is found, so the value is not smooth in the rows' weights, and it has no influences.

    Args:
        anomalous: (n,) booleans, in time order, of which at least one is true.
        scores: (n,) higher for stranger rows.
        tolerance: The greatest width, which the function of that name chooses.
        starts: The first row of each machine or unbroken stretch. No run or buffer spans two.

    >>> late = [0.0, 0.0, 0.0, 1.0, 0.0]
    >>> [round(vus_pr([0, 0, 1, 0, 0], late, width).value, 2) for width in (0, 4)]
    [0.2, 0.51]
    """
    anomalous, level = np.asarray(anomalous, bool), _levels(np.asarray(scores, float))
    if not anomalous.any():
        raise ValueError("VUS-PR needs at least one anomalous row.")
    rows, starts = np.arange(len(level)), np.asarray(starts)
    stretch = np.searchsorted(starts, rows, side="right") - 1
    # With stretches set further apart than any buffer is wide, none reaches the next.
    time = rows + (tolerance + 1) * stretch
    firsts = rows[anomalous][np.diff(time[anomalous], prepend=-np.inf) > 1]
    lasts = rows[anomalous][np.diff(time[anomalous], append=np.inf) > 1]
    to_last_run = time[firsts] - np.append(-np.inf, time[lasts[:-1]])
    earliest, latest = starts[stretch[firsts]], np.append(starts[1:], len(rows))[stretch[lasts]] - 1
    run_level = np.minimum.reduceat(np.where(anomalous, level, _THRESHOLDS), firsts)

    nearest, second = _two_nearest(time[~anomalous], time[firsts], time[lasts])
    near = nearest <= tolerance // 2
    nearest, second, near_level = nearest[near].astype(int), second[near], level[~anomalous][near]
    # At each level, the count of rows in one buffer, by their distance, and of rows in several.
    in_one, in_several = np.zeros((tolerance // 2 + 1, _THRESHOLDS)), np.zeros(_THRESHOLDS)
    flagged, hits, areas = _flagged(level), _flagged(level[anomalous]), []
    for reach in range(tolerance // 2 + 1):
        in_one[reach] = np.bincount(near_level[nearest == reach], minlength=_THRESHOLDS)
        shared = np.flatnonzero(second == reach)
        np.subtract.at(in_one, (nearest[shared], near_level[shared]), 1)
        np.add.at(in_several, near_level[shared], 1)
        for edge in np.maximum(firsts - reach, earliest), np.minimum(lasts + reach, latest):
            run_level = np.minimum(run_level, level[edge])
        events = np.minimum.reduceat(run_level, np.flatnonzero(to_last_run > 2 * reach))
        for width in range(2 * reach, min(2 * reach + 1, tolerance) + 1):
            worth = np.sqrt(1 - np.arange(reach + 1) / max(width, 1))
            credit = np.cumsum(worth @ in_one[: reach + 1] + in_several)
            recall = np.minimum(1, (hits + credit) / (hits[-1] + credit / 2))
            rise = np.diff(recall * _flagged(events) / len(events), prepend=0)
            areas.append(rise @ ((hits + credit) / flagged))
    return Score(min(float(np.mean(areas)), 1.0), limits=RATE)


def _levels(scores: np.ndarray) -> np.ndarray:
    """(n,) the first of the falling thresholds to flag each row."""
    ranks = np.linspace(0, len(scores) - 1, _THRESHOLDS).astype(int)
    return np.searchsorted(np.sort(-scores)[ranks], -scores)


def _flagged(levels: np.ndarray) -> np.ndarray:
    """(thresholds,) how many of these rows or events each threshold flags."""
    return np.cumsum(np.bincount(levels, minlength=_THRESHOLDS))


def _two_nearest(times: np.ndarray, firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
    """(2, n) the distances to the nearest run and the next nearest, from times that are in none."""
    following = np.searchsorted(firsts, times)
    lasts, firsts = np.append([-np.inf] * 2, lasts), np.append(firsts, [np.inf] * 2)
    behind = [times - lasts[following + offset] for offset in (0, 1)]
    ahead = [firsts[following + offset] - times for offset in (0, 1)]
    return np.sort([*behind, *ahead], axis=0)[:2]
