"""One layer of the greedy stack: an autoencoder with a classifier on its decoder's output."""

from dataclasses import dataclass
from typing import ClassVar

import jax
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Spec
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
