"""Finding defects in pictures, patch by patch.

Fitting runs PCA within each k-means cluster of the good pictures' patches. A new patch is as
strange as it is far from the nearest of those subspaces, and a picture as its strangest patches.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import Ge, Gt, Le
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec
from aezoo.threads import one_thread
from aezoo.training.local_pca import Components
from aezoo.training.merging import merged

_PATCHES_A_CLUSTER, _PATCHES_A_CENTRE = 128, 256
"""How many a cluster has at the least, on average; and how many place each centre."""
_PATCHES_AN_AXIS = 4
"""With at least this many, a subspace passes through none of its patches."""
_ALONG = 1e-3
"""The weight of a distance within a subspace. Without it, no patch on the axes would be strange."""
_MOST_PICTURES, _MOST_PATCHES = 256, 2**16


class Subspaces(NamedTuple):
    """The local subspaces of one class."""

    means: Any
    """(clusters, width)"""
    axes: Any
    """(clusters, rank, width), orthonormal or zero."""
    variances: Any = None
    """(clusters, rank) along the axes. Only merging needs these, and the `sizes`."""
    sizes: Any = None
    """(clusters,) in pictures. A cluster that only fills up the shape has 0."""

    @classmethod
    def fit(
        cls,
        patches: np.ndarray,
        clusters: int,
        rank: int,
        rng: np.random.Generator,
        pictures: int = 1,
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
            mean, axes, variances = map(np.asarray, aezoo.principal_axes(own, rank))
            kept = np.arange(rank) < len(own) // _PATCHES_AN_AXIS
            fits.append(
                (mean, (axes * kept).T, variances * kept, pictures * len(own) / len(patches))
            )
        return cls(*map(np.stack, zip(*fits, strict=True))).filled(clusters)

    def filled(self, clusters: int) -> "Subspaces":
        """With so many clusters, by repeating its own."""
        places, own = np.arange(clusters), len(self.means)
        found = Subspaces(*(np.asarray(each, np.float32)[places % own] for each in self))
        return found._replace(sizes=found.sizes * (places < own))

    def merge(self, other: "Subspaces") -> "Subspaces":
        def mixture(own: Subspaces) -> Components:
            means, axes, variances, sizes = (each[own.sizes > 0] for each in own)
            return Components(means, axes, variances, 0 * sizes, sizes / sizes.sum())

        total, clusters = self.sizes.sum() + other.sizes.sum(), len(self.means)
        both = merged(mixture(self), mixture(other), other.sizes.sum() / total, clusters)
        return Subspaces(*both[:3], both.weights * total).filled(clusters)

    def residuals(self, patches: Array) -> Array:
        """(patches,) the squared distance of each (patches, width) from its nearest subspace."""
        clusters, rank, width = self.axes.shape
        squares = jnp.sum(patches**2, axis=1)[:, None] + jnp.sum(self.means**2, axis=1)[None]
        # The squared distance to each mean, less the part that lies along that cluster's axes.
        along = (patches @ self.axes.reshape(-1, width).T).reshape(len(patches), clusters, rank)
        along -= jnp.einsum("crw,cw->cr", self.axes, self.means)[None]
        off = squares - 2 * patches @ self.means.T - (1 - _ALONG) * jnp.sum(along**2, axis=2)
        return jnp.maximum(off.min(axis=1), 0)


def _blurred(grid: Array, middle: float) -> Array:
    """A weighted mean of each 3 by 3 along the first two axes, with the weights (1, middle, 1)."""
    for _ in range(2):
        before, after = (
            jnp.concatenate([grid[:1], grid[:-1]]),
            jnp.concatenate([grid[1:], grid[-1:]]),
        )
        grid = ((before + middle * grid + after) / (middle + 2)).swapaxes(0, 1)
    return grid


@partial(jax.jit, static_argnums=1)
def in_context(tokens: Array, context: float) -> Array:
    """(rows, columns, width) -> (patches, width), each turned towards the mean of its 3 by 3."""
    mixed = (1 - context) * tokens + context * _blurred(tokens, 1)
    # A mean of unlike tokens is short, and would otherwise count as strange at every edge.
    before, after = (jnp.linalg.norm(each, axis=2, keepdims=True) for each in (tokens, mixed))
    return (mixed * before / jnp.maximum(after, 1e-12)).reshape(-1, tokens.shape[2])


class PatchClassifier(nnx.Module):
    """Each class has its own `Subspaces`, stacked along the first axis of each array."""

    def __init__(self, classes: Sequence[Subspaces], recipe: "PatchSubspaces") -> None:
        stacked = (nnx.Variable(jnp.asarray(np.stack(each))) for each in zip(*classes, strict=True))
        self.means, self.axes, self.variances, self.sizes = stacked
        self.recipe = recipe

    def by_class(self) -> list[Subspaces]:
        arrays = [
            np.asarray(each[...]) for each in (self.means, self.axes, self.variances, self.sizes)
        ]
        if not arrays[3].size:  # a file from before they were stored
            arrays[2:] = (
                np.zeros(self.axes.shape[:3], np.float32),
                np.zeros(self.axes.shape[:2], np.float32),
            )
        return [Subspaces(*each) for each in zip(*arrays, strict=True)]

    def class_scores(self, x: Array) -> Array:
        return -self.class_novelty(x)

    def class_novelty(self, x: Array) -> Array:
        return self._of_worst(self._distances(x))

    def anomaly_map(self, x: Array) -> Array:
        distances = self._distances(x)
        best = self._of_worst(distances).argmin(axis=1)
        maps = distances[jnp.arange(len(x)), best].reshape(x.shape[:3])
        return jax.vmap(partial(_blurred, middle=2))(maps)

    def fault_features(self, x: Array) -> Array:
        """The mean of each picture's strangest patches."""
        _, worst = self._worst(self._distances(x)[:, 0])
        patches = jax.vmap(partial(in_context, context=self.recipe.context))(x)
        return patches[jnp.arange(len(x))[:, None], worst].mean(axis=1)

    def select(self, classes: Sequence[int]) -> "PatchClassifier":
        own = self.by_class()
        return PatchClassifier([own[label] for label in classes], self.recipe)

    def extend(self, other: "PatchClassifier") -> "PatchClassifier":
        return PatchClassifier(self.by_class() + other.by_class(), self.recipe)

    def merge(self, other: "PatchClassifier") -> "PatchClassifier":
        if not all(own.sizes.any() for own in self.by_class()):
            raise aezoo.AezooError(
                "this detector was fitted by aezoo 0.2.0, which did not store the sizes of its "
                "clusters. Fit it again, and it can then be updated."
            )
        both = map(Subspaces.merge, self.by_class(), other.by_class())
        return PatchClassifier(list(both), self.recipe)

    def _distances(self, x: Array) -> Array:
        """(n, classes, patches), a class at a time, so that no class's scores depend on another."""
        classes = Subspaces(self.means[...], self.axes[...])

        def of_picture(tokens: Array) -> Array:
            patches = in_context(tokens, self.recipe.context)
            return jax.lax.map(lambda own: own.residuals(patches), classes)

        distances = jnp.sqrt(jax.lax.map(of_picture, x))
        return distances - self.recipe.background * jnp.median(distances, axis=-1, keepdims=True)

    def _of_worst(self, distances: Array) -> Array:
        """(n, classes) the mean distance of each picture's strangest patches."""
        return self._worst(distances)[0].mean(axis=-1)

    def _worst(self, distances: Array) -> tuple[Array, Array]:
        count = max(1, round(self.recipe.worst * distances.shape[-1]))
        return jax.lax.top_k(distances, count)


