"""An autoencoder whose code is a few numbers, each rounded to one of a few levels."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import jax.numpy as jnp
from annotated_types import Ge, Le
from flax import nnx
from jax import Array

from aezoo import Spec
from aezoo_plugins.quantised.quantiser import CentredAutoencoder, Quantised, straight_through


class ScalarQuantiser(CentredAutoencoder):
    def __init__(self, spec: Spec, recipe: "FsqVae", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        self.levels = recipe.levels

    def encode(self, x: Array) -> Array:
        bounded, spacing = jnp.tanh(self.outputs(x)), 2 / (self.levels - 1)
        return straight_through(bounded, jnp.round((bounded + 1) / spacing) * spacing - 1)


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
