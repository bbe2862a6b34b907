"""Autoencoders that match the distribution of all their codes to another.

WAE and InfoVAE measure the distance to the prior with a kernel. AAE and FactorVAE train a critic.
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
from annotated_types import Le
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Spec

_SCALES = (0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0)


def _kernel(a: Array, b: Array) -> Array:
    """(n, n) inverse multiquadrics, whose heavy tails still pull on a code that is far out."""
    squared = jnp.sum(a**2, axis=1)[:, None] + jnp.sum(b**2, axis=1)[None] - 2 * a @ b.T
    typical = 2 * a.shape[1]  # between two draws from N(0, I)
    terms = [scale / (scale + jnp.maximum(squared, 0) / typical) for scale in _SCALES]
    return sum(terms[1:], terms[0])


def squared_mmd(z: Array, *, key: Array) -> Array:
    """(n,) terms whose mean is an unbiased estimate of E k(z, z') + E k(p, p') - 2 E k(z, p).

    p is drawn from N(0, I), and k(a, b) is the sum over scales C of C / (C + |a - b|^2).
    """
    p = jax.random.normal(aezoo.fast_key(key), z.shape)
    pairs = _kernel(z, z) + _kernel(p, p) - 2 * _kernel(z, p)
    return jnp.where(jnp.eye(len(z), dtype=bool), 0, pairs).sum(axis=1) / max(len(z) - 1, 1)


class Critic(nnx.Module):
    def __init__(self, width: int, hidden: tuple[int, ...], rngs: nnx.Rngs) -> None:
        self.network = aezoo.Dense([width, *hidden, 1], rngs=rngs)

    def __call__(self, z: Array) -> Array:
        """(n,) logits. At the optimum, the log of the codes' density over the reference's."""
        return self.network(z)[:, 0]

    def error(self, codes: Array, reference: Array) -> Array:
        """(n,) the mean cross-entropy on a code and a reference draw. Guessing gives log 2."""
        return (jax.nn.softplus(-self(codes)) + jax.nn.softplus(self(reference))) / 2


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


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"wae": Wae, "aae": Aae, "factor-vae": FactorVae}
