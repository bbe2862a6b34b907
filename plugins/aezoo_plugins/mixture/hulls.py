"""A class as its own rows: how well the nearest few of them rebuild a new one."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular

from aezoo_plugins.mixture.pieces import Packed, Pieces, end_to_end, nearest_in_ratio
from aezoo_plugins.mixture.spectra import matmul

PIECES = ("rows",)

LEAST_RESIDUAL = 1e-3

_BLOCK, _USUAL_NEIGHBOURS, _USUAL_RIDGE = 512, 10, 0.5


@dataclass(frozen=True)
class Hulls:
    """An `Expert` with one layout, and a reading for each ridge and number of neighbours.

    With G the Gram matrix of the steps from a row to its k neighbours, the least of
    wᵀ(G + λI)w over weights that sum to 1 is 1 / 1ᵀ(G + λI)⁻¹1. A Cholesky factor holds those
    of all its leading blocks, so one factorisation gives that for every k.
    """

    neighbours: tuple[int, ...]
    ridges: tuple[float, ...]

    def layouts(self, rows: int, features: int) -> list[int]:
        return [1]

    def usual(self, rows: int, features: int) -> tuple[int, int]:
        first = nearest_in_ratio(self.ridges, _USUAL_RIDGE) * len(self.neighbours)
        return 0, first + nearest_in_ratio(self.neighbours, _USUAL_NEIGHBOURS)

    def fit(
        self, z: np.ndarray, classes: Sequence[np.ndarray], layout: int, rng: np.random.Generator
    ) -> Packed:
        return end_to_end({"rows": z[np.concatenate(classes)]}, [len(rows) for rows in classes])

    def score(self, pieces: Pieces, span: Array, z: Array, reading: Array | None = None) -> Array:
        steps, real = self._steps(pieces["rows"], span, z)
        gram = matmul(steps, steps.swapaxes(1, 2))
        last = np.array(self.neighbours) - 1
        ones = jnp.broadcast_to(real[None, :, None], (*gram.shape[:2], 1))

        def residuals(ridge: Array) -> Array:
            penalty = _penalty(steps, real, ridge)
            solved = solve_triangular(_factorised(gram, penalty), ones, lower=True)[..., 0]
            least = 1 / jnp.cumsum(solved**2, axis=1)[:, last].T
            # Equal weights cost this much, which says nothing of the row.
            return least - penalty[None] / jnp.cumsum(real)[last][:, None]

        ridges = jnp.array(self.ridges, jnp.float32)
        if reading is None:
            found = jax.lax.map(residuals, ridges).reshape(-1, len(z))
        else:
            found = residuals(ridges[reading // len(last)])[reading % len(last)][None]
        return -jnp.log(jnp.maximum(found, 0) / z.shape[1] + LEAST_RESIDUAL) / 2

    def redraw(self, pieces: Pieces, span: Array, z: Array, reading: Array) -> Array:
        steps, real = self._steps(pieces["rows"], span, z)
        ridge, count = jnp.divmod(reading, len(self.neighbours))
        penalty = _penalty(steps, real, jnp.array(self.ridges)[ridge])
        real *= jnp.arange(len(real)) < jnp.array(self.neighbours)[count]
        steps *= real[None, :, None]
        factor = _factorised(matmul(steps, steps.swapaxes(1, 2)), penalty)
        ones = jnp.broadcast_to(real[None, :, None], (*steps.shape[:2], 1))
        weights = cho_solve((factor, True), ones)
        return z + jnp.sum(weights / weights.sum(axis=1, keepdims=True) * steps, axis=1)

    def _steps(self, rows: Array, span: Array, z: Array) -> tuple[Array, Array]:
        """From each of `z` to its neighbours (n, k, features), and which of the k exist (k,)."""
        count, (start, stop) = max(self.neighbours), span

        def merge(block: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
            first = start + block * _BLOCK
            indices = first + jnp.arange(_BLOCK)
            candidates = rows[jnp.minimum(indices, stop - 1)]
            closeness = matmul(z, candidates.T) - jnp.sum(candidates**2, axis=1)[None] / 2
            closeness = jnp.where((indices < stop)[None], closeness, -jnp.inf)
            closest, places = jax.lax.top_k(jnp.concatenate([best[0], closeness], axis=1), count)
            earlier = jnp.take_along_axis(best[1], jnp.minimum(places, count - 1), axis=1)
            return closest, jnp.where(places < count, earlier, first + places - count)

        none = jnp.full((len(z), count), -jnp.inf, z.dtype), jnp.full((len(z), count), start)
        _, nearest = jax.lax.fori_loop(0, -((start - stop) // _BLOCK), merge, none)
        real = (jnp.arange(count) < stop - start).astype(z.dtype)
        return (rows[nearest] - z[:, None]) * real[None, :, None], real


def _penalty(steps: Array, real: Array, ridge: Array) -> Array:
    """λ grows with the distance to the neighbours, so that a far row can't be reached by them."""
    return ridge * jnp.sum(steps**2, axis=(1, 2)) / real.sum() + 1e-9


def _factorised(gram: Array, penalty: Array) -> Array:
    ridged = gram + penalty[:, None, None] * jnp.eye(gram.shape[1], dtype=gram.dtype)[None]
    return jax.lax.linalg.cholesky(ridged, symmetrize_input=False)
