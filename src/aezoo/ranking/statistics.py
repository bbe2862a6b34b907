"""Confidence intervals, paired tests and ranks that count both the test rows and the seeds.

A method is fitted R times with different seeds, and each fit is scored on the same n test rows.
Rows and seeds are treated as crossed random effects, so the variance of the mean score is

    V = V_rows + V_seeds

`Estimate.of` estimates the two parts, and `Estimate.interval` gives the interval. `difference`
tests two methods against each other, and `beats` all the pairs on a board. `aezoo.ranking.folds`
makes the same `Estimate` from cross-validation.

Whatever is marked "Ours" has no source. It was chosen by simulation, to keep the coverage near 95%
with two or three repeats: see tools/figures/ranking_simulation.py, and docs/statistics.md.

References:
    Bonett and Price (2012). Adjusted Wald confidence interval for a difference of binomial
        proportions based on paired data. Journal of Educational and Behavioral Statistics 37.
    Brown, Cai and DasGupta (2001). Interval estimation for a binomial proportion. Statistical
        Science 16.
    Holm (1979). A simple sequentially rejective multiple test procedure. Scandinavian Journal of
        Statistics 6.
    Kish (1965). Survey Sampling. Wiley.
    Satterthwaite (1946). An approximate distribution of estimates of variance components.
        Biometrics Bulletin 2.
    Searle, Casella and McCulloch (1992). Variance Components. Wiley.
    Welch (1947). The generalization of "Student's" problem when several different population
        variances are involved. Biometrika 34.
    Wilson (1927). Probable inference, the law of succession, and statistical inference. Journal of
        the American Statistical Association 22.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaincinv, stdtr, stdtrit

from aezoo.metrics import RATE, UNBOUNDED, Score

ALPHA = 0.05

# Ours: a few repeats can agree by chance, so at least this share of the seed-by-row interaction is
# given only the repeats' degrees of freedom. The share is larger for the far tails that Holm's
# correction reaches. At zero, three repeats split one board in ten of six equal models.
_INTERACTION_SHARE, _INTERACTION_SHARE_UNDER_HOLM = 1 / 3, 2 / 3


@dataclass(frozen=True)
class Folds:
    """What an estimate from cross-validation needs in order to be paired with another."""

    units: np.ndarray
    """The position in the data of the row, or group of rows, that each influence belongs to."""
    inflation: float
    """The factor on V_rows that allows for the folds' sharing training rows."""
    repeats: int
    deviations: Mapping[int, float]
    """Each fold's scaled deviation from its repeat's score, by a hash of the fold's rows."""
    variance_by_seed: float
    """The part of V_seeds that lies between repeats, which pairing by fold cannot cancel."""


