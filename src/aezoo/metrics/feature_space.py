"""The fixed features in which samples are compared with real rows. Nothing in them is learned."""

import math
from functools import lru_cache

import numpy as np

_GRID, _DIRECTIONS, _OUTLINE_GRID = 4, 8, 32
_SKETCH_WIDTH, _WAVES = 64, 128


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
    features = [_sketch(_cell_means(pictures, _GRID)) / math.sqrt(pictures.shape[3])]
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
    parts = [_sketch(x) / math.sqrt(x.shape[1]), waves * math.sqrt(2 / _WAVES)]
    return np.concatenate(parts, axis=1, dtype=np.float32)


def outline(rows: np.ndarray) -> np.ndarray:
    """(n, *sample) -> (n, up to 64), for finding copies. A large picture is shrunk first."""
    is_large = rows.ndim == 4 and max(rows.shape[1:3]) > _OUTLINE_GRID
    return _sketch(_cell_means(rows, _OUTLINE_GRID) if is_large else rows)


def _sketch(rows: np.ndarray) -> np.ndarray:
    """(n, *sample) -> (n, up to 64): flat rows, or a random projection that keeps distances."""
    flat = rows.reshape(len(rows), -1)
    return flat if flat.shape[1] <= _SKETCH_WIDTH else flat @ _projection(flat.shape[1])


@lru_cache(maxsize=1)
def _projection(features: int) -> np.ndarray:
    normal = np.random.default_rng(0).standard_normal((features, _SKETCH_WIDTH), np.float32)
    return normal / np.float32(math.sqrt(_SKETCH_WIDTH))
