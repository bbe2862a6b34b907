"""Intervals, differences and ranks that count both the test rows and the repeats.

A score varies with the test rows drawn and with the seed. The first share of the variance is the
paired bootstrap's (see `aezoo.metrics.score`). The second is the spread of the repeats, less the
part of it that the rows already explain. `aezoo.ranking.folds` does the same for cross-validation.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaincinv, stdtr, stdtrit

from aezoo.metrics.score import RATE, UNBOUNDED, Score

ALPHA = 0.05

# A few repeats can agree by chance, so at least this share of their seed-by-row variance gets only
# their few degrees of freedom, and more of it in the far tails that Holm's correction reaches. Both
# were set by simulation: at zero, three repeats split one board in ten of six equal models.
_FLOOR, _FLOOR_UNDER_HOLM = 1 / 3, 2 / 3


@dataclass(frozen=True)
class Folds:
    """What an estimate from cross-validation needs in order to be paired with another."""

    units: np.ndarray
    """The position in the data that each influence belongs to."""
    inflation: float
    """The factor on the rows' variance, since folds share training rows."""
    repeats: int
    deviations: Mapping[int, float]
    """Of each fold's score, by a hash of its rows. Their squares sum to the variance by fold."""
    variance_by_seed: float
    """What is left of `seed_variance` if two methods rise and fall together from fold to fold."""


@dataclass(frozen=True)
class Estimate:
    """One metric of one configuration, over its repeats."""

    mean: float
    freedom: int
    """The degrees of freedom of `seed_variance`: one less than the repeats, without folds."""
    seed_variance: float
    """What the luck of whole fits adds to the variance of `mean`."""
    rough_variance: float = 0.0
    """How much of that variance is known only to those few degrees of freedom."""
    interaction_variance: float = 0.0
    """Seed by row: how far equally good fits differ on these rows, over the number of repeats."""
    influence: np.ndarray | None = None
    """Of each test row or group of rows, as a mean over the repeats. The rest is as in `Score`."""
    limits: tuple[float, float] = UNBOUNDED
    grain: float = 0.0
    folds: Folds | None = None

    @classmethod
    def of(cls, scores: Sequence[Score], groups: np.ndarray | None = None) -> "Estimate":
        """From each repeat's score on the same test rows, which may come in `groups`."""
        values, repeats = [score.value for score in scores], len(scores)
        spread = float(np.var(values, ddof=1)) if len(set(values)) > 1 else 0.0
        mean = math.fsum(values) / repeats if spread else values[0]
        influences = (score.by_group(groups).influence for score in scores)
        known = [one for one in influences if one is not None]
        if len(known) < repeats or len(set(map(len, known))) > 1:
            return cls(mean, repeats - 1, spread / repeats, spread / repeats)
        rows = np.stack(known)
        shared, n = rows.mean(axis=0), rows.shape[1]
        # Equally good fits still differ on a finite test set, and `shared` has counted that.
        interaction = float(np.sum((rows - shared) ** 2)) / max((repeats - 1) * (n - 1) * n, 1)
        seeds, least = max(0.0, spread - interaction), min(scores, key=lambda score: score.grain)
        # With very few repeats, a spread that the rows could explain may still be the seeds'.
        rough = max(seeds, 2 * spread / max(repeats, 2))
        variances = seeds / repeats, rough / repeats, interaction / repeats
        return cls(mean, repeats - 1, *variances, shared, least.limits, least.grain)

    def repeat_variance(self, floor: float = _FLOOR) -> float:
        """The part of the variance that has only the repeats' few degrees of freedom."""
        return max(self.rough_variance, floor * self.interaction_variance)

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
        """The 95% interval: Wilson's for one run's rate, Student's for repeats alone."""
        if self.influence is None:
            if not self.freedom:
                return None
            reach = _critical(self.freedom) * math.sqrt(self.seed_variance)
            return self.mean - reach, self.mean + reach
        low, high = (self._bound(self.influence, side) for side in (-1, 1))
        return min(low, self.mean), max(high, self.mean)

    def _bound(self, rows: np.ndarray, side: int) -> float:
        """The furthest value on one `side` that a score test would not reject."""
        grain = self.grain
        n: float = len(rows)
        squares = rows * rows
        spread = float(squares.mean())
        # Skewed rows vary more on one side of the mean. A rate does so even if no row shows it.
        slope = side * float(squares @ rows) / (n * spread) if spread else 0.0
        if grain:
            slope = max(slope, side * grain * (1 - 2 * self.mean))
        variance = self.inflation * spread / (n if grain else max(n - 1, 1)) + self.seed_variance
        rough, row_freedom = self.repeat_variance(), math.inf if grain else max(n - 1, 1)
        z2 = _critical(float(_freedom(variance, rough, self.freedom + 1, row_freedom))) ** 2
        margin = variance
        if not variance and self.freedom and not self.folds:
            # Perfect repeats say no more of the seeds than they would with one mistake among them.
            margin = rough = (grain / (n * (self.freedom + 1))) ** 2
        margin *= _critical(float(_freedom(margin, rough, self.freedom, row_freedom))) ** 2
        if grain and 0 < self.mean < 1 and variance:
            # Seeds, like rows, vary more as a rate leaves 0 or 1: they act as fewer rows would.
            n = min(n, grain * self.mean * (1 - self.mean) / variance)
        # reach² = t² variance + z² (slope reach - reach²) / n, with the last term for rates only.
        a, b = 1 + (z2 / n if grain else 0), z2 * slope / n
        reach = (b + math.sqrt(b * b + 4 * a * margin)) / (2 * a)
        room = side * (self.limits[side > 0] - self.mean)
        if grain and variance and room > 0:
            # After a handful of mistakes the score test is too bold; Poisson's bound is not.
            mistakes = room**2 / variance
            reach = max(reach, room * (1 - float(gammaincinv(mistakes, ALPHA)) / mistakes))
        return self.limits[side > 0] if reach >= room else self.mean + side * reach


