"""What the trained dictionaries share: their arrays, their start, and parts of their losses."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec
from aezoo.training import Entries, largest_entries, sampled_product, sparse_product

_USUAL_ACTIVE, _LATENTS_A_FEATURE = 32, 8
_SAMPLED_ROWS = 16_384
_CONSTANT = 2.0
"""The input that a detector's bias multiplies. The larger it is, the faster the bias learns."""
_ATOM_LENGTH, _DETECTOR_LENGTH = 0.4, 0.25
"""At the start. An atom is used at unit length, so its own only sets how fast it turns."""
_NOISE = 1.0
_REVIVING_ONE_IN = 8
_MISSED_TURNS = 30


class TrainedDictionary(nnx.Module, ABC):
    """It is trained on rows that it has centred and scaled, and answers in its input's units."""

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

    def rectified(self, picked: Entries, x: Array) -> Entries:
        """Entries that were picked from `drive(x)`, with their gradient, and none below zero."""
        picked = sampled_product(picked, _with_constant(x), self.detectors[...])
        return picked._replace(values=jax.nn.relu(picked.values))

    def summed_atoms(self, codes: Entries, rows: int) -> Array:
        """(rows, features) the codes times the atoms of unit length."""
        # Scaling the few codes spares a pass over all the atoms.
        factors = jax.lax.rsqrt(jnp.sum(self.atoms[...] ** 2, axis=1) + 1e-12)
        codes = codes._replace(values=codes.values * factors[codes.columns])
        return sparse_product(codes, self.atoms[...], rows)

    def errors(self, x: Array, drive: Array, codes: Entries, output: Array) -> dict[str, Array]:
        """The parts of the loss that every family has, where `output` is `codes`' summed atoms."""
        residual = x - output - self.bias[None]
        parts = {"reconstruction": jnp.mean(residual**2, axis=1)}
        if self.revival:
            fired = jnp.zeros(self.width).at[codes.columns].max(jax.lax.stop_gradient(codes.values))
            self.idle_rows[...] = jnp.where(fired > 0, 0, self.idle_rows[...] + len(x))
            parts["revival"] = self.revival * self._dead_latents_error(x, drive, residual)
        return parts

    def _dead_latents_error(self, x: Array, drive: Array, residual: Array) -> Array:
        """(n,) how badly they alone explain the residual. A few shuffled rows stand for all."""
        few = math.ceil(len(x) / _REVIVING_ONE_IN)
        dead = self.idle_rows[None] > _MISSED_TURNS * self.width / self.active
        picked = largest_entries(jnp.where(dead, drive[:few], 0), self.active)
        output = self.summed_atoms(self.rectified(picked, x[:few]), few)
        errors = jnp.mean((jax.lax.stop_gradient(residual[:few]) - output) ** 2, axis=1)
        return jnp.pad(errors * len(x) / few, (0, len(x) - few))

    def start_from(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        """Learn the centre and the scale from (n, features) rows, and draw the first weights."""
        mean = rows.mean(axis=0, dtype=float).astype(np.float32)
        rows = rows - mean
        scale = np.sqrt(np.square(rows).mean(dtype=float)) or 1
        # Atoms that start as rows are useful sooner, and those that start as noise die less often.
        drawn = rows[rng.integers(len(rows), size=self.width)]
        noise = rng.standard_normal(self.atoms.shape, np.float32)
        atoms = _unit_rows(_unit_rows(drawn) + _NOISE * _unit_rows(noise))
        self.mean[...], self.scale[...] = jnp.asarray(mean), jnp.float32(scale)
        self.atoms[...] = jnp.asarray(_ATOM_LENGTH * atoms)
        self.detectors[...] = jnp.asarray(np.pad(_DETECTOR_LENGTH * atoms, ((0, 0), (0, 1))))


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
    revival: aezoo.NonNegative = 1 / 32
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
            "revival": sorted({self.revival, 0.0, 1 / 32, 1 / 4}),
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
