"""Metrics of generated samples against real rows, and the features in which they are compared.

The metrics take (rows, features). The features are fixed, with nothing learned, and a kind of data
chooses its own among them. scikit-learn is imported only where it is used.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from aezoo.metrics import NON_NEGATIVE, Score

NEIGHBOURS = 3
"""For precision and recall, a row's radius is its distance from this neighbour."""
SCALE_NEIGHBOUR = 10
"""The distance to this training row is the local scale, for finding copies."""

_DISTANCES_PER_BLOCK = 2**22
_CLOSE_SHARE, _SAME_ROW = 0.05, 1e-3
_GRID, _DIRECTIONS, _OUTLINE_GRID = 4, 8, 32
_SKETCH_WIDTH, _WAVES = 64, 128


def frechet_distance(real: np.ndarray, samples: np.ndarray) -> Score:
    """|m - m'|^2 + tr(C + C' - 2 (C C')^(1/2)), from each side's mean m and covariance C.

    That is the squared Wasserstein distance of two Gaussians, as in Heusel and others (2017). The
    samples are a whole multiple of the real rows. Each real row's influence also carries that of
    its share of the samples, so that an interval counts the chance in both.
    """
    sides = [np.asarray(side, float) for side in (real, samples)]
    gap = sides[0].mean(axis=0) - sides[1].mean(axis=0)
    a, b = ((side - side.mean(axis=0)) / math.sqrt(len(side)) for side in sides)
    # With a = Q R and b = Q' R', the trace of the root is the sum of R R'^T's singular values.
    (basis_a, root_a), (basis_b, root_b) = np.linalg.qr(a), np.linalg.qr(b)
    left, shared, right = np.linalg.svd(root_a @ root_b.T, full_matrices=False)

    def influence(x: np.ndarray, aligned: np.ndarray, away: np.ndarray) -> np.ndarray:
        spread = np.square(x).sum(axis=1) - np.square(aligned) @ shared
        return 2 * math.sqrt(len(x)) * x @ away + len(x) * (spread - spread.mean())

    of_samples = influence(b, basis_b @ right.T, -gap).reshape(len(real), -1).mean(axis=1)
    value = gap @ gap + np.square(a).sum() + np.square(b).sum() - 2 * shared.sum()
    both = influence(a, basis_a @ left, gap) + of_samples
    return Score(max(float(value), 0.0), False, both, NON_NEGATIVE)


def share_within(reference: np.ndarray, rows: np.ndarray) -> float:
    """The share of `rows` nearer to some reference row than that row's third neighbour is.

    With real rows as the reference this is the precision of Kynkäänniemi and others (2019), and
    with samples as the reference it is their recall.
    """
    from sklearn.metrics.pairwise import euclidean_distances
    from sklearn.neighbors import NearestNeighbors

    reference, rows = np.asarray(reference, float), np.asarray(rows, float)
    radii = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(reference).kneighbors()[0][:, -1]
    # Where rows repeat, a radius is zero, and rounding must not put its copies outside.
    reach = np.square(radii + _SAME_ROW)
    blocks = np.array_split(rows, math.ceil(len(rows) * len(reference) / _DISTANCES_PER_BLOCK))
    inside = (euclidean_distances(block, reference, squared=True) <= reach for block in blocks)
    return sum(int(each.any(axis=1).sum()) for each in inside) / len(rows)


@dataclass(frozen=True)
class Copying:
    share: float
    """Of the samples, beyond the share of held-out rows that lie as close to a training row."""
    z: float
    """The gap between those two shares, in standard errors."""


def copying(train: np.ndarray, held_out: np.ndarray, samples: np.ndarray) -> Copying | None:
    """Whether samples lie closer to training rows than held-out rows do (Meehan and others, 2020).

    A row's closeness is its distance from the nearest training row over that from the tenth, since
    a blurred or typical row is near to many, and a copy to one. A row is close if it is among the
    closest 5% of the held-out rows. None if most of those are training rows themselves.
    """
    from sklearn.neighbors import NearestNeighbors

    index = NearestNeighbors(n_neighbors=SCALE_NEIGHBOUR).fit(train)
    real, drawn = (index.kneighbors(rows)[0] for rows in (held_out, samples))
    is_new = real[:, 0] > _SAME_ROW
    if is_new.mean() < 0.5:
        return None
    real, drawn = (
        np.where(each[:, 0] > _SAME_ROW, each[:, 0] / np.maximum(each[:, -1], _SAME_ROW), 0)
        for each in (real, drawn)
    )
    limit = np.quantile(real[is_new], _CLOSE_SHARE)
    usual, found = np.mean(real < limit), np.mean(drawn < limit)
    pooled = np.mean(np.concatenate([real, drawn]) < limit)
    error = math.sqrt(pooled * (1 - pooled) * (1 / len(real) + 1 / len(drawn)))
    return Copying(float(max(found - usual, 0) / (1 - usual)), float(found - usual) / (error or 1))


