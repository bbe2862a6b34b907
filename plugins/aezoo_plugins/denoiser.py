"""Any autoencoder, trained further to map noisy samples to clean ones."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec
from aezoo.training import Loss, RecipeOptions, gaussian_noise

Noise = Literal["gaussian", "masking", "salt-and-pepper"]


def corrupt(x: Array, noise: Noise, level: float, bounded: bool, *, key: Array) -> Array:
    """`level` is the Gaussian's standard deviation, or else the share of values replaced.

    Masking replaces with zero. Salt and pepper are 1 and 0 for `bounded` data, which stays within
    [0, 1]; for other data, they are each feature's extremes in the batch.
    """
    if noise == "gaussian":
        noisy = x + level * gaussian_noise(x.shape, key=key)
        return jnp.clip(noisy, 0, 1) if bounded else noisy
    draw = jax.random.uniform(aezoo.fast_key(key), x.shape)
    if noise == "masking":
        return jnp.where(draw < level, 0, x)
    pepper, salt = (0.0, 1.0) if bounded else (x.min(0, keepdims=True), x.max(0, keepdims=True))
    return jnp.where(draw < level / 2, pepper, jnp.where(draw < level, salt, x))


class DenoisingAutoencoder(nnx.Module):
    def __init__(self, base: Any, decoder: Any, recipe: "Denoiser", bounded: bool) -> None:
        self.base, self.decoder = base, decoder
        self.noise, self.level, self.bounded = recipe.noise, recipe.level, bounded

    def encode(self, x: Array) -> Array:
        return self.base.encode(x)

    def decode(self, z: Array) -> Array:
        return (self.base if self.decoder is None else self.decoder).decode(z)

    def _noisy(self, batch: Batch, rngs: nnx.Rngs) -> Batch:
        x = corrupt(batch.x, self.noise, self.level, self.bounded, key=rngs.noise())
        return batch._replace(x=x)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Loss:
        noisy = self._noisy(batch, rngs)
        if self.decoder is None:
            return self.base.loss(noisy, rngs)
        return self.decoder.loss(noisy._replace(x=self.base.encode(noisy.x)), rngs)

    def monitored(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        """The base's own curves, such as a VAE's divergence in nats."""
        if not isinstance(self.base, aezoo.Monitored):
            return {}
        return self.base.monitored(self._noisy(batch, rngs), rngs)


@dataclass(frozen=True)
class Denoiser(aezoo.Training):
    """A denoising autoencoder (Vincent et al., 2008) on any trainable base.

    Attributes:
        base: The model to start from. It is fitted on clean samples first.
        decoder: Fitted to the base's codes, if the base cannot decode them itself.
        pretrain: Without it, the base and the decoder start from random weights.
        noise: The kind of corruption.
        level: The Gaussian's standard deviation, or else the share of values replaced.
    """

    model: ClassVar = DenoisingAutoencoder
    reads_in_batches: ClassVar = True

    base: aezoo.Recipe = aezoo.model_named("autoencoder")
    decoder: aezoo.Recipe = aezoo.model_named("mirror")
    pretrain: bool = True
    noise: Noise = "gaussian"
    level: aezoo.NonNegative = 0.5

    def __post_init__(self) -> None:
        aezoo.require_roles(self.base, "base", aezoo.Encoder, aezoo.Trainable)
        aezoo.require_roles(self.decoder, "decoder", aezoo.Decoder, aezoo.Trainable)
        if issubclass(self.decoder.model, aezoo.Encoder):
            raise ValueError("decoder must be only a decoder: an autoencoder reads its own codes.")
        if self.noise != "gaussian" and self.level >= 1:
            raise ValueError(f"level is a share for {self.noise} noise, so it must be below 1.")

    @property
    def _needs_decoder(self) -> bool:
        sketches = RecipeOptions.of(self.base).decodes_roughly
        return sketches or not issubclass(self.base.model, aezoo.Decoder)

    def build(self, spec: Spec, rngs: nnx.Rngs) -> DenoisingAutoencoder:
        base: Any = self.base.build(spec, rngs)
        decoder = None
        if self._needs_decoder:
            code = nnx.eval_shape(lambda base: base.encode(jnp.zeros((1, *spec.input_shape))), base)
            decoder = self.decoder.build(spec.of_decoder(code.shape[1:]), rngs)
        return DenoisingAutoencoder(base, decoder, self, spec.bounded)

    def initial_model(self, data: Batch, ctx: Context) -> DenoisingAutoencoder:
        if not self.pretrain:
            return self.build(ctx.spec, ctx.rngs)
        base, decoder = ctx.fit(self.base, data), None
        if self._needs_decoder:
            codes, held_out = (
                rows and rows._replace(x=aezoo.apply(base.encode, rows.x))
                for rows in (data, ctx.validation)
            )
            assert codes is not None
            spec = ctx.spec.of_decoder(codes.x.shape[1:])
            decoder = ctx.fit(self.decoder, codes, spec=spec, validation=held_out)
        return DenoisingAutoencoder(base, decoder, self, ctx.spec.bounded)


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"denoiser": Denoiser}
