"""Fitting local subspaces: k-means, then PCA of every cluster at once.

Neither is a library's. These run on thousands of small clusters in a few matrix products, compile
nothing, and store nothing from which a single row could be recovered.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

_VALUES_AT_ONCE = 2**19
_SPARE_AXES, _POWER_STEPS = 16, 2
LEAST_ROWS = 6
"""No cluster is smaller, unless its whole class is."""
_SMALL_CLASS, _LARGE_CLASS = 128, 12_000
_MOST_MEMBERSHIPS = 2**22
"""Past this, `bincount` beats a membership matrix, by a tenth of a large detector's fit."""
_NO_CATEGORIES = np.zeros(0, int)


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


def kmeans(z: np.ndarray, count: int, restarts: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The rows of each cluster of several k-means partitions, whose overlap smooths the density.

    A cluster with few rows borrows the nearest others. The restarts share each matrix product.

    Args:
        z: (n, coordinates) distinct rows, at least `LEAST_ROWS` and `count` of them.
        count: The most clusters in a partition.
        restarts: How many partitions are wanted, which `partitions` adjusts to the rows.
        rng: Draws the first centres.

    >>> z = np.float32([*range(100), *range(1000, 1050)])[:, None]
    >>> sorted(len(rows) for rows in kmeans(z, 2, 1, np.random.default_rng(0)))
    [50, 100]
    """
    restarts = partitions(len(z), restarts)
    steps, rows_a_centre = (8, 400) if len(z) >= _LARGE_CLASS else (4, 48)
    z = z - z.mean(axis=0)
    centres = z[np.concatenate([rng.choice(len(z), count, replace=False) for _ in range(restarts)])]
    offsets = count * np.arange(restarts)
    enough = rows_a_centre * count
    some = z if len(z) <= enough else z[rng.permutation(len(z))[:enough]]

    def assign(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's nearest centre in each partition (n, restarts), and each centre's rows."""
        closeness = rows @ centres.T
        closeness -= np.sum(centres**2, axis=1) / 2
        nearest = closeness.reshape(len(rows), restarts, count).argmax(axis=2) + offsets
        return nearest, np.bincount(nearest.ravel(), minlength=len(centres))

    for _ in range(steps):
        nearest, sizes = assign(some)
        centres = (
            _sums(some, nearest, len(centres)) / np.maximum(sizes, 1).astype(np.float32)[:, None]
        )
    nearest, sizes = assign(z)
    order, stops = np.argsort(nearest.ravel(), kind="stable") // restarts, np.cumsum(sizes)
    clusters = [order[stop - size : stop] for size, stop in zip(sizes, stops, strict=True)]
    if len(small := np.flatnonzero((sizes > 0) & (sizes < LEAST_ROWS))):
        distances = np.sum(z**2, axis=1) / 2 - centres[small] @ z.T
        # A cluster's own rows come first.
        distances[nearest.T[small // count] == small[:, None]] = -np.inf
        for cluster, own in zip(small, np.argpartition(distances, LEAST_ROWS), strict=True):
            clusters[cluster] = own[:LEAST_ROWS]
    return [own for own in clusters if len(own)]


def partitions(rows: int, restarts: int) -> int:
    """How many partitions a class of this many rows gets.

    A small class's partitions vary the most, and cost the least. In a large class, one careful
    partition does as well as three rough ones, and takes a third of the time to score.
    """
    if rows >= _LARGE_CLASS:
        return -(-restarts // 3)
    return restarts * (2 if rows < _SMALL_CLASS else 1)


def _sums(rows: np.ndarray, nearest: np.ndarray, clusters: int) -> np.ndarray:
    """(clusters, coordinates) each cluster's rows added up. `nearest` is (n, partitions)."""
    if len(rows) * clusters > _MOST_MEMBERSHIPS and clusters > 8 * rows.shape[1]:
        places, columns = nearest.T.ravel(), np.tile(rows.T, nearest.shape[1])
        return np.array([np.bincount(places, each, clusters) for each in columns], np.float32).T
    members = np.zeros((len(rows), clusters), np.float32)
    members[np.arange(len(rows))[:, None], nearest] = 1
    return members.T @ rows


def local_pca(
    u: np.ndarray,
    clusters: Sequence[tuple[np.ndarray, np.ndarray]],
    rank: int,
    stretch: Callable[[np.ndarray], np.ndarray] = np.asarray,
    one_hot: np.ndarray = _NO_CATEGORIES,
) -> Components:
    """A component for each cluster, in stretched coordinates, with its rows' total weight.

    A cluster gets half of the axes that its rows span. With all, its subspace would pass through
    every row, and two subspaces that share one row would meet in it.

    Args:
        u: (n, coordinates) distinct rows, not yet stretched.
        clusters: For each, the indices of its rows and their weights.
        rank: The most axes.
        stretch: A linear map of the last axis, such as a whitening.
        one_hot: For the first coordinates, the category column of each, or -1 for a number.

    >>> line = np.float32([[step, 5] for step in range(7)])
    >>> found = local_pca(line, [(np.arange(7), np.ones(7))], rank=1)
    >>> found.means.round(3).tolist(), abs(found.axes).round(3).tolist()
    ([[3.0, 5.0]], [[[1.0, 0.0]]])
    """
    count, size = len(clusters), u.shape[1]
    shapes = (size,), (rank, size), (rank,), (), ()
    found = Components(*(np.empty((count, *shape), np.float32) for shape in shapes))
    heights = np.array([len(rows) for rows, _ in clusters])
    # Clusters within a factor √2 in size are padded to one height, and decomposed as a batch.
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
            weights *= (n / np.maximum(n - 1, 1))[:, None].astype(np.float32)  # Bessel's factor
            centred = _centred(rows, means, weights, _lone_values(rows, real, one_hot))
            parts = decompose(stretch(centred), rank, (n - 1) // 2)
            found.axes[batch], found.variances[batch], found.rest[batch] = parts
    return found


def principal_axes(centred: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray, float]:
    """The leading eigenvectors and eigenvalues of xᵀx / n, and the mean of the other ones."""
    rows = (centred / np.sqrt(len(centred))).astype(np.float32)[None]
    axes, variances, rest = decompose(rows, rank, np.array([rank]))
    return axes[0], variances[0], float(rest[0])


def without_lone_values(x: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    """`x` with zero for each column that is constant but for one of the `distinct` rows."""
    lone = _lone_values(x[None, distinct], np.ones((1, len(distinct)), bool), _NO_CATEGORIES)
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


def decompose(x: np.ndarray, rank: int, most: np.ndarray) -> tuple[np.ndarray, ...]:
    """The `axes`, `variances` and `rest` of xᵀx for each matrix in `x`, as in `Components`.

    Args:
        x: (matrices, rows, coordinates)
        rank: How many axes each gets.
        most: (matrices,) how many of those may be other than zero.
    """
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
    if wide:  # from left singular vectors to right ones: v = uᵀx / s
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
