"""An autoencoder whose code is wide, and mostly zeros."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec
from aezoo_plugins.regularised.wide_code import WideCode

_USUAL_ACTIVE = 24


def keep_largest(x: Array, count: int) -> Array:
    """Each row of `x` with all zeroed but its `count` largest values, where those are positive."""
    runner_up = jax.lax.top_k(jax.lax.stop_gradient(x), count + 1)[0].min(axis=1, keepdims=True)
    return jnp.where(x > jnp.maximum(runner_up, 0), x, 0)


class SparseAutoencoder(nnx.Module):
    def __init__(self, spec: Spec, recipe: "SparseAe", rngs: nnx.Rngs) -> None:
        weights = aezoo.glorot(rngs.params(), (spec.features, recipe.width))
        # A unit that starts by writing what it reads is useful at once, so few go unused for good.
        self.detectors, self.atoms = nnx.Param(weights), nnx.Param(weights.T)
        self.bias = nnx.Param(jnp.zeros(spec.features))
        self.mean = nnx.Variable(jnp.zeros(spec.features))
        self.active = recipe.active_units(spec)
        self.shape, self.bounded = spec.input_shape, spec.bounded

    def _output(self, z: Array) -> Array:
        return z @ self.atoms[...] + self.bias[None]

    def encode(self, x: Array) -> Array:
        centred = x.reshape(len(x), -1) - self.mean[None]
        return keep_largest(centred @ self.detectors[...], self.active)

    def decode(self, z: Array) -> Array:
        return aezoo.squash(self._output(z), self.bounded).reshape(-1, *self.shape)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Array:
        output = self._output(self.encode(batch.x))
        return aezoo.reconstruction_loss(output, batch.target, self.bounded)


class DeepSparseAutoencoder(aezoo.Autoencoder):
    def __init__(self, spec: Spec, recipe: "SparseAe", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        self.mean, self.active = nnx.Variable(jnp.zeros(spec.features)), recipe.active_units(spec)

    def encode(self, x: Array) -> Array:
        return keep_largest(self.encoder(x - self.mean[...].reshape(1, *self.shape)), self.active)


@dataclass(frozen=True)
class SparseAe(WideCode):
    """A k-sparse autoencoder (Makhzani and Frey, 2014): a wide code, of which few units fire.

    Each row keeps its largest activations and the rest are zero. Unlike the weight of a penalty,
    that count means the same on all data.

    Attributes:
        active: The most that are not zero for a row. Unset, it is 24, or a quarter of the features
            or half the width if that is fewer.
    """

    width: aezoo.Count = 256
    active: aezoo.Count | None = None
    learning_rate: aezoo.Positive = 5e-3

    def __post_init__(self) -> None:
        if (self.active or 1) >= self.width:
            raise ValueError("width must be more than active, or the code is not sparse.")

    @property
    def model(self) -> type[nnx.Module]:
        return SparseAutoencoder if self.is_one_layer else DeepSparseAutoencoder

    def active_units(self, spec: Spec) -> int:
        return self.active or max(1, min(_USUAL_ACTIVE, spec.features // 4, self.width // 2))

    def initial_model(self, data: Batch, ctx: Context) -> nnx.Module:
        model = self.build(ctx.spec, ctx.rngs)
        model.mean[...] = aezoo.mean_row(data.x).ravel()
        return model
