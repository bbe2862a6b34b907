"""The nearest-neighbour rule."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from aezoo import Batch, Context, Spec

_BLOCK = 4096


class Neighbours(nnx.Module):
    def __init__(self, blocks: Array, labels: Array, classes: int) -> None:
        self.blocks, self.labels, self.classes = nnx.Variable(blocks), nnx.Variable(labels), classes

    def class_scores(self, x: Array) -> Array:
        """Minus the distance to each class's nearest training row."""
        x = x.reshape(len(x), -1)

        def nearer(best: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
            rows, labels = block
            gaps = jnp.sum(rows**2, axis=1, keepdims=True) - 2 * rows @ x.T
            return jnp.minimum(best, jax.ops.segment_min(gaps, labels, self.classes)), None

        start = jnp.full((self.classes, len(x)), jnp.inf)
        best, _ = jax.lax.scan(nearer, start, (self.blocks[...], self.labels[...]))
        return -jnp.sqrt(jnp.maximum(best.T + jnp.sum(x**2, axis=1, keepdims=True), 0))


@dataclass(frozen=True)
class NearestNeighbour:
    """The class of the nearest training row. The model keeps every training row."""

    model: ClassVar = Neighbours
    keeps_training_rows: ClassVar = True

    def build(self, spec: Spec, rngs: nnx.Rngs) -> Neighbours:
        return Neighbours(jnp.zeros((1, 1, spec.features)), jnp.zeros((1, 1), int), spec.classes)

    def fit(self, data: Batch, ctx: Context) -> Neighbours:
        count = len(data.x)
        blocks = -(-count // _BLOCK)
        # Repeating a few rows evens out the blocks, and changes nobody's nearest distance.
        rows = np.resize(np.arange(count), (blocks, -(-count // blocks)))
        x = data.x.reshape(count, -1)
        return Neighbours(jnp.asarray(x[rows]), jnp.asarray(data.y[rows]), ctx.spec.classes)
