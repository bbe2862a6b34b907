"""What labelled rows say of the graph, when their own labels are kept from everything."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, softmax

from aezoo_plugins.propagation.guessing import Guesser, class_scores

_ENOUGH_ROWS, _TRIAL_GUESSES, _TRIAL_GUESSES_A_CLASS = 500, 3000, 50
_MOST_POISSON_SHARE, _LOG_ODDS_A_STANDARD_ERROR = 0.7, 1.5
_DISTINCT_CLASSES, _DOUBT = 0.5, 1.5
_TEMPERATURES = np.geomspace(1, 4096, 121)
"""None is below 1, since the truth is no easier to predict than guesses of it."""


class Verdict(NamedTuple):
    use_guesses: bool
    poisson_share: float
    accuracy: float | None = None
    """To expect of a classifier that guesses have taught. None if no row could be held out."""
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
    return min(expit(prior + _LOG_ODDS_A_STANDARD_ERROR * _z(gains)).item(), _MOST_POISSON_SHARE)


def guesses_help(alone: np.ndarray, taught: np.ndarray, y: np.ndarray) -> bool:
    """Whether the held-out scores of a classifier taught by guesses beat those from labels alone.

    A few labels seldom settle it. The graph has the benefit of the doubt where the classes are
    distinct, since it gains most there. Where they overlap, guesses blur them, so it has not.
    """
    if not len(y):
        return True
    majority_errors = len(y) - np.bincount(y).max()
    distinct = np.sum(taught.argmax(axis=1) != y) <= _DISTINCT_CLASSES * majority_errors
    return _z(brier_scores(alone, y) - brier_scores(taught, y)) > (-_DOUBT if distinct else _DOUBT)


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


def _z(differences: np.ndarray) -> float:
    """Their sum in standard errors, were each as likely to have the other sign."""
    return float(differences.sum() / np.sqrt(np.sum(differences**2) + 1e-3))