@dataclass(frozen=True)
class Estimate:
    """The mean of one metric of one configuration over its repeats, and that mean's variance.

    Attributes:
        mean: The mean score.
        freedom: The degrees of freedom of V_seeds, which are R - 1 without folds.
        seed_variance: V_seeds.
        rough_variance: How much of V is estimated with only `freedom` degrees of freedom.
        interaction_variance: How much of V_rows is the seed-by-row interaction.
        influence: Of each test row or group of rows, averaged over the repeats. It gives V_rows.
        limits: As in `Score`.
        grain: As in `Score`. It is not zero for a rate, or for a metric that acts like one.
        folds: Only for an estimate from cross-validation.

    >>> right = Estimate.of([Score.mean([1] * 60 + [0] * 40)])
    >>> [round(end, 3) for end in right.interval]  # Wilson's
    [0.502, 0.691]
    """

    mean: float
    freedom: int
    seed_variance: float
    rough_variance: float = 0.0
    interaction_variance: float = 0.0
    influence: np.ndarray | None = None
    limits: tuple[float, float] = UNBOUNDED
    grain: float = 0.0
    folds: Folds | None = None

    @classmethod
    def of(cls, scores: Sequence[Score], groups: np.ndarray | None = None) -> "Estimate":
        """From each repeat's score on the same test rows, which may come in `groups`.

        These are the ANOVA estimators for two crossed random effects (Searle and others, 1992),
        applied to the influences. Let s² be the sample variance of the R scores, u[r, i] the
        influence of row i on score r, and u[i] its mean over the repeats. Then

            V_rows      = sum u[i]² / (n (n - 1))
            interaction = sum (u[r, i] - u[i])² / ((R - 1) (n - 1) n)
            V_seeds     = max(s² - interaction, 0) / R

        Equally good fits still differ on a finite test set. That is the interaction, and it is
        taken from s² because V_rows holds it already. Without influences, V = V_seeds = s² / R.
        """
        values, repeats = [score.value for score in scores], len(scores)
        between = sample_variance(values)
        mean = math.fsum(values) / repeats if between else values[0]
        influences = (score.by_group(groups).influence for score in scores)
        known = [one for one in influences if one is not None]
        if len(known) < repeats or len(set(map(len, known))) > 1:
            variance = between / repeats
            return cls(mean, repeats - 1, variance, variance, limits=scores[0].limits)
        rows = np.stack(known)
        influence, n = rows.mean(axis=0), rows.shape[1]
        interaction = float(np.sum((rows - influence) ** 2)) / max((repeats - 1) * (n - 1) * n, 1)
        seeds = max(0.0, between - interaction)
        # Ours: with very few repeats, variance that the interaction could explain may still be the
        # seeds', so at least 2 / R of s² gets only their degrees of freedom.
        rough = max(seeds, 2 * between / max(repeats, 2))
        variances = seeds / repeats, rough / repeats, interaction / repeats
        finest = min(scores, key=lambda score: score.grain)
        return cls(mean, repeats - 1, *variances, influence, finest.limits, finest.grain)

    def repeat_variance(self, interaction_share: float = _INTERACTION_SHARE) -> float:
        """The part of V that is given only the repeats' degrees of freedom."""
        return max(self.rough_variance, interaction_share * self.interaction_variance)

    @property
    def inflation(self) -> float:
        return self.folds.inflation if self.folds else 1.0

    @property
    def is_rate(self) -> bool:
        return self.limits == RATE

    def fields(self) -> dict[str, float]:
        """As JSON has it: the mean, with low and high where there is an interval."""
        return {"mean": self.mean} | dict(zip(("low", "high"), self.interval or (), strict=False))

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval: a score interval, or without influences Student's, mean ± t √V."""
        if self.influence is None:
            if not self.freedom:
                return None
            margin = _t_quantile(self.freedom) * math.sqrt(self.seed_variance)
            return max(self.mean - margin, self.limits[0]), min(self.mean + margin, self.limits[1])
        low, high = (self._score_bound(self.influence, side) for side in (-1, 1))
        return min(low, self.mean), max(high, self.mean)

    def _score_bound(self, influence: np.ndarray, side: int) -> float:
        """The furthest value below (`side` -1) or above (+1) the mean that a score test accepts.

        A score test uses the variance at the hypothesised value, not at the estimate. At a distance
        d from the mean, we take that to be V + (slope d - d²) / n, with the d² for rates only. The
        slope is side m3 / m2, from the influences' third and second moments. The bound solves

            d² = t² V + z² (slope d - d²) / n

        For one run's rate p, V = p (1 - p) / n, m3 / m2 = 1 - 2 p, and t = z = 1.96, so this is
        Wilson's (1927) interval. Ours: its use for other metrics and for repeats, where t and z are
        Student's quantiles, and z credits the repeats with one more degree of freedom than t does.
        """
        grain = self.grain
        n: float = len(influence)
        squares = influence * influence
        m2 = float(squares.mean())
        slope = side * float(squares @ influence) / (n * m2) if m2 else 0.0
        if grain:
            # A rate is at least as skewed as a binomial, even if no row shows it.
            slope = max(slope, side * grain * (1 - 2 * self.mean))
        # A binomial's variance follows from its mean, so it costs no degrees of freedom.
        divisor, row_freedom = (n, math.inf) if grain else (max(n - 1, 1), max(n - 1, 1))
        variance = self.inflation * m2 / divisor + self.seed_variance

        rough = self.repeat_variance()
        z = _t_quantile(_freedom(variance, rough, self.freedom + 1, row_freedom))
        floored = variance
        if not variance and self.freedom and not self.folds:
            # Ours: repeats that are all perfect get the variance that one mistake would give them.
            floored = rough = (grain / (n * (self.freedom + 1))) ** 2
        t = _t_quantile(_freedom(floored, rough, self.freedom, row_freedom))
        if grain and 0 < self.mean < 1 and variance:
            # The effective sample size (Kish, 1965): the n at which a binomial would have the
            # variance V. So the seeds' variance, like the rows', grows as a rate leaves 0 or 1.
            n = min(n, grain * self.mean * (1 - self.mean) / variance)
        a, b = 1 + (z**2 / n if grain else 0), z**2 * slope / n
        distance = (b + math.sqrt(b * b + 4 * a * (floored * t**2))) / (2 * a)

        limit = self.limits[side > 0]
        to_limit = side * (limit - self.mean)
        if grain and variance and to_limit > 0:
            # Wilson's interval covers too seldom after a handful of mistakes. Brown and others
            # (2001) use Poisson's one-sided bound there. Ours: the count is the one that V implies.
            mistakes = to_limit**2 / variance
            fewest = float(gammaincinv(mistakes, ALPHA))
            distance = max(distance, to_limit * (1 - fewest / mistakes))
        return limit if distance >= to_limit else self.mean + side * distance


