"""From prepared features to the coordinates that class models read. NaN passes through.

Without labels, the coordinates are the features themselves. With labels, they also include the
terms of a generalised additive model: a code for each category, a curve for each number, and a
surface for a few pairs of columns, as in GA²M (Lou and others 2013). The terms are fitted together
by logistic regression with a Gaussian prior, whose variance is learned for each term (MacKay 1992),
so that a column which says nothing gets a flat curve.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import expit

from aezoo import Spec, row_blocks
from aezoo_plugins.mixture.class_rows import mean_of_present

FAR = 1e9
"""Values are clipped here, so that their squares stay finite in float32."""

_COMMON_SHARE = 0.02
"""Without labels, a category that is rarer than this gets no coordinate."""
_ROWS_AT_ONCE = 256
"""NumPy evaluates the ramps for so many rows at a time, which bounds their memory."""
_KNOTS, _PAIR_KNOTS = 16, 8
_MOST_CURVES, _MOST_CODES_A_COLUMN, _MOST_PAIRS = 32, 3, 4
_WIDEST_CATEGORY, _MOST_CATEGORIES, _WIDEST_PAIR = 64, 384, 128
_NEWTON_STEPS = 7
_CATEGORY_DEVIATION = 0.5
"""The prior's standard deviation of a category's log odds, where a whole curve's is 1."""
_LEAST_WEIGHT = 0.02
"""No column is dropped outright, since it may tell apart the classes that are added later."""


class Ramps(NamedTuple):
    """Basis functions, each a product of two ramps clip(scale · x[feature] + shift, 0, 1).

    Sums of them are piecewise-linear curves of a number, codes of a category, and surfaces over a
    pair of columns. A ramp with scale 0 and shift 1 is the constant. Every array is (2, functions).
    """

    features: Any
    scales: Any
    shifts: Any

    def __call__(self, x: Any) -> Any:
        """(n, features) -> (n, functions)"""
        first, second = (
            (x[:, self.features[i]] * self.scales[i][None] + self.shifts[i][None]).clip(0, 1)
            for i in (0, 1)
        )
        return first * second


class Term(NamedTuple):
    """One coordinate: `ramps(x) @ values + offset`."""

    ramps: Ramps
    values: np.ndarray
    offset: float


class Encoding(NamedTuple):
    """Some features as they are, then a coordinate for each term. It takes NumPy and JAX alike."""

    plain: Any
    """The features that are copied."""
    one_hot: Any
    """For each of those, the category column that it is part of, or -1 for a number."""
    ramps: Ramps
    values: Any
    terms: Any
    """For each basis function, the term that it is part of, in rising order."""
    offsets: Any

    @classmethod
    def of(cls, spec: Spec, plain: np.ndarray, terms: Sequence[Term] = ()) -> "Encoding":
        none = np.zeros((2, 0), np.float32)
        parts = zip(Ramps(none, none, none), *(term.ramps for term in terms), strict=True)
        features, scales, shifts = (np.hstack(part).astype(np.float32) for part in parts)
        return cls(
            plain.astype(np.int32),
            category_of_features(spec)[plain],
            Ramps(features.astype(np.int32), scales, shifts),
            np.concatenate([[], *(term.values for term in terms)], dtype=np.float32),
            np.repeat(np.arange(len(terms), dtype=np.int32), [len(t.values) for t in terms]),
            np.array([term.offset for term in terms], np.float32),
        )

    def __call__(self, x: Any) -> Any:
        """(n, features) -> (n, plain + terms)"""
        xp, count = x.__array_namespace__(), len(self.offsets)
        if xp is np and count and len(x) > _ROWS_AT_ONCE:
            return np.concatenate([self(block) for block in row_blocks(x, _ROWS_AT_ONCE)])
        x = x.clip(-FAR, FAR)
        plain = x if len(self.plain) == x.shape[1] else xp.take(x, self.plain, axis=1)
        if not count:
            return plain
        weighted = self.ramps(x) * self.values[None]
        sums: Any
        if xp is np:
            sums = np.add.reduceat(weighted, np.searchsorted(self.terms, range(count)), axis=1)
        else:
            sums = jax.ops.segment_sum(weighted.T, self.terms, count, indices_are_sorted=True).T
        return xp.concat([plain, sums + self.offsets[None]], axis=1)


def category_of_features(spec: Spec) -> np.ndarray:
    """(features,) which category column each one-hot feature is part of; -1 for a number."""
    category = np.full(spec.features, -1, np.int32)
    for index, features in enumerate(spec.category_columns):
        category[features] = index
    return category


