"""Metrics of predicted classes, and of anomaly scores and maps, which are higher where stranger.

`labels` and `predictions` are (n,) class indices. A label may lie past the last column of the
scores, for a class that the model lacks.
"""

from dataclasses import replace

import numpy as np

from aezoo.metrics import NON_NEGATIVE, RATE, Score

_PSEUDO_ROWS = 3.84
"""z² at 95%: Wilson's interval is centred as if a rate had this many further rows."""

_QUANTILES = 1024
"""Kept of each picture's sound pixels, and of its defects. The AUROC is within 1/1024 of exact."""


def accuracy(
    labels: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None = None
) -> Score:
    right = labels == predictions
    if weights is None:
        return Score.mean(right)
    value = float(np.average(right, weights=weights))
    return Score(value, True, weights / weights.mean() * (right - value), RATE, 1.0)


def balanced_accuracy(labels: np.ndarray, predictions: np.ndarray) -> Score:
    """The mean recall of the classes that have rows."""
    right, counts = labels == predictions, np.bincount(labels)
    recall = np.bincount(labels, right) / np.maximum(counts, 1)
    weight = len(labels) / (np.count_nonzero(counts) * counts[labels])
    influence = weight * (right - recall[labels])
    return Score(float(recall[counts > 0].mean()), True, influence, RATE, leverage(counts))


def macro_f1(labels: np.ndarray, predictions: np.ndarray) -> Score:
    """The mean of 2 TP / (2 TP + FP + FN), over the classes that have rows or predictions."""
    right, classes = labels == predictions, int(max(labels.max(), predictions.max())) + 1
    counts = np.bincount(labels, minlength=classes)
    mentions = counts + np.bincount(predictions, minlength=classes)
    f1 = 2 * np.bincount(labels, right, minlength=classes) / np.maximum(mentions, 1)
    derivative = sum((right - f1[each]) / mentions[each] for each in (labels, predictions))
    influence = np.asarray(derivative) * len(labels) / np.count_nonzero(mentions)
    return Score(float(f1[mentions > 0].mean()), True, influence, RATE, leverage(counts))


def outputs_right(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """(n,) share of a row's outputs that are on the right side of one half."""
    wanted = labels[:, None] == np.arange(probabilities.shape[1])
    return ((probabilities > 0.5) == wanted).mean(axis=1)


def binary_accuracy(labels: np.ndarray, outputs_right: np.ndarray) -> Score:
    # A wrong answer gets two of the outputs wrong.
    return Score.mean(outputs_right, True, RATE, 2 / max(int(labels.max()) + 1, 2))


def log_loss(labels: np.ndarray, probabilities: np.ndarray) -> Score:
    """The mean of -ln p(label), with p kept above float64's epsilon as in scikit-learn."""
    own = np.where(labels[:, None] == np.arange(probabilities.shape[1]), probabilities, 0)
    return Score.mean(-np.log(own.sum(axis=1).clip(np.finfo(float).eps, 1)), False, NON_NEGATIVE)


def auroc(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> Score:
    """The chance that a positive row outscores a negative one, with ties counting half.

    A row's influence comes from its placement value, the share of the other side that it is ranked
    rightly against (DeLong, DeLong and Clarke-Pearson, 1988).
    """
    weights = np.ones(len(scores)) if weights is None else weights
    level = np.unique(scores, return_inverse=True)[1]
    ups, downs = (np.bincount(level, weights * side) for side in (positive, ~positive))
    below = (np.cumsum(downs) - downs / 2) / downs.sum()
    above = 1 - (np.cumsum(ups) - ups / 2) / ups.sum()
    area = min(float(ups @ below / ups.sum()), 1.0)
    derivative = np.where(
        positive, (below - area)[level] / ups.sum(), (above - area)[level] / downs.sum()
    )
    return Score(
        area, True, len(scores) * weights * derivative, RATE, leverage(np.bincount(positive))
    )


def macro_auroc(
    labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None
) -> Score | None:
    """The mean AUROC of each column of `scores` for its class against the rest.

    Only classes that have rows count. It is None if no class can be set against another.
    """
    counts = np.bincount(labels, minlength=scores.shape[1])[: scores.shape[1]]
    if not len(scored := np.flatnonzero((counts > 0) & (counts < len(labels)))):
        return None
    area, influence = 0.0, np.zeros(len(labels))
    for label in scored:
        own = auroc(labels == label, scores[:, label], weights)
        area, influence = area + own.value, influence + np.asarray(own.influence)
    return Score(area / len(scored), True, influence / len(scored), RATE, leverage(counts) / 2)


def roc_auc(
    labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None = None
) -> Score | None:
    """For two classes, the AUROC of the second's probability; for more, `macro_auroc`."""
    if probabilities.shape[1] == 2 and np.unique(labels).tolist() == [0, 1]:
        return auroc(labels == 1, probabilities[:, 1], weights)
    return macro_auroc(labels, probabilities, weights) if probabilities.shape[1] > 1 else None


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


def leverage(counts: np.ndarray) -> float:
    """The `grain` of a mean over classes: how much more a row of the rarest class weighs in it."""
    counts = counts[counts > 0]
    even = (counts.sum() + _PSEUDO_ROWS) / len(counts)
    return max(1.0, float(even / (counts.min() + _PSEUDO_ROWS)))


def resized(grid: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A (rows, columns) array stretched bilinearly to (height, width)."""
    from PIL import Image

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
