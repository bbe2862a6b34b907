"""The dictionaries that keep their largest pre-activations: of each row, or of a whole batch."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Annotated, Any, ClassVar

import jax.numpy as jnp
import numpy as np
from annotated_types import Gt, Lt, MaxLen, MinLen
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Spec
from aezoo.training import Entries, keep_largest, largest_entries
from aezoo_plugins.dictionaries.base import DictionaryRecipe, TrainedDictionary


class TopK(TrainedDictionary):
    def fire(self, drive: Array) -> Array:
        return keep_largest(drive, self.active)

    def thresholds(self) -> Array:
        return jnp.zeros(self.width)

    def linear_encoder(self) -> aezoo.LinearEncoder:
        return super().linear_encoder()._replace(active=self.active)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        x = self.standardised(batch.x)
        drive = self.drive(x)
        codes = self.rectified(largest_entries(drive, self.active), x)
        return self.errors(x, drive, codes, self.summed_atoms(codes, len(x)))


@dataclass(frozen=True)
class TopkAe(DictionaryRecipe):
    """A TopK autoencoder (Gao et al., 2024): each row keeps its largest pre-activations.

    For a row x that is centred and scaled, the code is z = TopK(ReLU(x W + b)). It is decoded as
    z D + c, where the atoms D have unit length. The loss is the mean of e^2 for the residual
    e = x - z D - c, plus `revival` times that of (e - z' D)^2, where z' is the code that the dead
    latents alone would give.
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

    def batch_codes(self, x: Array, drive: Array) -> Entries:
        """The batch's codes. The threshold moves towards the least of them."""
        picked = largest_of_batch(drive, len(x) * self.active)
        self.steps[...] += 1
        share = jnp.maximum(1 / self.steps[...], 0.1)
        self.threshold[...] += share * (picked.values.min().clip(0) - self.threshold[...])
        return self.rectified(picked, x)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        x = self.standardised(batch.x)
        drive = self.drive(x)
        codes = self.batch_codes(x, drive)
        return self.errors(x, drive, codes, self.summed_atoms(codes, len(x)))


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
        self.ends = tuple(sorted(max(1, round(share * self.width)) for share in recipe.prefixes))

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        x = self.standardised(batch.x)
        drive = self.drive(x)
        codes = self.batch_codes(x, drive)
        # Each stretch of latents writes to rows of its own, so that one product gives every prefix.
        stretch = jnp.sum(codes.columns >= np.array([self.ends]), axis=1)
        apart = codes._replace(rows=stretch * len(x) + codes.rows)
        sums = self.summed_atoms(apart, (len(self.ends) + 1) * len(x))
        *prefixes, whole = accumulate(sums.reshape(-1, *x.shape))
        inner = sum(jnp.mean((x - each - self.bias[None]) ** 2, axis=1) for each in prefixes)
        return self.errors(x, drive, codes, whole) | {"prefixes": inner}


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

    @property
    def search_space(self) -> dict[str, Any]:
        prefixes = {self.prefixes, (1 / 4,), (1 / 16, 1 / 4), (1 / 32, 1 / 8, 1 / 2)}
        return super().search_space | {"prefixes": sorted(prefixes)}
