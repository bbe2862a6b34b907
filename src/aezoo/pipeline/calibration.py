"""Scores of rows that the model had not seen, from which come thresholds and probabilities."""

import math
from dataclasses import dataclass, fields, replace

import numpy as np

from aezoo.errors import AezooError

_RIVALS = 8
"""A row's best few wrong classes hold nearly all the probability that its own class does not."""


def rows_needed(rate: float) -> int:
    return math.ceil(1 / rate - 1 - 1e-9)


@dataclass(frozen=True)
class Calibration:
    """One entry for each held-out row. It holds no feature of any row."""

    labels: np.ndarray
    novelty: np.ndarray
    """Under the row's own class."""
    rivals: np.ndarray
    """(rows, 8) the best other classes' scores less its own class's; -inf where there are fewer."""
    weights: np.ndarray
    """How many training rows each stands for; 0 if it was not compared with other classes."""

    @classmethod
    def of(
        cls,
        labels: np.ndarray,
        scores: np.ndarray,
        novelty: np.ndarray,
        counts: np.ndarray,
        compared: np.ndarray | slice = slice(None),
    ) -> "Calibration":
        """`novelty` is (rows,), `scores` is (compared rows, classes), and `counts` is by class."""
        rows, own = np.arange(len(scores)), labels[compared]
        gaps = scores - scores[rows, own][:, None]
        gaps[rows, own] = -np.inf
        gaps = np.pad(gaps, ((0, 0), (0, _RIVALS)), constant_values=-np.inf)
        rivals, weights = (
            np.full((len(labels), _RIVALS), -np.inf, gaps.dtype),
            np.zeros(len(labels)),
        )
        rivals[compared] = np.sort(gaps, axis=1)[:, -_RIVALS:]
        weights[compared] = counts[own] / np.bincount(own, minlength=1)[own]
        return cls(labels, novelty, rivals, weights)

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def joined(self, other: "Calibration") -> "Calibration":
        theirs = other.arrays()
        return Calibration(**{k: np.concatenate([v, theirs[k]]) for k, v in self.arrays().items()})

    def without(self, label: int) -> "Calibration":
        kept = Calibration(**{k: v[self.labels != label] for k, v in self.arrays().items()})
        return replace(kept, labels=kept.labels - (kept.labels > label))

    @property
    def accuracy(self) -> float:
        return float(np.average(self.rivals.max(axis=1) < 0, weights=self.weights))

    def too_rare(self, rate: float, classes: int) -> np.ndarray:
        """The classes that have too few rows for a threshold of their own."""
        return np.flatnonzero(np.bincount(self.labels, minlength=classes) < rows_needed(rate))

    def thresholds(self, rate: float, classes: int) -> np.ndarray:
        """(classes,) novelty that a new row of each class exceeds with probability `rate` or less.

        This is the split-conformal bound. A class too rare for its own takes that of all rows
        together, raised if need be to clear each of its own rows.
        """
        if not 0 < rate < 1:
            raise AezooError(f"the false-reject rate must be between 0 and 1, not {rate}.")
        if (rows := len(self.labels)) < rows_needed(rate):
            way_out = f", or ask for {math.ceil(1000 / (rows + 1)) / 1000} or more" if rows else ""
            raise AezooError(
                f"a false-reject rate of {rate} needs {rows_needed(rate):,} calibration rows, and "
                f"this model has {rows:,}. Fit it on more rows{way_out}."
            )

        def bound(novelty: np.ndarray) -> float:
            return float(np.sort(novelty)[-math.floor(rate * (len(novelty) + 1) + 1e-9)])

        pooled = bound(self.novelty)
        by_class = (self.novelty[self.labels == label] for label in range(classes))
        enough = rows_needed(rate)
        return np.array([bound(n) if len(n) >= enough else n.max(initial=pooled) for n in by_class])

    def temperature(self) -> float:
        """The divisor of the scores whose softmax has the least Brier score on these rows."""
        contested = np.isfinite(self.rivals).any(axis=1)
        if not contested.any():
            return 1.0
        rivals, weights = self.rivals[contested].astype(float), self.weights[contested]
        typical = np.median(np.abs(rivals.max(axis=1))) or 1.0
        # As in Platt scaling, a little doubt keeps flawless rows from asking for certainty.
        doubt = 1 / (len(rivals) + 2)

        def brier(temperature: float) -> float:
            chances = softmax(np.pad(rivals, ((0, 0), (1, 0))) / temperature)
            own, best_rival = chances[:, 0], chances[:, -1]
            errors = (chances**2).sum(axis=1) - 2 * ((1 - doubt) * own + doubt * best_rival)
            return float(np.average(errors, weights=weights))

        return float(min(typical * np.logspace(-3, 1, 97), key=brier))


def softmax(scores: np.ndarray) -> np.ndarray:
    raised = np.exp(scores - scores.max(axis=1, keepdims=True))
    return raised / raised.sum(axis=1, keepdims=True)
