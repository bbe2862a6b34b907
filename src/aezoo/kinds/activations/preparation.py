"""Activations as model input: centred, and divided by one number."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from aezoo.data import limits
from aezoo.data.preparation import Preparation
from aezoo.data.samples import ArraySamples, Samples
from aezoo.errors import AezooError, counted
from aezoo.kinds.activations.shards import ShardRows
from aezoo.kinds.tables.scaling import SCALINGS_IN_WORDS

_MEASURED_STRETCHES = 1024


class ActivationPreparation(Preparation):
    """A prepared row is (row - centre) / scale."""

    noun = "rows"

    kind: Literal["activations"] = "activations"
    centre: tuple[float, ...] = Field(min_length=1, max_length=limits.FEATURES)
    scale: tuple[PositiveFloat, ...]
    scaling: Literal["columns", "shared", "none"] = "shared"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.centre) != len(self.scale):
            raise ValueError("there must be one scale for each feature")
        return self

    @classmethod
    def learn(cls, train: Any, scaling: Any) -> Self:
        """From stretches of rows spread evenly over `train`, which are all of it if it is small."""
        count, width = train.values.shape
        if scaling == "none":
            return cls(centre=(0.0,) * width, scale=(1.0,) * width, scaling=scaling)
        length = max(1, limits.STREAMED_VALUES // (width * _MEASURED_STRETCHES))
        starts = np.arange(_MEASURED_STRETCHES) * count // _MEASURED_STRETCHES
        rows = np.unique(np.minimum(starts[:, None] + np.arange(length), count - 1))
        x = _finite_rows(train.take(rows))
        centre = x.mean(axis=0, dtype=float).astype(np.float32)
        x -= centre
        variances = np.einsum("ij,ij->j", x, x, dtype=float) / len(x)
        scale = np.sqrt(variances if scaling == "columns" else np.full(width, variances.mean()))
        scale[scale == 0] = 1
        return cls(centre=tuple(centre.tolist()), scale=tuple(scale.tolist()), scaling=scaling)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.centre),)

    @property
    def options(self) -> Any:
        """Later data is always read as activations, so that any npy file is a shard."""
        return replace(super().options, kind=self.kind)

    @property
    def feature_units(self) -> list[float | None]:
        return list(self.scale)

    def transform(self, samples: Samples) -> np.ndarray:
        centre, factor = self._centre_and_factor
        return (_finite_rows(self._checked_width(samples)) - centre) * factor

    def training_rows(self, samples: Samples) -> tuple[Any, None]:
        if isinstance(rows := self._checked_width(samples).values, ShardRows):
            centre, factor = self._centre_and_factor
            return replace(rows, centre=centre, factor=factor), None
        return self.transform_with_gaps(samples)[0], None

    def restore(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(x * np.array(self.scale) + self.centre, np.float32)

    def describe(self) -> list[str]:
        return [
            f"activations, in rows of {counted(self.shape[0], 'number')}",
            f"scaling: {self.scaling} ({SCALINGS_IN_WORDS[self.scaling]})",
        ]

    @cached_property
    def _centre_and_factor(self) -> np.ndarray:
        return np.array([self.centre, np.reciprocal(self.scale)], np.float32)

    def _checked_width(self, samples: Samples) -> ArraySamples:
        if not (isinstance(samples, ArraySamples) and samples.values.shape[1:] == self.shape):
            found = getattr(getattr(samples, "values", None), "shape", ())[1:]
            raise AezooError(
                f"{samples.origin} has {f'samples of shape {found}' if found else 'other data'}, "
                f"but the model was fitted on rows of {counted(self.shape[0], 'number')}."
            )
        return samples


def _finite_rows(samples: ArraySamples) -> np.ndarray:
    with np.errstate(over="ignore"):
        x = np.asarray(samples.values, np.float32)
    if not (finite := np.isfinite(x).all(axis=1)).all():
        row = samples.rows[finite.argmin()]
        raise AezooError(f"{samples.origin}, row {row:,}, has a value that is not finite.")
    return x
