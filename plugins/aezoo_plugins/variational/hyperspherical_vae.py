"""A variational autoencoder whose codes lie on a sphere."""

from dataclasses import dataclass
from typing import ClassVar

import jax
from flax import nnx
from jax import Array

import aezoo
from aezoo import Spec
from aezoo_plugins.variational.von_mises_fisher import Uniform, VonMisesFisher

_LEAST_DEVIATION = 1e-3
_LEAST_CONCENTRATION = 1.0
"""At 0 the mean direction gets no gradient, and a row that fell there would have no code."""


class HypersphericalAutoencoder(aezoo.VariationalAutoencoder):
    def __init__(self, spec: Spec, recipe: "HypersphericalVae", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs, outputs=recipe.code_width(spec) + 1)

    def posterior(self, x: Array) -> VonMisesFisher:
        outputs = self.encoder(x)
        # Across the mean direction, a concentrated code has a variance of 1 / kappa.
        deviation = jax.nn.softplus(outputs[:, -1]) / self.width**0.5 + _LEAST_DEVIATION
        return VonMisesFisher(
            aezoo.unit_length(outputs[:, :-1]), deviation**-2 + _LEAST_CONCENTRATION
        )

    def prior(self) -> Uniform:
        return Uniform(self.width)

    def decode(self, z: Array) -> Array:
        """A point off the sphere, such as a blend of two codes, stands for its direction."""
        return super().decode(aezoo.unit_length(z))


@dataclass(frozen=True)
class HypersphericalVae(aezoo.Variational):
    """The hyperspherical VAE (Davidson et al., 2018).

    The prior is uniform on the unit sphere, and q(z | x) is von Mises-Fisher, proportional to
    exp(kappa mean . z). It maximises the evidence lower bound, with kappa's gradient from implicit
    reparameterisation. kappa is at least 1. The code is the mean direction, and is at least 2 wide.
    """

    model: ClassVar = HypersphericalAutoencoder

    def code_width(self, spec: Spec) -> int:
        return max(2, super().code_width(spec))
