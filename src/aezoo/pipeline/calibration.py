"""What rows that a model had not seen say of it: its reject thresholds and its temperature."""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.special import softmax

from aezoo.errors import AezooError

USUAL_RATE = 0.05
"""The false-reject rate at which a model is described where the user names none."""
_RIVALS = 8
"""A row's best few wrong classes hold nearly all the probability that its own class does not."""
_LIKE_ENOUGH, _FAMILIAR_RANK = 0.4, 0.35
"""Each is below a half, to allow for chance, and for the folds' being fitted on fewer rows."""


def check_rate(rate: float) -> None:
    if not 0 < rate < 1:
        raise AezooError(f"the false-reject rate must be between 0 and 1, not {rate}.")


def rows_needed(rate: float) -> int:
    return math.ceil(1 / rate - 1 - 1e-9)


ROWS_FOR_A_THRESHOLD = rows_needed(USUAL_RATE) + 1


def conformal_bound(novelty: np.ndarray, rate: float = USUAL_RATE) -> float:
    """What a further row exceeds with probability `rate`; or, of too few rows, their greatest."""
    rank = math.floor(rate * (len(novelty) + 1) + 1e-9)
    return float(np.sort(novelty)[-max(rank, 1)]) if len(novelty) else math.inf


@dataclass(frozen=True)
class HeldOutScores:
    """Class scores of training rows, each from a model that was not fitted or tuned on it."""

    rows: np.ndarray
    """(n,) positions among the training rows."""
    labels: np.ndarray
    scores: np.ndarray
    """(n, classes)"""

    def weights(self, class_counts: np.ndarray) -> np.ndarray:
        """(n,) how many training rows each stands for, since rare classes are sampled more."""
        return class_counts[self.labels] / np.bincount(self.labels)[self.labels]

    def temperature(self, class_counts: np.ndarray) -> float:
        rows = np.arange(len(self.labels))
        margins = self.scores - self.scores[rows, self.labels][:, None]
        margins[rows, self.labels] = -np.inf
        return fit_temperature(np.sort(margins, axis=1)[:, -_RIVALS:], self.weights(class_counts))


def fit_temperature(margins: np.ndarray, weights: np.ndarray) -> float:
    """The divisor of the scores whose softmax has the least Brier score; NaN if no row shows it.

    `margins` is (rows, rivals): the other classes' scores less the row's own, in rising order.
    """
    contested = np.isfinite(margins).any(axis=1)
    if not contested.any():
        return math.nan
    margins, weights = margins[contested].astype(float), weights[contested]
    typical = np.median(np.abs(margins.max(axis=1))) or 1.0
    # As in Platt scaling, smoothed labels keep flawless rows from asking for certainty.
    smoothing = 1 / (len(margins) + 2)

    def brier(temperature: float) -> float:
        chances = softmax(np.pad(margins, ((0, 0), (1, 0))) / temperature, axis=1)
        own, best_rival = chances[:, 0], chances[:, -1]
        errors = (chances**2).sum(axis=1) - 2 * ((1 - smoothing) * own + smoothing * best_rival)
        return float(np.average(errors, weights=weights))

    return float(min(typical * np.logspace(-3, 1, 97), key=brier))


@dataclass(frozen=True)
class Rejection:
    """The rule that rejects a given share of good rows."""

    thresholds: np.ndarray
    """(classes,) on a row's novelty under its best class."""
    closed_features: np.ndarray
    """The first feature of each column in which a new category is enough to reject a row."""


