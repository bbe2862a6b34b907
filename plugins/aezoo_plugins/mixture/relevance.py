"""How much each column says about the class."""

import numpy as np
from scipy.stats import rankdata

_LEAST = 0.02


def relevance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A weight in (0, 1] for each column: the root of the share of it that the class explains.

    That is Kruskal and Wallis's statistic, of the ranks for a shift and of their distance from the
    middle for a change of spread, less what chance would give. `y` counts from 0 without gaps.
    """
    counts = np.bincount(y)
    ranks = rankdata(x[np.argsort(y)], axis=0) - (len(x) + 1) / 2
    freedom = len(counts) - 1
    chance = freedom + np.sqrt(2 * freedom)
    explained = np.zeros(x.shape[1])
    for values in ranks, np.abs(ranks):
        sums = np.add.reduceat(values - values.mean(axis=0), np.cumsum(counts) - counts)
        statistic = np.sum(sums**2 / counts[:, None], axis=0) / (values.var(axis=0) + 1e-9)
        explained = np.maximum(explained, statistic - chance)
    if not explained.any():
        return np.ones(x.shape[1], np.float32)
    return np.maximum(np.sqrt(explained / explained.max()), _LEAST).astype(np.float32)
