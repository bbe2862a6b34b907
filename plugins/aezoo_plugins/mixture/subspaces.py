"""A class as a mixture of local subspaces, each with Student's t around it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from aezoo_plugins.mixture.pieces import Packed, Pieces, end_to_end, nearest_in_ratio
from aezoo_plugins.mixture.spectra import Spectra, matmul, spectra

PIECES = (*Spectra._fields, "share")

_LEAST_ROWS, _MOST_ROWS, _LLOYD_STEPS = 6, 2**16, 6
_USUAL_ROWS, _USUAL_FLOOR = 100, 0.15
_SMALL_MODEL, _LEAST_RESIDUAL = 2**19, 0.01
_SMALL_CLASS = 128
"""The cuts of a class with fewer rows vary the most, and cost the least."""


@dataclass(frozen=True)
class Subspaces:
    """An `Expert` whose layout is the number of cells, and whose reading is a tail and a floor."""

    cells: tuple[int, ...]
    floors: tuple[float, ...]
    rank: int
    restarts: int
    tails: tuple[float | Literal["plain"], ...]
    cell_rows: int

    def layouts(self, rows: int, features: int) -> list[int]:
        def worth_trying(cells: int) -> bool:
            # Many subspaces of many features would make a model far larger than its data.
            axes = cells * self.restarts * min(self.rank, features)
            compact = axes * features <= _SMALL_MODEL or axes <= 2 * rows
            return compact and rows >= 0.75 * cells**1.5

        fewest, *others = sorted(set(self.cells))
        return [fewest, *filter(worth_trying, others)]

    def usual(self, rows: int, features: int) -> tuple[int, int]:
        layout = nearest_in_ratio(self.layouts(rows, features), rows / _USUAL_ROWS)
        return layout, nearest_in_ratio(self.floors, _USUAL_FLOOR)

    def fit(
        self, z: np.ndarray, classes: Sequence[np.ndarray], layout: int, rng: np.random.Generator
    ) -> Packed:
        groups, shares, sizes = [], [], []
        for rows in classes:
            if len(rows) > _MOST_ROWS:
                rows = rng.choice(rows, _MOST_ROWS, replace=False)
            count = min(layout, len(rows) // self.cell_rows)
            cells = [rows]
            if count > 1:
                restarts = self.restarts * (2 if len(rows) < _SMALL_CLASS else 1)
                cells = [rows[cell] for cell in _cells(z[rows], count, restarts, rng)]
            heights = np.array([len(cell) for cell in cells], np.float32)
            groups += cells
            shares.append(heights / heights.sum())
            sizes.append(len(cells))
        found = spectra(z, groups, min(self.rank, z.shape[1]))
        # One row says nothing of its class's spread, so it gets the usual one, which is 1.
        found.rest[[len(rows) == 1 for rows in groups]] = 1
        return end_to_end(found._asdict() | {"share": np.concatenate(shares)}, sizes)

    def score(self, pieces: Pieces, span: Array, z: Array, reading: Array | None = None) -> Array:
        columns, readings = z.T, self._readings(reading)

        def add(index: Array, total: Array) -> Array:
            return jnp.logaddexp(total, _log_density(pieces, index, columns, readings)[0])

        nothing = jnp.full((len(readings), len(z)), -jnp.inf, jnp.float32)
        return jax.lax.fori_loop(span[0], span[1], add, nothing) / z.shape[1]

    def redraw(self, pieces: Pieces, span: Array, z: Array, reading: Array) -> Array:
        """The projection on the likeliest subspace, kept within two deviations on each axis."""
        readings = self._readings(reading)

        def better(index: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
            (density,), along = _log_density(pieces, index, z.T, readings)
            variances = pieces["variances"][index][:, None]
            kept, reach = variances / (variances + readings[0, 1]), 2 * jnp.sqrt(variances)
            step = matmul(jnp.clip(along * kept, -reach, reach).T, pieces["axes"][index])
            drawn = jnp.where(
                (density > best[0])[:, None], pieces["mean"][index][None] + step, best[1]
            )
            return jnp.maximum(density, best[0]), drawn

        start = jnp.full(len(z), -jnp.inf, z.dtype), z
        return jax.lax.fori_loop(span[0], span[1], better, start)[1]

    def _readings(self, reading: Array | None) -> Array:
        """(readings, 2): the degrees of freedom, 0 for a plain residual, and the floor."""
        freedoms = (0 if tail == "plain" else tail for tail in self.tails)
        table = jnp.array(list(product(freedoms, self.floors)), jnp.float32)
        return table if reading is None else table[reading][None]


def _log_density(
    pieces: Pieces, index: Array, columns: Array, readings: Array
) -> tuple[Array, Array]:
    """One subspace's weighted log density (readings, n), and the coordinates in it (rank, n)."""
    mean, axes, variances, rest, share = (pieces[name][index] for name in PIECES)
    features, freedom, floor = len(mean), readings[:, :1], readings[:, 1:]
    centred = columns - mean[:, None]
    along = matmul(axes, centred)
    residual = jnp.maximum(jnp.sum(centred**2, axis=0) - jnp.sum(along**2, axis=0), 0)
    outside = rest + floor
    ratios = 1 + jnp.maximum(variances - rest, 0)[None] / outside
    distance = residual[None] + matmul(1 / ratios, along**2)
    volume = jnp.sum(jnp.log(ratios), axis=1, keepdims=True) + features * jnp.log(outside)
    plain = freedom == 0
    offset, unit = (
        jnp.where(plain, _LEAST_RESIDUAL, 1),
        jnp.where(plain, features, freedom * outside),
    )
    tail = (freedom + features) * jnp.log(offset + distance / unit)
    return jnp.log(share) - (jnp.where(plain, 0, volume) + tail) / 2, along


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
