"""Autoencoders with discrete codes, by vector, residual and finite scalar quantisation."""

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


def straight_through(vectors: Array, quantised: Array) -> Array:
    """The value of `quantised`, with the gradient of `vectors`."""
    return stop_gradient(quantised) + (vectors - stop_gradient(vectors))


def codebook_loss(vectors: Array, entries: Array, commitment: float) -> Array:
    """(entries - vectors)², which moves the entries in full and the vectors by `commitment`."""
    of_entries = (entries - stop_gradient(vectors)) ** 2
    return of_entries + commitment * (vectors - stop_gradient(entries)) ** 2


class CentredAutoencoder(aezoo.Autoencoder):
    """It subtracts the mean row, which would point all vectors one way, at a handful of codes."""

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


class VectorQuantiser(CentredAutoencoder):
    def __init__(self, spec: Spec, recipe: "VqVae", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        shape = (recipe.entries, recipe.depth)
        self.codebook = nnx.Param(jax.random.normal(aezoo.fast_key(rngs.params()), shape))
        self.commitment = recipe.commitment

    def _quantise(self, x: Array) -> tuple[Array, Array, Array]:
        """The encoder's (n, slots, depth) vectors, their nearest entries, and the indices."""
        entries = aezoo.unit_length(self.codebook[...])
        vectors = aezoo.unit_length(self.outputs(x).reshape(len(x), -1, entries.shape[1]))
        indices = jnp.argmax(vectors @ entries.T, axis=-1)
        return vectors, entries[indices], indices

    def encode(self, x: Array) -> Array:
        return straight_through(*self._quantise(x)[:2]).reshape(len(x), -1)

    def code_indices(self, x: Array) -> Array:
        return self._quantise(x)[2]

    def codebook_size(self) -> int:
        return len(self.codebook)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        vectors, entries, _ = self._quantise(batch.x)
        z = straight_through(vectors, entries).reshape(len(vectors), -1)
        return {
            "reconstruction": self.reconstruction(z, batch.target),
            "quantisation": codebook_loss(vectors, entries, self.commitment).mean((1, 2)),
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

    def _quantise(self, x: Array) -> tuple[Array, Array, Array, Array]:
        """The encoder's vectors; and for each stage, what is left, the entry chosen, its index."""
        vectors = aezoo.unit_length(self.outputs(x)) * self.width**0.5

        def stage(left: Array, codebook: Array) -> tuple[Array, tuple[Array, Array, Array]]:
            index = jnp.argmax(left @ codebook.T, axis=1)
            entry = codebook[index]
            return left - stop_gradient(entry), (left, entry, index)

        return vectors, *jax.lax.scan(stage, vectors, self.codebooks(), unroll=True)[1]

    def encode(self, x: Array) -> Array:
        vectors, _, entries, _ = self._quantise(x)
        return straight_through(vectors, entries.sum(axis=0))

    def code_indices(self, x: Array) -> Array:
        return self._quantise(x)[3].T

    def codebook_size(self) -> int:
        return self.directions.shape[1]

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        vectors, residuals, entries, _ = self._quantise(batch.x)
        z = straight_through(vectors, entries.sum(axis=0))
        return {
            "reconstruction": self.reconstruction(z, batch.target),
            "quantisation": codebook_loss(residuals, entries, self.commitment).mean(axis=(0, 2)),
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


class ScalarQuantiser(CentredAutoencoder):
    def __init__(self, spec: Spec, recipe: "FsqVae", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        self.levels = recipe.levels

    def encode(self, x: Array) -> Array:
        bounded, spacing = jnp.tanh(self.outputs(x)), 2 / (self.levels - 1)
        return straight_through(bounded, jnp.round((bounded + 1) / spacing) * spacing - 1)

    def code_indices(self, x: Array) -> Array:
        return jnp.round((self.encode(x) + 1) / 2 * (self.levels - 1)).astype(int)

    def codebook_size(self) -> int:
        return self.levels


@dataclass(frozen=True)
class FsqVae(Quantised):
    """An autoencoder with finite scalar quantisation (Mentzer et al., 2024).

    Each of the encoder's outputs h becomes the nearest to tanh(h) of some evenly spaced levels from
    -1 to 1. Gradients pass straight through the rounding. There is no codebook to learn, and the
    loss is the reconstruction error alone.

    Attributes:
        levels: A code holds its width * log2(levels) bits.
    """

    model: ClassVar = ScalarQuantiser

    levels: Annotated[int, Ge(2), Le(1024)] = 8


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"vq-vae": VqVae, "rq-vae": RqVae, "fsq-vae": FsqVae}
