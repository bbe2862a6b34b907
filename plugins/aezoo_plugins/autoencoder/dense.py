"""A dense autoencoder whose decoder mirrors its encoder."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import jax
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec


class DenseAutoencoder(nnx.Module):
    def __init__(self, spec: Spec, recipe: "Autoencoder", rngs: nnx.Rngs) -> None:
        widths = [spec.features, *recipe.sizes[:-1], recipe.code_width(spec)]
        self.activation = getattr(jax.nn, recipe.activation)
        self.encoder = aezoo.Dense(widths, activation=self.activation, rngs=rngs)
        self.decoder = aezoo.Dense(widths[::-1], activation=self.activation, rngs=rngs)
        self.shape, self.linear_code = spec.input_shape, recipe.linear_code
        self.bounded = spec.bounded and recipe.loss != "squared-error"

    def encode(self, x: Array) -> Array:
        code = self.encoder(x)
        return code if self.linear_code else self.activation(code)

    def decode(self, z: Array) -> Array:
        return aezoo.squash(self.decoder(z), self.bounded).reshape(-1, *self.shape)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Array:
        output = self.decoder(self.encode(batch.x))
        return aezoo.reconstruction_loss(output, batch.target, self.bounded)


@dataclass(frozen=True)
class Autoencoder(aezoo.Training):
    """A dense autoencoder. Its decoder has the encoder's widths in reverse.

    Attributes:
        sizes: The encoder's widths. The last is the code's; a code as wide as the data could
            simply copy it, and is narrowed to half the data's width.
        activation: Between layers.
        linear_code: Leave the activation off the code.
        loss: Cross-entropy has a sigmoid output and needs data in [0, 1]; squared error has a
            linear output. "auto" takes the first where it can.
    """

    model: ClassVar = DenseAutoencoder

    sizes: aezoo.Widths = (128, 64, 32)
    activation: Literal["relu", "gelu", "silu", "tanh"] = "relu"
    linear_code: bool = False
    loss: Literal["auto", "cross-entropy", "squared-error"] = "auto"

    def code_width(self, spec: Spec) -> int:
        return self.sizes[-1] if self.sizes[-1] < spec.features else max(1, spec.features // 2)

    def build(self, spec: Spec, rngs: nnx.Rngs) -> DenseAutoencoder:
        return DenseAutoencoder(spec, self, rngs)

    def fit(self, data: Batch, ctx: Context) -> DenseAutoencoder:
        if self.loss == "cross-entropy" and not ctx.spec.bounded:
            raise aezoo.Unsuitable(
                "cross-entropy needs values from 0 to 1, and these run from "
                f'{data.target.min():.4g} to {data.target.max():.4g}. Use loss = "auto".'
            )
        if (width := self.code_width(ctx.spec)) != self.sizes[-1]:
            aezoo.log.warning(
                "The autoencoder's code is capped at %d wide: %d could copy the %d features.",
                *(width, self.sizes[-1], ctx.spec.features),
            )
        return self.train(self.build(ctx.spec, ctx.rngs), data, ctx)
