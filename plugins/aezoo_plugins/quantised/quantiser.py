"""What the quantised autoencoders share."""

from dataclasses import dataclass

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.lax import stop_gradient

import aezoo
from aezoo import Batch, Context, Spec


def straight_through(vectors: Array, quantised: Array) -> Array:
    """The value of `quantised`, with the gradient of `vectors`."""
    return stop_gradient(quantised) + (vectors - stop_gradient(vectors))


def drift(vectors: Array, entries: Array, commitment: float) -> Array:
    """Squared differences, which move the entries in full and the vectors by `commitment`."""
    of_entries = (entries - stop_gradient(vectors)) ** 2
    return of_entries + commitment * (vectors - stop_gradient(entries)) ** 2


class CentredAutoencoder(aezoo.Autoencoder):
    """What all rows share would point all their vectors one way, at a handful of codes."""

    def __init__(self, spec: Spec, recipe: "Quantised", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        self.mean = nnx.Variable(jnp.zeros(spec.input_shape))

    def outputs(self, x: Array) -> Array:
        """(n, width) the encoder's, before they are quantised."""
        return self.encoder(x - self.mean[None])


@dataclass(frozen=True)
class Quantised(aezoo.Architecture):
    def initial_model(self, data: Batch, ctx: Context) -> CentredAutoencoder:
        model = super().initial_model(data, ctx)
        model.mean[...] = aezoo.mean_row(data.x)
        return model