@dataclass(frozen=True)
class Difference:
    mean: float
    interval: tuple[float, float] | None
    p_value: float | None


def difference(a: Estimate, b: Estimate) -> Difference:
    """`a` less `b`, paired on their shared test rows."""
    if a.interval is None or b.interval is None:
        return Difference(a.mean - b.mean, None, None)
    pairs = _Pairs([a, b])
    gap, freedom = float(pairs.gap[0, 1]), pairs.freedom(pooled=False)
    reach = _critical(freedom[0, 1]) * math.sqrt(pairs.variance[0, 1])
    low, high = a.limits
    interval = max(gap - reach, low - high), min(gap + reach, high - low)
    return Difference(gap, interval, float(pairs.p_values(freedom)[0, 1]))


def beats(estimates: Sequence[Estimate], higher_is_better: bool) -> np.ndarray:
    """(k, k): whether i is significantly better than j, Holm-corrected over all pairs."""
    pairs = _Pairs(estimates)
    upper = np.triu_indices(len(estimates), 1)
    # Equal models vary equally with the seed, so the corrected test may pool their repeats. Without
    # that, three repeats have tails so long that 0.78 would share a rank with 0.98.
    split = np.zeros(pairs.gap.shape, bool)
    split[upper] = holm(pairs.p_values(pairs.freedom(pooled=True))[upper]) < ALPHA
    split &= pairs.p_values(pairs.freedom(pooled=False)) < ALPHA
    return (split | split.T) & (pairs.gap > 0 if higher_is_better else pairs.gap < 0)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's step-down adjustment of a family of p-values, which SciPy does not have."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