@dataclass(frozen=True)
class Difference:
    mean: float
    interval: tuple[float, float] | None
    p_value: float | None


def difference(a: Estimate, b: Estimate) -> Difference:
    """`a` less `b`, by a t-test that is paired on their test rows and unpaired on their seeds."""
    if a.interval is None or b.interval is None:
        return Difference(a.mean - b.mean, None, None)
    pairs = _Pairs([a, b])
    gap, freedom = float(pairs.gap[0, 1]), pairs.freedom(pooled=False)
    margin = _t_quantile(freedom[0, 1]) * math.sqrt(pairs.variance[0, 1])
    low, high = a.limits
    interval = max(gap - margin, low - high), min(gap + margin, high - low)
    return Difference(gap, interval, float(pairs.p_values(freedom)[0, 1]))


def beats(estimates: Sequence[Estimate], higher_is_better: bool) -> np.ndarray:
    """(k, k): whether method i is significantly better than method j.

    Ours: a pair must pass two tests at 5%. One is `difference`'s. The other is Holm-corrected over
    all the pairs, and pools the two methods' repeats, since equal methods vary equally with the
    seed. Unpooled, three repeats have tails so long that 0.78 would share a rank with 0.98.
    """
    pairs = _Pairs(estimates)
    upper = np.triu_indices(len(estimates), 1)
    differ = np.zeros(pairs.gap.shape, bool)
    differ[upper] = holm(pairs.p_values(pairs.freedom(pooled=True))[upper]) < ALPHA
    differ &= pairs.p_values(pairs.freedom(pooled=False)) < ALPHA
    return (differ | differ.T) & (pairs.gap > 0 if higher_is_better else pairs.gap < 0)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's (1979) step-down adjustment, which SciPy does not have.

    With the m values in rising order, the i-th becomes the greatest (m - j + 1) p[j] for j <= i.
    """
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


class _Pairs:
    """The difference between every two estimates a and b, and its variance, as (k, k) arrays.

        V = c (sum (u_a[i] - u_b[i])² + grain_a² + grain_b²) / (n (n - 1)) + V_seeds_a + V_seeds_b

    The sum is the paired bootstrap's. The grains add one disagreement in each direction, so that
    a few rows which all agree do not give a variance of zero. Bonett and Price (2012) do that to
    both the estimate and its variance, and we only to the variance. Without folds, c is 1. With
    them, it is the mean of the two inflations, and the seeds' terms are paired by fold.
    """

    def __init__(self, estimates: Sequence[Estimate]) -> None:
        self._estimates = estimates
        means = np.array([one.mean for one in estimates])
        self.gap = means[:, None] - means
        self.variance = of_seeds = _pair_sums([one.seed_variance for one in estimates])
        self._row_freedom = math.inf
        self._uncancelled = np.ones_like(of_seeds)
        """The share of the seeds' variance that is left after pairing by fold."""
        if (rows := _paired_influences(estimates)) is not None:
            n = rows.shape[1]
            squares = _squared_distances(rows) + _pair_sums([one.grain**2 for one in estimates])
            inflations = _pair_sums([one.inflation for one in estimates])
            of_rows = squares * inflations / (2 * n * max(n - 1, 1))
            if len(folds := [one.folds for one in estimates if one.folds]) == len(estimates):
                paired = _paired_by_fold(folds, of_rows)
                self._uncancelled = np.minimum(_ratio(paired, of_seeds, 1), 1)
            self.variance = of_rows + self._uncancelled * of_seeds
            self._row_freedom = n - 1

    def freedom(self, *, pooled: bool) -> np.ndarray:
        """The degrees of freedom of `variance`.

        Let each side's repeats give the variance v with f degrees of freedom. Together they have
        f_a + f_b when pooled, and otherwise (v_a + v_b)² / (v_a² / f_a + v_b² / f_b) (Welch, 1947).
        """
        share = _INTERACTION_SHARE_UNDER_HOLM if pooled else _INTERACTION_SHARE
        v = np.array([one.repeat_variance(share) for one in self._estimates])
        f = np.array([one.freedom for one in self._estimates])
        of_repeats = _pair_sums(f)
        if not pooled:
            of_repeats = _ratio(_pair_sums(v) ** 2, _pair_sums(v**2 / np.maximum(f, 1)))
            if not any(one.folds for one in self._estimates):
                # Ours: Welch's test rejects too often with three repeats, and min(f_a, f_b) is
                # conservative, so this takes the geometric mean of the two counts.
                fewer = np.minimum.outer(f, f)
                between = np.minimum(of_repeats, np.sqrt(of_repeats * fewer))
                of_repeats = np.where(fewer > 0, between, of_repeats)
        rough = self._uncancelled * _pair_sums(v)
        return _freedom(self.variance, rough, of_repeats, self._row_freedom)

    def p_values(self, freedom: np.ndarray) -> np.ndarray:
        """Two-sided, for t = gap / √variance."""
        t = _ratio(np.abs(self.gap), np.sqrt(self.variance), np.inf)
        return np.where(self.gap == 0, 1.0, 2 * stdtr(freedom, -t))


