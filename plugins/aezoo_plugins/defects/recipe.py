"""Fitting local subspaces to the patches of good pictures."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import jax.numpy as jnp
import numpy as np
from annotated_types import Ge, Gt, Le
from flax import nnx

import aezoo
from aezoo import Batch, Context, Spec
from aezoo.threads import one_thread
from aezoo_plugins.defects.classifier import PatchClassifier, Scoring, in_context
from aezoo_plugins.defects.subspaces import Subspaces

_MOST_PICTURES, _MOST_PATCHES = 256, 2**16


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
    reads_in_batches: ClassVar = True

    clusters: Annotated[int, Ge(1), Le(256)] = 32
    rank: Annotated[int, Ge(0), Le(256)] = 64
    context: Annotated[float, Ge(0), Le(1)] = 0.7
    background: Annotated[float, Ge(0), Le(0.9)] = 0.3
    worst: Annotated[float, Gt(0), Le(1)] = 0.01

    @property
    def _scoring(self) -> Scoring:
        return Scoring(self.context, self.background, self.worst)

    def build(self, spec: Spec, rngs: nnx.Rngs) -> PatchClassifier:
        if len(spec.input_shape) != 3:
            raise aezoo.Unsuitable("it needs a grid of patches, such as dinov2-patches gives.")
        return PatchClassifier(jnp.zeros(()), jnp.zeros(()), self._scoring)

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
                Subspaces.fit(self._patches(data.x, own, rng), self.clusters, rank, rng)
                for own in members
            ]
        means, axes = (jnp.asarray(np.stack(part)) for part in zip(*classes, strict=True))
        return PatchClassifier(means, axes, self._scoring)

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
