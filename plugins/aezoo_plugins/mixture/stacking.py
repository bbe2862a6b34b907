"""Weights for candidate classifiers, from their scores on held-out rows (Wolpert 1992)."""

from typing import NamedTuple

import numpy as np

Candidate = tuple[int, int]
"""The index of a fit, and of its scoring parameters."""

_NEWTON_STEPS, _SCORES_A_TEMPERATURE = 8, 2048
_RIDGE = 50.0
"""Pulls the weights towards equal, so that few rows give an average and many give a choice."""
_CLEAR_GAIN, _EASY = 2.0, 0.02
"""In Brier score: what one confidently wrong row costs, and the mean of an easy problem."""
_QUICK = 3000
"""The cost of a stack that scores about 100,000 rows a second, which is not worth pruning."""


class Pruning(NamedTuple):
    """How much accuracy a stack may give up for quicker prediction."""

    costs: np.ndarray
    """(fits,) clusters times classes times columns, with which the time to score a row grows."""
    tolerance: float
    """The share by which the log loss may rise."""


class Labels(NamedTuple):
    """The labels of held-out rows, against which scores of shape (..., classes, n) are measured."""

    y: np.ndarray
    counts: np.ndarray
    """Each class's rows in the whole data."""

    def take(self, rows: np.ndarray | slice) -> "Labels":
        return Labels(self.y[rows], self.counts)

    @property
    def weights(self) -> np.ndarray:
        """Rare classes are over-represented among the rows, and these undo that."""
        weights = self.counts[self.y] / np.bincount(self.y)[self.y]
        return (weights / weights.mean()).astype(np.float32)

    @property
    def targets(self) -> np.ndarray:
        """Smoothed, to keep a temperature finite when no row is wrong. More would flatten the
        scores until the priors drowned a rare class."""
        smoothing, classes = 0.1 / len(self.y), len(self.counts)
        one_hot = np.arange(classes)[:, None] == self.y
        return (one_hot * (1 - smoothing) + smoothing / classes).astype(np.float32)

    def posterior(self, scores: np.ndarray) -> np.ndarray:
        logits = scores + np.log(self.counts, dtype=np.float32)[:, None]
        logits -= logits.max(axis=-2, keepdims=True)
        odds = np.exp(logits.clip(-40, None, out=logits), out=logits)
        return odds / odds.sum(axis=-2, keepdims=True)

    def brier(self, scores: np.ndarray) -> np.ndarray:
        return np.sum((self.posterior(scores) - self.targets) ** 2, axis=-2) @ self.weights

    def log_loss(self, scores: np.ndarray) -> np.ndarray:
        return -np.sum(self.targets * np.log(self.posterior(scores)), axis=-2) @ self.weights

    def inverse_temperature(self, scores: np.ndarray) -> np.ndarray:
        """The factor on `scores` with the least log loss, by Newton's method on its logarithm."""
        scores, weights = scores - scores.max(axis=-2, keepdims=True), self.weights
        wanted = np.sum(scores * self.targets, axis=-2)
        factor = 2 / np.maximum(-scores.mean(axis=(-2, -1)), 1e-3)
        for _ in range(_NEWTON_STEPS):
            # The loss's derivatives in the factor are the posterior's mean score, less the
            # label's, and its variance.
            posterior = self.posterior(factor[..., None, None] * scores)
            mean = np.sum(posterior * scores, axis=-2, keepdims=True)
            derivative = (mean[..., 0, :] - wanted) @ weights
            curvature = np.sum(posterior * (scores - mean) ** 2, axis=-2) @ weights
            step = np.clip(-derivative / (factor * curvature + 1e-9), -1, 1)
            factor = factor * np.exp(step)
            if np.abs(step).max() < 0.05:
                break
        return factor


def stack(
    scores: np.ndarray, labels: Labels, usual: Candidate, most: int, pruning: Pruning | None = None
) -> dict[Candidate, float]:
    """Weights for at most `most` candidates. `scores` is (fits, settings, classes, n).

    Each fit enters with its best parameters. On an easy problem the `usual` candidate is kept
    unless the stack is clearly better, since it also suits the classes that are added later.
    """
    # Each candidate gets its own temperature first, so that their scores are comparable.
    few = slice(None, None, 1 + scores[0, 0].size // _SCORES_A_TEMPERATURE)
    factors = labels.take(few).inverse_temperature(scores[..., few])
    scaled = (factor[:, None, None] * fit for factor, fit in zip(factors, scores, strict=True))
    losses = np.stack([labels.brier(each) for each in scaled])
    fits, settings = np.arange(len(scores)), losses.argmin(axis=1)
    factor = factors[fits, settings]
    logits = factor[:, None, None] * scores[fits, settings]
    logits -= logits.max(axis=1, keepdims=True)
    chosen = np.sort(np.argsort(-_weights(logits, labels), kind="stable")[:most])
    if pruning:
        chosen = _pruned(chosen, logits, labels, pruning)
    weights = _weights(logits[chosen], labels)
    gain = losses[usual] - labels.brier(np.tensordot(weights, logits[chosen], 1))
    if not weights.any() or (gain < _CLEAR_GAIN and losses[usual] < _EASY * len(labels.y)):
        return {usual: float(labels.inverse_temperature(scores[usual]))}
    return {
        (int(fit), int(settings[fit])): float(weight * factor[fit])
        for fit, weight in zip(chosen, weights, strict=True)
        if weight > 0.01 * weights.max()
    }


def _pruned(chosen: np.ndarray, logits: np.ndarray, labels: Labels, pruning: Pruning) -> np.ndarray:
    """Backward elimination, which tries first the candidate with the least weight for its cost."""

    def stacked(fits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = _weights(logits[fits], labels)
        return weights, labels.log_loss(np.tensordot(weights, logits[fits], 1))

    weights, whole_loss = stacked(chosen)
    for fit in chosen[np.argsort(weights / pruning.costs[chosen], kind="stable")]:
        if len(chosen) == 1 or pruning.costs[chosen].sum() <= _QUICK:
            break
        others = chosen[chosen != fit]
        if stacked(others)[1] <= whole_loss * (1 + pruning.tolerance):
            chosen = others
    return chosen


def _weights(logits: np.ndarray, labels: Labels) -> np.ndarray:
    """The non-negative weights on (candidates, classes, n) with the least penalised log loss."""
    from scipy.optimize import minimize  # every command loads every plugin

    flat, targets, row_weights = logits.reshape(len(logits), -1), labels.targets, labels.weights
    log_priors = np.log(labels.counts)[:, None]

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        blended = (weights.astype(np.float32) @ flat).reshape(targets.shape) + log_priors
        blended -= blended.max(axis=0)
        odds = np.exp(blended)
        totals, uneven = odds.sum(axis=0), weights - weights.mean()
        loss = (np.log(totals) - np.sum(targets * blended, axis=0)) @ row_weights
        errors = ((odds / totals - targets) * row_weights).astype(np.float32)
        return loss + _RIDGE * uneven @ uneven / 2, flat @ errors.ravel() + _RIDGE * uneven

    start, bounds = np.full(len(flat), 1 / len(flat)), [(0, None)] * len(flat)
    options = {"ftol": 1e-5, "maxiter": 50}
    found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return found.x.astype(np.float32)