def _paired_influences(estimates: Sequence[Estimate]) -> np.ndarray | None:
    """(k, n), with zeros for an estimate that has none. None if there are no rows to pair."""
    known = [(one.folds, one.influence) for one in estimates if one.influence is not None]
    if placed := [(folds.units, influence) for folds, influence in known if folds]:
        found = aligned(placed)[1]
    elif len({len(influence) for _, influence in known}) == 1:
        found = np.stack([influence for _, influence in known])
    else:
        return None
    rows = np.zeros((len(estimates), found.shape[1]))
    rows[[one.influence is not None for one in estimates]] = found
    return rows


def _paired_by_fold(folds: Sequence[Folds], of_rows: np.ndarray) -> np.ndarray:
    """(k, k) the variance that whole fits add to a difference. Ours.

    It is the variance of the differences fold by fold, in which a fold that is hard for both
    methods cancels, less the rows' share of that. It is at least the variance between seeds.
    """
    keys = dict.fromkeys(key for one in folds for key in one.deviations)
    deviations = np.array([[one.deviations.get(key, 0.0) for key in keys] for one in folds])
    repeats = np.array([one.repeats for one in folds])
    excess = _squared_distances(deviations) - of_rows / np.maximum.outer(repeats, repeats)
    return np.maximum(excess, _pair_sums([one.variance_by_seed for one in folds]))


def aligned(parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """From several (units, influences): all the units, and each one's influence in each part.

    A unit that a part lacks gets zero. An influence is n times a derivative, so it is rescaled.
    """
    everything = np.unique(np.concatenate([units for units, _ in parts]))
    rows = np.zeros((len(parts), len(everything)))
    for row, (units, influence) in zip(rows, parts, strict=True):
        row[np.searchsorted(everything, units)] = influence * (len(everything) / len(units))
    return everything, rows


def sample_variance(values: Sequence[float]) -> float:
    """s², which is exactly zero for one value or for equal ones."""
    return float(np.var(values, ddof=1)) if len(set(values)) > 1 else 0.0


def _freedom(
    variance: np.ndarray | float,
    repeat_variance: np.ndarray | float,
    repeat_freedom: np.ndarray | float,
    row_freedom: float,
) -> np.ndarray:
    """The degrees of freedom of a variance that is estimated partly from repeats, partly from rows.

    If the repeats give the share w of it with f degrees of freedom, and the rows have g,
    Satterthwaite (1946) has 1 / freedom = w² / f + (1 - w)² / g. That trusts w too much when it is
    itself estimated from two or three repeats. Ours is more cautious:

        1 / freedom = p / f + (1 - p) / g,    where p = w ^ (f / (f + 1))
    """
    share = np.minimum(_ratio(repeat_variance, variance), 1)
    share = np.where(share > 0, share ** (repeat_freedom / (repeat_freedom + 1)), 0)
    inverse = _ratio(share, repeat_freedom) + (1 - share) / max(row_freedom, 1)
    return 1 / np.maximum(inverse, 1e-9)


def _t_quantile(freedom: np.ndarray | float) -> float:
    """Student's, for a two-sided test at `ALPHA`."""
    return float(stdtrit(float(freedom), 1 - ALPHA / 2))


def _pair_sums(values: Sequence[float] | np.ndarray) -> np.ndarray:
    return np.add.outer(values, values)


def _squared_distances(rows: np.ndarray) -> np.ndarray:
    products = rows @ rows.T
    return np.maximum(_pair_sums(np.diag(products)) - 2 * products, 0)


def _ratio(
    top: np.ndarray | float, bottom: np.ndarray | float, otherwise: float = 0.0
) -> np.ndarray:
    """`top` / `bottom`, or `otherwise` where `bottom` is not positive."""
    out = np.full(np.broadcast(top, bottom).shape, otherwise, float)
    return np.divide(top, bottom, out=out, where=np.asarray(bottom) > 0)
