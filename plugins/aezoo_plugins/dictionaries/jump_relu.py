"""A dictionary in which each latent learns the threshold above which it fires."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

import aezoo
from aezoo import Spec
from aezoo.training import Entries
from aezoo_plugins.dictionaries.base import DictionaryRecipe, TrainedDictionary
from aezoo_plugins.dictionaries.top_k import largest_of_batch

_CANDIDATES = 2


class JumpRelu(TrainedDictionary):
    def __init__(self, spec: Spec, recipe: "JumpreluAe") -> None:
        super().__init__(spec, recipe)
        # As a column, so that the optimiser gives each a rate of its own.
        self.log_thresholds = nnx.Param(jnp.zeros((self.width, 1)))
        self.penalty, self.bandwidth = recipe.penalty, recipe.bandwidth

    def thresholds(self) -> Array:
        return jnp.exp(self.log_thresholds[:, 0])

    def pick(self, drive: Array) -> Entries:
        ratios = drive / self.thresholds()[None]
        near = largest_of_batch(ratios, _CANDIDATES * self.active * len(drive))
        return near._replace(values=drive[near.rows[:, None], near.columns])

    def gate(self, picked: Entries, rows: int) -> tuple[Entries, dict[str, Array]]:
        excess = picked.values / self.thresholds()[picked.columns] - 1
        # The step's value, with the gradient of a sigmoid.
        smooth = jax.nn.sigmoid(excess / self.bandwidth)
        fires = (excess > 0) + (smooth - jax.lax.stop_gradient(smooth))
        miss = fires.sum() / rows / self.active - 1
        parts = {"sparsity": jnp.full(rows, self.penalty * miss**2)}
        return picked._replace(values=picked.values * fires), parts

    def start_from(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        """All thresholds start where `active` latents fire on average."""
        super().start_from(rows, rng)
        drive = self.drive(self.standardised(jnp.asarray(rng.choice(rows, 256))))
        threshold = max(np.quantile(drive, 1 - self.active / self.width), 1e-3)
        self.log_thresholds[...] = jnp.full((self.width, 1), np.log(threshold), jnp.float32)


@dataclass(frozen=True)
class JumpreluAe(DictionaryRecipe):
    """A JumpReLU autoencoder (Rajamanoharan et al., 2024), with a threshold t for each latent.

    For p = x W + b, the code is z = p H(p - t), where H is the unit step. To the loss of `topk-ae`
    it adds penalty * (l0 / active - 1)^2, where l0 is the batch's mean count of latents that fire.
    H passes back the gradient of sigmoid((p / t - 1) / bandwidth). To keep the step sparse,
    training sees only the 2 n * `active` largest values of p / t in a batch of n rows.

    Attributes:
        penalty: More holds l0 closer to `active`.
        bandwidth: How near to its threshold a latent must be to move it, as a share of that.
    """

    model: ClassVar = JumpRelu

    penalty: aezoo.Positive = 1.0
    bandwidth: aezoo.Positive = 0.1

    @property
    def search_space(self) -> dict[str, Any]:
        return super().search_space | {
            "bandwidth": f"{self.bandwidth / 4:g}..{self.bandwidth * 4:g}"
        }
