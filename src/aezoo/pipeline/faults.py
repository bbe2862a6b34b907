"""Confirmed faults: what a detector holds of them, and how they enter its scores and verdicts.

A detector's own score is its novelty. Each kind of fault k has a *likeness* g, standardised
on normal rows. With s as the spread of those rows' novelty, and the knee as its 99th percentile,
the anomaly score is

    novelty + 2 s log(1 + Σ exp(g_k - hinge_k)) + 4 max(novelty - knee, 0).

The second term lifts the rows that are like a confirmed kind, and lowers none. The third keeps very
novel rows ahead of the normal rows that were lifted, so that unseen kinds are still caught.
With several normal modes, each has its own novelty and likenesses, and the least score counts.

`aezoo.model.confirming` fits all this. Scoring takes NumPy's and JAX's arrays alike.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from aezoo.training.weights import Weights, under_prefix, with_prefix

Label = bool | int | float | str

UNKNOWN = "unknown"
"""The prediction for a rejected row that is like no confirmed kind."""

_FLOOR, _MOST_TRUSTED = 0.6, 60
"""Over a cluster's rows, a variance that is added to it, since a few understate their spread."""
_USUAL_VARIANCE = 0.5
"""That of the asinh of a standard normal value, nearly."""
_FARTHEST, _FARTHEST_A_FEATURE = 10, 3
"""A row is not of a kind from which its squared distance is more than these add up to."""
_WIDEST, _SLOPE, _SLOPE_PAST_KNEE = 3, 2, 4
_MOST_MIXTURES = 256


class Scale(NamedTuple):
    """The normal rows' centre and spread in each feature, when the first fault was confirmed."""

    centre: Any
    spread: Any

    def __call__(self, features: Any) -> Any:
        """(n, features) coordinates in which a wild value weighs as its logarithm. NaN stays."""
        standardised = (features - self.centre[None]) / self.spread[None]
        return standardised.__array_namespace__().asinh(standardised)


class Clusters(NamedTuple):
    """All that is kept of the confirmed rows. The first five arrays are those of `Components`."""

    means: Any
    axes: Any
    variances: Any
    rest: Any
    weights: Any
    """(clusters,) how many rows each stands for. At 1, its mean is that row."""
    kinds: Any
    """(clusters,) the kind of each."""
    ranks: Any
    """(clusters,) the mean share of normal rows that were less novel than its rows."""

    def take(self, chosen: np.ndarray) -> "Clusters":
        return Clusters(*(each[chosen] for each in self))

    def log_distances(self, u: Any) -> Any:
        """(n, kinds) log(1 + the squared Mahalanobis distance to each kind's nearest cluster).

        A NaN counts as a normal value would: one at the centre, with the usual variance.
        """
        xp, (count, rank, size) = u.__array_namespace__(), self.axes.shape
        squares = xp.where(u == u, u**2, _USUAL_VARIANCE).sum(axis=1, keepdims=True)
        u, floors = xp.where(u == u, u, 0), _FLOOR / self.weights.clip(max=_MOST_TRUSTED)
        noise = self.rest + floors
        squares = squares - 2 * u @ self.means.T + (self.means**2).sum(axis=1)[None]
        along = (u @ self.axes.reshape(-1, size).T).reshape(len(u), count, rank)
        along = along - np.einsum("crd,cd->cr", self.axes, self.means)[None]
        explained = (1 - noise[:, None] / (self.variances + floors[:, None])).clip(0)
        distances = (squares - (along**2 * explained[None]).sum(axis=2)).clip(0) / noise[None]
        own = (np.flatnonzero(self.kinds == kind) for kind in range(self.kinds.max() + 1))
        return xp.log1p(xp.stack([distances[:, each].min(axis=1) for each in own], axis=1))


def bounded(u: Any) -> Any:
    """Coordinates as a linear model reads them: none is far out, and a NaN is at the centre."""
    return u.__array_namespace__().where(u == u, u, 0).clip(-_WIDEST, _WIDEST)


