"""Sparse dictionaries: a sample is a sum of a few atoms out of very many."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec
from aezoo.training import keep_largest, largest_entries, sampled_product, sparse_product


class TopK(nnx.Module):
    def __init__(self, spec: Spec, recipe: "TopkAe", rngs: nnx.Rngs) -> None:
        width, self.active = recipe.sizes(spec)
        atoms = aezoo.unit_length(aezoo.glorot(rngs.params(), (width, spec.features)))
        self.detectors, self.atoms = nnx.Param(atoms / 2), nnx.Param(atoms)
        self.bias = nnx.Param(jnp.zeros(spec.features))
        self.mean, self.scale = nnx.Variable(jnp.zeros(spec.features)), nnx.Variable(jnp.ones(()))
        self.shape = spec.input_shape

    def _standardised(self, x: Array) -> Array:
        return (x.reshape(len(x), -1) - self.mean[None]) / self.scale[...]

    def encode(self, x: Array) -> Array:
        return self.scale[...] * keep_largest(
            self._standardised(x) @ self.detectors[...].T, self.active
        )

    def decode(self, z: Array) -> Array:
        bias = self.mean[...] + self.scale[...] * self.bias[...]
        return (z @ aezoo.unit_length(self.atoms[...]) + bias[None]).reshape(-1, *self.shape)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Array:
        x = self._standardised(batch.x)
        fired = largest_entries(x @ self.detectors[...].T, self.active)
        values = jax.nn.relu(sampled_product(fired, x, self.detectors[...]))
        output = sparse_product(
            fired._replace(values=values), aezoo.unit_length(self.atoms[...]), len(x)
        )
        return jnp.mean((output + self.bias[None] - x) ** 2, axis=1)

    def linear_decoder(self) -> aezoo.LinearDecoder:
        bias = self.mean[...] + self.scale[...] * self.bias[...]
        return aezoo.LinearDecoder(np.asarray(aezoo.unit_length(self.atoms[...])), np.asarray(bias))


@dataclass(frozen=True, kw_only=True)
class TopkAe(aezoo.Training):
    """A TopK autoencoder (Gao et al., 2024): each row keeps its largest activations.

    Attributes:
        width: The latents. Unset, there are eight for each feature.
        active: The latents that fire for a row. Unset, it is 32, or a quarter of the features or
            half the width if that is fewer.
    """

    model: ClassVar = TopK
    scaling: ClassVar = "shared"
    reads_in_batches: ClassVar = True

    width: aezoo.Count | None = None
    active: aezoo.Count | None = None
    usual_epochs: aezoo.Count = 1
    least_steps: aezoo.Count = 256
    batch_size: aezoo.Count = 1024
    learning_rate: aezoo.Positive = 4e-3

    def sizes(self, spec: Spec) -> tuple[int, int]:
        width = self.width or max(8 * spec.features, 2 * (self.active or 0))
        return width, self.active or max(1, min(32, spec.features // 4, width // 2))

    def build(self, spec: Spec, rngs: nnx.Rngs) -> nnx.Module:
        return self.model(spec, self, rngs)

    def initial_model(self, data: Batch, ctx: Context) -> nnx.Module:
        model, mean = self.build(ctx.spec, ctx.rngs), aezoo.mean_row(data.x)
        squares = sum(
            np.square(block - mean).sum(dtype=float) for block in aezoo.row_blocks(data.x)
        )
        model.mean[...] = jnp.asarray(mean.ravel())
        model.scale[...] = jnp.float32(np.sqrt(squares / len(data.x) / mean.size) or 1)
        return model


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"topk-ae": TopkAe}