class _Pairs:
    """The difference between every two estimates, and its variance, as (k, k) arrays."""

    def __init__(self, estimates: Sequence[Estimate]) -> None:
        means = np.array([one.mean for one in estimates])
        self.gap = means[:, None] - means
        seeds = np.array([one.seed_variance for one in estimates])
        self._estimates = estimates
        self._spare = np.array([one.freedom for one in estimates])
        self._row_freedom = math.inf
        self.variance = of_fits = seeds[:, None] + seeds
        self._unshared = np.ones_like(of_fits)
        if (rows := _paired_influences(estimates)) is not None:
            n, squares = rows.shape[1], _squared_distances(rows)
            # Bonett and Price's smoothing, one more disagreement each way: four rows prove nothing.
            grains = np.array([one.grain for one in estimates]) ** 2
            squares += grains[:, None] + grains
            inflations = np.array([one.inflation for one in estimates])
            of_rows = squares * (inflations[:, None] + inflations) / (2 * n * max(n - 1, 1))
            if len(folds := [one.folds for one in estimates if one.folds]) == len(estimates):
                self._unshared = np.minimum(_ratio(_paired_by_fold(folds, of_rows), of_fits, 1), 1)
            self.variance = of_rows + self._unshared * of_fits
            self._row_freedom = n - 1

    def freedom(self, *, pooled: bool) -> np.ndarray:
        """Degrees of freedom, with the two sets of repeats pooled (Student) or not (Welch)."""
        spare = self._spare[:, None] + self._spare
        floor = _FLOOR_UNDER_HOLM if pooled else _FLOOR
        own = np.array([one.repeat_variance(floor) for one in self._estimates])
        both = own[:, None] + own
        if not pooled:
            each = own**2 / np.maximum(self._spare, 1)
            spare = _ratio(both**2, each[:, None] + each)
            if not any(one.folds for one in self._estimates):
                # Without folds to show which side varies, Welch's count is too bold for three
                # repeats. This goes halfway to the lesser side's count, which is always safe.
                fewer = np.minimum.outer(self._spare, self._spare)
                spare = np.where(fewer > 0, np.minimum(spare, np.sqrt(spare * fewer)), spare)
        return _freedom(self.variance, self._unshared * both, spare, self._row_freedom)

    def p_values(self, freedom: np.ndarray) -> np.ndarray:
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
    """(k, k) what whole fits add to a difference. A fold that is hard for both cancels."""
    keys = dict.fromkeys(key for one in folds for key in one.deviations)
    deviations = np.array([[one.deviations.get(key, 0.0) for key in keys] for one in folds])
    repeats, by_seed = np.array([(one.repeats, one.variance_by_seed) for one in folds]).T
    excess = _squared_distances(deviations) - of_rows / np.maximum.outer(repeats, repeats)
    return np.maximum(excess, by_seed[:, None] + by_seed)


def _squared_distances(rows: np.ndarray) -> np.ndarray:
    products = rows @ rows.T
    own = np.diag(products)
    return np.maximum(own[:, None] + own - 2 * products, 0)


def aligned(parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """From several (units, influences): all the units, and each one's influence in each part."""
    everything = np.unique(np.concatenate([units for units, _ in parts]))
    rows = np.zeros((len(parts), len(everything)))
    for row, (units, influence) in zip(rows, parts, strict=True):
        row[np.searchsorted(everything, units)] = influence * (len(everything) / len(units))
    return everything, rows


def _freedom(
    variance: np.ndarray | float,
    repeat_variance: np.ndarray | float,
    repeat_freedom: np.ndarray | float,
    row_freedom: float,
) -> np.ndarray:
    """Degrees of freedom of a variance that is part repeats and part rows.

    Satterthwaite squares the repeats' share, which trusts two or three of them too much. Here its
    power is f / (f + 1) for f degrees of freedom: a square root for two repeats.
    """
    share = np.minimum(_ratio(repeat_variance, variance), 1)
    share = np.where(share > 0, share ** (repeat_freedom / (repeat_freedom + 1)), 0)
    inverse = _ratio(share, repeat_freedom) + (1 - share) / max(row_freedom, 1)
    return 1 / np.maximum(inverse, 1e-9)


def _critical(freedom: float) -> float:
    return float(stdtrit(freedom, 1 - ALPHA / 2))


def _ratio(
    top: np.ndarray | float, bottom: np.ndarray | float, otherwise: float = 0.0
) -> np.ndarray:
    out = np.full(np.broadcast(top, bottom).shape, otherwise, float)
    return np.divide(top, bottom, out=out, where=np.asarray(bottom) > 0)
