"""The variational autoencoder, and its families.

The two that only weight the terms of the evidence lower bound are here. Each that has another
bound, prior or posterior has a file of its own.
"""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.nn import logsumexp

import aezoo
from aezoo import Batch, Context, Spec
from aezoo_plugins.variational.flow_vae import FlowVae
from aezoo_plugins.variational.hyperspherical_vae import HypersphericalVae
from aezoo_plugins.variational.iwae import Iwae
from aezoo_plugins.variational.vamp_vae import VampVae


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


def _log_shares(batch: int, rows: Array) -> Array:
    """(batch, batch) the log weights with which a batch's posteriors estimate q(z) without bias.

    A code's own row counts as one of all the `rows`, and the batch's others stand for the rest.
    """
    others = (1 - 1 / rows) / max(batch - 1, 1)
    return jnp.log(jnp.where(jnp.eye(batch, dtype=bool), 1 / rows, others))


class TotalCorrelationVae(aezoo.VariationalAutoencoder):
    def __init__(self, spec: Spec, recipe: "BetaTcVae", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        self.alpha, self.beta, self.gamma = recipe.alpha, recipe.beta, recipe.gamma
        self.rows = nnx.Variable(jnp.float32(1))

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        q, z, reconstruction = self.one_draw(batch, rngs)
        pairs = q.log_densities(z[:, None])  # (codes, posteriors, width)
        shares = _log_shares(len(z), self.rows[...])
        joint = logsumexp(pairs.sum(axis=2) + shares, axis=1)
        marginals = logsumexp(pairs + shares[..., None], axis=1).sum(axis=1)
        return {
            "reconstruction": reconstruction,
            "information": self.alpha * (q.log_density(z) - joint) / self.features,
            "total_correlation": self.beta * (joint - marginals) / self.features,
            "marginal_kl": self.gamma * (marginals - self.prior().log_density(z)) / self.features,
        }


@dataclass(frozen=True)
class BetaTcVae(aezoo.Variational):
    """beta-TC-VAE (Chen et al., 2018), which weighs the three parts of the KL term apart.

    With q(z) the mean posterior over the training rows, the loss is -log p(x | z) + alpha I(x; z)
    + beta KL(q(z) || prod q(z_j)) + gamma sum KL(q(z_j) || p(z_j)). q(z) is estimated from each
    batch by stratified sampling. With all weights at 1 it is the plain VAE.

    Attributes:
        alpha: The weight on the mutual information between a row and its code.
        beta: The weight on the total correlation. More gives more independent coordinates.
        gamma: The weight on each coordinate's divergence from the prior.
    """

    model: ClassVar = TotalCorrelationVae

    alpha: aezoo.NonNegative = 1.0
    beta: aezoo.NonNegative = 2.0
    gamma: aezoo.NonNegative = 1.0

    def initial_model(self, data: Batch, ctx: Context) -> TotalCorrelationVae:
        model = super().initial_model(data, ctx)
        model.rows[...] = jnp.float32(len(data.x))
        return model


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {
        "vae": Vae,
        "iwae": Iwae,
        "beta-tc-vae": BetaTcVae,
        "vamp-vae": VampVae,
        "flow-vae": FlowVae,
        "hyperspherical-vae": HypersphericalVae,
    }