class Likeness(NamedTuple):
    """g = u · weights - distance_weight · log distance + offset. Each is (kinds, modes, ...)."""

    weights: Any
    distance_weights: Any
    offsets: Any
    hinges: Any
    """The likeness from which the anomaly score rises."""
    least_named: Any
    """The likeness from which a rejected row may be given the kind's name."""

    def __call__(self, u: Any, log_distances: Any) -> Any:
        """(n, kinds, modes)"""
        nearness = self.offsets[None] - self.distance_weights[None] * log_distances[:, :, None]
        odds = bounded(u) @ self.weights.reshape(-1, u.shape[1]).T
        return odds.reshape(nearness.shape) + nearness


@dataclass(frozen=True)
class Faults:
    kinds: dict[str, Label]
    """Each kind's label as text, and in the type that it was given in."""
    usual_novelty: np.ndarray
    """(2,) the spread and the knee of normal rows' novelty."""
    scale: Scale
    clusters: Clusters
    likeness: Likeness

    def judge(self, features: Any, novelty: Any) -> tuple[Any, Any]:
        """Each row's anomaly score, and its kind: a position in `kinds`, or one past the last.

        `novelty` is (n, modes).
        """
        xp, (spread, knee) = features.__array_namespace__(), self.usual_novelty
        # In 64 bits, since BLAS rounds a row differently beside other rows.
        u = self.scale(features.astype(float) if xp is np else features)
        log_distances = self.clusters.log_distances(u)
        likeness = self.likeness(u, log_distances)
        lifts = likeness - self.likeness.hinges[None]
        top = lifts.max(axis=1).clip(0)
        lift = top + xp.log(xp.exp(-top) + xp.exp(lifts - top[:, None]).sum(axis=1))
        scores = novelty + _SLOPE * spread * lift + _SLOPE_PAST_KNEE * (novelty - knee).clip(0)
        alike = (likeness >= self.likeness.least_named[None]).all(axis=2)
        alike &= log_distances <= math.log1p(_FARTHEST + _FARTHEST_A_FEATURE * u.shape[1])
        # Distance alone would favour a wide kind, and likeness alone a strange one.
        best = xp.where(alike, likeness.min(axis=2) - 2 * log_distances, -np.inf).argmax(axis=1)
        kinds = xp.where(alike.any(axis=1), best, len(self.kinds))
        return scores.min(axis=1).astype(np.float32), kinds

    @property
    def counts(self) -> np.ndarray:
        """(kinds,) the distinct rows that were confirmed."""
        return np.bincount(self.clusters.kinds, self.clusters.weights).round().astype(int)

    def arrays(self) -> Weights:
        found = {"usual_novelty": self.usual_novelty}
        for name in _PARTS:
            found |= with_prefix(name, getattr(self, name)._asdict())
        return found

    @classmethod
    def from_arrays(cls, kinds: dict[str, Label], arrays: Weights) -> Self:
        parts: Any = (part(**under_prefix(name, arrays)) for name, part in _PARTS.items())
        return cls(kinds, arrays["usual_novelty"], *parts)


_PARTS = {"scale": Scale, "clusters": Clusters, "likeness": Likeness}


def sketched(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The mean of distinct `rows`, then random mixtures S of them, with E[SᵀS] their covariance.

    The mixtures are under half as many as the rows, so they give none away. Unlike principal
    axes, they have about the right variance in every direction.
    """
    count, mean = min((len(rows) - 1) // 2, _MOST_MIXTURES), rows.mean(axis=0)
    weights = rng.standard_normal((len(rows), count))
    weights = np.linalg.qr(weights - weights.mean(axis=0))[0]
    return np.vstack([mean, weights.T @ (rows - mean) / math.sqrt(count)], dtype=np.float32)


def drawn_from_sketch(sketch: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, features) from the Gaussian of rows that were `sketched`."""
    return sketch[0] + rng.standard_normal((count, len(sketch) - 1), np.float32) @ sketch[1:]
