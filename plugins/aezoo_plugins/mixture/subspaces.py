"""A class as a mixture of local subspaces, each with Student's t around it."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from aezoo_plugins.mixture.pieces import Packed, Pieces, end_to_end
from aezoo_plugins.mixture.spectra import Spectra, matmul, spectra

PIECES = (*Spectra._fields, "share")

_LEAST_ROWS, _MOST_ROWS, _LLOYD_STEPS = 6, 2**16, 6
_USUAL_ROWS, _USUAL_FLOOR = 100, 0.15


@dataclass(frozen=True)
class Subspaces:
    """An `Expert` whose layout is the number of cells, and whose reading is the variance floor."""

    cells: tuple[int, ...]
    floors: tuple[float, ...]
    rank: int
    restarts: int
    freedom: float

    def layouts(self, rows: int) -> list[int]:
        fewest, *others = sorted(set(self.cells))
        return [fewest, *(cells for cells in others if 2 * rows >= cells * _LEAST_ROWS)]

    def usual(self, rows: int) -> np.ndarray:
        def nearest(values: Sequence[float], wanted: float) -> np.ndarray:
            return np.arange(len(values)) == np.argmin(np.abs(np.log(np.divide(values, wanted))))

        layout = nearest(self.layouts(rows), rows / _USUAL_ROWS)
        return np.outer(layout, nearest(self.floors, _USUAL_FLOOR))

    def fit(
        self, z: np.ndarray, classes: Sequence[np.ndarray], layout: int, rng: np.random.Generator
    ) -> Packed:
        groups, shares, sizes = [], [], []
        for rows in classes:
            if len(rows) > _MOST_ROWS:
                rows = rng.choice(rows, _MOST_ROWS, replace=False)
            count = min(layout, len(rows) // _LEAST_ROWS)
            cells = [rows]
            if count > 1:
                cells = [rows[cell] for cell in _cells(z[rows], count, self.restarts, rng)]
            heights = np.array([len(cell) for cell in cells], np.float32)
            groups += cells
            shares.append(heights / heights.sum())
            sizes.append(len(cells))
        found = spectra(z, groups, min(self.rank, z.shape[1]))
        return end_to_end(found._asdict() | {"share": np.concatenate(shares)}, sizes)

    def score(self, pieces: Pieces, span: Array, z: Array) -> Array:
        columns = z.T

        def add(index: Array, total: Array) -> Array:
            return jnp.logaddexp(total, self._log_density(pieces, index, columns)[0])

        nothing = jnp.full((len(self.floors), len(z)), -1e30, jnp.float32)
        return jax.lax.fori_loop(span[0], span[1], add, nothing) / z.shape[1]

    def redraw(self, pieces: Pieces, span: Array, z: Array, reading: Array) -> Array:
        """The projection on the likeliest subspace, kept within two deviations on each axis."""

        def better(index: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
            densities, along = self._log_density(pieces, index, z.T)
            variances = pieces["variances"][index][:, None]
            kept = variances / (variances + jnp.array(self.floors)[reading])
            along = jnp.clip(along * kept, -2 * jnp.sqrt(variances), 2 * jnp.sqrt(variances))
            drawn = pieces["mean"][index][None] + matmul(along.T, pieces["axes"][index])
            wins = densities[reading] > best[0]
            return jnp.maximum(densities[reading], best[0]), jnp.where(
                wins[:, None], drawn, best[1]
            )

        start = jnp.full(len(z), -jnp.inf, z.dtype), z
        return jax.lax.fori_loop(span[0], span[1], better, start)[1]

    def _log_density(self, pieces: Pieces, index: Array, columns: Array) -> tuple[Array, Array]:
        """One subspace's weighted log density (floors, n), and the coordinates in it (rank, n)."""
        mean, axes, variances, rest, share = (pieces[name][index] for name in PIECES)
        rank, features = axes.shape
        centred = columns - mean[:, None]
        along = matmul(axes, centred)
        residual = jnp.maximum(jnp.sum(centred**2, axis=0) - jnp.sum(along**2, axis=0), 0)
        outside = rest + jnp.array(self.floors, jnp.float32)
        inside = jnp.maximum(variances - rest, 0)[None] + outside[:, None]
        distance = matmul(1 / inside, along**2) + residual[None] / outside[:, None]
        volume = jnp.sum(jnp.log(inside), axis=1) + (features - rank) * jnp.log(outside)
        tail = (self.freedom + features) * jnp.log(1 + distance / self.freedom)
        return jnp.log(share) - (volume[:, None] + tail) / 2, along


def _cells(z: np.ndarray, count: int, restarts: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The rows of each cell of several k-means partitions, which overlap to hide their seams.

    A cell with few rows borrows the nearest others, so that no subspace stands for one row.
    """
    z = z - z.mean(axis=0)
    centres = z[np.concatenate([rng.choice(len(z), count, replace=False) for _ in range(restarts)])]
    offsets = count * np.arange(restarts)
    for _ in range(_LLOYD_STEPS):
        closeness = z @ centres.T - np.sum(centres**2, axis=1) / 2
        nearest = closeness.reshape(len(z), restarts, count).argmax(axis=2) + offsets
        members = np.zeros((len(centres), len(z)), np.float32)
        members[nearest, np.arange(len(z))[:, None]] = 1
        sizes = members.sum(axis=1)
        centres = members @ z / np.maximum(sizes, 1)[:, None]
    norms, cells = np.sum(z**2, axis=1) / 2, []
    for cell in np.flatnonzero(sizes):
        rows = np.flatnonzero(members[cell])
        if len(rows) < _LEAST_ROWS:
            gaps = np.where(members[cell], -np.inf, norms - z @ centres[cell])
            rows = np.argpartition(gaps, _LEAST_ROWS)[:_LEAST_ROWS]
        cells.append(rows)
    return cells
