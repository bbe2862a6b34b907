"""Plain networks to compare against, and to end a chain with: two classifiers and a decoder."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import optax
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


class MirrorDecoder(nnx.Module):
    def __init__(self, spec: Spec, sizes: tuple[int, ...], rngs: nnx.Rngs) -> None:
        self.layers = aezoo.Dense([spec.features, *sizes, spec.target_features], rngs=rngs)
        self.shape, self.bounded = spec.target_shape, spec.bounded

    def decode(self, z: Array) -> Array:
        return aezoo.squash(self.layers(z), self.bounded).reshape(-1, *self.shape)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Array:
        return aezoo.reconstruction_loss(self.layers(batch.x), batch.target, self.bounded)


@dataclass(frozen=True)
class Mirror(aezoo.Training):
    """Dense relu layers from codes back to samples.

    Attributes:
        sizes: The hidden widths, from the code outwards. The default mirrors the default stack.
    """

    model: ClassVar = MirrorDecoder
    reads_in_batches: ClassVar = True

    sizes: aezoo.Widths = (64, 128)

    def build(self, spec: Spec, rngs: nnx.Rngs) -> MirrorDecoder:
        return MirrorDecoder(spec, self.sizes, rngs)


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"mlp": Mlp, "softmax": Softmax, "mirror": Mirror}