@dataclass(frozen=True)
class PatchSubspaces:
    """Finds defects by each patch's distance from the local subspaces of good patches.

    It reads a grid of tokens, such as `dinov2-patches` gives. The patches of each class are cut
    into k-means clusters, and each cluster keeps its mean and principal axes, and no patch. A fit
    draws at most 65,536 patches from at most 256 pictures of a class.

    Attributes:
        clusters: The most clusters of a class. There is one for every 128 patches until then.
        rank: The axes of a cluster. It is capped at half the width of a token.
        context: How much of each token is replaced by the mean of the 3 by 3 patches around it.
        background: This share of a picture's median distance is taken off each of its patches,
            since a change of light makes them all a little strange.
        worst: A picture's anomaly score is the mean distance of this share of its patches.
    """

    model: ClassVar = PatchClassifier
    is_detector: ClassVar = True
    reads_in_batches: ClassVar = True

    clusters: Annotated[int, Ge(1), Le(256)] = 32
    rank: Annotated[int, Ge(0), Le(256)] = 64
    context: Annotated[float, Ge(0), Le(1)] = 0.7
    background: Annotated[float, Ge(0), Le(0.9)] = 0.3
    worst: Annotated[float, Gt(0), Le(1)] = 0.01

    def build(self, spec: Spec, rngs: nnx.Rngs) -> PatchClassifier:
        if len(spec.input_shape) != 3:
            raise aezoo.Unsuitable("it needs a grid of patches, such as dinov2-patches gives.")
        return PatchClassifier([Subspaces(*np.zeros(4, np.float32))], self)

    def later_arrays(self) -> dict[str, np.ndarray]:
        return dict.fromkeys(("variances", "sizes"), np.zeros(0, np.float32))

    def fit(self, data: Batch, ctx: Context) -> PatchClassifier:
        self.build(ctx.spec, ctx.rngs)
        return self._fitted(data, ctx.seed)

    def refit(self, model: PatchClassifier, data: Batch, ctx: Context) -> PatchClassifier:
        """The classes share nothing, so there is nothing of `model` to keep."""
        return self._fitted(data, ctx.seed)

    def refitted_novelty(
        self, model: PatchClassifier, data: Batch, rows: Batch, *, seed: int
    ) -> np.ndarray:
        novelty = aezoo.apply(self._fitted(data, seed).class_novelty, rows.x)
        return novelty[np.arange(len(novelty)), rows.y]

    def _fitted(self, data: Batch, seed: int) -> PatchClassifier:
        rng, rank = np.random.default_rng(seed), min(self.rank, data.x.shape[-1] // 2)
        members = (np.flatnonzero(data.y == label) for label in range(data.y.max() + 1))
        with one_thread("blas"):
            classes = [
                Subspaces.fit(self._patches(data.x, own, rng), self.clusters, rank, rng, len(own))
                for own in members
            ]
        return PatchClassifier(classes, self)

    def _patches(self, x: Any, pictures: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(patches, width), as many from each picture, which are read one at a time.

        Copies of a picture count once, or a subspace could pass through all its cluster's patches.
        """
        pictures, drawn = np.sort(rng.permutation(pictures)[:_MOST_PICTURES]), {}
        for picture in pictures:
            patches = np.asarray(in_context(np.asarray(x[picture]), self.context))
            chosen = rng.permutation(len(patches))[: _MOST_PATCHES // len(pictures)]
            drawn[hash(patches.tobytes())] = patches[chosen]
        return np.concatenate(list(drawn.values()))


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"patch-subspaces": PatchSubspaces}
