"""How much each column says about the class. `y` counts from 0 without gaps."""

import numpy as np

_LEAST_WEIGHT = 0.02
"""No column is dropped outright, since it may tell apart the classes that are added later."""

_RIDGE, _PROBES = 0.03, 512


def relevance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For each column by itself, how much of it the class explains, as a share of the best's.

    That is Kruskal and Wallis's statistic, of the ranks for a shift and of their distance from the
    middle for a change of spread, less what chance would give.
    """
    counts = np.bincount(y)
    ranks = _centred_ranks(x[np.argsort(y)])
    freedom = len(counts) - 1
    chance = freedom + np.sqrt(2 * freedom)
    explained = np.zeros(x.shape[1])
    for values in ranks, np.abs(ranks):
        sums = np.add.reduceat(values - values.mean(axis=0), np.cumsum(counts) - counts)
        statistic = np.sum(sums**2 / counts[:, None], axis=0) / (values.var(axis=0) + 1e-9)
        explained = np.maximum(explained, statistic - chance)
    return as_weights(explained)


def _centred_ranks(x: np.ndarray) -> np.ndarray:
    """Within each column, with ties at their mean. Importing scipy.stats would take longer."""
    columns = x.T.copy()
    order, places = np.argsort(columns, axis=1), np.arange(len(x), dtype=np.float32)
    ordered, rises = np.sort(columns), np.ones((len(columns), len(x) + 1), bool)
    np.greater(ordered[:, 1:], ordered[:, :-1], out=rises[:, 1:-1])
    tied = ~rises.all(axis=1)
    first = np.maximum.accumulate(rises[tied, :-1] * places, axis=1)
    from_end = np.maximum.accumulate(rises[tied, :0:-1] * places, axis=1)[:, ::-1]
    ordered[:], ordered[tied] = places - places[-1] / 2, (first - from_end) / 2
    np.put_along_axis(columns, order, ordered, axis=1)
    return columns.T


def as_weights(importance: np.ndarray) -> np.ndarray:
    if not importance.any():
        return np.ones(len(importance), np.float32)
    return np.maximum(importance / importance.max(), _LEAST_WEIGHT).astype(np.float32)


def class_gradients(z: np.ndarray, y: np.ndarray) -> np.ndarray:
    """At the first rows, the gradient of a kernel ridge regression on being of that row's class.

    Unlike `relevance`, these notice columns that matter only together. Stretching the rows along
    them, and repeating, is the recursive feature machine (Radhakrishnan and others 2024).
    """
    from scipy.linalg import lu_factor, lu_solve  # every command loads every plugin

    norms = np.sum(z**2, axis=1)
    distances = np.sqrt(np.maximum(norms[:, None] + norms[None] - 2 * z @ z.T, 0))
    width = 2 * distances.mean() + 1e-9
    kernel = np.exp(-distances / width)
    targets = (y[:, None] == np.arange(y.max() + 1)).astype(np.float32)
    ridged = kernel + _RIDGE * np.eye(len(z), dtype=np.float32)
    # Not Cholesky: rounding among near-duplicate rows can make the matrix indefinite.
    fitted = lu_solve(lu_factor(ridged), targets - targets.mean(axis=0))
    near = distances[:_PROBES]
    # The kernel has a cusp at each row, so a row and its duplicates pull in no direction.
    pulls = kernel[:_PROBES] / np.where(near > 0.01 * width, near, np.inf) * fitted.T[y[:_PROBES]]
    return pulls @ z - pulls.sum(axis=1, keepdims=True) * z[:_PROBES]
