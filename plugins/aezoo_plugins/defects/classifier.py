"""Scoring pictures by their strangest patches."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from aezoo_plugins.defects.subspaces import Subspaces


def _blurred(grid: Array, middle: float) -> Array:
    """A weighted mean of each 3 by 3 along the first two axes, with the weights (1, middle, 1)."""
    for _ in range(2):
        before, after = (
            jnp.concatenate([grid[:1], grid[:-1]]),
            jnp.concatenate([grid[1:], grid[-1:]]),
        )
        grid = ((before + middle * grid + after) / (middle + 2)).swapaxes(0, 1)
    return grid


def smoothed(maps: Array) -> Array:
    """(n, rows, columns) distances, as heat maps show them."""
    return jax.vmap(partial(_blurred, middle=2))(maps)


@partial(jax.jit, static_argnums=1)
def in_context(tokens: Array, context: float) -> Array:
    """(rows, columns, width) -> (patches, width), each turned towards the mean of its 3 by 3."""
    mixed = (1 - context) * tokens + context * _blurred(tokens, 1)
    # A mean of unlike tokens is short, and would otherwise count as strange at every edge.
    before, after = (jnp.linalg.norm(each, axis=2, keepdims=True) for each in (tokens, mixed))
    return (mixed * before / jnp.maximum(after, 1e-12)).reshape(-1, tokens.shape[2])


@dataclass(frozen=True)
class Scoring:
    """The settings of these names in `PatchSubspaces`."""

    context: float
    background: float
    worst: float

    def without_background(self, distances: Array) -> Array:
        """Each picture's patches lie along the last axis, here and in `of_worst`."""
        return distances - self.background * jnp.median(distances, axis=-1, keepdims=True)

    def of_worst(self, distances: Array) -> Array:
        count = max(1, round(self.worst * distances.shape[-1]))
        return jax.lax.top_k(distances, count)[0].mean(axis=-1)


class PatchClassifier(nnx.Module):
    """Each class has its own `Subspaces`, stacked along the first axis of `means` and `axes`."""

    def __init__(self, means: Array, axes: Array, scoring: Scoring) -> None:
        self.means, self.axes = nnx.Variable(means), nnx.Variable(axes)
        self.scoring = scoring

    def class_scores(self, x: Array) -> Array:
        return -self.class_novelty(x)

    def class_novelty(self, x: Array) -> Array:
        return self.scoring.of_worst(self._distances(x))

    def anomaly_map(self, x: Array) -> Array:
        distances = self._distances(x)
        best = self.scoring.of_worst(distances).argmin(axis=1)
        return smoothed(distances[jnp.arange(len(x)), best].reshape(x.shape[:3]))

    def select(self, classes: Sequence[int]) -> "PatchClassifier":
        kept = jnp.asarray(classes)
        return PatchClassifier(self.means[kept], self.axes[kept], self.scoring)

    def extend(self, other: "PatchClassifier") -> "PatchClassifier":
        means = jnp.concatenate([self.means[...], other.means[...]])
        axes = jnp.concatenate([self.axes[...], other.axes[...]])
        return PatchClassifier(means, axes, self.scoring)

    def _distances(self, x: Array) -> Array:
        """(n, classes, patches), a class at a time, so that no class's scores depend on another."""
        classes = Subspaces(self.means[...], self.axes[...])

        def of_picture(tokens: Array) -> Array:
            patches = in_context(tokens, self.scoring.context)
            return jax.lax.map(lambda own: own.residuals(patches), classes)

        return self.scoring.without_background(jnp.sqrt(jax.lax.map(of_picture, x)))
