"""The fitted model: a residual classifier, behind an encoder if it reads pictures."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from flax import nnx
from jax import Array

import aezoo


class PropagatedClassifier(nnx.Module):
    """It has the abilities of its classifier, whose scores it divides by a temperature.

    A classifier that was fitted to guesses knows how well it predicts those, and not the truth.
    """

    def __init__(self, encoder: Any, classifier: Any, temperature: Any = 1.0) -> None:
        self.encoder, self.classifier = encoder, classifier
        self.temperature = nnx.Variable(jax.numpy.asarray(temperature, np.float32))

    def runs_in_numpy(self, method: str, x: np.ndarray) -> bool:
        inner = self.encoder is None and isinstance(self.classifier, aezoo.NumpyRunner)
        return (
            inner and method != "class_probabilities" and self.classifier.runs_in_numpy(method, x)
        )

    def class_scores(self, x: Array) -> Array:
        scores = self.classifier.class_scores(self._codes(x))
        return scores / scores.__array_namespace__().asarray(self.temperature[...])

    def class_probabilities(self, x: Array) -> Array:
        return jax.nn.softmax(self.class_scores(x))

    def class_log_priors(self) -> np.ndarray:
        return self.classifier.class_log_priors() / np.asarray(self.temperature[...])

    def class_novelty(self, x: Array) -> Array:
        return self.classifier.class_novelty(self._codes(x))

    def reconstruct_by_class(self, x: Array) -> Array:
        drawn = self.classifier.reconstruct_by_class(self._codes(x))
        if self.encoder is None:
            return drawn
        return jax.lax.map(self.encoder.decode, drawn.swapaxes(0, 1)).swapaxes(0, 1)

    def select(self, classes: Sequence[int]) -> Self:
        return self.with_classifier(self.classifier.select(classes))

    def extend(self, other: Self) -> Self:
        return self.with_classifier(self.classifier.extend(other.classifier))

    def for_gaps(self, missing: np.ndarray) -> Self:
        return self.with_classifier(self.classifier.for_gaps(missing))

    def impute(self, x: Array) -> Array:
        return self.classifier.impute(x)

    def disclosures(self, classes: Sequence[str]) -> list[str]:
        parts = self.encoder, self.classifier
        return [s for p in parts if isinstance(p, aezoo.Discloser) for s in p.disclosures(classes)]

    def with_classifier(self, classifier: Any) -> Self:
        return type(self)(self.encoder, classifier, self.temperature[...])

    def _codes(self, x: Array) -> Array:
        return x if self.encoder is None else self.encoder.encode(x)
