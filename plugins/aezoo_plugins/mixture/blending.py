"""Weights for candidate classifiers, from their scores on held-out rows."""

import numpy as np

Candidate = tuple[int, int]
"""The index of a fit, and of a reading of it."""

_NEWTON_STEPS, _FOUNDERS = 8, 2
_CLEAR_GAIN = 2.0
"""In summed Brier score: what one row costs when it is confidently wrong."""
_NEWCOMER = 1.003
"""Each further member makes the model larger and slower, so it must earn its place."""


def blend(
    scores: np.ndarray, y: np.ndarray, counts: np.ndarray, usual: Candidate, members: int
) -> dict[Candidate, float]:
    """Weights for at most `members` candidates, picked greedily (Caruana and others 2004).

    scores is (fits, readings, classes, n), and `counts` are the classes' sizes in the whole data.
    The `usual` candidate is kept unless the blend is clearly better, so that a few easy classes
    leave settings that also suit the classes added later.
    """
    judge = _Judge(y, counts)
    sharpness, losses = np.zeros((2, *scores.shape[:2]), np.float32)
    for each in np.ndindex(losses.shape):
        sharpness[each] = judge.sharpness(scores[each])
        losses[each] = judge.brier(sharpness[each] * scores[each])
    ranked = [(int(fit), int(losses[fit].argmin())) for fit in np.argsort(losses.min(axis=1))]
    logits = {each: sharpness[each] * scores[each] for each in ranked}
    picks = ranked[: min(_FOUNDERS, members)]

    def loss_with(candidate: Candidate) -> float:
        mean = np.mean([logits[each] for each in [*picks, candidate]], axis=0)
        return judge.brier(mean) * (1 if candidate in picks else _NEWCOMER)

    while len(picks) < members:
        picks.append(min(ranked, key=loss_with))
    mean = np.mean([logits[each] for each in picks], axis=0)
    factor = judge.sharpness(mean)
    if judge.brier(factor * mean) > losses[usual] - _CLEAR_GAIN:
        return {usual: float(sharpness[usual])}
    return {each: float(factor * sharpness[each] * picks.count(each) / members) for each in picks}


class _Judge:
    """Measures scores (classes, n) against held-out labels."""

    def __init__(self, y: np.ndarray, counts: np.ndarray) -> None:
        self.log_priors = np.log(counts, dtype=np.float32)[:, None]
        self.truth = (np.arange(len(counts))[:, None] == y).astype(np.float32)
        # Rare classes are over-represented in the sample; these weights undo that.
        weights = counts[y] / np.bincount(y)[y]
        self.weights = (weights / weights.mean()).astype(np.float32)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        logits = scores + self.log_priors
        odds = np.exp(np.maximum(logits - logits.max(axis=0), -40))
        return odds / odds.sum(axis=0)

    def brier(self, scores: np.ndarray) -> float:
        return float(np.sum((self.probabilities(scores) - self.truth) ** 2, axis=0) @ self.weights)

    def sharpness(self, scores: np.ndarray) -> float:
        """The factor on `scores` with the least log loss, by Newton's method on its logarithm."""
        # A little doubt keeps the factor finite when no row is wrong. More would flatten the
        # scores until the priors drowned a rare class.
        doubt, scores = 0.1 / scores.shape[1], scores - scores.max(axis=0)
        wanted = np.sum(scores * (self.truth * (1 - doubt) + doubt / len(scores)), axis=0)
        factor = 4 / max(float(-scores.mean()), 1e-3)
        for _ in range(_NEWTON_STEPS):
            probabilities = self.probabilities(factor * scores)
            mean = np.sum(probabilities * scores, axis=0)
            slope = (mean - wanted) @ self.weights
            curvature = np.sum(probabilities * (scores - mean) ** 2, axis=0) @ self.weights
            step = float(np.clip(-slope / (factor * curvature + 1e-9), -1, 1))
            factor *= float(np.exp(step))
            if abs(step) < 0.05:
                break
        return factor
