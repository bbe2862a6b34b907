"""An autoencoder whose code resists small changes to the input."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Spec
from aezoo_plugins.regularised.jacobian import with_sensitivity
from aezoo_plugins.regularised.wide_code import WideCode


class ContractiveAutoencoder(nnx.Module):
    def __init__(self, spec: Spec, recipe: "ContractiveAe", rngs: nnx.Rngs) -> None:
        self.weights = nnx.Param(aezoo.glorot(rngs.params(), (spec.features, recipe.width)))
        self.code_bias = nnx.Param(jnp.zeros(recipe.width))
        self.output_bias = nnx.Param(jnp.zeros(spec.features))
        self.shape, self.bounded, self.penalty = spec.input_shape, spec.bounded, recipe.penalty

    def _output(self, z: Array) -> Array:
        # Centring the code only moves the bias, and spares the weights from undoing a constant.
        return (z - 0.5) @ self.weights[...].T + self.output_bias[None]

    def encode(self, x: Array) -> Array:
        return jax.nn.sigmoid(x.reshape(len(x), -1) @ self.weights[...] + self.code_bias[None])

    def decode(self, z: Array) -> Array:
        return aezoo.squash(self._output(z), self.bounded).reshape(-1, *self.shape)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        z = self.encode(batch.x)
        # Row j of the Jacobian is z_j (1 - z_j) times unit j's weights, so it is never formed.
        sensitivity = (z * (1 - z)) ** 2 @ jnp.sum(self.weights[...] ** 2, axis=0)
        error = aezoo.reconstruction_loss(self._output(z), batch.target, self.bounded)
        penalty = self.penalty * sensitivity / math.prod(self.shape)
        return {"reconstruction": error, "contraction": penalty}


class DeepContractiveAutoencoder(aezoo.Autoencoder):
    def __init__(self, spec: Spec, recipe: "ContractiveAe", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        self.penalty = recipe.penalty

    def encode(self, x: Array) -> Array:
        return jax.nn.sigmoid(self.encoder(x))

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        z, sensitivity = with_sensitivity(self.encode, batch.x, key=rngs.probe())
        penalty = self.penalty * sensitivity / self.features
        return {"reconstruction": self.reconstruction(z, batch.target), "contraction": penalty}


@dataclass(frozen=True)
class ContractiveAe(WideCode):
    """A contractive autoencoder (Rifai et al., 2011), whose code is a sigmoid.

    A row's loss is its summed reconstruction error plus penalty * |d code / d x|^2, the squared
    Frobenius norm of the encoder's Jacobian. With one layer, the decoder shares the encoder's
    weights, or else it could grow to make up for an encoder that merely shrank. A deeper body has
    no such guard, and its norm is estimated from one random direction a row.

    Attributes:
        penalty: More gives a steadier code, and looser reconstructions.
    """

    width: aezoo.Count = 128
    penalty: aezoo.NonNegative = 0.1
    learning_rate: aezoo.Positive = 1e-2

    @property
    def model(self) -> type[nnx.Module]:
        return ContractiveAutoencoder if self.is_one_layer else DeepContractiveAutoencoder
