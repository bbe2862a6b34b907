"""An autoencoder whose codes must pass for draws from the prior."""

from dataclasses import dataclass
from typing import ClassVar

import jax
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Spec
from aezoo_plugins.matching.critic import Critic


class AdversarialAutoencoder(aezoo.Autoencoder):
    def __init__(self, spec: Spec, recipe: "Aae", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        self.critic, self.weight = Critic(self.width, recipe.critic, rngs), recipe.weight

    def sample(self, n: int, *, key: Array) -> Array:
        return self.decode(jax.random.normal(key, (n, self.width)))

    def objectives(self) -> list[aezoo.Objective]:
        return [aezoo.Objective("critic", self.critic)]

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        z = self.encode(batch.x)
        from_prior = jax.random.normal(aezoo.fast_key(rngs.prior()), z.shape)
        return {
            "reconstruction": self.reconstruction(z, batch.target),
            "adversarial": self.weight * jax.nn.softplus(self.critic(z)),
            "critic": self.critic.error(z, from_prior),
        }


@dataclass(frozen=True)
class Aae(aezoo.Architecture):
    """An adversarial autoencoder (Makhzani et al., 2016), with a deterministic encoder.

    A critic learns D(z), the chance that z is a draw from N(0, I) and not a code. The autoencoder's
    loss is its mean reconstruction error - weight * log D(code). They take turns on each batch.

    Attributes:
        weight: More brings the codes nearer to N(0, I), and gives looser reconstructions.
        critic: The critic's hidden widths.
    """

    model: ClassVar = AdversarialAutoencoder

    weight: aezoo.NonNegative = 0.003
    critic: aezoo.Widths = (128, 128)
