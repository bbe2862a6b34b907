"""Seeded choices of rows that keep each class's share."""

import numpy as np


def stratified_split(
    labels: np.ndarray | None, n: int, held_out: int | float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sorted (kept, held) positions. `held_out` is a number of rows, or a fraction if a float.

    Every class keeps at least one row, so tiny classes can make the held part smaller than asked.
    """
    wanted = round(held_out * n) if isinstance(held_out, float) else held_out
    kept = stratified_subset(labels, n, n - max(wanted, int(held_out > 0)), seed)
    return kept, np.setdiff1d(np.arange(n), kept, assume_unique=True)


def stratified_subset(labels: np.ndarray | None, n: int, size: int, seed: int) -> np.ndarray:
    """Sorted positions of `size` rows: more only if that is too few for one of each class.

    With the same seed, a smaller subset lies within a larger one.
    """
    classes = np.zeros(n, int) if labels is None else np.unique(labels, return_inverse=True)[1]
    counts = np.bincount(classes)
    shuffled = np.random.default_rng(seed).permutation(n)
    classes = classes[shuffled]
    rank = np.empty(n)
    rank[np.argsort(classes, kind="stable")] = np.arange(n) - np.repeat(
        np.cumsum(counts) - counts, counts
    )
    # Sainte-Laguë apportionment, after a first seat for every class.
    turn = np.where(rank == 0, 0, (rank + 0.5) / counts[classes])
    return np.sort(shuffled[np.argsort(turn, kind="stable")[: max(size, len(counts))]])
