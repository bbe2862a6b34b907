"""Overlapping clusters of a class's rows."""

import numpy as np

LEAST_ROWS = 6
"""No cluster is smaller, unless its whole class is."""

_SMALL_CLASS, _LARGE_CLASS = 128, 12_000
_MOST_MEMBERSHIPS = 2**22
"""Past this, a matrix of which rows are in which clusters takes longer to fill than to use."""


def kmeans(z: np.ndarray, count: int, restarts: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The rows of each cluster of several k-means partitions, which together hide their seams.

    A cluster with few rows borrows the nearest others. The restarts share each matrix product.
    """
    restarts = partitions(len(z), restarts)
    steps, rows_a_centre = (8, 400) if len(z) >= _LARGE_CLASS else (4, 48)
    z = z - z.mean(axis=0)
    centres = z[np.concatenate([rng.choice(len(z), count, replace=False) for _ in range(restarts)])]
    offsets = count * np.arange(restarts)
    enough = rows_a_centre * count
    some = z if len(z) <= enough else z[rng.permutation(len(z))[:enough]]

    def assign(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
        distances[nearest.T[small // count] == small[:, None]] = -np.inf
        for cluster, own in zip(small, np.argpartition(distances, LEAST_ROWS), strict=True):
            clusters[cluster] = own[:LEAST_ROWS]
    return [own for own in clusters if len(own)]


def _sums(rows: np.ndarray, nearest: np.ndarray, clusters: int) -> np.ndarray:
    """(clusters, coordinates) each cluster's rows added up. `nearest` is (n, partitions)."""
    if len(rows) * clusters > _MOST_MEMBERSHIPS and clusters > 8 * rows.shape[1]:
        places, columns = nearest.T.ravel(), np.tile(rows.T, nearest.shape[1])
        return np.array([np.bincount(places, each, clusters) for each in columns], np.float32).T
    members = np.zeros((len(rows), clusters), np.float32)
    members[np.arange(len(rows))[:, None], nearest] = 1
    return members.T @ rows


def partitions(rows: int, restarts: int) -> int:
    """How many partitions a class of this many rows gets.

    A small class's partitions vary the most, and cost the least. In a large class, one careful
    partition does as well as three rough ones, and takes a third of the time to score.
    """
    if rows >= _LARGE_CLASS:
        return -(-restarts // 3)
    return restarts * (2 if rows < _SMALL_CLASS else 1)
