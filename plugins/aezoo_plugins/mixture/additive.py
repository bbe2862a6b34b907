"""A generalised additive model of the labels, whose terms become coordinates.

Each column gets a curve, and a few pairs of columns get a surface, as in GA²M (Lou and others
2013). They are fitted together by logistic regression with a Gaussian prior, whose variance is
learned for each term (MacKay 1992), so that a column which says nothing gets a flat curve.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from aezoo import Spec
from aezoo_plugins.mixture.coordinates import Encoding, Ramps, Term, category_of_features
from aezoo_plugins.mixture.imputation import mean_of_present
from aezoo_plugins.mixture.relevance import relevance

_KNOTS, _PAIR_KNOTS = 16, 8
_MOST_CURVES, _MOST_CODES_A_COLUMN, _MOST_PAIRS = 32, 3, 4
_WIDEST_CATEGORY, _MOST_CATEGORIES, _WIDEST_PAIR = 64, 384, 128
_NEWTON_STEPS = 7
_CATEGORY_DEVIATION = 0.5
"""The prior's standard deviation of a category's log odds, where a whole curve's is 1."""


class Additive(NamedTuple):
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
    """Each times the constant, as they are functions of one column."""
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
    values = np.sort(values[~np.isnan(values)])
    knots, levels = np.unique(values), (np.arange(count) + 0.5) / count
    if len(knots) > count:
        distinct, knots = knots, np.unique(_quantiles(values, levels))
        if len(knots) <= count / 2:  # most rows share one value, and the others need knots too
            knots = np.union1d(knots, _quantiles(distinct, levels))
    knots = knots[np.diff(knots, prepend=-np.inf) > 1e-5 * np.maximum(np.abs(knots), 1)]
    scales = 1 / np.diff(knots.astype(float))
    features = np.full(len(scales) + 1, feature)
    return _ramps(features, np.append(0, scales), np.append(1, -knots[:-1] * scales))


def _quantiles(ordered: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """`np.quantile` takes far longer on few values."""
    return np.interp(levels * (len(ordered) - 1), np.arange(len(ordered)), ordered)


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
    """The pairs whose table of residuals is likelier with a surface than without one."""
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
            determined = np.bincount(term_of, (1 - ridge * np.diag(covariance))[:-1].clip(0))
            squares = np.bincount(term_of, np.mean(coefficients[:-1] ** 2, axis=1))
            # Each term's variance leans on that of all terms together, as two coefficients would.
            pooled = (squares.sum() + 1) / (determined.sum() + 1)
            precisions = (determined + 2) / (squares + 2 * pooled)
    values = [basis.mixing @ coefficients[:-1][term_of == i] for i, basis in enumerate(bases)]
    return values, design @ coefficients


def _ridged_inverse(x: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """(xᵀx + diag(ridge))⁻¹, by Woodbury's identity where `x` has few rows."""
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
    return gradient / (curvature + np.sum(curvature**2) / excess)


def _leading_terms(x: np.ndarray, ramps: Ramps, values: np.ndarray, count: int) -> list[Term]:
    """A term has an effect on each class. These are the principal components of those effects."""
    effects = ramps(x) @ values
    mean = mean_of_present(effects)
    centred = np.nan_to_num(effects - mean)
    directions = np.linalg.eigh(centred.T @ centred)[1].T[::-1][:count]
    return [Term(ramps, values @ each, float(-mean @ each)) for each in directions]
