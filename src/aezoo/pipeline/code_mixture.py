"""A Gaussian mixture of an autoencoder's codes, which makes its decoder a generator.

This is the ex-post density estimation of Ghosh and others (2020). Each component is the mean and
covariance of one k-means cluster. Unlike with EM, no covariance is inverted, so a code may be wider
than its rows are many, or constant in places; and it is known which rows a component summarises.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from aezoo.splits import row_identities

LEAST_ROWS = 6
"""Samples from fewer distinct rows than this would be near copies of them."""
LEAST_COMPONENT_ROWS = 20
"""Of each component, where there are several. Copies of a row count as in `_effective_rows`."""

_ROWS_A_COMPONENT, _MOST_COMPONENTS, _MOST_RANK = 50, 100, 32
_KMEANS_STEPS = 10


class CodeMixture(NamedTuple):
    """Each array has the components along its first axis."""

    weights: np.ndarray
    """(components,) which sum to 1."""
    means: np.ndarray
    """(components, *code)"""
    factors: np.ndarray
    """(components, rank, *code) principal axes, each as long as the standard deviation along it."""
    deviations: np.ndarray
    """(components, *code) of independent noise, which stands for the axes past that rank."""
    noise: np.ndarray
    """(components, features) the RMS of what the decoder misses of a table. Pictures have none."""

    @classmethod
    def fit(
        cls,
        x: np.ndarray,
        codes: np.ndarray,
        residuals: np.ndarray,
        most_values: int,
        rng: np.random.Generator,
    ) -> "CodeMixture | None":
        """None if the rows are too few to be summarised.

        Args:
            x: (n, *sample) the rows, only to tell which are copies.
            codes: (n, *code)
            residuals: (n, features) what the decoder misses, or (n, 0) to draw without noise.
            most_values: About how many numbers the mixture may hold.
            rng: For the clusters.
        """
        [identities] = row_identities(x)
        if len(np.unique(identities)) < LEAST_ROWS:
            return None
        z = codes.reshape(len(codes), codes[0].size)
        rank = min(_MOST_RANK, z.shape[1])
        affordable = most_values // (rank * z.shape[1] + residuals.shape[1]) if rank else 1
        count = min(len(z) // _ROWS_A_COMPONENT, _MOST_COMPONENTS, affordable)
        clusters = _clusters(z, identities, count, rng)
        gaussians = zip(*(_gaussian(codes[rows], rank) for rows in clusters), strict=True)
        means, factors, deviations = map(np.stack, gaussians)
        noise = np.stack([np.sqrt(np.square(residuals[rows]).mean(axis=0)) for rows in clusters])
        weights = np.array([len(rows) / len(z) for rows in clusters])
        return cls(weights, means, factors, deviations, noise)

    def sample(
        self, decode: Callable[[np.ndarray], Any], n: int, rng: np.random.Generator
    ) -> np.ndarray:
        """(n, *sample) decoded draws."""
        components = rng.choice(len(self.weights), n, p=self.weights)
        normal = rng.standard_normal((n, self.factors.shape[1]), np.float32)
        codes = self.means[components]
        codes += self.deviations[components] * rng.standard_normal(codes.shape, np.float32)
        for component, factors in enumerate(self.factors):
            own = components == component
            codes[own] += np.tensordot(normal[own], factors, 1)
        x = decode(codes)
        if self.noise.size:
            return x + self.noise[components] * rng.standard_normal(x.shape, np.float32)
        return x


def _clusters(
    z: np.ndarray, identities: np.ndarray, count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """The rows of up to `count` k-means clusters. One that is too small joins its neighbours."""
    # scikit-learn's takes ten times as long to import, which is longer than a small fit.
    from scipy.cluster.vq import kmeans2, vq

    if count < 2:
        return [np.arange(len(z))]
    z = z - z.mean(axis=0)
    starts = z[rng.choice(len(z), count, replace=False)]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of empty clusters
        centres, nearest = kmeans2(z, starts, _KMEANS_STEPS, minit="matrix")
    while True:
        clusters = [np.flatnonzero(nearest == index) for index in range(len(centres))]
        sizes = [_effective_rows(identities[rows]) for rows in clusters]
        if min(sizes) >= LEAST_COMPONENT_ROWS or len(clusters) == 1:
            return clusters
        smallest = int(np.argmin(sizes))
        centres = np.delete(centres, smallest, axis=0)
        nearest -= nearest > smallest
        if len(rows := clusters[smallest]):
            nearest[rows] = vq(z[rows], centres)[0]


def _effective_rows(identities: np.ndarray) -> float:
    """Kish's effective size: near 1 where copies of one row outweigh the others."""
    copies = np.unique(identities, return_counts=True)[1]
    return len(identities) ** 2 / max(np.square(copies).sum(), 1)


def _gaussian(codes: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One component's mean, factors and deviations. Factors past the codes' own rank are zero."""
    mean = codes.mean(axis=0, dtype=float).astype(np.float32)
    centred = (codes - mean).reshape(len(codes), mean.size) / np.float32(math.sqrt(len(codes)))
    _, lengths, axes = np.linalg.svd(centred, full_matrices=False)
    every = lengths[:, None] * axes
    factors = np.pad(every[:rank], ((0, max(rank - len(every), 0)), (0, 0)))
    rest = np.linalg.norm(every[rank:], axis=0)
    return mean, factors.reshape(rank, *mean.shape), rest.reshape(mean.shape)
