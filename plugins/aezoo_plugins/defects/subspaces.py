"""Local subspaces of patches: PCA within each k-means cluster."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

import aezoo

_PATCHES_A_CLUSTER, _PATCHES_A_CENTRE = 128, 256
"""How many a cluster has at the least, on average; and how many place each centre."""
_PATCHES_AN_AXIS = 4
"""With at least this many, a subspace passes through none of its patches."""
_ALONG = 1e-3
"""The weight of a distance within a subspace. Without it, no patch on the axes would be strange."""


class Subspaces(NamedTuple):
    means: Any
    """(clusters, width)"""
    axes: Any
    """(clusters, rank, width), orthonormal or zero."""

    @classmethod
    def fit(
        cls, patches: np.ndarray, clusters: int, rank: int, rng: np.random.Generator
    ) -> "Subspaces":
        """Few patches get fewer clusters, which are repeated so that all fits have one shape."""
        from scipy.cluster.vq import kmeans, vq  # every command loads every plugin

        count = min(clusters, max(len(patches) // _PATCHES_A_CLUSTER, 1))
        sample = patches[rng.permutation(len(patches))[: count * _PATCHES_A_CENTRE]]
        centres, _ = kmeans(sample, sample[:count], thresh=5e-4, check_finite=False)
        nearest, _ = vq(patches, centres, check_finite=False)
        fits = []
        for index, centre in enumerate(centres):
            own = patches[nearest == index]
            if len(own) < (least := _PATCHES_AN_AXIS * max(rank, 1)):
                distances = vq(patches, centre[None], check_finite=False)[1]
                own = patches[np.argsort(distances)[:least]]
            fits.append(_principal_subspace(own, rank))
        return cls(
            *(np.stack(part)[np.arange(clusters) % len(fits)] for part in zip(*fits, strict=True))
        )

    def residuals(self, patches: Array) -> Array:
        """(patches,) the squared distance of each (patches, width) from its nearest subspace."""
        clusters, rank, width = self.axes.shape
        squares = jnp.sum(patches**2, axis=1)[:, None] + jnp.sum(self.means**2, axis=1)[None]
        along = (patches @ self.axes.reshape(-1, width).T).reshape(len(patches), clusters, rank)
        along -= jnp.einsum("crw,cw->cr", self.axes, self.means)[None]
        off = squares - 2 * patches @ self.means.T - (1 - _ALONG) * jnp.sum(along**2, axis=2)
        return jnp.maximum(off.min(axis=1), 0)


def _principal_subspace(patches: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    mean, axes, _ = map(np.asarray, aezoo.principal_axes(patches, rank))
    return mean, (axes * (np.arange(rank) < len(patches) // _PATCHES_AN_AXIS)).T