@dataclass(frozen=True)
class Calibration:
    """It holds no row's own features."""

    labels: np.ndarray
    """(held-out rows,)"""
    novelty: np.ndarray
    """(held-out rows,) under each row's own class."""
    temperature: float = math.nan
    """Probabilities are the softmax of the scores over this. NaN until there are two classes."""
    category_features: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """The first feature of each category column, for a model that marginalises new categories."""
    new_category_rates: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """For each of those columns, the share of good new rows that will bring a new category."""
    live_novelty: np.ndarray | None = None
    """`novelty` where no later row is read, for a model of a series whose scores then differ."""
    usual_features: np.ndarray | None = None
    """For a detector that is no `RowDrawer`, the `sketched` features of its normal samples."""
    with_faults: np.ndarray | None = None
    """The anomaly scores to expect of as many normal rows, for a detector with confirmed faults."""

    @property
    def scores(self) -> np.ndarray:
        """(held-out rows,) of what a row is rejected by."""
        return self.novelty if self.with_faults is None else self.with_faults

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(each) for name, each in vars(self).items() if each is not None}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Calibration":
        others = {name: array for name, array in arrays.items() if name != "temperature"}
        return cls(temperature=float(arrays["temperature"]), **others)

    def with_rows(self, labels: np.ndarray, novelty: np.ndarray) -> "Calibration":
        return replace(
            self, labels=np.append(self.labels, labels), novelty=np.append(self.novelty, novelty)
        )

    def with_share(self, label: int, novelty: np.ndarray, share: float) -> "Calibration":
        """With the `novelty` of new rows, which are this share of all the rows of a known class.

        Whichever of the earlier and the new are more than their share here are thinned evenly.
        """
        if len(earlier := self.novelty[self.labels == label]):
            total = min(len(earlier) / (1 - share), len(novelty) / share)
            novelty = np.append(
                _thinned(earlier, total * (1 - share)), _thinned(novelty, total * share)
            )
        kept = self.labels != label
        others = replace(self, labels=self.labels[kept], novelty=self.novelty[kept])
        return others.with_rows(np.full(len(novelty), label, np.int32), novelty.astype(np.float32))

    def shifted(self, label: int, before: np.ndarray, after: np.ndarray) -> "Calibration":
        """With a class's novelties moved as an update moved those of held-out new rows.

        The earlier rows are gone, so new ones stand in for them, quantile by quantile. They count
        as far as they are like the earlier rows, of which half lie below the median.
        """
        if not (own := self.labels == label).any():
            return self
        median, top = np.quantile(self.novelty[own], [0.5, 0.99])
        if not (likeness := min(np.mean(before <= median) / _LIKE_ENOUGH, 1)):
            return self
        source, target = np.sort(before[before <= top]), np.sort(after[before <= top])
        steps = likeness * np.interp(self.novelty, source, target - source)
        return replace(self, novelty=(self.novelty + own * steps).astype(np.float32))

    def has_seen(self, labels: np.ndarray, novelty: np.ndarray) -> bool:
        """Whether rows of these classes are so unsurprising that they must be training rows."""
        ranks = [np.zeros(0)]
        for label in np.intersect1d(labels, self.labels):
            earlier = np.sort(self.novelty[self.labels == label])
            ranks.append(
                (np.searchsorted(earlier, novelty[labels == label]) + 0.5) / (len(earlier) + 1)
            )
        # A new row's rank is uniform, with a variance of 1 / 12.
        count = len(found := np.concatenate(ranks))
        return count > 0 and bool(
            found.mean() < min(_FAMILIAR_RANK, 0.5 - 3 / math.sqrt(12 * count))
        )

    def without(self, label: int) -> "Calibration":
        kept = self.labels != label
        labels = self.labels[kept]
        return replace(self, labels=labels - (labels > label), novelty=self.novelty[kept])

    def too_rare(self, rate: float, classes: int) -> np.ndarray:
        """The classes that have too few rows for a threshold of their own."""
        return np.flatnonzero(np.bincount(self.labels, minlength=classes) < rows_needed(rate))

    def rejection(self, rate: float, classes: int) -> Rejection:
        """Up to half of `rate` goes to rows with new categories, and the rest to novelty.

        In a column where good rows bring new categories more often than that, they are not strange.
        """
        order = np.argsort(self.new_category_rates, kind="stable")
        closed = order[np.cumsum(self.new_category_rates[order]) <= rate / 2]
        spent = float(self.new_category_rates[closed].sum())
        return Rejection(self.thresholds(rate, classes, spent), self.category_features[closed])

    def thresholds(self, rate: float, classes: int, spent: float = 0.0) -> np.ndarray:
        """(classes,) novelty that a new row of each class exceeds with probability `rate - spent`.

        This is the split-conformal bound. A class too rare for its own takes that of all rows
        together, raised if need be to clear each of its own rows.
        """
        check_rate(rate)
        if (rows := len(self.labels)) < rows_needed(rate):
            way_out = f", or ask for {math.ceil(1000 / (rows + 1)) / 1000} or more" if rows else ""
            raise AezooError(
                f"a false-reject rate of {rate} needs {rows_needed(rate):,} calibration rows, and "
                f"this model has {rows:,}. Fit it on more rows{way_out}."
            )

        bound = partial(conformal_bound, rate=rate - spent)
        pooled = bound(self.scores)
        by_class = (self.scores[self.labels == label] for label in range(classes))
        enough = rows_needed(rate)
        return np.array([bound(n) if len(n) >= enough else n.max(initial=pooled) for n in by_class])


def _thinned(novelty: np.ndarray, wanted: float) -> np.ndarray:
    """About so many of the values, at evenly spaced quantiles."""
    count = round(wanted)
    return np.sort(novelty)[((np.arange(count) + 0.5) * len(novelty) / max(count, 1)).astype(int)]


def as_if_new(
    x: np.ndarray, columns: list[slice], groups: np.ndarray | None, mark: float = np.nan
) -> tuple[np.ndarray, np.ndarray]:
    """Training rows as they would arrive had their group not been seen, and how often that shows.

    A category that no other group has would be new, so it becomes `mark`. The share of such rows
    in each of the category `columns` is Good and Turing's estimate of the rate of new categories.
    """
    asked, rates = x.copy() if columns else x, []
    for column in columns:
        rows, categories = np.nonzero(x[:, column] == 1)
        owners = rows if groups is None else np.unique(groups, return_inverse=True)[1][rows]
        pairs = categories * len(x) + owners
        lone = rows[np.bincount(np.unique(pairs) // len(x))[categories] == 1]
        asked[lone, column] = mark
        rates.append(len(lone) / len(x))
    return asked, np.array(rates)
