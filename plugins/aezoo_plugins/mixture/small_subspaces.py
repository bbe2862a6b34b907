"""Mixtures of so many subspaces that a row's gaps are filled, and not marginalised."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from aezoo_plugins.mixture.class_models import Packed
from aezoo_plugins.mixture.completion import closeness, completed, less_along
from aezoo_plugins.mixture.density import MANY_GAPS, Rows, variance_ratios
from aezoo_plugins.mixture.local_pca import Components
from aezoo_plugins.mixture.loops import fold
from aezoo_plugins.mixture.scaling import Stretch
from aezoo_plugins.mixture.subspaces import Subspaces

_CANDIDATES = 4


@dataclass(frozen=True)
class SmallSubspaces(Subspaces):
    """A row's gaps get the values that are likeliest under any of its few nearest components."""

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
    xp, (start, stop) = rows.z.__array_namespace__(), model.offsets
    means, floor = model.components["means"], parameters[1]
    turns = xp.minimum(stop - start, _CANDIDATES)
    if xp is np:
        nearest = start + np.argpartition(-closeness(rows, means[start:stop]), turns - 1)
    else:  # where the bounds are not known in compiling
        places = xp.arange(len(means))[None]
        near = xp.where((places >= start) & (places < stop), closeness(rows, means), -xp.inf)
        nearest = jax.lax.top_k(near, min(_CANDIDATES, len(means)))[1]

    def try_next(turn: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
        (least, best), index = state, nearest[:, turn]
        own = Components(**{name: each[index] for name, each in model.components.items()})
        ratios, noise = variance_ratios(own, floor)[:, 0], own.rest + floor
        factors = own.axes * xp.sqrt(1 - 1 / ratios)[..., None]
        z = completed(rows, own.means, factors)
        steps = z - own.means
        distance = xp.sum(steps * less_along(factors, steps), axis=1)
        deviance = distance / noise + xp.log(ratios).sum(axis=1) + z.shape[1] * xp.log(noise)
        better = deviance < least
        return xp.where(better, deviance, least), xp.where(better[:, None], z, best)

    state = xp.full(len(nearest), xp.inf, rows.z.dtype), rows.z.T
    return Rows(fold(0, turns, try_next, state)[1].T, rows.stretch)
