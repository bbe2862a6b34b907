"""An autoencoder whose code is a few entries of a learned codebook."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
from annotated_types import Ge, Le
from flax import nnx
from jax import Array
from jax.lax import stop_gradient

import aezoo
from aezoo import Batch, Context, Spec

_USUAL_SLOTS = 16


def _unit(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.sum(x**2, axis=-1, keepdims=True) + 1e-8)


def _straight_through(vectors: Array, entries: Array) -> Array:
    """(n, slots * depth): the value of `entries`, with the gradient of `vectors`."""
    return (stop_gradient(entries) + (vectors - stop_gradient(vectors))).reshape(len(vectors), -1)


class QuantisedAutoencoder(nnx.Module):
    def __init__(self, spec: Spec, recipe: "VqVae", rngs: nnx.Rngs) -> None:
        self.slots = recipe.slots or max(1, min(_USUAL_SLOTS, spec.features // 2))
        widths = [spec.features, *recipe.sizes, self.slots * recipe.depth]
        self.mean = nnx.Variable(jnp.zeros(spec.input_shape))
        self.encoder = aezoo.Dense(widths, activation=jax.nn.silu, rngs=rngs)
        self.decoder = aezoo.Dense(widths[::-1], activation=jax.nn.silu, rngs=rngs)
        shape = (recipe.entries, recipe.depth)
        self.codebook = nnx.Param(jax.random.normal(aezoo.fast_key(rngs.params()), shape))
        self.shape, self.bounded = spec.input_shape, spec.bounded
        self.commitment = recipe.commitment

    def _quantise(self, x: Array) -> tuple[Array, Array]:
        """The encoder's vectors and their nearest entries, each (n, slots, depth)."""
        vectors = _unit(self.encoder(x - self.mean[None]).reshape(len(x), self.slots, -1))
        entries = _unit(self.codebook[...])
        return vectors, entries[jnp.argmax(vectors @ entries.T, axis=-1)]

    def encode(self, x: Array) -> Array:
        return _straight_through(*self._quantise(x))

    def decode(self, z: Array) -> Array:
        return aezoo.squash(self.decoder(z), self.bounded).reshape(-1, *self.shape)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        vectors, entries = self._quantise(batch.x)
        output = self.decoder(_straight_through(vectors, entries))
        drift = (entries - stop_gradient(vectors)) ** 2
        drift += self.commitment * (vectors - stop_gradient(entries)) ** 2
        error = aezoo.reconstruction_loss(output, batch.target, self.bounded)
        return {"reconstruction": error, "quantisation": drift.mean((1, 2))}


@dataclass(frozen=True)
class VqVae(aezoo.Training):
    """A vector-quantised autoencoder (van den Oord et al., 2017).

    The encoder gives a few vectors, and each is replaced by the nearest entry of one codebook.
    Gradients pass straight through that step. Vectors and entries are short and have unit length
    (Yu et al., 2022), so no entry is far from the data and the codebook stays in use.

    Attributes:
        sizes: The encoder's hidden widths.
        slots: The entries that make up a row's code. Unset, it is 16, or half the features if that
            is fewer.
        entries: The codebook's size. A code holds slots * log2(entries) bits.
        depth: The numbers in an entry.
        commitment: The weight on the encoder's squared distance from its entries.
    """

    model: ClassVar = QuantisedAutoencoder
    reads_in_batches: ClassVar = True

    sizes: aezoo.Widths = (256, 128)
    slots: aezoo.Count | None = None
    entries: Annotated[int, Ge(2), Le(65_536)] = 64
    depth: Annotated[int, Ge(2), Le(1024)] = 3
    commitment: aezoo.NonNegative = 0.02

    def build(self, spec: Spec, rngs: nnx.Rngs) -> QuantisedAutoencoder:
        return QuantisedAutoencoder(spec, self, rngs)

    def initial_model(self, data: Batch, ctx: Context) -> QuantisedAutoencoder:
        model = self.build(ctx.spec, ctx.rngs)
        # What all rows share would point all their vectors one way, at a handful of entries.
        model.mean[...] = aezoo.mean_row(data.x)
        return model
