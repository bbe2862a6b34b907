"""How much each test row moves each metric.

A row's influence is the slope of a metric in that row's weight. Resampling the n test rows moves
the metric by the mean influence of the rows drawn, so the bootstrap's variance is the influence's
variance over n: exactly for a mean, and to first order for the rest. That needs no random numbers,
and the paired bootstrap of two models is the difference of their influences.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

Samples = Mapping[str, np.ndarray]

_RATE = (0.0, 1.0)
_UNBOUNDED = (-math.inf, math.inf)
_CELLS = 100
_PHANTOM_ROWS = 3.84
"""A 95% score interval reaches as far as this many more wrong rows would move a rate."""


@dataclass(frozen=True)
class Influence:
    rows: np.ndarray
    """(n,) with mean zero."""
    grain: float = 0.0
    """n times what one wrong answer costs. It keeps a perfect score from looking certain."""
    limits: tuple[float, float] = _UNBOUNDED


def is_needed(array: str) -> bool:
    """Whether `influence` may read the stored array of this name."""
    return array.startswith("row:") or any(array in needs for needs, _ in _DERIVED.values())


def influence(metric: str, samples: Samples) -> Influence | None:
    """The influence of each test row on `metric`, or None if the stored arrays cannot tell."""
    if (values := samples.get(f"row:{metric}")) is not None:
        return _mean(metric, values.astype(float), samples) if np.isfinite(values).all() else None
    if metric in _DERIVED:
        needs, derive = _DERIVED[metric]
        if all(name in samples for name in needs):
            return derive(*(samples[name] for name in needs))
    return None


def _mean(metric: str, values: np.ndarray, samples: Samples) -> Influence:
    centred = values - values.mean()
    if metric in ("reconstruction_mse", "reconstruction_bce"):
        return Influence(centred, limits=(0.0, math.inf))
    if metric == "trustworthiness":
        return Influence(centred, limits=_RATE)
    if metric == "binary_accuracy":
        # A wrong answer gets two of the outputs wrong.
        classes = int(samples["labels"].max()) + 1 if "labels" in samples else 2
        return Influence(centred, 2 / max(classes, 2), _RATE)
    if ((values == 0) | (values == 1)).all():
        return Influence(centred, 1.0, _RATE)
    return Influence(centred)


def _leverage(counts: np.ndarray) -> float:
    """How much more a row of the rarest class weighs in a mean over classes than over rows."""
    counts = counts[counts > 0]
    even = (counts.sum() + _PHANTOM_ROWS) / len(counts)
    return max(1.0, float(even / (counts.min() + _PHANTOM_ROWS)))


def _psnr(errors: np.ndarray) -> Influence:
    errors = errors.astype(float)
    relative = errors / errors.mean() - 1 if errors.any() else errors
    return Influence(-10 / math.log(10) * relative)


def _balanced_accuracy(labels: np.ndarray, predictions: np.ndarray) -> Influence:
    right = labels == predictions
    counts = np.bincount(labels)
    recall = np.bincount(labels, right) / np.maximum(counts, 1)
    weight = len(labels) / (np.count_nonzero(counts) * counts[labels])
    return Influence(weight * (right - recall[labels]), _leverage(counts), _RATE)


def _macro_f1(labels: np.ndarray, predictions: np.ndarray) -> Influence:
    right = labels == predictions
    classes = int(max(labels.max(), predictions.max())) + 1
    counts = np.bincount(labels, minlength=classes)
    mentions = counts + np.bincount(predictions, minlength=classes)
    f1 = 2 * np.bincount(labels, right, minlength=classes) / np.maximum(mentions, 1)
    slope = (right - f1[labels]) / mentions[labels]
    slope += (right - f1[predictions]) / mentions[predictions]
    return Influence(slope * len(labels) / np.count_nonzero(mentions), _leverage(counts), _RATE)


def _uniformity(cells: np.ndarray) -> Influence:
    surprise = -np.log(np.bincount(cells)[cells] / len(cells)) / math.log(_CELLS)
    return Influence(surprise - surprise.mean(), limits=_RATE)


def _cluster_ari(labels: np.ndarray, clusters: np.ndarray) -> Influence:
    n = len(labels)
    both = labels.astype(np.int64) * (int(clusters.max()) + 1) + clusters
    # For each row, the share of the other rows that are in its class, its cluster, and both.
    mates = np.stack([np.bincount(group)[group] - 1 for group in (labels, clusters, both)])
    mates = mates / max(n - 1, 1)
    a, b, joint = pairs = mates.mean(axis=1)
    d_a, d_b, d_joint = 2 * (mates - pairs[:, None])
    room = (a + b) / 2 - a * b
    if room <= 0:
        return Influence(np.zeros(n), 2.0, (-0.5, 1.0))
    d_chance = a * d_b + b * d_a
    index = (joint - a * b) / room
    slope = (d_joint - d_chance - index * ((d_a + d_b) / 2 - d_chance)) / room
    return Influence(slope, 2.0, (-0.5, 1.0))


def _placements(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """DeLong's influence on an AUROC, from the share of the other side that each row outranks."""
    n, positives = len(scores), np.count_nonzero(positive)
    order = np.argsort(scores)
    ranked, positive = scores[order], positive[order]
    tie = np.concatenate([[0], np.cumsum(ranked[1:] != ranked[:-1])])
    ups = np.bincount(tie, positive)
    downs = np.bincount(tie) - ups
    below = (np.cumsum(downs) - downs / 2) / (n - positives)
    above = 1 - (np.cumsum(ups) - ups / 2) / positives
    area = ups @ below / positives
    slope = np.empty(n)
    slope[order] = np.where(
        positive, (below[tie] - area) / positives, (above[tie] - area) / (n - positives)
    )
    return n * slope


def _one_class_auroc(labels: np.ndarray, scores: np.ndarray) -> Influence | None:
    counts = np.bincount(labels, minlength=scores.shape[1])[: scores.shape[1]]
    scored = np.flatnonzero((counts > 0) & (counts < len(labels)))
    if not len(scored):
        return None
    slope = sum(_placements(scores[:, c], labels == c) for c in scored) / len(scored)
    return Influence(np.asarray(slope), _leverage(counts) / 2, _RATE)


def _open_set_auroc(novel: np.ndarray, novelty: np.ndarray) -> Influence | None:
    if novel.all() or not novel.any():
        return None
    return Influence(_placements(novelty, novel), _leverage(np.bincount(novel)), _RATE)


_DERIVED: dict[str, tuple[tuple[str, ...], Callable[..., Influence | None]]] = {
    "psnr": (("row:reconstruction_mse",), _psnr),
    "balanced_accuracy": (("labels", "predictions"), _balanced_accuracy),
    "macro_f1": (("labels", "predictions"), _macro_f1),
    "uniformity": (("cells",), _uniformity),
    "cluster_ari": (("labels", "clusters"), _cluster_ari),
    "one_class_auroc": (("labels", "class_scores"), _one_class_auroc),
    "open_set_auroc": (("novel", "novelty"), _open_set_auroc),
}
