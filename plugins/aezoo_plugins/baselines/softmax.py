"""A linear softmax head."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import optax
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Spec


class SoftmaxHead(nnx.Module):
    def __init__(self, spec: Spec, smoothing: float, rngs: nnx.Rngs) -> None:
        self.linear = aezoo.Dense([spec.features, spec.classes], rngs=rngs)
        self.smoothing = smoothing

    def class_scores(self, x: Array) -> Array:
        return self.linear(x)

    def class_probabilities(self, x: Array) -> Array:
        return jax.nn.softmax(self.linear(x))

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Array:
        logits = self.linear(batch.x)
        target = optax.smooth_labels(jax.nn.one_hot(batch.y, logits.shape[1]), self.smoothing)
        return optax.softmax_cross_entropy(logits, target)


@dataclass(frozen=True)
class Softmax(aezoo.Training):
    """One linear layer and a softmax, usually on an encoder's code.

    Attributes:
        label_smoothing: The share of each label that is spread evenly over the classes.
    """

    model: ClassVar = SoftmaxHead
    reads_in_batches: ClassVar = True

    label_smoothing: aezoo.Fraction = 0.0

    @property
    def search_space(self) -> dict[str, Any]:
        return super().search_space | {"label_smoothing": sorted({self.label_smoothing, 0.0, 0.1})}

    def build(self, spec: Spec, rngs: nnx.Rngs) -> SoftmaxHead:
        return SoftmaxHead(spec, self.label_smoothing, rngs)
