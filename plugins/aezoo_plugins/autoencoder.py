"""The plain autoencoder, and the augmentations that keep it from memorising its training rows."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec
from aezoo.training import gaussian_noise

_WARPED_SHARE = 0.75
"""Interpolation blurs, so some pictures are left alone for the decoder to learn sharpness from."""


def grainy_noise(shape: tuple[int, ...], grain: int, *, key: Array) -> Array:
    """Standard normal noise. For pictures it is drawn every `grain` pixels, and interpolated."""
    if len(shape) != 4 or grain == 1:
        return gaussian_noise(shape, key=key)
    rows, height, width, channels = shape
    coarse = (rows, math.ceil(height / grain), math.ceil(width / grain), channels)
    return jax.image.resize(gaussian_noise(coarse, key=key), shape, "linear")


def warped(x: Array, strength: float, *, key: Array) -> Array:
    """Pictures (n, height, width, channels), most under a random linear map about their centre.

    The map is the identity plus entries drawn evenly from -`strength` to `strength`.
    """
    draws = jax.random.uniform(aezoo.fast_key(key), (5, len(x), 1, 1))
    a, b, c, d = strength * (2 * draws[:4] - 1) * (draws[4:] < _WARPED_SHARE)
    rows, columns = jnp.indices((1, *x.shape[1:3]))[1:]
    down, across = rows - (x.shape[1] - 1) / 2, columns - (x.shape[2] - 1) / 2
    return aezoo.resample(x, rows + a * down + b * across, columns + c * down + d * across)


class PlainAutoencoder(aezoo.Autoencoder):
    def __init__(self, spec: Spec, recipe: "Autoencoder", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        self.activation, self.linear_code = getattr(jax.nn, recipe.activation), recipe.linear_code
        self.bounded = spec.bounded and recipe.loss not in ("squared-error", "clipped-error")
        self.clipped = spec.bounded and recipe.loss == "clipped-error"
        self.squared = recipe.loss == "squashed-error"
        self.mean = nnx.Variable(jnp.zeros(spec.input_shape)) if recipe.centre else None
        self.noise, self.grain = recipe.noise, recipe.grain
        self.warp = recipe.warp if len(spec.input_shape) == 3 else 0.0
        self.deterministic = False  # `eval()` sets it

    def start_from(self, mean: np.ndarray) -> None:
        """Read samples as departures from `mean`, and decode to about `mean` until trained."""
        self.mean = nnx.Variable(jnp.asarray(mean))
        if not isinstance(self.decoder, aezoo.Dense):
            return  # a convolution has no bias for each pixel
        output = mean.ravel()
        if self.bounded:
            output = np.clip(output, 0.01, 0.99)
            output = np.log(output / (1 - output))
        self.decoder.layers[-1].bias = nnx.Param(jnp.asarray(output))

    def encode(self, x: Array) -> Array:
        code = self.encoder(x if self.mean is None else x - self.mean[None])
        return code if self.linear_code else self.activation(code)

    def decode(self, z: Array) -> Array:
        output = super().decode(z)
        return jnp.clip(output, 0, 1) if self.clipped else output

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Array:
        x, target = batch.x, batch.target
        if self.warp and not self.deterministic:
            key = rngs.warp()
            x = warped(x, self.warp, key=key)
            target = x if target is batch.x else warped(target, self.warp, key=key)
        if self.noise and not self.deterministic:
            x = x + self.noise * grainy_noise(x.shape, self.grain, key=rngs.noise())
        output = self.decoder(self.encode(x))
        if self.squared:
            return aezoo.reconstruction_loss(aezoo.squash(output, self.bounded), target, False)
        if self.clipped:
            # Clipping only where that makes the output right leaves every error its gradient.
            target = target.reshape(output.shape)
            output = jnp.where(jnp.clip(output, 0, 1) == target, target, output)
        return aezoo.reconstruction_loss(output, target, self.bounded)


@dataclass(frozen=True)
class Autoencoder(aezoo.Architecture):
    """A plain autoencoder. Its decoder has the encoder's widths in reverse.

    Attributes:
        linear_code: Leave the activation off the code.
        loss: Cross-entropy has a sigmoid output and needs data in [0, 1]; squared error has a
            linear output. "auto" takes the first where it can. "squashed-error" and
            "clipped-error" are the squared error too, but for data in [0, 1] they keep the output
            in that range, with a sigmoid or by clipping.
        centre: Subtract the training rows' mean from the input, and start a dense body's
            output at it.
        noise: The standard deviation of Gaussian noise on the input, in training.
        grain: For pictures, that noise is drawn every so many pixels and interpolated.
        warp: In training, pictures are stretched, sheared and turned by up to this share.
    """

    model: ClassVar = PlainAutoencoder

    sizes: aezoo.Widths = (128, 64, 32)
    activation: Literal["relu", "gelu", "silu", "tanh"] = "relu"
    linear_code: bool = False
    loss: Literal["auto", "cross-entropy", "squared-error", "squashed-error", "clipped-error"] = (
        "auto"
    )
    centre: bool = False
    noise: aezoo.NonNegative = 0.0
    grain: aezoo.Count = 1
    warp: aezoo.Fraction = 0.0

    @property
    def search_space(self) -> dict[str, Any]:
        return super().search_space | {"noise": sorted({self.noise, 0.0, 0.1, 0.3})}

    def initial_model(self, data: Batch, ctx: Context) -> PlainAutoencoder:
        if self.loss == "cross-entropy" and not ctx.spec.bounded:
            raise aezoo.Unsuitable(
                "cross-entropy needs values from 0 to 1, and these run from "
                f'{data.target.min():.4g} to {data.target.max():.4g}. Use loss = "auto".'
            )
        model = super().initial_model(data, ctx)
        if self.centre:
            model.start_from(aezoo.mean_row(data.x))
        return model


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"autoencoder": Autoencoder}