def picture_features(pictures: np.ndarray) -> np.ndarray:
    """(n, height, width, channels) -> (n, features), from each cell of a 4 by 4 grid.

    A cell gives its mean colour, and its histogram of gradients in eight directions (Dalal and
    Triggs, 2005). The histograms are not normalised, so blur lowers them and noise raises them.
    """
    padded = np.pad(pictures, ((0, 0), (1, 1), (1, 1), (0, 0)), mode="edge")
    down = padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]
    across = padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2]
    strength = np.sqrt(down**2 + across**2)
    direction = np.arctan2(down, across) * (_DIRECTIONS / (2 * math.pi))
    features = [sketch(_cell_means(pictures, _GRID)) / math.sqrt(pictures.shape[3])]
    for middle in range(1 - _DIRECTIONS // 2, 1 + _DIRECTIONS // 2):
        turn = np.abs(direction - middle)
        votes = strength * np.maximum(1 - np.minimum(turn, _DIRECTIONS - turn), 0)
        features.append(_cell_means(votes, _GRID).mean(axis=3).reshape(len(pictures), -1))
    return np.concatenate(features, axis=1)


def _cell_means(pictures: np.ndarray, grid: int) -> np.ndarray:
    """(n, height, width, channels) -> (n, up to `grid`, up to `grid`, channels)."""

    def weights(length: int) -> np.ndarray:
        cells = min(grid, length)
        inside = np.arange(length) * cells // length == np.arange(cells)[:, None]
        return (inside / inside.sum(axis=1, keepdims=True)).astype(np.float32)

    down, across = map(weights, pictures.shape[1:3])
    return np.moveaxis(down @ np.moveaxis(pictures, 3, 1) @ across.T, 1, 3)


def table_features(rows: np.ndarray) -> np.ndarray:
    """(n, features) prepared rows -> their sketch, and cosines of random pairs of their features.

    The cosines are random Fourier features, whose means depend on the whole shape of a pair's
    distribution. The inverse hyperbolic sine keeps a few far rows from deciding everything.
    """
    x, rng = np.arcsinh(rows), np.random.default_rng(1)
    pairs = rng.integers(x.shape[1], size=(2, _WAVES))
    frequencies, phases = rng.normal(0, 2, (2, _WAVES)), rng.uniform(0, 2 * math.pi, _WAVES)
    waves = np.cos((x[:, pairs] * frequencies[None]).sum(axis=1) + phases)
    parts = [sketch(x) / math.sqrt(x.shape[1]), waves * math.sqrt(2 / _WAVES)]
    return np.concatenate(parts, axis=1, dtype=np.float32)


def picture_outline(pictures: np.ndarray) -> np.ndarray:
    """(n, height, width, channels) -> (n, up to 64), for finding copies. It shrinks large ones."""
    is_large = max(pictures.shape[1:3]) > _OUTLINE_GRID
    return sketch(_cell_means(pictures, _OUTLINE_GRID) if is_large else pictures)


def sketch(rows: np.ndarray) -> np.ndarray:
    """(n, *sample) -> (n, up to 64): flat rows, or a random projection that keeps distances."""
    flat = rows.reshape(len(rows), -1)
    return flat if flat.shape[1] <= _SKETCH_WIDTH else flat @ _projection(flat.shape[1])


@lru_cache(maxsize=1)
def _projection(features: int) -> np.ndarray:
    normal = np.random.default_rng(0).standard_normal((features, _SKETCH_WIDTH), np.float32)
    return normal / np.float32(math.sqrt(_SKETCH_WIDTH))
