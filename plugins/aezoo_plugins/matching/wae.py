"""Autoencoders whose codes are drawn towards the prior by a kernel."""

from dataclasses import dataclass
from typing import Annotated

import jax
from annotated_types import Le
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Spec
from aezoo_plugins.matching.mmd import squared_mmd


class WassersteinAutoencoder(aezoo.Autoencoder):
    def __init__(self, spec: Spec, recipe: "Wae", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        self.weight = recipe.weight

    def sample(self, n: int, *, key: Array) -> Array:
        return self.decode(jax.random.normal(key, (n, self.width)))

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        z = self.encode(batch.x)
        return {
            "reconstruction": self.reconstruction(z, batch.target),
            "mmd": self.weight * squared_mmd(z, key=rngs.prior()),
        }


class InfoVae(aezoo.VariationalAutoencoder):
    def __init__(self, spec: Spec, recipe: "Wae", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        self.weight, self.kl_weight = recipe.weight, 1 - (recipe.alpha or 0)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        q, z, reconstruction = self.one_draw(batch, rngs)
        return {
            "reconstruction": reconstruction,
            "kl": self.kl_weight * q.kl_from_standard() / self.features,
            "mmd": self.weight * squared_mmd(z, key=rngs.prior()),
        }


@dataclass(frozen=True)
class Wae(aezoo.Variational):
    """A Wasserstein autoencoder (Tolstikhin et al., 2018), or InfoVAE (Zhao et al., 2019).

    The loss is the mean reconstruction error + weight * MMD(codes, N(0, I))^2, with inverse
    multiquadric kernels. InfoVAE draws the code from a Gaussian, and its loss is (-log p(x | z) +
    (1 - alpha) KL(q(z | x) || N(0, I))) / features, plus the same penalty.

    Attributes:
        weight: For InfoVAE, this is its paper's (alpha + lambda - 1) / features.
        alpha: Set it for InfoVAE, which alone has a likelihood and reads `observation` and
            `binarise`. Nearer to 1, the code holds more about the row.
    """

    weight: aezoo.NonNegative = 0.1
    alpha: Annotated[float, Le(1)] | None = None

    @property
    def model(self) -> type[aezoo.Autoencoder]:
        return WassersteinAutoencoder if self.alpha is None else InfoVae

    def code_width(self, spec: Spec) -> int:
        """A deterministic code as wide as the data could copy it."""
        rule = aezoo.Architecture if self.alpha is None else aezoo.Variational
        return rule.code_width(self, spec)
