"""An autoencoder and its settings to inherit from, so that a family need only write its loss."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import jax
from flax import nnx
from jax import Array

from aezoo.networks.conv_body import ConvDecoder, ConvEncoder, Levels
from aezoo.progress import log
from aezoo.protocols import Batch, Loss
from aezoo.recipes import Context, Spec
from aezoo.settings import Widths
from aezoo.training import Dense, Training, reconstruction_loss, squash


@dataclass(frozen=True, kw_only=True)
class Architecture(Training):
    """An encoder and a decoder that mirrors it, with `Training`'s settings to fit them.

    A recipe that inherits these settings needs only to name its `model`, which is then built as
    `model(spec, recipe, rngs)`. See `aezoo.Autoencoder`.

    Attributes:
        body: Dense layers, or convolutions, which need pictures or a series.
        sizes: A dense encoder's hidden widths, and then the code's width for either body. A code
            as wide as the data could simply copy it, and is narrowed to half the data's width.
        channels: A convolutional body's channels at each level. Each level halves the resolution.
        activation: Between layers.

    Example:
        >>> pictures = Spec((28, 28, 1), (28, 28, 1), bounded=True)
        >>> decoder = Architecture(body="conv").decoder(pictures, 16, nnx.Rngs(0))
        >>> jax.eval_shape(decoder, jax.numpy.zeros((5, 16))).shape
        (5, 28, 28, 1)
    """

    reads_in_batches: ClassVar = True

    body: Literal["dense", "conv"] = "dense"
    sizes: Widths = (256, 128, 16)
    channels: Widths = (32, 64)
    activation: Literal["relu", "gelu", "silu", "tanh"] = "silu"

    @property
    def model(self) -> Any:
        """The class of the model, which each recipe names."""
        raise NotImplementedError(f"{type(self).__name__} must name its `model`.")

    @property
    def hidden(self) -> tuple[int, ...]:
        """A dense encoder's hidden widths."""
        return self.sizes[:-1]

    def code_width(self, spec: Spec) -> int:
        """The width of the code, for samples of this `spec`."""
        return self.sizes[-1] if self.sizes[-1] < spec.features else max(1, spec.features // 2)

    def encoder(self, spec: Spec, outputs: int, rngs: nnx.Rngs) -> Any:
        """A network from (n, *sample) to (n, outputs), whose last layer is linear."""
        activation = getattr(jax.nn, self.activation)
        if self.body == "conv":
            return ConvEncoder(Levels(spec, self.channels, activation), outputs, rngs)
        return Dense([spec.features, *self.hidden, outputs], activation=activation, rngs=rngs)

    def decoder(self, spec: Spec, inputs: int, rngs: nnx.Rngs) -> Any:
        """A network from (n, inputs) to a sample's values, whose last layer is linear."""
        activation = getattr(jax.nn, self.activation)
        if self.body == "conv":
            return ConvDecoder(Levels(spec, self.channels, activation), inputs, rngs)
        return Dense([inputs, *self.hidden[::-1], spec.features], activation=activation, rngs=rngs)

    def build(self, spec: Spec, rngs: nnx.Rngs) -> Any:
        """The model's structure, unfitted."""
        return self.model(spec, self, rngs)

    def initial_model(self, data: Batch, ctx: Context) -> Any:
        """The model that training starts from."""
        sizes_end_in_code = self.hidden != self.sizes
        if sizes_end_in_code and (width := self.code_width(ctx.spec)) < self.sizes[-1]:
            log.warning(
                "The autoencoder's code is capped at %d wide: %d could copy the %d features.",
                *(width, self.sizes[-1], ctx.spec.features),
            )
        return self.build(ctx.spec, ctx.rngs)


class Autoencoder(nnx.Module):
    """The `encoder` and `decoder` that a recipe's settings describe, trained to reconstruct.

    Losses are means over a sample's features. So a penalty that its paper adds to the summed error
    is divided by `features`.

    Args:
        spec: Of the samples.
        recipe: The settings.
        rngs: For the first weights.
        outputs: The encoder's outputs, if they are not as many as the code's `width`.

    >>> import jax.numpy as jnp
    >>> model = Autoencoder(Spec((6,), (6,)), Architecture(sizes=(4, 2)), nnx.Rngs(0))
    >>> model.encode(jnp.ones((5, 6))).shape
    (5, 2)
    """

    def __init__(
        self, spec: Spec, recipe: Architecture, rngs: nnx.Rngs, *, outputs: int | None = None
    ) -> None:
        self.width, self.shape = recipe.code_width(spec), spec.input_shape
        self.bounded = spec.bounded
        self.encoder = recipe.encoder(spec, outputs or self.width, rngs)
        self.decoder = recipe.decoder(spec, self.width, rngs)

    @property
    def features(self) -> int:
        """The number of values in one sample."""
        return math.prod(self.shape)

    def encode(self, x: Array) -> Array:
        """(n, *sample) -> (n, width)"""
        return self.encoder(x)

    def decode(self, z: Array) -> Array:
        """(n, width) -> (n, *sample)"""
        return squash(self.decoder(z), self.bounded).reshape(-1, *self.shape)

    def anomaly_scores(self, x: Array) -> Array:
        """(n,) the mean squared error of each row's reconstruction."""
        return reconstruction_loss(self.decode(self.encode(x)), x, bounded=False)

    def reconstruction(self, z: Array, target: Array) -> Array:
        """(n,) the `aezoo.reconstruction_loss` of decoding `z`, against `target`."""
        return reconstruction_loss(self.decoder(z), target, self.bounded)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Loss:
        """(n,) the reconstruction loss alone."""
        return self.reconstruction(self.encode(batch.x), batch.target)