def label_free_encoding(x: np.ndarray, spec: Spec) -> Encoding:
    """Every number, and the one-hot features of each column's common categories."""
    kept = np.ones(spec.features, bool)
    for features in spec.category_columns:
        counts = np.nansum(x[:, features], axis=0)
        kept[features] = counts >= _COMMON_SHARE * counts.sum()
        kept[features.start + counts.argmax()] = True
    return Encoding.of(spec, np.flatnonzero(kept))


class Additive(NamedTuple):
    """The fitted additive model."""

    encoding: Encoding
    """Its coordinates: the numbers, the categories' codes, the pairs, the numbers' curves."""
    pairs: int
    curved: np.ndarray
    """Which of the numbers have a curve."""
    logits: np.ndarray
    """(n, outputs) of the rows that it was fitted on."""


class _Basis(NamedTuple):
    ramps: Ramps
    mixing: np.ndarray
    """(functions, coefficients). The coefficients are independent under the prior."""

    def design(self, x: np.ndarray) -> np.ndarray:
        return self.ramps(x) @ self.mixing


def fit_additive(x: np.ndarray, y: np.ndarray, spec: Spec, *, curves: bool) -> Additive:
    """`x` may have NaN. Without `curves`, only the categories' codes become coordinates."""
    numbers, categories = np.flatnonzero(category_of_features(spec) < 0), spec.category_columns
    targets = np.eye(y.max() + 1, dtype=np.float32)[y][:, int(y.max() == 1) :]
    if not curves and not categories:
        return Additive(Encoding.of(spec, numbers), 0, numbers[:0], targets)
    curved, joint = _columns_to_fit(x, y, numbers, categories)
    bases = [_category_basis(categories[index]) for index in joint]
    bases += [_curve_basis(x[:, feature], feature) for feature in numbers[curved]]
    values, logits = _logistic_regression(x, targets, bases)
    # Pairs are screened on coarse bins, against the residuals of the model without any.
    coarse = [basis for basis in bases[: len(joint)] if len(basis.mixing) <= 2 * _PAIR_KNOTS]
    coarse = coarse[:_MOST_CURVES] + [_hat_basis(x[:, each], each) for each in numbers[curved]]
    if pairs := _strongest_pairs(x, targets, logits, coarse) if curves else []:
        bases[len(joint) : len(joint)] = pairs
        values, logits = _logistic_regression(x, targets, bases)

    fitted = dict(zip(joint, values, strict=False))
    terms = []
    for index, features in enumerate(categories):
        own = fitted[index] if index in fitted else _lone_codes(x[:, features], targets, logits)
        count = min(_MOST_CODES_A_COLUMN, max(1, len(own) - 1), max(1, targets.shape[1] - 1))
        terms += _leading_terms(x, _category_ramps(features), own, count)
    if not curves:
        return Additive(Encoding.of(spec, numbers, terms), 0, numbers[:0], logits)
    for basis, own in zip(bases[len(joint) :], values[len(joint) :], strict=True):
        terms += _leading_terms(x, basis.ramps, own, 1)
    return Additive(Encoding.of(spec, numbers, terms), len(pairs), curved, logits)


def _columns_to_fit(
    x: np.ndarray, y: np.ndarray, numbers: np.ndarray, categories: list[slice]
) -> tuple[np.ndarray, list[int]]:
    """The numbers and categories to fit together. That takes cubic time, so the likeliest few."""
    widths = np.array([each.stop - each.start for each in categories], int)
    narrow = np.flatnonzero(widths <= _WIDEST_CATEGORY)
    if len(numbers) <= _MOST_CURVES and widths[narrow].sum() <= _MOST_CATEGORIES:
        return np.arange(len(numbers)), narrow.tolist()
    weights = relevance(np.nan_to_num(x), y)
    narrow = narrow[np.argsort([-weights[categories[each]].max() for each in narrow])]
    curved = np.sort(np.argsort(-weights[numbers], kind="stable")[:_MOST_CURVES])
    return curved, narrow[np.cumsum(widths[narrow]) <= _MOST_CATEGORIES].tolist()


def _ramps(features: np.ndarray, scales: np.ndarray, shifts: np.ndarray) -> Ramps:
    """Functions of a single column: the second ramp of each product is the constant 1."""
    constant = np.zeros(len(features)), np.ones(len(features))
    scales, shifts = np.stack([scales, constant[0]]), np.stack([shifts, constant[1]])
    return Ramps(np.stack([features] * 2), scales.astype(np.float32), shifts.astype(np.float32))


def _category_ramps(features: slice) -> Ramps:
    own = np.arange(features.start, features.stop)
    return _ramps(own, np.ones(len(own)), np.zeros(len(own)))


def _category_basis(features: slice) -> _Basis:
    mixing = _CATEGORY_DEVIATION * np.eye(features.stop - features.start, dtype=np.float32)
    return _Basis(_category_ramps(features), mixing)


