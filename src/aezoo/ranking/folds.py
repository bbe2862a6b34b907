"""An estimate from K-fold cross-validation, repeated R times.

It estimates the method's expected score when trained on as many rows as a fold is, and not the
score of one fitted model (Bates and others, 2021). Every row is tested once in each repeat, so
V_rows comes from the influences as in `aezoo.ranking.statistics`. That takes the rows' results to
be independent, which holds for a stable learner (Bayle and others, 2020). Otherwise they are
correlated, since each row trains the models that test the others, and no estimator of the variance
is unbiased for every learner (Bengio and Grandvalet, 2004). So the variance here is

    V = inflation V_rows + V_seeds

Both `inflation` and V_seeds are ours. Their constants were set by tools/figures/fold_simulation.py.

References:
    Bates, Hastie and Tibshirani (2021). Cross-validation: what does it estimate and how well does
        it do it? arXiv:2104.00673.
    Bayle, Bayle, Janson and Mackey (2020). Cross-validation confidence intervals for test error.
        NeurIPS.
    Bengio and Grandvalet (2004). No unbiased estimator of the variance of K-fold cross-validation.
        Journal of Machine Learning Research 5.
    Nadeau and Bengio (2003). Inference for the generalization error. Machine Learning 52.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aezoo.metrics import Score
from aezoo.ranking.statistics import Estimate, Folds, aligned, sample_variance

_INFLATION_OF_ONE_REPEAT = 1.45
_COVARIANCE_SLOPE, _MOST_COVARIANCE = 0.3, 0.4
_TOLERANCE = 1.4
"""Only variance beyond this many times what independent rows would give is put down to the fits."""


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
        """The resampling unit of each of the leading rows: itself, or its group's first row."""
        if self.groups is None:
            return self.positions[:rows]
        _, first, which = np.unique(self.groups[:rows], return_index=True, return_inverse=True)
        return self.positions[first][which]


def cross_validated(repeats: Sequence[Sequence[Fold]], *, subsampled: bool = False) -> Estimate:
    """From each repeat's folds. `subsampled` says that each fit got only some rows or labels.

    A repeat's score is the mean of its folds' scores, weighted by their sizes. With V_1 for the
    V_rows of a single repeat, and s² for the sample variance of the repeats' scores,

        V_seeds = max(variance between folds - 1.4 V_1 / R,  (s² - 1.4 interaction) / R,  0)
    """
    values = np.array([_mean(folds) for folds in repeats])
    mean, count = float(values.mean()), len(repeats)
    scores = [fold.score for folds in repeats for fold in folds]
    k = len(scores) / count
    if any(score.influence is None for score in scores):
        return _corrected_resampled(mean, scores, k)
    units, rows = aligned([_influence(folds) for folds in repeats])
    influence, pairs = rows.mean(axis=0), len(units) * max(len(units) - 1, 1)
    of_rows = float(influence @ influence) / pairs
    of_one_repeat = float(np.sum(rows**2)) / (count * pairs)
    interaction = float(np.sum((rows - influence) ** 2)) / (max(count - 1, 1) * pairs)

    # One repeat cannot show how stable the learner is, so it gets an unstable learner's factor.
    inflation = _INFLATION_OF_ONE_REPEAT
    if count > 1 and of_one_repeat:
        # A new partition replaces one in K of a row's training rows, so K times the interaction
        # measures instability. The rows' covariance is taken to grow with it, up to a limit.
        # Further repeats do not average that covariance away, so it is a share of V_1.
        instability = k * interaction / of_one_repeat
        covariance = min(_COVARIANCE_SLOPE * instability, _MOST_COVARIANCE) * of_one_repeat
        inflation = 1 + covariance / max(of_rows, of_one_repeat / count)

    deviations = _deviations(repeats)
    by_fold = sum(deviation**2 for deviation in deviations.values())
    of_seeds = max(by_fold - _TOLERANCE * of_one_repeat / count, 0)
    variance, freedom = inflation * of_rows + of_seeds, len(scores) - count
    # An excess between folds is mostly chance, so its share of V is squared, as Satterthwaite's is,
    # and costs few degrees of freedom. Subsampled fits are expected to differ, so all of it counts.
    rough = (by_fold if subsampled else of_seeds) ** 2 / variance if variance else 0.0
    by_seed = (float(values.var(ddof=1)) - _TOLERANCE * interaction) / count if count > 1 else 0.0
    if by_seed > of_seeds:
        of_seeds, rough, freedom = by_seed, by_seed, count - 1
    finest = min(scores, key=lambda score: score.grain)
    return Estimate(
        mean,
        freedom,
        of_seeds,
        rough,
        influence=influence,
        limits=finest.limits,
        grain=finest.grain,
        folds=Folds(units, inflation, count, deviations, max(by_seed, 0)),
    )


def _mean(folds: Sequence[Fold]) -> float:
    return sum(fold.size * fold.score.value for fold in folds) / sum(fold.size for fold in folds)


def _deviations(repeats: Sequence[Sequence[Fold]]) -> dict[int, float]:
    """Each fold's (score - its repeat's score) √(size / (rows (K - 1))) / R, by a hash of its rows.

    The squares sum to the variance between folds: that of the mean, were the folds independent.
    Folds with the same rows in several repeats are not, so their deviations are added first.
    """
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


def _corrected_resampled(mean: float, scores: Sequence[Score], k: float) -> Estimate:
    """For a metric without influences: the corrected resampled t of Nadeau and Bengio (2003).

    V = (1 / (R K) + test rows / training rows) s², where s² is the variance of all R K scores.
    """
    values = [score.value for score in scores]
    variance = (1 / len(values) + 1 / max(k - 1, 1)) * sample_variance(values)
    return Estimate(mean, len(values) - 1, variance, variance, limits=scores[0].limits)
