"""The space in which rows count as neighbours, and who neighbours whom there."""

import numpy as np

import aezoo

_LLOYD_STEPS, _PAIRS_FOR_GAP = 6, 20_000


def blurred_axes(x: np.ndarray, components: int, blur: float) -> np.ndarray:
    """(features, components): the principal axes, after a blur if the rows are pictures."""
    shape, axes = x.shape[1:], np.asarray(aezoo.principal_axes(x, components)[1])
    if len(shape) != 3:
        return axes
    from scipy.ndimage import gaussian_filter  # every command loads every plugin

    # A blur is symmetric, so blurring the axes does the same as blurring every picture.
    sigma = blur * min(shape[:2])
    return gaussian_filter(axes.reshape(*shape, -1), (sigma, sigma, 0, 0)).reshape(axes.shape)


def nearest_pairs(points: np.ndarray, neighbours: int) -> tuple[np.ndarray, np.ndarray]:
    """Indices of each point, repeated, and of its nearest other points."""
    # Every run loads every plugin, and this import takes over a second.
    from sklearn.neighbors import NearestNeighbors

    nearest = NearestNeighbors(n_neighbors=neighbours).fit(points).kneighbors(return_distance=False)
    return np.arange(len(points), dtype=np.int32).repeat(neighbours), nearest.ravel().astype("i4")


def k_means(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, components) centres after a few of Lloyd's steps.

    scikit-learn's KMeans sums over threads in no fixed order, so a seed would not fix its result.
    """
    from sklearn.metrics import pairwise_distances_argmin

    centres = points[rng.choice(len(points), count, replace=False)]
    for _ in range(_LLOYD_STEPS):
        nearest = pairwise_distances_argmin(points, centres)
        # Counting the old centre as a member keeps one that no point chose.
        np.add.at(centres, nearest, points)
        centres /= 1 + np.bincount(nearest, minlength=count)[:, None]
    return centres


def usual_gap(points: np.ndarray, heads: np.ndarray, tails: np.ndarray) -> float:
    """The median distance between paired points, as a root mean square over the components."""
    some = slice(None, None, 1 + len(heads) // _PAIRS_FOR_GAP)
    squares = np.mean((points[heads[some]] - points[tails[some]]) ** 2, axis=1)
    return float(np.sqrt(np.median(squares)))
