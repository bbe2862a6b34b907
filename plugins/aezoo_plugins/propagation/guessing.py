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

_BLOCK = 4096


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
