"""A variational autoencoder in which a critic estimates the dependence within the code."""

from dataclasses import dataclass
from typing import ClassVar

import jax
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Spec
from aezoo_plugins.matching.critic import Critic


class FactorAutoencoder(aezoo.VariationalAutoencoder):
    def __init__(self, spec: Spec, recipe: "FactorVae", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        self.critic, self.gamma = Critic(self.width, recipe.critic, rngs), recipe.gamma

    def objectives(self) -> list[aezoo.Objective]:
        return [aezoo.Objective("critic", self.critic)]

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        q, z, reconstruction = self.one_draw(batch, rngs)
        shuffled = jax.random.permutation(aezoo.fast_key(rngs.shuffle()), z, independent=True)
        return {
            "reconstruction": reconstruction,
            "kl": q.kl_from_standard() / self.features,
            "total_correlation": self.gamma * self.critic(z) / self.features,
            "critic": self.critic.error(z, shuffled),
        }


@dataclass(frozen=True)
class FactorVae(aezoo.Variational):
    """FactorVAE (Kim and Mnih, 2018), which penalises the code's total correlation.

    Its loss is minus the evidence lower bound, plus gamma KL(q(z) || prod q(z_j)). That divergence
    is estimated by the logit of a critic, which learns to tell a batch's codes from the same codes
    with each coordinate shuffled among the rows.

    Attributes:
        gamma: More gives more independent coordinates.
        critic: The critic's hidden widths.
    """

    model: ClassVar = FactorAutoencoder

    gamma: aezoo.NonNegative = 2.0
    critic: aezoo.Widths = (128, 128)
