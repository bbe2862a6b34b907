"""Principal component analysis of many clusters at once, storing nothing that isolates a row."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

_VALUES_AT_ONCE = 2**19
_SPARE_AXES, _POWER_STEPS = 16, 2


class Components(NamedTuple):
    """A mixture's components. Each is a covariance `axesᵀ (variances - rest) axes + rest I`."""

    means: Any
    """(components, coordinates)"""
    axes: Any
    """(components, rank, coordinates), orthonormal or zero."""
    variances: Any
    """(components, rank), along the axes."""
    rest: Any
    """(components,) the mean variance in all other directions."""
    weights: Any
    """(components,) the mixing proportions."""


def local_pca(
    u: np.ndarray,
    clusters: Sequence[tuple[np.ndarray, np.ndarray]],
    rank: int,
    stretch: Callable[[np.ndarray], np.ndarray],
    one_hot: np.ndarray,
) -> Components:
    """A component for each cluster, in stretched coordinates. Its weight is its rows' in all.

    A cluster gets half of the axes that its rows span. With all, its subspace would pass through
    every row, and two subspaces that share one row would meet in it.

    Args:
        u: (n, coordinates) distinct rows, not yet stretched.
        clusters: For each, the indices of its rows and their weights.
        rank: The most axes.
        stretch: The scaling's linear part.
        one_hot: For the first coordinates, the category column of each, or -1 for a number.
    """
    count, size = len(clusters), u.shape[1]
    shapes = (size,), (rank, size), (rank,), (), ()
    found = Components(*(np.empty((count, *shape), np.float32) for shape in shapes))
    heights = np.array([len(rows) for rows, _ in clusters])
    tiers = np.ceil(2 * np.log2(heights))
    for tier in np.unique(tiers):
        alike = np.flatnonzero(tiers == tier)
        height = heights[alike].max()
        step = max(1, _VALUES_AT_ONCE // (height * size))
        for batch in np.split(alike, range(step, len(alike), step)):
            real = np.arange(height) < heights[batch, None]
            index, weights = np.zeros(real.shape, int), np.zeros(real.shape, np.float32)
            index[real], weights[real] = map(
                np.concatenate, zip(*(clusters[i] for i in batch), strict=True)
            )
            found.weights[batch] = weights.sum(axis=1)
            weights /= found.weights[batch, None]
            rows, n = u[index], heights[batch]
            means = weights[:, None] @ rows
            found.means[batch] = stretch(means[:, 0])
            weights *= (n / np.maximum(n - 1, 1))[:, None].astype(np.float32)
            centred = _centred(rows, means, weights, _lone_values(rows, real, one_hot))
            parts = _decompose(stretch(centred), rank, (n - 1) // 2)
            found.axes[batch], found.variances[batch], found.rest[batch] = parts
    return found


def principal_axes(centred: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray, float]:
    """The leading axes of the rows' second moment, its size along them, and its mean beyond."""
    rows = (centred / np.sqrt(len(centred))).astype(np.float32)[None]
    axes, variances, rest = _decompose(rows, rank, np.array([rank]))
    return axes[0], variances[0], float(rest[0])


def without_lone_values(x: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    """`x` with zero for each column that is constant but for one of the `distinct` rows."""
    lone = _lone_values(x[None, distinct], np.ones((1, len(distinct)), bool), np.zeros(0, int))
    return x if lone is None else x * ~lone[0].any(axis=0)


def _lone_values(rows: np.ndarray, real: np.ndarray, one_hot: np.ndarray) -> np.ndarray | None:
    """(clusters, height, coordinates): the cells that single out one row of their cluster.

    Such a cell is the only row of its category, or the only one to differ in its column. That
    column's covariance with the others would be the row itself.
    """
    if rows.shape[1] < 3:
        return None
    lone = np.zeros(rows.shape, bool)
    # Where all rows but one are equal, so are two of the first three.
    a, b, c = rows[:, 0], rows[:, 1], rows[:, 2]
    varied = (rows != a[:, None]).any(axis=1)
    suspects = np.flatnonzero((((a == b) | (a == c) | (b == c)) & varied).any(axis=0))
    own = rows[..., suspects]
    for usual in own[:, :1], own[:, 1:2]:
        differs = (own != usual) & real[..., None]
        lone[..., suspects] |= differs & (np.count_nonzero(differs, axis=1, keepdims=True) == 1)
    if len(features := np.flatnonzero(one_hot >= 0)):
        _, starts, column = np.unique(one_hot[features], return_index=True, return_inverse=True)
        # Centring leaves only a row's own category above zero. A rare one has no coordinate.
        chosen = (rows[..., features] > 0) & real[..., None]
        rare = ~np.logical_or.reduceat(chosen, starts, axis=2) & real[..., None]
        chosen, rare = (each & (each.sum(axis=1, keepdims=True) == 1) for each in (chosen, rare))
        lone[..., features] = (np.logical_or.reduceat(chosen, starts, axis=2) | rare)[..., column]
    return lone if lone.any() else None


def _centred(
    rows: np.ndarray, means: np.ndarray, weights: np.ndarray, lone: np.ndarray | None
) -> np.ndarray:
    """Weighted so that their scatter is the covariance, with each lone cell at the others' mean."""
    centred = rows - means
    if lone is not None:
        others = (~lone).astype(np.float32)
        shift = weights[:, None] @ (centred * others) / np.maximum(weights[:, None] @ others, 1e-9)
        centred = (centred - shift) * others
    return centred * np.sqrt(weights)[..., None]


def _decompose(x: np.ndarray, rank: int, most: np.ndarray) -> tuple[np.ndarray, ...]:
    """Of each matrix in `x`: `rank` axes, of which `most` are not zero; variances; and the rest."""
    total, size = np.einsum("chd,chd->c", x, x), x.shape[2]
    if min(x.shape[1:]) > 2 * (rank + _SPARE_AXES):
        x = _sketch(x, rank + _SPARE_AXES)
    axes, squares = _singular_vectors(x, rank)
    kept = (squares > 0) & (np.arange(squares.shape[1]) < most[:, None])
    squares, others = squares * kept, size - kept.sum(axis=1)
    rest = np.maximum(total - squares.sum(axis=1), 0) * (others > 0) / np.maximum(others, 1)
    none = np.zeros((len(x), rank - squares.shape[1], size), axes.dtype)
    return np.hstack([axes * kept[..., None], none]), np.hstack([squares, none[..., 0]]), rest


def _singular_vectors(x: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """The leading right singular vectors and squared values, from the smaller Gram matrix."""
    wide = x.shape[1] < x.shape[2]
    squares, vectors = np.linalg.eigh(x @ x.mT if wide else x.mT @ x)
    squares, vectors = (
        squares[:, ::-1][:, :rank],
        np.ascontiguousarray(vectors.mT[:, ::-1][:, :rank]),
    )
    # An eigenvalue this small is rounding, and its vector points anywhere.
    spanned = squares > np.maximum(1e-5 * squares[:, :1], 1e-20)
    if wide:
        vectors = vectors / np.sqrt(np.where(spanned, squares, 1))[..., None] @ x
    return vectors * spanned[..., None], squares * spanned


def _sketch(x: np.ndarray, rows: int) -> np.ndarray:
    """A few rows with nearly the same leading axes as `x` (Halko, Martinsson and Tropp 2011)."""
    right = np.random.default_rng(0).standard_normal((rows, x.shape[2]), np.float32)
    for step in range(_POWER_STEPS + 1):
        sketch = _singular_vectors(right @ x.mT, rows)[0] @ x
        if step < _POWER_STEPS:
            right = _singular_vectors(sketch, rows)[0]
    return sketch
