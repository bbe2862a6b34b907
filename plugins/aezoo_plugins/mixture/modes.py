"""The fitted `one-class-mixture`, whose normal class may gain further modes in service.

A mode is stored as one more class, with its own mixtures. A row's novelty is the least over the
modes, each less its allowance. The first mode is the original, and has none.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from jax import Array

from aezoo_plugins.mixture.classifier import Arrays, MixtureClassifier


class MixtureDetector(MixtureClassifier):
    """Without further modes, it is a `MixtureClassifier` of any number of classes."""

    @property
    def further_modes(self) -> int:
        return len(self.arrays.allowances)

    def class_scores(self, x: Array) -> Array:
        scores = super().class_scores(x)
        return scores.max(axis=1, keepdims=True) if self.further_modes else scores

    def class_log_priors(self) -> np.ndarray:
        return super().class_log_priors()[: 1 if self.further_modes else None]

    def class_novelty(self, x: Array) -> Array:
        if not self.further_modes:
            return super().class_novelty(x)
        return self.novelty_by_mode(x).min(axis=1, keepdims=True)

    def reconstruct_by_class(self, x: Array) -> Array:
        drawn = super().reconstruct_by_class(x)
        if not self.further_modes:
            return drawn
        return drawn[np.arange(len(x)), self.novelty_by_mode(x).argmin(axis=1)][:, None]

    def novelty_by_mode(self, x: Array) -> Array:
        return super().class_novelty(x)

    def select(self, classes: Sequence[int]) -> Self:
        return self if self.further_modes else super().select(classes)

    def merge(self, other: Self) -> Self:
        """The new rows go to the first mode."""
        if not self.further_modes:
            return super().merge(other)
        arrays = self.host_arrays
        first = arrays.select([0]).merge(self.family, other.host_arrays)
        return self._with(first.extend(arrays.select(range(1, 1 + self.further_modes))))

    def with_mode(self, other: Self, allowance: float) -> Self:
        arrays = self.host_arrays.extend(other.host_arrays)
        allowances = np.append(arrays.allowances, np.float32(allowance))
        return self._with(arrays._replace(allowances=allowances))

    def draw_rows(
        self, count: int, rng: np.random.Generator, mode: int | None = None
    ) -> np.ndarray:
        arrays = self.host_arrays
        sizes, members = np.exp(arrays.summaries.log_counts.astype(float)), arrays.blend.size
        sizes = sizes if mode is None else np.arange(len(sizes)) == mode
        counts = rng.multinomial(count, np.repeat(sizes / sizes.sum() / members, members))
        parts = (_drawn(arrays, *divmod(model, members), n, rng) for model, n in enumerate(counts))
        return rng.permutation(np.concatenate(list(parts))).reshape(count, *self.shape)


def _drawn(arrays: Arrays, mode: int, member: int, count: int, rng: np.random.Generator) -> Any:
    """(count, features) from one member's Gaussian mixture of one mode."""
    ensemble, marginals = arrays.blend, arrays.marginals
    mixture, scaling = ensemble.model(mode, member).own(), ensemble.member(member).scaling
    chances = mixture["weights"].astype(float)
    z = rng.standard_normal((count, mixture["means"].shape[1]), np.float32)
    chosen = rng.choice(len(chances), count, p=chances / chances.sum())
    for index in np.unique(chosen):
        rows, axes, rest = chosen == index, mixture["axes"][index], mixture["rest"][index]
        along = np.sqrt(np.maximum(mixture["variances"][index], rest)) - np.sqrt(rest)
        z[rows] = (
            mixture["means"][index] + z[rows] * np.sqrt(rest) + z[rows] @ axes.T * along @ axes
        )
    x = np.tile(arrays.summaries.centres[mode], (count, 1))
    x[:, ensemble.encoding.plain] = scaling.unscale(scaling.stretch.inverse(z))
    x = np.where(marginals.by_class.constant[mode], marginals.by_class.deciles[mode, 0], x)
    for start, stop in marginals.categories:
        x[:, start:stop] = np.arange(stop - start) == x[:, start:stop].argmax(axis=1)[:, None]
    return x
