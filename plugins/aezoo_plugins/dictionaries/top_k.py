"""The dictionaries that keep their largest pre-activations: of each row, or of a whole batch."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import jax.numpy as jnp
from annotated_types import Gt, Lt, MaxLen, MinLen
from flax import nnx
from jax import Array

import aezoo
from aezoo import Spec
from aezoo.training import Entries, keep_largest, largest_entries
from aezoo_plugins.dictionaries.base import DictionaryRecipe, TrainedDictionary


class TopK(TrainedDictionary):
    def fire(self, drive: Array) -> Array:
        return keep_largest(drive, self.active)

    def thresholds(self) -> Array:
        return jnp.zeros(self.width)

    def linear_encoder(self) -> aezoo.LinearEncoder:
        return super().linear_encoder()._replace(active=self.active)

    def pick(self, drive: Array) -> Entries:
        return largest_entries(drive, self.active)


@dataclass(frozen=True)
class TopkAe(DictionaryRecipe):
    """A TopK autoencoder (Gao et al., 2024): each row keeps its largest pre-activations.

    For a row x that is centred and scaled, the code is z = TopK(ReLU(x W + b)). It is decoded as
    z D + c, where the atoms D have unit length. The loss is the mean of e^2 for the residual
    e = x - z D - c, plus `revival` times that of (e - z' D / 16)^2, where z' is the code that the
    dead latents alone would give. The 16 is not in the paper: it makes them strong enough to fire.
    """

    model: ClassVar = TopK


def largest_of_batch(x: Array, count: int) -> Entries:
    """The `count` largest values in all of `x`, in falling order and each as a group of one."""
    _, places, values = largest_entries(x.reshape(1, -1), min(count, x.size))
    rows, columns = jnp.divmod(places[0], x.shape[1])
    return Entries(rows, columns[:, None], values.T)


class BatchTopK(TrainedDictionary):
    def __init__(self, spec: Spec, recipe: DictionaryRecipe) -> None:
        super().__init__(spec, recipe)
        self.threshold, self.steps = nnx.Variable(jnp.zeros(())), nnx.Variable(jnp.zeros(()))

    def thresholds(self) -> Array:
        return jnp.full(self.width, self.threshold[...])

    def pick(self, drive: Array) -> Entries:
        """The threshold moves towards the least that is picked."""
        picked = largest_of_batch(drive, len(drive) * self.active)
        self.steps[...] += 1
        share = jnp.clip(10 / self.steps[...], 0.1, 1)  # early steps are soon out of date
        self.threshold[...] += share * (picked.values.min().clip(0) - self.threshold[...])
        return picked


@dataclass(frozen=True)
class BatchTopkAe(DictionaryRecipe):
    """A BatchTopK autoencoder (Bussmann et al., 2024): a hard row may use more latents.

    The loss is that of `topk-ae`, but a batch of n rows keeps its n * `active` largest values of
    ReLU(x W + b). Once trained, a row keeps those above a running mean of each batch's least, and
    so its code never depends on other rows.
    """

    model: ClassVar = BatchTopK


class Matryoshka(BatchTopK):
    def __init__(self, spec: Spec, recipe: "MatryoshkaAe") -> None:
        super().__init__(spec, recipe)
        self.prefixes = tuple(sorted(math.ceil(share * self.width) for share in recipe.prefixes))


@dataclass(frozen=True)
class MatryoshkaAe(DictionaryRecipe):
    """A Matryoshka autoencoder (Bussmann et al., 2025), whose first latents are the most general.

    To the loss of `batch-topk-ae` it adds the mean of (x - z[:m] D[:m] - c)^2 for each of several
    m, so that the first m latents must reconstruct a row by themselves. A specific latent then
    cannot absorb a general one.

    Attributes:
        prefixes: Each m, as a share of the width.
    """

    model: ClassVar = Matryoshka

    prefixes: Annotated[tuple[Annotated[float, Gt(0), Lt(1)], ...], MinLen(1), MaxLen(16)] = (
        1 / 16,
        1 / 4,
    )
