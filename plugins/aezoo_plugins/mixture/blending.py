"""Weights for candidate classifiers, from their scores on held-out rows."""

import numpy as np

_NEWTON_STEPS = 8
_CLEAR_GAIN = 2.0
"""In summed Brier score: what one row costs when it is confidently wrong."""


def blend(
    scores: np.ndarray, y: np.ndarray, counts: np.ndarray, usual: np.ndarray, members: int
) -> np.ndarray:
    """A weight for each candidate, of which `members` at most are positive.

    scores is (candidates, classes, n), and `counts` are the classes' sizes in the whole data. The
    `usual` candidates are kept unless others are clearly better, so that a few easy classes leave
    settings that also suit the classes added later.
    """
    judge = _Judge(y, counts)
    scores = scores - scores.max(axis=1, keepdims=True)
    sharpness = np.array([judge.sharpness(each) for each in scores])
    losses = [judge.brier(factor * each) for factor, each in zip(sharpness, scores, strict=True)]

    def mixed(chosen: np.ndarray) -> tuple[float, np.ndarray]:
        weights = np.zeros(len(scores), np.float32)
        weights[chosen] = sharpness[chosen]
        total = np.tensordot(weights[chosen], scores[chosen], 1)
        factor = judge.sharpness(total)
        return judge.brier(factor * total), factor * weights

    loss, weights = mixed(np.argsort(losses, kind="stable")[:members])
    usual_loss, usual_weights = mixed(np.flatnonzero(usual))
    return weights if loss < usual_loss - _CLEAR_GAIN else usual_weights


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
        # Half a row's worth of doubt keeps the factor finite when no row is wrong.
        doubt = 0.5 / scores.shape[1]
        wanted = np.sum(scores * (self.truth * (1 - doubt) + doubt / len(scores)), axis=0)
        factor = 4 / max(float(np.mean(scores.max(axis=0) - scores.mean(axis=0))), 1e-3)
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
