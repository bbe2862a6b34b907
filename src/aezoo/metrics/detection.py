"""Metrics of anomaly scores, which are higher for stranger rows, and of anomaly maps."""

from dataclasses import replace

import numpy as np
from PIL import Image

from aezoo.metrics.classification import auroc, leverage
from aezoo.metrics.score import RATE, Score

_QUANTILES = 1024
"""Kept of each picture's sound pixels, and of its defects. The AUROC is within 1/1024 of exact."""


def average_precision(anomalous: np.ndarray, scores: np.ndarray) -> Score:
    """The mean, over the anomalies, of the share of anomalies among the rows that score as high."""
    level = np.unique(-scores, return_inverse=True)[1]
    hits = np.bincount(level, anomalous)
    flagged = np.cumsum(np.bincount(level))
    precision = np.cumsum(hits) / flagged
    value = min(float(hits @ precision / hits.sum()), 1.0)

    def from_here_down(terms: np.ndarray) -> np.ndarray:
        """A row is flagged at its own score and at each lower one, and moves those precisions."""
        return np.cumsum((terms * hits / flagged)[::-1])[::-1][level]

    derivative = np.where(
        anomalous,
        precision[level] - value + from_here_down(1 - precision),
        -from_here_down(precision),
    )
    influence = derivative * len(scores) / hits.sum()
    return Score(value, True, influence, RATE, leverage(np.bincount(anomalous)))


def resized(grid: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A (rows, columns) array stretched bilinearly to (height, width)."""
    picture = Image.fromarray(np.asarray(grid, np.float32))
    return np.asarray(picture.resize((shape[1], shape[0]), Image.Resampling.BILINEAR))


def pixel_quantiles(maps: np.ndarray, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A summary of fixed size of each picture's map, once that is resized to its mask.

    `maps` is (n, rows, columns). `masks` is (n, height, width): 0 for a sound pixel, 1 for a
    defect, and -1 for one to leave out. It gives (n, 2, k) evenly spaced quantiles of the sound
    pixels and of the defects, and (n, 2) how many pixels each has. Fewer than k are kept as they
    are, and followed by NaN.
    """
    most = min(_QUANTILES, masks[0].size)
    quantiles = np.full((len(maps), 2, most), np.nan, np.float32)
    counts = np.zeros((len(maps), 2), np.int64)
    for row, (grid, mask) in enumerate(zip(maps, masks, strict=True)):
        pixels = resized(grid, mask.shape)
        for side in (0, 1):
            values = np.sort(pixels[mask == side])
            counts[row, side], kept = len(values), min(len(values), most)
            middles = (2 * np.arange(kept) + 1) * len(values) // max(2 * kept, 1)
            quantiles[row, side, :kept] = values[middles]
    return quantiles, counts


def pixel_auroc(quantiles: np.ndarray, counts: np.ndarray) -> Score | None:
    """The AUROC over all pictures' pixels, from `pixel_quantiles`. None without both kinds.

    A picture's pixels are not independent, so there is one influence for each picture.
    """
    if not counts.any(axis=0).all():
        return None
    kept = ~np.isnan(quantiles)
    row, side, _ = np.nonzero(kept)
    weights = (counts / np.maximum(kept.sum(axis=2), 1))[row, side]
    score = auroc(side == 1, quantiles[kept], weights)
    influence = np.bincount(row, score.influence, len(counts)) * len(counts) / len(row)
    return replace(score, influence=influence, grain=leverage(np.bincount(counts[:, 1] > 0)))
