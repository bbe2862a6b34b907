"""A class as its own rows: how well the affine hull of the nearest few rebuilds a new one."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular

from aezoo.training.devices import standard_settings
from aezoo_plugins.mixture.class_rows import ClassRows
from aezoo_plugins.mixture.density import MANY_GAPS, ScaledRows, closeness, completed, for_loop
from aezoo_plugins.mixture.ensemble import Packed, nearest_in_ratio
from aezoo_plugins.mixture.scaling import Stretch

LEAST_RESIDUAL = 1e-3
AVERAGED = 0
"""In place of a number of neighbours: the mean of the scores for each of `neighbours`."""

_BLOCK, _USUAL_NEIGHBOURS, _USUAL_RIDGE = 512, 10, 0.5

# Two batched LAPACK routines at once can deadlock in XLA's thread pool.
_lapack = threading.Lock()


@dataclass(frozen=True)
class LocalHull:
    """A `Family` whose scoring parameters are a ridge and a number of neighbours.

    With G the Gram matrix of the steps from a row to its k neighbours, the least of
    wᵀ(G + λI)w over weights that sum to 1 is 1 / 1ᵀ(G + λI)⁻¹1. A Cholesky factor holds those
    of all its leading blocks, so one factorisation gives that for every k.
    """

    neighbours: tuple[int, ...]
    ridges: tuple[float, ...]

    @property
    def grid(self) -> np.ndarray:
        return np.array(list(product(self.ridges, self.neighbours)), np.float32)

    def cluster_counts(self, rows: int, size: int) -> list[int]:
        return [1]

    def usual(self, rows: int, size: int) -> tuple[int, int]:
        first = nearest_in_ratio(self.ridges, _USUAL_RIDGE) * len(self.neighbours)
        return 0, first + nearest_in_ratio(self.neighbours, _USUAL_NEIGHBOURS)

    def for_novelty(self, rows: int, size: int) -> tuple[int, np.ndarray]:
        return 1, self.grid[self.usual(rows, size)[1]]

    def fit(
        self,
        classes: Sequence[ClassRows],
        stretch: Stretch,
        one_hot: np.ndarray,
        clusters: int,
        rng: np.random.Generator,
    ) -> Packed:
        rows = stretch(np.concatenate([each.rows for each in classes]))
        return Packed.of({"rows": rows}, [len(each.rows) for each in classes])

    def merge(self, first: Packed, second: Packed, counts: np.ndarray, clusters: int) -> Packed:
        rows = np.concatenate([first.own()["rows"], second.own()["rows"]])
        return Packed.of({"rows": rows}, [len(rows)])

    def score_grid(
        self, models: Packed, u: np.ndarray, stretch: Stretch, grid: np.ndarray, at_mode: bool
    ) -> np.ndarray:
        ridges, which = np.unique(grid[:, 0], return_inverse=True)
        step = min(_BLOCK, max(32, 1 << len(u).bit_length()))
        blocks = np.pad(u, ((0, -len(u) % step), (0, 0))).reshape(-1, step, u.shape[1])
        gaps = MANY_GAPS * bool(np.isnan(u).any())
        with _lapack, standard_settings():
            models = jax.device_put(Packed.joined([models]))
            parts = [
                self._score_all(models, ScaledRows.of(b, stretch, gaps), ridges) for b in blocks
            ]
            found = np.concatenate(parts, axis=-1)
        return found[:, which, grid[:, 1].astype(int), : len(u)].swapaxes(0, 1)

    @partial(jax.jit, static_argnums=0)
    def _score_all(self, models: Packed, rows: ScaledRows, ridges: Array) -> Array:
        """(models, ridges, 1 + k, n)"""

        def score(offsets: Array) -> Array:
            model = Packed(models.components, offsets)
            steps, real = self._steps(model, self._completed(model, rows))
            return jax.lax.map(partial(self._scores, steps, real), ridges)

        return jax.lax.map(score, models.offsets)

    def score_samples(
        self, model: Packed, rows: ScaledRows, parameters: Array, at_mode: bool
    ) -> Array:
        steps, real = self._steps(model, self._completed(model, rows))
        return self._scores(steps, real, parameters[0])[parameters[1].astype(int)]

    def _scores(self, steps: Array, real: Array, ridge: Array) -> Array:
        """(1 + k, n) for `AVERAGED`, and then for each number of neighbours."""
        scores = _scores(steps, steps @ steps.mT, real, ridge)
        return jnp.vstack([scores[np.array(self.neighbours) - 1].mean(axis=0), scores])

    def reconstruct(self, model: Packed, rows: ScaledRows, parameters: Array) -> Array:
        steps, real = self._steps(model, z := self._completed(model, rows))
        penalty = _penalty(steps, real, parameters[0])
        real *= (jnp.arange(len(real)) < parameters[1]) | (parameters[1] == AVERAGED)
        steps *= real[None, :, None]
        ones = jnp.broadcast_to(real[None, :, None], (*steps.shape[:2], 1))
        weights = cho_solve((_factorised(steps @ steps.mT, penalty), True), ones)
        return z + jnp.sum(weights / weights.sum(axis=1, keepdims=True) * steps, axis=1)

    def conditional_mean(
        self, model: Packed, rows: ScaledRows, parameters: Array
    ) -> tuple[Array, Array]:
        z = self._completed(model, rows)
        return z.shape[1] * self.score_samples(
            model, ScaledRows(z.T, rows.stretch), parameters, True
        ), z

    def _completed(self, model: Packed, rows: ScaledRows) -> Array:
        """(n, coordinates) with the gaps of the nearest row, moved along the neighbours' hull."""
        if rows.missing is None:
            return rows.z.T
        steps, real = self._steps(model, rows.z.T, partial(closeness, rows))
        spread = (steps - steps.sum(axis=1, keepdims=True) / real.sum()) * real[None, :, None]
        lower = _factorised(spread @ spread.mT, _penalty(spread, real, _USUAL_RIDGE))
        return completed(rows, rows.z.T + steps[:, 0], solve_triangular(lower, spread, lower=True))

    def _steps(
        self, model: Packed, z: Array, nearness: Callable[[Array], Array] | None = None
    ) -> tuple[Array, Array]:
        """From each of `z` to its neighbours (n, k, coordinates), and which of the k exist (k,).

        `nearness` maps stored rows to (n, rows), and takes the place of the plain distance.
        """
        nearness = nearness or (lambda stored: z @ stored.T - jnp.sum(stored**2, axis=1)[None] / 2)
        count, rows, (start, stop) = max(self.neighbours), model.components["rows"], model.offsets

        def merge(block: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
            """The k nearest so far, and their indices, after one more block of stored rows."""
            first = start + block * _BLOCK
            indices = first + jnp.arange(_BLOCK)
            near = nearness(rows[jnp.minimum(indices, stop - 1)])
            near = jnp.where((indices < stop)[None], near, -jnp.inf)
            closest, places = jax.lax.top_k(jnp.concatenate([best[0], near], axis=1), count)
            earlier = jnp.take_along_axis(best[1], jnp.minimum(places, count - 1), axis=1)
            return closest, jnp.where(places < count, earlier, first + places - count)

        none = jnp.full((len(z), count), -jnp.inf, z.dtype), jnp.full((len(z), count), start)
        _, nearest = for_loop(0, -((start - stop) // _BLOCK), merge, none)
        real = (jnp.arange(count) < stop - start).astype(z.dtype)
        return (rows[nearest] - z[:, None]) * real[None, :, None], real


def _scores(steps: Array, gram: Array, real: Array, ridge: Array) -> Array:
    """(k, n) minus half the log residual, from the nearest 1, 2, ..., k rows."""
    penalty = _penalty(steps, real, ridge)
    ones = jnp.broadcast_to(real[None, :, None], (*gram.shape[:2], 1))
    solved = solve_triangular(_factorised(gram, penalty), ones, lower=True)[..., 0]
    # Equal weights cost penalty / k, which says nothing of the row.
    residual = 1 / jnp.cumsum(solved**2, axis=1).T - penalty[None] / jnp.cumsum(real)[:, None]
    return -jnp.log(jnp.maximum(residual, 0) / steps.shape[2] + LEAST_RESIDUAL) / 2


def _penalty(steps: Array, real: Array, ridge: Array | float) -> Array:
    """λ grows with the distance to the neighbours, so that a far row can't be reached by them."""
    return ridge * jnp.sum(steps**2, axis=(1, 2)) / real.sum() + 1e-9


def _factorised(gram: Array, penalty: Array) -> Array:
    ridged = gram + penalty[:, None, None] * jnp.eye(gram.shape[1], dtype=gram.dtype)[None]
    return jax.lax.linalg.cholesky(ridged, symmetrize_input=False)
