"""Metrics of codes, which are (n, width). scikit-learn is imported only where it is used."""

import math
import warnings

import numpy as np

from aezoo.metrics import RATE, Score

NEIGHBOURS = 5
_GRID = 10
_DISTANCES_PER_BLOCK = 2**22


def knn_predictions(
    train_codes: np.ndarray, train_labels: np.ndarray, codes: np.ndarray
) -> np.ndarray:
    """(n,) the vote of each row's five nearest training codes."""
    from sklearn.neighbors import KNeighborsClassifier

    voters = KNeighborsClassifier(min(NEIGHBOURS, len(train_codes)))
    return voters.fit(train_codes, train_labels).predict(codes)


def linear_predictions(
    train_codes: np.ndarray, train_labels: np.ndarray, codes: np.ndarray
) -> np.ndarray:
    """(n,) the answers of a linear probe: logistic regression on the standardised codes."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if len(np.unique(train_labels)) < 2:
        return np.full(len(codes), train_labels[0])
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=100))
    # The solver warns when it stops at its limit, which is what bounds the probe's time.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return probe.fit(train_codes, train_labels).predict(codes)


def trustworthiness(x: np.ndarray, codes: np.ndarray, k: int = NEIGHBOURS) -> np.ndarray:
    """(n,) each row's term of Venna and Kaski's (2001) measure. It needs more than 2k rows.

    A row loses by how far its k nearest codes rank beyond k among the samples themselves.
    """
    from sklearn.neighbors import NearestNeighbors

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


def uniformity(cells: np.ndarray) -> Score:
    """The entropy of the cells' histogram, over that of an even one."""
    surprise = np.log(len(cells) / np.bincount(cells)[cells]) / math.log(_GRID**2)
    return Score(float(surprise.mean()), True, surprise - surprise.mean(), RATE)


def clusters(codes: np.ndarray, count: int) -> np.ndarray:
    """(n,) each row's cluster under k-means."""
    from sklearn.cluster import KMeans

    count = min(count, len(np.unique(codes, axis=0)))
    return KMeans(count, n_init=10, random_state=0).fit_predict(codes)


def adjusted_rand_index(labels: np.ndarray, clusters: np.ndarray) -> Score:
    """(joint - a b) / ((a + b) / 2 - a b), in shares of the pairs of rows.

    Those are the pairs of one class (a), of one cluster (b), and of both (joint).
    """
    n, limits = len(labels), (-0.5, 1.0)
    both = labels.astype(np.int64) * (int(clusters.max()) + 1) + clusters
    mates = np.stack([np.bincount(group)[group] - 1 for group in (labels, clusters, both)])
    mates = mates / max(n - 1, 1)
    a, b, joint = pairs = mates.mean(axis=1)
    d_a, d_b, d_joint = 2 * (mates - pairs[:, None])
    room = (a + b) / 2 - a * b
    if room <= 0:
        return Score(1.0, True, np.zeros(n), limits, 2.0)
    d_chance = a * d_b + b * d_a
    index = (joint - a * b) / room
    derivative = (d_joint - d_chance - index * ((d_a + d_b) / 2 - d_chance)) / room
    return Score(min(float(index), 1.0), True, derivative, limits, 2.0)