def _number_ramps(values: np.ndarray, feature: int, count: int) -> Ramps:
    """The constant, then a ramp between each two neighbouring knots, which are at quantiles."""
    values = values[~np.isnan(values)]
    knots, levels = np.unique(values), (np.arange(count) + 0.5) / count
    if len(knots) > count:
        distinct, knots = knots, np.unique(np.quantile(values.astype(float), levels))
        if len(knots) <= count / 2:  # most rows share one value, and the others need knots too
            knots = np.union1d(knots, np.quantile(distinct.astype(float), levels))
    knots = knots[np.diff(knots, prepend=-np.inf) > 1e-5 * np.maximum(np.abs(knots), 1)]
    scales = 1 / np.diff(knots.astype(float))
    features = np.full(len(scales) + 1, feature)
    return _ramps(features, np.append(0, scales), np.append(1, -knots[:-1] * scales))


def _curve_basis(values: np.ndarray, feature: int) -> _Basis:
    """The prior is a random walk over the knots, plus a drift."""
    ramps = _number_ramps(values, feature, _KNOTS)
    steps = max(ramps.features.shape[1] - 1, 1)
    walk = np.eye(ramps.features.shape[1], steps, k=-1) / np.sqrt(steps)
    return _Basis(ramps, np.c_[walk, walk.sum(axis=1) / np.sqrt(steps)].astype(np.float32))


def _hat_basis(values: np.ndarray, feature: int) -> _Basis:
    """Bins with soft edges, which play the part of categories in a pair."""
    ramps = _number_ramps(values, feature, _PAIR_KNOTS)
    count = ramps.features.shape[1]
    hats = np.eye(count, dtype=np.float32) - np.eye(count, k=-1, dtype=np.float32)
    return _Basis(ramps, _CATEGORY_DEVIATION * hats)


def _strongest_pairs(
    x: np.ndarray, targets: np.ndarray, logits: np.ndarray, bases: list[_Basis]
) -> list[_Basis]:
    """The pairs of columns with the largest Bayes factors for an interaction.

    With g and h the gradient and curvature of the log likelihood in one cell of a pair's table,
    and v the prior's variance, the cell adds (v g² / (1 + v h) - log(1 + v h)) / 2 to the log.
    """
    sizes = [len(basis.mixing) for basis in bases]
    every = combinations(range(len(bases)), 2)
    if not (pairs := [(a, b) for a, b in every if sizes[a] * sizes[b] <= _WIDEST_PAIR]):
        return []
    bins = np.nan_to_num(np.hstack([basis.design(x) for basis in bases])) / _CATEGORY_DEVIATION
    chances, evidence = expit(logits), np.zeros((sum(sizes), sum(sizes)))
    for output in np.argsort(-targets.sum(axis=0))[:4]:
        p = chances[:, output, None]
        gradient = bins.T @ (bins * (targets[:, output, None] - p))
        curvature = (bins**2).T @ (bins**2 * p * (1 - p)) * _CATEGORY_DEVIATION**2
        evidence += (_CATEGORY_DEVIATION * gradient) ** 2 / (1 + curvature) - np.log1p(curvature)
    starts = np.cumsum([0, *sizes[:-1]])
    log_odds = np.add.reduceat(np.add.reduceat(evidence, starts), starts, axis=1) / 2
    best = sorted(pairs, key=lambda pair: -log_odds[pair])[:_MOST_PAIRS]
    return [
        _product(bases[a], bases[b]) for a, b in best if log_odds[a, b] > np.log(len(pairs) + 7)
    ]


def _product(first: _Basis, second: _Basis) -> _Basis:
    parts = (
        np.stack([np.repeat(a[0], len(b[0])), np.tile(b[0], len(a[0]))])
        for a, b in zip(first.ramps, second.ramps, strict=True)
    )
    return _Basis(Ramps(*parts), np.kron(first.mixing, second.mixing) / _CATEGORY_DEVIATION)


