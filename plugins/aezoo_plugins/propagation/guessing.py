"""Guessing the missing labels (pseudo-labelling), and cross-validating whether that helps.

A classifier is *taught* if it was fitted to the guesses too, and *alone* if only to the labels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit, softmax

import aezoo
from aezoo import Batch
from aezoo_plugins.propagation.graph import Graph, diffused, label_counts, poisson_votes

_BLOCK = 4096
_ENOUGH_ROWS, _TRIAL_GUESSES, _TRIAL_GUESSES_A_CLASS = 500, 3000, 50
_MOST_POISSON_SHARE, _LOG_ODDS_A_STANDARD_ERROR = 0.7, 1.5
_DISTINCT_CLASSES, _DOUBT = 0.5, 1.5
_TEMPERATURES = np.geomspace(1, 4096, 121)
"""None is below 1, since the truth is no easier to predict than guesses of it."""


class Opinions(NamedTuple):
    """Two independent predictions for every row, from some of the labels."""

    known: np.ndarray
    """The positions of the rows whose labels were used."""
    scores: np.ndarray
    """(rows, classes) from the classifier that was fitted to those rows alone."""
    votes: np.ndarray
    """(nodes, classes) from Poisson learning."""


@dataclass(frozen=True)
class Guesser:
    """The rows `x`, of which the first have the labels `y`, and their graph."""

    x: np.ndarray
    y: np.ndarray
    graph: Graph
    fit_to_labels: Callable[[Batch], Any]
    fit_to_guesses: Callable[[Batch], Any]

    def opinions(self, known: np.ndarray, classifier: Any = None) -> Opinions:
        """`classifier` is the one fitted to the rows at `known`, if it is at hand."""
        x = self.x[known]
        classifier = classifier or self.fit_to_labels(Batch(x, self.y[known], x))
        scores = class_scores(classifier, self.x)
        return Opinions(known, scores, poisson_votes(self.graph, self._counts(known)))

    def taught(self, opinions: Opinions, poisson_share: float, unlabelled: np.ndarray) -> Any:
        """The classifier of the known rows, and of those at `unlabelled` under guessed labels."""
        # A node that no label reaches has no vote, and starts from the classifier alone.
        start = poisson_share * opinions.votes
        chances = np.empty_like(start)
        chances[self.graph.nodes] = softmax(opinions.scores, axis=1)
        start += (1 - start.sum(axis=1, keepdims=True)) * chances
        guesses = diffused(self.graph, self._counts(opinions.known), start).argmax(axis=1)
        y = np.append(self.y[opinions.known], guesses[self.graph.nodes[unlabelled]])
        x = self.x[np.append(opinions.known, unlabelled)]
        return self.fit_to_guesses(Batch(x, y.astype(np.int32), x))

    def agreement(self, opinions: Opinions) -> float:
        """The share of rows on which the two opinions agree, which roughly follows accuracy."""
        return float(opinions.votes[self.graph.nodes, opinions.scores.argmax(axis=1)].mean())

    def _counts(self, known: np.ndarray) -> np.ndarray:
        return label_counts(self.graph, known, self.y[known], self.y.max() + 1)


def class_scores(classifier: Any, x: np.ndarray) -> np.ndarray:
    """(n, classes) in NumPy, since each classifier is used once and would be slower to compile."""
    return np.concatenate([classifier.class_scores(block) for block in aezoo.row_blocks(x, _BLOCK)])


class Verdict(NamedTuple):
    use_guesses: bool
    poisson_share: float
    accuracy: float | None = None
    """That of the taught classifier on held-out rows. None if no row could be held out."""
    held_out: tuple[np.ndarray, np.ndarray] | None = None
    """Rows, and their calibrated scores under choices that were made on the other folds."""


def cross_validate(guesser: Guesser, fold_of: np.ndarray, unlabelled: np.ndarray) -> Verdict:
    """Repeats the whole method without each fold's labels, on some of the `unlabelled` rows."""
    labels_a_class = len(guesser.y) / (classes := guesser.y.max() + 1)
    folds, sizes = np.unique(fold_of[fold_of >= 0], return_counts=True)
    folds = folds[np.cumsum(sizes) - sizes < max(_ENOUGH_ROWS, 2 * sizes.max(initial=0))]
    if not len(folds):
        return Verdict(True, poisson_share(labels_a_class, np.zeros(0)))
    held = [np.flatnonzero(fold_of == fold) for fold in folds]
    rows = np.concatenate(held)
    y, others = guesser.y[rows], [fold_of[rows] != fold for fold in folds]

    opinions = [guesser.opinions(np.flatnonzero(fold_of != fold)) for fold in folds]
    pairs = list(zip(opinions, held, strict=True))
    alone = np.concatenate([each.scores[own] for each, own in pairs])
    votes = np.concatenate([each.votes[guesser.graph.nodes[own]] for each, own in pairs])
    poisson_gains = votes[np.arange(len(y)), y] - (alone.argmax(axis=1) == y)

    # Each fold's choices are made on the other folds, so that its scores stay held out.
    some = unlabelled[: max(_TRIAL_GUESSES, _TRIAL_GUESSES_A_CLASS * classes, len(guesser.y))]
    found = []
    for (each, own), rest in zip(pairs, others, strict=True):
        classifier = guesser.taught(each, poisson_share(labels_a_class, poisson_gains[rest]), some)
        found.append(class_scores(classifier, guesser.x[own]))
    taught = np.concatenate(found)

    # Half a miss is added, so that a few flawless rows do not ask for certainty.
    accuracy = float(np.sum(taught.argmax(axis=1) == y) + 0.5) / (len(y) + 1)
    taught /= temperature_for(taught, accuracy)
    scores = alone.copy()
    for rest in others:
        if guesses_help(alone[rest], taught[rest], y[rest]):
            scores[~rest] = taught[~rest]
    share = poisson_share(labels_a_class, poisson_gains)
    return Verdict(guesses_help(alone, taught, y), share, accuracy, (rows, scores))


