"""The greedy stacked autoencoder, whose layers are fitted one at a time.

Each layer is an autoencoder of the codes of the one before, with a classifier on its decoder's
output. The stack then joins the fitted layers, and can be fine-tuned as one network.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import ClassVar

import jax
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec
from aezoo.training import Loss, total_loss


class GreedyLayer(nnx.Module):
    """features -> width -> features -> classes"""

    def __init__(self, spec: Spec, recipe: "Layer", rngs: nnx.Rngs) -> None:
        self.encoder = aezoo.Dense([spec.features, recipe.width], rngs=rngs)
        self.decoder = aezoo.Dense([recipe.width, spec.features], rngs=rngs)
        self.head = (
            aezoo.Dense([spec.features, spec.classes], rngs=rngs) if recipe.uses_labels else None
        )
        self.bounded = spec.bounded
        self.classifier_weight = recipe.classifier_weight
        self.reconstruction_weight = recipe.reconstruction_weight
        self.masking = recipe.masking

    def encode(self, x: Array) -> Array:
        return jax.nn.relu(self.encoder(x))

    def logits(self, output: Array) -> Array:
        """Class logits from the decoder's linear output."""
        assert self.head is not None
        return self.head(jax.nn.sigmoid(output) if self.bounded else jax.nn.relu(output))

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Loss:
        x = batch.x
        if self.masking:
            kept = jax.random.bernoulli(aezoo.fast_key(rngs.noise()), 1 - self.masking, x.shape)
            # Scaled as in dropout, so that whole inputs give codes of the same size.
            x = x * kept / (1 - self.masking)
        output = self.decoder(self.encode(x))
        parts = {}
        if self.classifier_weight:
            wrong = aezoo.one_versus_rest_loss(self.logits(output), batch.y)
            parts["classification"] = self.classifier_weight * wrong
        if self.reconstruction_weight:
            lost = aezoo.reconstruction_loss(output, batch.target, self.bounded)
            parts["reconstruction"] = self.reconstruction_weight * lost
        return parts if len(parts) > 1 else total_loss(parts)


@dataclass(frozen=True)
class Layer(aezoo.Training):
    """It knows nothing of the layers above, so stacks that begin alike share their fits."""

    model: ClassVar = GreedyLayer
    reads_in_batches: ClassVar = True

    width: int
    classifier_weight: float
    reconstruction_weight: float
    masking: float = 0.0

    @property
    def uses_labels(self) -> bool:
        return self.classifier_weight > 0

    def build(self, spec: Spec, rngs: nnx.Rngs) -> GreedyLayer:
        return GreedyLayer(spec, self, rngs)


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


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"greedy-sae": GreedyStack}
