"""A multi-layer perceptron with one sigmoid output a class."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Spec


class Perceptron(nnx.Module):
    def __init__(self, spec: Spec, recipe: "Mlp", rngs: nnx.Rngs) -> None:
        self.hidden = aezoo.Dense([spec.features, *recipe.sizes], rngs=rngs)
        self.head = aezoo.Dense([recipe.sizes[-1], spec.classes], rngs=rngs)
        self.dropout = recipe.dropout
        self.deterministic = False  # `eval()` sets it

    def class_scores(self, x: Array) -> Array:
        return self.head(jax.nn.relu(self.hidden(x)))

    def class_probabilities(self, x: Array) -> Array:
        return jax.nn.sigmoid(self.class_scores(x))

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Array:
        hidden = jax.nn.relu(self.hidden(batch.x))
        if not self.deterministic:
            hidden = aezoo.dropout(hidden, self.dropout, key=rngs.dropout())
        return aezoo.one_versus_rest_loss(self.head(hidden), batch.y)


@dataclass(frozen=True)
class Mlp(aezoo.Training):
    """Hidden relu layers, dropout, and one sigmoid output a class.

    Attributes:
        sizes: The hidden layers' widths.
        dropout: The share of the last hidden layer that is dropped in training.
    """

    model: ClassVar = Perceptron
    reads_in_batches: ClassVar = True

    sizes: aezoo.Widths = (512,)
    dropout: aezoo.Fraction = 0.2

    @property
    def search_space(self) -> dict[str, Any]:
        return super().search_space | {"dropout": sorted({self.dropout, 0.0, 0.2, 0.5, 0.7})}

    def build(self, spec: Spec, rngs: nnx.Rngs) -> Perceptron:
        return Perceptron(spec, self, rngs)
