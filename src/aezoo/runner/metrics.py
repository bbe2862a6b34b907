"""The metrics. Where one is a mean over rows, its function gives the rows, for the intervals."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

NEIGHBOURS = 5
_GRID = 10
_DISTANCES_PER_BLOCK = 2**22


def binary_accuracy(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(n,) share of a row's outputs that are on the right side of one half."""
    wanted = labels[:, None] == np.arange(probabilities.shape[1])
    return ((probabilities > 0.5) == wanted).mean(axis=1)


def _counts(labels: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, ...]:
    """By class: the rows that are right, that have the class, and that were given it."""
    classes = max(labels.max(), predictions.max()) + 1
    rows = (labels[labels == predictions], labels, predictions)
    return tuple(np.bincount(each, minlength=classes) for each in rows)


def balanced_accuracy(labels: np.ndarray, predictions: np.ndarray) -> float:
    right, actual, _ = _counts(labels, predictions)
    return float(np.mean(right[actual > 0] / actual[actual > 0]))


def macro_f1(labels: np.ndarray, predictions: np.ndarray) -> float:
    right, actual, given = _counts(labels, predictions)
    present = actual + given > 0
    return float(np.mean(2 * right[present] / (actual + given)[present]))


def auroc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive row outscores another row, with ties counting half."""
    others, own = np.sort(scores[~positive]), scores[positive]
    beaten = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
    return float(beaten.mean() / (2 * len(others)))


def squared_error(reconstructions: np.ndarray, clean: np.ndarray) -> np.ndarray:
    """(n,) mean over each row's features."""
    errors = (reconstructions - clean).reshape(len(clean), -1)
    return np.einsum("ij,ij->i", errors, errors, dtype=np.float64) / errors.shape[1]


def cross_entropy(reconstructions: np.ndarray, clean: np.ndarray) -> np.ndarray:
    """(n,) mean over each row's pixels, with the output kept 1e-7 away from 0 and 1."""
    on = np.log(np.clip(reconstructions, 1e-7, 1))
    off = np.log(np.clip(1 - reconstructions, 1e-7, 1))
    loss = -(clean * on + (1 - clean) * off)
    return loss.reshape(len(clean), -1).mean(axis=1, dtype=np.float64)


def psnr(mean_squared_error: float) -> float:
    """In decibels, for a peak of 1. A perfect reconstruction gets 200."""
    return float(-10 * np.log10(max(mean_squared_error, 1e-20)))


def knn_correct(
    train_codes: np.ndarray, train_labels: np.ndarray, codes: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """(n,) whether the vote of a row's five nearest training codes is right."""
    voters = KNeighborsClassifier(min(NEIGHBOURS, len(train_codes)))
    return voters.fit(train_codes, train_labels).predict(codes) == labels


def trustworthiness(x: np.ndarray, codes: np.ndarray, k: int = NEIGHBOURS) -> np.ndarray:
    """(n,) each row's term of Venna and Kaski's (2001) measure. It needs more than 2k rows.

    A row loses by how far its k nearest codes rank beyond k among the samples themselves.
    """
    n = len(x)
    x = x.reshape(n, -1)
    # Few features mean many near ties, which float32 would blur; many make float64 slow.
    x = (x - x.mean(axis=0, dtype=np.float64)).astype(np.float32 if x.shape[1] > 256 else float)
    near = NearestNeighbors(n_neighbors=k).fit(codes).kneighbors(return_distance=False)
    squares, excess = np.einsum("ij,ij->i", x, x), np.zeros(n)
    step = max(1, _DISTANCES_PER_BLOCK // n)
    for start in range(0, n, step):
        rows = np.arange(start, min(start + step, n))
        distances = squares - (2 * x[rows]) @ x.T
        distances[rows - start, rows] = np.inf
        for reach in np.take_along_axis(distances, near[rows], axis=1).T:
            rank = 1 + np.count_nonzero(distances < reach[:, None], axis=1)
            excess[rows] += np.maximum(rank - k, 0)
    return 1 - 2 * excess / (k * (2 * n - 3 * k - 1))


def cells(positions: np.ndarray) -> np.ndarray:
    """(n,) cell of a 10 by 10 grid: over the unit square, or if any leave that, over their box."""
    if positions.min() < 0 or positions.max() > 1:
        extent = np.ptp(positions, axis=0)
        positions = (positions - positions.min(axis=0)) / np.where(extent > 0, extent, 1)
    column, row = np.minimum((positions.astype(float) * _GRID).astype(int), _GRID - 1).T
    return column * _GRID + row


def uniformity(cells: np.ndarray) -> float:
    """The entropy of the cells' histogram, over that of an even one."""
    shares = np.unique_counts(cells).counts / len(cells)
    return float(np.sum(shares * np.log(1 / shares)) / np.log(_GRID**2))


def clusters(codes: np.ndarray, count: int) -> np.ndarray:
    count = min(count, len(np.unique(codes, axis=0)))
    return KMeans(count, n_init=10, random_state=0).fit_predict(codes)
