"""A deterministic autoencoder with a smooth decoder, in place of a VAE's noise."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Spec
from aezoo_plugins.regularised.jacobian import with_sensitivity


class RegularisedAutoencoder(aezoo.Autoencoder):
    def __init__(self, spec: Spec, recipe: "Rae", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        self.code_penalty, self.weight_penalty = recipe.code_penalty, recipe.weight_penalty
        self.gradient_penalty = recipe.gradient_penalty

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        z = self.encode(batch.x)
        penalties = {"code": self.code_penalty * jnp.sum(z**2, axis=1) / 2}
        if self.weight_penalty:
            kernels = nnx.to_flat_state(nnx.state(self.decoder, nnx.PathContains("kernel")))
            squares = sum(jnp.sum(kernel[...] ** 2) for _, kernel in kernels)
            penalties["weights"] = jnp.full(len(z), self.weight_penalty * squares)
        if self.gradient_penalty:
            _, sensitivity = with_sensitivity(self.decode, z, key=rngs.probe())
            penalties["gradient"] = self.gradient_penalty * sensitivity
        parts = {name: penalty / self.features for name, penalty in penalties.items()}
        return {"reconstruction": self.reconstruction(z, batch.target), **parts}


@dataclass(frozen=True)
class Rae(aezoo.Architecture):
    """A regularised autoencoder (Ghosh et al., 2020).

    A row's loss is its summed reconstruction error + code_penalty * |z|^2 / 2 + weight_penalty *
    |decoder's weights|^2 + gradient_penalty * |d decoded / d z|^2. As in its paper, it generates
    from a Gaussian mixture that is fitted to its codes afterwards.

    Attributes:
        code_penalty: Keeps the codes from growing to make up for a flatter decoder.
        weight_penalty: RAE-L2's. It leaves out the biases.
        gradient_penalty: RAE-GP's, estimated from one random direction a row.
    """

    model: ClassVar = RegularisedAutoencoder

    code_penalty: aezoo.NonNegative = 0.02
    weight_penalty: aezoo.NonNegative = 1e-4
    gradient_penalty: aezoo.NonNegative = 0.0
