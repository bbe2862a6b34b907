"""Principal component analysis."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec


class Projection(nnx.Module):
    def __init__(self, spec: Spec, components: int) -> None:
        self.mean = nnx.Variable(jnp.zeros(spec.features))
        self.axes = nnx.Variable(jnp.zeros((spec.features, min(components, spec.features))))
        self.shape, self.bounded = spec.input_shape, spec.bounded

    def encode(self, x: Array) -> Array:
        return (x.reshape(len(x), -1) - self.mean[None]) @ self.axes[...]

    def decode(self, z: Array) -> Array:
        x = (z @ self.axes[...].T + self.mean[None]).reshape(-1, *self.shape)
        return jnp.clip(x, 0, 1) if self.bounded else x


@dataclass(frozen=True)
class Pca:
    """Projection on the leading principal axes. Pictures are decoded back into [0, 1].

    Attributes:
        components: The code's width, at most the number of features.
    """

    model: ClassVar = Projection
    reads_in_batches: ClassVar = True

    components: aezoo.Count = 32

    def build(self, spec: Spec, rngs: nnx.Rngs) -> Projection:
        return Projection(spec, self.components)

    def fit(self, data: Batch, ctx: Context) -> Projection:
        model = self.build(ctx.spec, ctx.rngs)
        model.mean[...], model.axes[...], _ = aezoo.principal_axes(data.x, model.axes.shape[1])
        return model
