"""Mixtures of so many subspaces that a row's gaps are filled, and not marginalised."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array

from aezoo_plugins.mixture.class_models import Packed
from aezoo_plugins.mixture.completion import closeness, completed
from aezoo_plugins.mixture.density import MANY_GAPS, Rows, variance_ratios
from aezoo_plugins.mixture.local_pca import Components
from aezoo_plugins.mixture.scaling import Stretch
from aezoo_plugins.mixture.subspaces import Subspaces


@dataclass(frozen=True)
class SmallSubspaces(Subspaces):
    """Each gap gets its likeliest value under the component whose mean is nearest to the row."""

    def score_grid(
        self, models: Packed, u: np.ndarray, stretch: Stretch, grid: np.ndarray, at_best: bool
    ) -> np.ndarray:
        if not (gaps := np.isnan(u).any(axis=1)).any():
            return super().score_grid(models, u, stretch, grid, at_best)
        rows, whole, scores = Rows.of(u[gaps], stretch, MANY_GAPS), u.copy(), []
        for index in range(len(models.offsets)):
            whole[gaps] = stretch.inverse(_filled(models.take(index), rows, grid[0]).z.T)
            scores.append(super().score_grid(models.take([index]), whole, stretch, grid, at_best))
        return np.concatenate(scores, axis=1)

    def score_samples(self, model: Packed, rows: Rows, parameters: Array, at_best: bool) -> Array:
        return super().score_samples(model, _filled(model, rows, parameters), parameters, at_best)

    def reconstruct(self, model: Packed, rows: Rows, parameters: Array) -> Array:
        return super().reconstruct(model, _filled(model, rows, parameters), parameters)

    def conditional_mean(self, model: Packed, rows: Rows, parameters: Array) -> tuple[Array, Array]:
        """Where the gaps are few, the mean over all components is worth its cost."""
        rows = _filled(model, rows, parameters) if rows.directions is None else rows
        return super().conditional_mean(model, rows, parameters)


def _filled(model: Packed, rows: Rows, parameters: Any) -> Rows:
    if rows.missing is None:
        return rows
    xp, means, (start, stop) = (
        rows.z.__array_namespace__(),
        model.components["means"],
        model.offsets,
    )
    own = (xp.arange(len(means)) >= start) & (xp.arange(len(means)) < stop)
    index = xp.argmax(xp.where(own[None], closeness(rows, means), -xp.inf), axis=1)
    nearest = Components(**{name: each[index] for name, each in model.components.items()})
    ratios = variance_ratios(nearest, parameters[1])[:, 0]
    factors = nearest.axes * xp.sqrt(1 - 1 / ratios)[..., None]
    return Rows(completed(rows, nearest.means, factors).T, rows.stretch)
