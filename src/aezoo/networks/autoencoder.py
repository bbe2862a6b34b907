"""An autoencoder to inherit from, so that a family need only write its loss."""

import math

from flax import nnx
from jax import Array

from aezoo.networks.architecture import Architecture
from aezoo.protocols import Batch, Loss
from aezoo.recipes import Spec
from aezoo.training import reconstruction_loss, squash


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
