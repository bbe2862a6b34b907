"""Filling the gaps in training rows, so that class models are fitted on whole rows.

For the gaps in new rows, see `density` and `completion`.
"""

import numpy as np

_MOST_DONORS, _DONORS_A_ROW, _ROWS_AT_ONCE = 512, 16, 2048


def mean_of_present(x: np.ndarray) -> np.ndarray:
    """Each column's mean without its NaNs, and 0 if it has nothing else."""
    present = ~np.isnan(x)
    totals = np.sum(x, axis=0, where=present, dtype=np.float64)
    return (totals / np.maximum(present.sum(axis=0), 1)).astype(np.float32)


def hot_deck(x: np.ndarray, donors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`x` with each NaN copied from the nearest of `donors` that has that feature.

    Unlike a mean, a neighbour's value keeps the column's spread and its ties to other columns.
    """
    incomplete = np.flatnonzero(np.isnan(x).any(axis=1))
    if not len(incomplete):
        return x
    filled, mean = x.copy(), mean_of_present(donors)
    donors = donors[rng.permutation(len(donors))[:_MOST_DONORS]]
    known = np.where(np.isnan(donors), mean, donors)
    for rows in np.array_split(incomplete, -(-len(incomplete) // _ROWS_AT_ONCE)):
        own = x[rows]
        distances = ~np.isnan(own) @ (known**2).T - 2 * np.nan_to_num(own) @ known.T
        for nearest in np.argsort(distances, axis=1)[:, :_DONORS_A_ROW].T:
            own = np.where(np.isnan(own), donors[nearest], own)
        filled[rows] = np.where(np.isnan(own), mean, own)
    return filled
