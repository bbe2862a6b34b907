"""An autoencoder whose code is a sum of entries, each from a codebook of its own."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
from annotated_types import Ge, Le
from flax import nnx
from jax import Array
from jax.lax import stop_gradient

import aezoo
from aezoo import Batch, Spec
from aezoo_plugins.quantised.quantiser import CentredAutoencoder, Quantised, drift, straight_through


class ResidualQuantiser(CentredAutoencoder):
    def __init__(self, spec: Spec, recipe: "RqVae", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        shape = (recipe.stages, recipe.entries, self.width)
        self.directions = nnx.Param(jax.random.normal(aezoo.fast_key(rngs.params()), shape))
        self.scales = nnx.Param(0.75 ** jnp.arange(1.0, recipe.stages + 1))
        self.commitment = recipe.commitment

    def codebooks(self) -> Array:
        """A stage's entries have one length, so that none is too far out ever to be chosen."""
        return (
            aezoo.unit_length(self.directions[...]) * self.scales[:, None, None] * self.width**0.5
        )

    def _quantise(self, x: Array) -> tuple[Array, Array, Array]:
        """The encoder's vectors; what is left of them before each stage; and the entries chosen."""
        vectors = aezoo.unit_length(self.outputs(x)) * self.width**0.5

        def stage(left: Array, codebook: Array) -> tuple[Array, tuple[Array, Array]]:
            entry = codebook[jnp.argmax(left @ codebook.T, axis=1)]
            return left - stop_gradient(entry), (left, entry)

        return vectors, *jax.lax.scan(stage, vectors, self.codebooks(), unroll=True)[1]

    def encode(self, x: Array) -> Array:
        vectors, _, entries = self._quantise(x)
        return straight_through(vectors, entries.sum(axis=0))

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        vectors, residuals, entries = self._quantise(batch.x)
        z = straight_through(vectors, entries.sum(axis=0))
        return {
            "reconstruction": self.reconstruction(z, batch.target),
            "quantisation": drift(residuals, entries, self.commitment).mean(axis=(0, 2)),
        }


@dataclass(frozen=True)
class RqVae(Quantised):
    """A residual-quantised autoencoder (Zeghidour et al., 2021; Lee et al., 2022).

    The encoder gives one vector r_0, scaled to a mean square of 1. Stage d takes its codebook's
    entry e_d that is nearest to r_(d-1), and leaves r_d = r_(d-1) - e_d. The code is the sum of the
    entries. The loss adds the mean of (e_d - r_(d-1))^2 to the reconstruction error.

    Attributes:
        stages: The codebooks. A code holds stages * log2(entries) bits.
        entries: Each codebook's size.
        commitment: The weight with which that squared distance moves the encoder.
    """

    model: ClassVar = ResidualQuantiser

    stages: Annotated[int, Ge(1), Le(64)] = 8
    entries: Annotated[int, Ge(2), Le(65_536)] = 64
    commitment: aezoo.NonNegative = 0.02