def poisson_share(labels_a_class: float, gains: np.ndarray) -> float:
    """The weight of Poisson learning beside the classifier, which counts for more as labels grow.

    `gains` is 1 for each held-out row that only the first got right, and -1 for the reverse.
    """
    prior = logit(_MOST_POISSON_SHARE / np.sqrt(labels_a_class))
    return min(
        expit(prior + _LOG_ODDS_A_STANDARD_ERROR * _z_score(gains)).item(), _MOST_POISSON_SHARE
    )


def guesses_help(alone: np.ndarray, taught: np.ndarray, y: np.ndarray) -> bool:
    """Whether the held-out scores of a classifier taught by guesses beat those from labels alone.

    A few labels seldom settle it. The graph has the benefit of the doubt where the classes are
    distinct, since it gains most there. Where they overlap, guesses blur them, so it has not.
    """
    if not len(y):
        return True
    majority_errors = len(y) - np.bincount(y).max()
    distinct = np.sum(taught.argmax(axis=1) != y) <= _DISTINCT_CLASSES * majority_errors
    return _z_score(brier_scores(alone, y) - brier_scores(taught, y)) > (
        -_DOUBT if distinct else _DOUBT
    )


def temperature_for(scores: np.ndarray, accuracy: float) -> float:
    """The divisor of new rows' scores that makes their best class's mean probability `accuracy`."""

    def excess(temperature: float) -> float:
        return abs(softmax(scores / temperature, axis=1).max(axis=1).mean() - accuracy)

    return float(min(_TEMPERATURES, key=excess))


def brier_scores(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """(n,) the squared distance from each row's probabilities to its label."""
    errors = softmax(scores.astype(float), axis=1)
    errors[np.arange(len(y)), y] -= 1
    return np.sum(errors**2, axis=1)


def _z_score(differences: np.ndarray) -> float:
    """The sum of paired differences, over its standard error if their signs were random."""
    return float(differences.sum() / np.sqrt(np.sum(differences**2) + 1e-3))
