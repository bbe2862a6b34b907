"""Guessing the missing labels, and fitting a classifier to the guesses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

import aezoo
from aezoo import Batch
from aezoo_plugins.propagation.graph import Graph
from aezoo_plugins.propagation.spreading import diffused, label_counts, poisson_votes


class Opinions(NamedTuple):
    """What some of the labels say of every row, in two independent ways."""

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
    fit: Callable[[Batch], Any]

    def opinions(self, known: np.ndarray, classifier: Any = None) -> Opinions:
        """`classifier` is the one fitted to the rows at `known`, if it is at hand."""
        x = self.x[known]
        scores = class_scores(classifier or self.fit(Batch(x, self.y[known], x)), self.x)
        return Opinions(known, scores, poisson_votes(self.graph, self._counts(known)))

    def taught(self, opinions: Opinions, poisson_share: float, unlabelled: np.ndarray) -> Any:
        """The classifier of the known rows, and of those at `unlabelled` under guessed labels."""
        start = poisson_share * opinions.votes
        chances = np.empty_like(start)
        chances[self.graph.nodes] = softmax(opinions.scores, axis=1)
        start += (1 - start.sum(axis=1, keepdims=True)) * chances
        guesses = diffused(self.graph, self._counts(opinions.known), start).argmax(axis=1)
        y = np.append(self.y[opinions.known], guesses[self.graph.nodes[unlabelled]])
        x = self.x[np.append(opinions.known, unlabelled)]
        return self.fit(Batch(x, y.astype(np.int32), x))

    def _counts(self, known: np.ndarray) -> np.ndarray:
        return label_counts(self.graph, known, self.y[known], self.y.max() + 1)


def class_scores(classifier: Any, x: np.ndarray) -> np.ndarray:
    """(n, classes) for rows that may have empty cells, which only those rows then pay for."""
    missing = np.isnan(x)
    if not (gappy := missing.reshape(len(x), -1).any(axis=1)).any():
        return aezoo.apply(classifier.class_scores, x)
    scores = aezoo.apply(classifier.class_scores, np.nan_to_num(x))
    scores[gappy] = aezoo.apply(classifier.for_gaps(missing[gappy]).class_scores, x[gappy])
    return scores
