"""What the trained dictionaries share: their arrays, their start, and parts of their losses."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec
from aezoo.training import (
    Entries,
    largest_entries,
    sampled_product,
    sparse_product,
    squared_lengths,
)

_USUAL_ACTIVE, _LATENTS_A_FEATURE = 32, 8
_SAMPLED_ROWS = 16_384
_CONSTANT = 2.0
"""The input that a detector's bias multiplies. The larger it is, the faster the bias learns."""
_ATOM_LENGTH, _DETECTOR_LENGTH = 0.4, 0.25
"""At the start. An atom is used at unit length, so its own only sets how fast it turns."""
_REVIVING_ONE_IN = 8
_MISSED_TURNS = 30
_REVIVING_GAIN = 16
"""Dead latents that fit the small residual at its own size would stay too weak ever to fire."""


class TrainedDictionary(nnx.Module, ABC):
    """It is trained on rows that it has centred and scaled, and answers in its input's units."""

    prefixes: tuple[int, ...] = ()
    """Counts of first latents that must also reconstruct a row. They need groups of one entry."""

    def __init__(self, spec: Spec, recipe: "DictionaryRecipe") -> None:
        self.width, self.active = recipe.sizes(spec)
        self.shape, self.revival = spec.input_shape, recipe.revival
        self.mean, self.scale = nnx.Variable(jnp.zeros(spec.features)), nnx.Variable(jnp.ones(()))
        # A detector's last weight is its bias, which so needs no pass of its own over the codes.
        self.detectors = nnx.Param(jnp.zeros((self.width, spec.features + 1)))
        self.atoms = nnx.Param(jnp.zeros((self.width, spec.features)))
        self.bias = nnx.Param(jnp.zeros(spec.features))
        self.idle_rows = nnx.Variable(jnp.zeros(self.width))

    @abstractmethod
    def thresholds(self) -> Array:
        """(width,) the pre-activations that a latent must exceed."""

    @abstractmethod
    def pick(self, drive: Array) -> Entries:
        """Of a batch's (n, width) pre-activations, those that take part in a step of training."""

    def gate(self, picked: Entries, rows: int) -> tuple[Entries, dict[str, Array]]:
        """The batch's code, from what was picked, and any further parts of the loss."""
        return picked, {}

    def fire(self, drive: Array) -> Array:
        """(n, width) the code for these pre-activations, row by row."""
        return jnp.where(drive > self.thresholds()[None], drive, 0)

    def encode(self, x: Array) -> Array:
        return self.scale[...] * self.fire(self.drive(self.standardised(x)))

    def decode(self, z: Array) -> Array:
        atoms, bias = self._decoder()
        return (z @ atoms + bias[None]).reshape(-1, *self.shape)

    def linear_encoder(self) -> aezoo.LinearEncoder:
        detectors, scale = np.asarray(self.detectors[...]), float(self.scale[...])
        weights, biases = detectors[:, :-1].T, _CONSTANT * scale * detectors[:, -1]
        biases = biases - np.asarray(self.mean[...], float) @ weights
        return aezoo.LinearEncoder(weights, biases, scale * np.asarray(self.thresholds()))

    def linear_decoder(self) -> aezoo.LinearDecoder:
        return aezoo.LinearDecoder(*map(np.asarray, self._decoder()))

    def _decoder(self) -> tuple[Array, Array]:
        return aezoo.unit_length(self.atoms[...]), self.mean[...] + self.scale[...] * self.bias[...]

    def standardised(self, x: Array) -> Array:
        return (x.reshape(len(x), -1) - self.mean[None]) / self.scale[...]

    def drive(self, x: Array) -> Array:
        """(n, width) every pre-activation. This is the only dense product in a step of training."""
        return _with_constant(x) @ self.detectors[...].T

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        x = self.standardised(batch.x)
        drive = self.drive(x)
        # The rows are shuffled, so the first few can stand for all in the auxiliary loss.
        few = math.ceil(len(x) / _REVIVING_ONE_IN)
        dead = self.idle_rows[None] > _MISSED_TURNS * self.width / self.active
        spare = largest_entries(jnp.where(dead, drive[:few], 0), self.active)
        codes, spare = self._rectified(x, self.pick(drive), spare)
        codes, parts = self.gate(codes, len(x))
        fired = jnp.zeros(self.width, bool).at[codes.columns].max(codes.values > 0)
        self.idle_rows[...] = jnp.where(fired, 0, self.idle_rows[...] + len(x))

        outputs, revived = self._summed_atoms(codes, len(x), spare, few)
        *inner, residual = (x - self.bias[None] - output for output in outputs)
        parts["reconstruction"] = _mean_square(residual)
        if inner:
            parts["prefixes"] = jnp.asarray(sum(map(_mean_square, inner)))
        errors = _mean_square(jax.lax.stop_gradient(residual[:few]) - revived / _REVIVING_GAIN)
        return parts | {"revival": jnp.pad(self.revival * errors * len(x) / few, (0, len(x) - few))}

    def _rectified(self, x: Array, codes: Entries, spare: Entries) -> tuple[Entries, Entries]:
        """Both were picked from `drive(x)`. This gives them their gradient, and none below zero."""
        both = sampled_product(_joined(codes, spare), _with_constant(x), self.detectors[...])
        own, others = jnp.split(jax.nn.relu(both.values), [len(codes.rows)])
        return codes._replace(values=own), spare._replace(values=others.reshape(-1, self.active))

    def _summed_atoms(
        self, codes: Entries, rows: int, spare: Entries, few: int
    ) -> tuple[Iterable[Array], Array]:
        """The atoms' sums under each prefix of `codes` and then all of it; and under `spare`."""
        # Each stretch of latents writes to rows of its own, and the dead ones to the last.
        stretch = sum(codes.columns[:, 0] >= end for end in self.prefixes)
        last = (len(self.prefixes) + 1) * rows
        codes = codes._replace(rows=codes.rows + stretch * rows)
        both = _joined(codes, spare._replace(rows=spare.rows + last))
        # Scaling the few codes gives the atoms unit length without another pass over them.
        factors = jax.lax.rsqrt(squared_lengths(self.atoms[...]) + 1e-12)
        both = both._replace(values=both.values * factors[both.columns])
        sums = sparse_product(both, self.atoms[...], last + few)
        return accumulate(jnp.split(sums[:last], last // rows)), sums[last:]

    def start_from(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        """Learn the centre and the scale from (n, features) rows, and draw the first weights."""
        mean = rows.mean(axis=0, dtype=float).astype(np.float32)
        rows = rows - mean
        scale = np.sqrt(np.square(rows).mean(dtype=float)) or 1
        # Atoms that start as rows are useful sooner, and those that start as noise die less often.
        drawn = rows[rng.integers(len(rows), size=self.width)]
        noise = rng.standard_normal(self.atoms.shape, np.float32)
        atoms = _unit_rows(_unit_rows(drawn) + _unit_rows(noise))
        self.mean[...], self.scale[...] = jnp.asarray(mean), jnp.float32(scale)
        self.atoms[...] = jnp.asarray(_ATOM_LENGTH * atoms)
        self.detectors[...] = jnp.asarray(np.pad(_DETECTOR_LENGTH * atoms, ((0, 0), (0, 1))))


def _joined(codes: Entries, spare: Entries) -> Entries:
    """One matrix, since each further product would cost several passes over all the weights."""
    size = codes.values.shape[1]
    rows = spare.rows.repeat(spare.values.shape[1] // size)
    regrouped = rows, spare.columns.reshape(-1, size), spare.values.reshape(-1, size)
    return Entries(*map(jnp.concatenate, zip(codes, regrouped, strict=True)))


def _mean_square(x: Array) -> Array:
    return squared_lengths(x) / x.shape[1]


def _with_constant(x: Array) -> Array:
    return jnp.pad(x, ((0, 0), (0, 1)), constant_values=_CONSTANT)


def _unit_rows(x: np.ndarray) -> np.ndarray:
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-30)


@dataclass(frozen=True, kw_only=True)
class DictionaryRecipe(aezoo.Training):
    """The settings of every trained dictionary.

    Attributes:
        width: The latents. Unset, there are eight for each feature.
        active: The latents that fire for a row, or do so on average. Unset, it is 32, or a quarter
            of the features or half the width if that is fewer.
        revival: The weight of the auxiliary loss (Gao et al., 2024), in which the dead latents
            explain what the others left. A latent is dead if it has not fired while the average
            one fired 30 times.
    """

    model: ClassVar[Any]
    scaling: ClassVar = "shared"
    reads_in_batches: ClassVar = True

    width: aezoo.Count | None = None
    active: aezoo.Count | None = None
    revival: aezoo.NonNegative = 2.0
    usual_epochs: aezoo.Count = 1
    least_steps: aezoo.Count = 256
    batch_size: aezoo.Count = 1024
    optimizer: Literal["adam", "adadelta", "sgd", "row-rmsprop"] = "row-rmsprop"
    learning_rate: aezoo.Positive = 0.04
    schedule: Literal["cosine", "constant", "trapezoid"] = "trapezoid"

    def __post_init__(self) -> None:
        if self.width and (self.active or 1) >= self.width:
            raise ValueError("width must be more than active, or the code is not sparse.")

    @property
    def search_space(self) -> dict[str, Any]:
        """It leaves out `width` and `active`, since more of either always reconstructs better."""
        return {
            "learning_rate": super().search_space["learning_rate"],
            "revival": sorted({self.revival, 0.0, 0.5, 2.0}),
        }

    def sizes(self, spec: Spec) -> tuple[int, int]:
        """The width, and the active latents."""
        width = self.width or max(_LATENTS_A_FEATURE * spec.features, 2 * (self.active or 0))
        return width, self.active or max(1, min(_USUAL_ACTIVE, spec.features // 4, width // 2))

    def build(self, spec: Spec, rngs: nnx.Rngs) -> Any:
        return self.model(spec, self)

    def initial_model(self, data: Batch, ctx: Context) -> nnx.Module:
        """From a sample of the rows, of which there may be more than memory holds."""
        model, rng = self.build(ctx.spec, ctx.rngs), np.random.default_rng(ctx.seed)
        sample = np.sort(rng.choice(len(data.x), min(len(data.x), _SAMPLED_ROWS), replace=False))
        model.start_from(np.asarray(data.x[sample]).reshape(len(sample), -1), rng)
        return model
