"""The variational autoencoder: a Gaussian code, trained on a lower bound of the likelihood."""

from dataclasses import dataclass
from typing import ClassVar

from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Spec


class BetaVae(aezoo.VariationalAutoencoder):
    def __init__(self, spec: Spec, recipe: "Vae", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        self.beta = recipe.beta

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        q, _, reconstruction = self.one_draw(batch, rngs)
        return {
            "reconstruction": reconstruction,
            "kl": self.beta * q.kl_from_standard() / self.features,
        }


@dataclass(frozen=True)
class Vae(aezoo.Variational):
    """A variational autoencoder (Kingma and Welling, 2014), which can draw new samples.

    It maximises E_q[log p(x | z)] - beta KL(q(z | x) || N(0, I)). The code is q's mean.

    Attributes:
        beta: At 1 the objective is the evidence lower bound. More gives a smoother code, and less
            gives closer reconstructions (Higgins et al., 2017).
    """

    model: ClassVar = BetaVae

    sizes: aezoo.Widths = (384, 192, 12)
    beta: aezoo.NonNegative = 1.0