def _logistic_regression(
    x: np.ndarray, targets: np.ndarray, bases: list[_Basis]
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each basis's values (functions, outputs), and the logits, of one class against the rest."""
    design = np.hstack([*(basis.design(x) for basis in bases), np.zeros((len(x), 1), np.float32)])
    design = np.nan_to_num(design - mean_of_present(design), copy=False)
    design[:, -1] = 1
    term_of = np.repeat(np.arange(len(bases)), [basis.mixing.shape[1] for basis in bases])
    precisions = np.ones(len(bases))
    coefficients = np.zeros((design.shape[1], targets.shape[1]), np.float32)
    coefficients[-1] = np.log((targets.sum(axis=0) + 0.5) / ((1 - targets).sum(axis=0) + 0.5))
    for step in range(_NEWTON_STEPS):
        chances, ridge = expit(design @ coefficients), np.append(precisions[term_of], 1e-3)
        # One bound on the curvature serves every output, so that there is one matrix to invert.
        weighted = design * np.sqrt(np.max(chances * (1 - chances), axis=1, keepdims=True) + 1e-4)
        covariance = _ridged_inverse(weighted, ridge)
        coefficients += covariance @ (
            design.T @ (targets - chances) - ridge[:, None] * coefficients
        )
        if bases and 0 < step < _NEWTON_STEPS - 1:
            # MacKay's update: the number of well-determined coefficients, over their squares.
            determined = np.bincount(term_of, (1 - ridge * np.diag(covariance))[:-1].clip(0))
            squares = np.bincount(term_of, np.mean(coefficients[:-1] ** 2, axis=1))
            # Each term's variance is shrunk towards the pooled one, with a weight of two.
            pooled = (squares.sum() + 1) / (determined.sum() + 1)
            precisions = (determined + 2) / (squares + 2 * pooled)
    values = [basis.mixing @ coefficients[:-1][term_of == i] for i, basis in enumerate(bases)]
    return values, design @ coefficients


def _ridged_inverse(x: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """(xᵀx + diag(ridge))⁻¹. On few rows, Woodbury's identity saves a quarter of a whole fit."""
    if 2 * len(x) > len(ridge):
        return np.linalg.inv(x.T @ x + np.diag(ridge))
    scaled = x / ridge
    inverse = scaled.T @ (-np.linalg.inv(np.eye(len(x)) + scaled @ x.T) @ scaled)
    inverse[np.diag_indices_from(inverse)] += 1 / ridge
    return inverse


def _lone_codes(one_hot: np.ndarray, targets: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """(categories, outputs) for a column that was not fitted with the others: one Newton step.

    A code of many categories would learn each row's own label, so it is zero unless the column's
    residuals are clearly larger than chance.
    """
    one_hot, chances = np.nan_to_num(one_hot), expit(logits)
    gradient, curvature = one_hot.T @ (targets - chances), one_hot.T @ (chances * (1 - chances))
    excess = np.sum(gradient**2 - curvature)
    if excess <= 3 * np.sqrt(2 * np.sum(curvature**2)):
        return np.zeros_like(gradient)
    # The prior's variance is excess / Σ curvature², by the method of moments.
    return gradient / (curvature + np.sum(curvature**2) / excess)


def _leading_terms(x: np.ndarray, ramps: Ramps, values: np.ndarray, count: int) -> list[Term]:
    """A term has an effect on each class. These are the principal components of those effects."""
    effects = ramps(x) @ values
    mean = mean_of_present(effects)
    centred = np.nan_to_num(effects - mean)
    directions = np.linalg.eigh(centred.T @ centred)[1].T[::-1][:count]
    return [Term(ramps, values @ each, float(-mean @ each)) for each in directions]


def relevance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For each column by itself, how much of it the class explains, as a share of the best's.

    That is Kruskal and Wallis's statistic, of the ranks for a shift and of their distance from the
    middle for a change of spread, less what chance would give.
    """
    counts = np.bincount(y)
    ranks = _centred_ranks(x[np.argsort(y)])
    freedom = len(counts) - 1
    chance = freedom + np.sqrt(2 * freedom)
    explained = np.zeros(x.shape[1])
    for values in ranks, np.abs(ranks):
        sums = np.add.reduceat(values - values.mean(axis=0), np.cumsum(counts) - counts)
        statistic = np.sum(sums**2 / counts[:, None], axis=0) / (values.var(axis=0) + 1e-9)
        explained = np.maximum(explained, statistic - chance)
    return as_weights(explained)


def as_weights(importance: np.ndarray) -> np.ndarray:
    """As shares of the largest."""
    if not importance.any():
        return np.ones(len(importance), np.float32)
    return np.maximum(importance / importance.max(), _LEAST_WEIGHT).astype(np.float32)


def _centred_ranks(x: np.ndarray) -> np.ndarray:
    """Within each column, with ties at their mean. Importing scipy.stats would take longer."""
    columns = x.T.copy()
    order, places = np.argsort(columns, axis=1), np.arange(len(x), dtype=np.float32)
    ordered, rises = np.sort(columns), np.ones((len(columns), len(x) + 1), bool)
    np.greater(ordered[:, 1:], ordered[:, :-1], out=rises[:, 1:-1])
    tied = ~rises.all(axis=1)
    # Where each run of equal values begins, counted from either end, gives its middle.
    first = np.maximum.accumulate(rises[tied, :-1] * places, axis=1)
    from_end = np.maximum.accumulate(rises[tied, :0:-1] * places, axis=1)[:, ::-1]
    ordered[:], ordered[tied] = places - places[-1] / 2, (first - from_end) / 2
    np.put_along_axis(columns, order, ordered, axis=1)
    return columns.T
