"""Layers fitted one at a time, each on the codes of the one before."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import ClassVar

import jax
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec
from aezoo_plugins.greedy_sae.layer import GreedyLayer, Layer


class Stack(nnx.Module):
    """Each subclass has only the roles that its layers were trained for."""

    def __init__(
        self, layers: list[GreedyLayer], spec: Spec, dropout: float, rngs: nnx.Rngs
    ) -> None:
        self.layers = nnx.List(layers)
        self.dropout = nnx.Dropout(dropout, rngs=rngs) if dropout else None
        self.shape = spec.input_shape

    def encode(self, x: Array) -> Array:
        for depth, layer in enumerate(self.layers):
            x = layer.encode(self.dropout(x) if self.dropout and depth else x)
        return x


class ClassifyingStack(Stack):
    def class_scores(self, x: Array) -> Array:
        """The last layer's own classifier."""
        last = self.layers[-1]
        return last.logits(last.decoder(self.encode(x)))

    def class_probabilities(self, x: Array) -> Array:
        return jax.nn.sigmoid(self.class_scores(x))

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Array:
        return aezoo.one_versus_rest_loss(self.class_scores(batch.x), batch.y)


class ReconstructingStack(Stack):
    def _output(self, z: Array) -> Array:
        for layer in reversed(self.layers):
            z = layer.decoder(z if layer is self.layers[-1] else jax.nn.relu(z))
        return z

    def decode(self, z: Array) -> Array:
        return aezoo.squash(self._output(z), self.layers[0].bounded).reshape(-1, *self.shape)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Array:
        output = self._output(self.encode(batch.x))
        return aezoo.reconstruction_loss(output, batch.target, self.layers[0].bounded)


class DualStack(ClassifyingStack, ReconstructingStack):
    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Array:
        layer = self.layers[0]
        wrong = layer.classifier_weight * ClassifyingStack.loss(self, batch, rngs)
        return wrong + layer.reconstruction_weight * ReconstructingStack.loss(self, batch, rngs)


@dataclass(frozen=True)
class GreedyStack(aezoo.Training):
    """A stack of autoencoder layers, each with a classifier on its decoder's output.

    The next layer takes only the encoder. The stack classifies if `classifier_weight` is above
    zero, and decodes if `reconstruction_weight` is.

    Attributes:
        sizes: Each layer's code width.
        classifier_weight: On each layer's classifier loss. At 0 the stack needs no labels.
        reconstruction_weight: On each layer's own reconstruction loss.
        masking: The share of each layer's inputs that is zeroed in pretraining, which makes this a
            stacked denoising autoencoder (Vincent et al., 2010).
        pretrain: Without it the layers stay random, for fine-tuning from scratch.
        dropout: Between the layers, in fine-tuning only.
    """

    reads_in_batches: ClassVar = True

    sizes: aezoo.Widths = (128, 64, 32)
    classifier_weight: aezoo.NonNegative = 1.0
    reconstruction_weight: aezoo.NonNegative = 0.0
    pretrain: bool = True
    dropout: aezoo.Fraction = 0.0
    masking: aezoo.Fraction = 0.0

    def __post_init__(self) -> None:
        if not (self.classifier_weight or self.reconstruction_weight):
            raise ValueError("with classifier_weight = 0, reconstruction_weight must be above 0.")

    @property
    def model(self) -> type[Stack]:
        if not self.classifier_weight:
            return ReconstructingStack
        return DualStack if self.reconstruction_weight else ClassifyingStack

    def _layers(self, spec: Spec) -> Iterator[tuple[Layer, Spec]]:
        training = {field.name: getattr(self, field.name) for field in fields(aezoo.Training)}
        loss = self.classifier_weight, self.reconstruction_weight, self.masking
        for width in self.sizes:
            yield Layer(width, *loss, **training), spec
            spec = spec.of_codes([width])

    def build(self, spec: Spec, rngs: nnx.Rngs) -> Stack:
        layers = [layer.build(own, rngs) for layer, own in self._layers(spec)]
        return self.model(layers, spec, self.dropout, rngs)

    def fit(self, data: Batch, ctx: Context) -> Stack:
        if not self.pretrain:
            return self.build(ctx.spec, ctx.rngs)
        layers: list[GreedyLayer] = []
        validation = ctx.validation
        for layer, spec in self._layers(ctx.spec):
            if layers:
                data = aezoo.encoded(layers[-1], data)
                validation = validation and aezoo.encoded(layers[-1], validation)
            layers.append(ctx.fit(layer, data, spec=spec, validation=validation))
        return self.model(layers, ctx.spec, self.dropout, ctx.rngs)
