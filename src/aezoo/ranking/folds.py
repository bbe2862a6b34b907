"""An estimate from cross-validation, whose folds share training rows.

It estimates the method's expected score at the folds' training size (Bates, Hastie and Tibshirani
2021). Treating the rows as independent is right for a stable learner. For an unstable one the
variance is up to twice as great, since one row moves another's score while that row moves its own.
The folds cannot show that covariance, so the rows' variance is inflated by factors that were set by
simulation: see tools/fold_simulation.py.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aezoo.metrics.score import Score
from aezoo.ranking.statistics import Estimate, Folds, aligned

_INFLATION_OF_ONE_REPEAT = 1.45
_COVARIANCE_SLOPE, _MOST_COVARIANCE = 0.3, 0.4
"""The rows' covariance, which repeats do not average away, as a share of one repeat's variance."""
_EXPLAINED = 1.4
"""Folds or seeds may vary this many times as much as independent rows would make them."""


@dataclass(frozen=True)
class Fold:
    """One metric of one fit."""

    score: Score
    size: int
    """Its number of test rows, which is its weight."""
    positions: np.ndarray
    """In the whole data, of the rows that the score has an influence for, and perhaps more."""
    groups: np.ndarray | None = None

    def of_rows(self, rows: np.ndarray) -> "Fold":
        groups = None if self.groups is None else self.groups[rows]
        return Fold(self.score.of_rows(rows), len(rows), self.positions[rows], groups)

    def units(self, rows: int) -> np.ndarray:
        """What each of the leading rows is resampled with: itself, or its group's first row."""
        if self.groups is None:
            return self.positions[:rows]
        _, first, which = np.unique(self.groups[:rows], return_index=True, return_inverse=True)
        return self.positions[first][which]


def cross_validated(repeats: Sequence[Sequence[Fold]], *, subsampled: bool = False) -> Estimate:
    """From each repeat's folds. `subsampled` says that each fit got only some rows or labels.

    A repeat's score is the mean of its folds' scores, weighted by their sizes.
    """
    values = np.array([_mean(folds) for folds in repeats])
    mean, count = float(values.mean()), len(repeats)
    scores = [fold.score for folds in repeats for fold in folds]
    per_repeat = len(scores) / count
    if any(score.influence is None for score in scores):
        return _corrected_resampled(mean, [score.value for score in scores], per_repeat)
    units, rows = aligned([_influence(folds) for folds in repeats])
    shared, pairs = rows.mean(axis=0), len(units) * max(len(units) - 1, 1)
    of_rows = float(shared @ shared) / pairs
    of_one_repeat = float(np.sum(rows**2)) / (count * pairs)
    interaction = float(np.sum((rows - shared) ** 2)) / (max(count - 1, 1) * pairs)
    inflation = _INFLATION_OF_ONE_REPEAT
    if count > 1 and of_one_repeat:
        # A new partition replaces one in K of a row's training rows, so this measures instability.
        instability = per_repeat * interaction / of_one_repeat
        covariance = min(_COVARIANCE_SLOPE * instability, _MOST_COVARIANCE) * of_one_repeat
        inflation = 1 + covariance / max(of_rows, of_one_repeat / count)

    # Whole fits may differ by more than their rows explain: between folds, or between seeds.
    deviations = _deviations(repeats)
    by_fold = sum(deviation**2 for deviation in deviations.values())
    excess = max(by_fold - _EXPLAINED * of_one_repeat / count, 0)
    variance, freedom = inflation * of_rows + excess, len(scores) - count
    # The excess is chance as a rule, and counts for little (Satterthwaite) unless it is expected.
    rough = (by_fold if subsampled else excess) ** 2 / variance if variance else 0.0
    by_seed = (float(values.var(ddof=1)) - _EXPLAINED * interaction) / count if count > 1 else 0.0
    if by_seed > excess:
        excess, rough, freedom = by_seed, by_seed, count - 1
    least = min(scores, key=lambda score: score.grain)
    return Estimate(
        mean,
        freedom,
        excess,
        rough,
        influence=shared,
        limits=least.limits,
        grain=least.grain,
        folds=Folds(units, inflation, count, deviations, max(by_seed, 0)),
    )


def _mean(folds: Sequence[Fold]) -> float:
    return sum(fold.size * fold.score.value for fold in folds) / sum(fold.size for fold in folds)


def _deviations(repeats: Sequence[Sequence[Fold]]) -> dict[int, float]:
    """Of each fold from its repeat. The squares sum to the variance that independent folds give."""
    found: dict[int, float] = defaultdict(float)
    for folds in repeats:
        mean, total = _mean(folds), sum(fold.size for fold in folds)
        for fold in folds:
            weight = math.sqrt(fold.size / (total * max(len(folds) - 1, 1))) / len(repeats)
            found[hash(fold.positions.tobytes())] += weight * (fold.score.value - mean)
    return found


def _influence(folds: Sequence[Fold]) -> tuple[np.ndarray, np.ndarray]:
    """The rows or groups of one repeat, and the influence of each on its score."""
    mean, total = _mean(folds), sum(fold.size for fold in folds)
    members, shares = [], []
    for fold in folds:
        rows = np.asarray(fold.score.influence) + (fold.score.value - mean)
        members.append(fold.units(len(rows)))
        shares.append(rows * (fold.size / (total * len(rows))))
    units, which = np.unique(np.concatenate(members), return_inverse=True)
    return units, len(units) * np.bincount(which, np.concatenate(shares))


def _corrected_resampled(mean: float, values: Sequence[float], folds: float) -> Estimate:
    """Nadeau and Bengio's (2003) variance, (1 / fits + test rows / training rows) s²."""
    spread = float(np.var(values, ddof=1)) if len(set(values)) > 1 else 0.0
    variance = (1 / len(values) + 1 / max(folds - 1, 1)) * spread
    return Estimate(mean, len(values) - 1, variance, variance)
