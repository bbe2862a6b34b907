"""A supervised map into the unit square: features -> 2 -> features -> classes."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec, row_blocks

_GAIN = 8.0
"""Stretches the unit square for the head, whose first weights expect inputs of about unit size."""


class PlaneEmbedder(nnx.Module):
    def __init__(self, spec: Spec, recipe: "Embedder", rngs: nnx.Rngs) -> None:
        self.mean = nnx.Variable(jax.device_put(np.zeros(spec.features, np.float32)))
        self.scale = nnx.Variable(jax.device_put(np.ones(spec.features, np.float32)))
        self.encoder = aezoo.Dense([spec.features, 2], rngs=rngs)
        self.head = aezoo.Dense([2, recipe.width or spec.features, spec.classes], rngs=rngs)
        self.sigmoid, self.penalty = recipe.activation == "sigmoid", recipe.logit_penalty

    def _logits(self, x: Array) -> Array:
        return self.encoder((x.reshape(len(x), -1) - self.mean[None]) / self.scale[None])

    def _code(self, logits: Array) -> Array:
        return jax.nn.sigmoid(logits) if self.sigmoid else jax.nn.relu(logits / 4 + 0.5)

    def _scores(self, code: Array) -> Array:
        return self.head(_GAIN * (code - 0.5))

    def encode(self, x: Array) -> Array:
        return self._code(self._logits(x))

    def class_scores(self, x: Array) -> Array:
        return self._scores(self.encode(x))

    def class_probabilities(self, x: Array) -> Array:
        return jax.nn.sigmoid(self.class_scores(x))

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Array:
        logits = self._logits(batch.x)
        wrong = aezoo.one_versus_rest_loss(self._scores(self._code(logits)), batch.y)
        return wrong + self.penalty * jnp.mean(logits**2, axis=1)


@dataclass(frozen=True)
class Embedder(aezoo.Training):
    """A supervised 2-D embedding: one linear layer to a point, and a classifier of that point.

    A sigmoid this narrow saturates easily. So the input is standardised, the point is centred
    before the classifier, and large logits are penalised.

    Attributes:
        activation: A sigmoid keeps the point inside the unit square. The relu has the sigmoid's
            value and slope at zero.
        width: The classifier's hidden width. Unset, it is the input's.
        logit_penalty: On the mean square of the point's logits.
    """

    model: ClassVar = PlaneEmbedder
    reads_in_batches: ClassVar = True

    activation: Literal["sigmoid", "relu"] = "sigmoid"
    width: aezoo.Count | None = None
    logit_penalty: aezoo.NonNegative = 1e-3

    def build(self, spec: Spec, rngs: nnx.Rngs) -> PlaneEmbedder:
        return PlaneEmbedder(spec, self, rngs)

    def initial_model(self, data: Batch, ctx: Context) -> PlaneEmbedder:
        model = self.build(ctx.spec, ctx.rngs)
        x, mean = data.x, aezoo.mean_row(data.x)
        squares = sum(np.sum((block - mean) ** 2, axis=0, dtype=float) for block in row_blocks(x))
        spread = np.sqrt(np.ravel(squares) / len(x)).astype(np.float32)
        model.mean = nnx.Variable(jax.device_put(mean.ravel()))
        # The floor keeps a feature that hardly varies, like a border pixel, from being magnified.
        model.scale = nnx.Variable(jax.device_put(np.maximum(spread, spread.mean() or 1)))
        return model


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"embedder": Embedder}
