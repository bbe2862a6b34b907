"""An autoencoder whose code is a few entries of a learned codebook."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
from annotated_types import Ge, Le
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Spec
from aezoo_plugins.quantised.quantiser import CentredAutoencoder, Quantised, drift, straight_through

_USUAL_SLOTS = 16


class VectorQuantiser(CentredAutoencoder):
    def __init__(self, spec: Spec, recipe: "VqVae", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        shape = (recipe.entries, recipe.depth)
        self.codebook = nnx.Param(jax.random.normal(aezoo.fast_key(rngs.params()), shape))
        self.commitment = recipe.commitment

    def _quantise(self, x: Array) -> tuple[Array, Array]:
        """The encoder's vectors and their nearest entries, each (n, slots, depth)."""
        entries = aezoo.unit_length(self.codebook[...])
        vectors = aezoo.unit_length(self.outputs(x).reshape(len(x), -1, entries.shape[1]))
        return vectors, entries[jnp.argmax(vectors @ entries.T, axis=-1)]

    def encode(self, x: Array) -> Array:
        return straight_through(*self._quantise(x)).reshape(len(x), -1)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        vectors, entries = self._quantise(batch.x)
        z = straight_through(vectors, entries).reshape(len(vectors), -1)
        return {
            "reconstruction": self.reconstruction(z, batch.target),
            "quantisation": drift(vectors, entries, self.commitment).mean((1, 2)),
        }


@dataclass(frozen=True)
class VqVae(Quantised):
    """A vector-quantised autoencoder (van den Oord et al., 2017).

    The encoder gives a few vectors, and each is replaced by the nearest entry of one codebook.
    Gradients pass straight through that step. Vectors and entries are short and have unit length
    (Yu et al., 2022), so no entry is far from the data and the codebook stays in use.

    Attributes:
        sizes: A dense encoder's hidden widths.
        slots: The entries that make up a row's code. Unset, it is 16, or half the features if that
            is fewer.
        entries: The codebook's size. A code holds slots * log2(entries) bits.
        depth: The numbers in an entry.
        commitment: The weight on the encoder's squared distance from its entries.
    """

    model: ClassVar = VectorQuantiser

    sizes: aezoo.Widths = (256, 128)
    slots: aezoo.Count | None = None
    entries: Annotated[int, Ge(2), Le(65_536)] = 64
    depth: Annotated[int, Ge(2), Le(1024)] = 3
    commitment: aezoo.NonNegative = 0.02

    @property
    def hidden(self) -> tuple[int, ...]:
        return self.sizes

    def code_width(self, spec: Spec) -> int:
        return self.depth * (self.slots or max(1, min(_USUAL_SLOTS, spec.features // 2)))
