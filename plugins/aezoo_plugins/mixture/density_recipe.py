"""What this plugin's recipes share: the names of a model's arrays, and refitting its classes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
from annotated_types import Ge, Le, MaxLen, MinLen
from flax import nnx

from aezoo import Batch, Context, Spec
from aezoo.threads import one_thread
from aezoo_plugins.mixture.class_models import ClassModel, Packed, rows_by_class
from aezoo_plugins.mixture.class_rows import ClassRows
from aezoo_plugins.mixture.classifier import Arrays, DensityClassifier, Summaries
from aezoo_plugins.mixture.coordinates import Encoding, Ramps
from aezoo_plugins.mixture.ensemble import Ensemble, Member
from aezoo_plugins.mixture.scaling import Scaling, Stretch

Novelty = Callable[[np.ndarray], np.ndarray]
Size = Annotated[int, Ge(1), Le(256)]
Sizes = Annotated[tuple[Size, ...], MinLen(1), MaxLen(16)]
Freedom = Annotated[float, Ge(1), Le(1000)]
Share = Annotated[float, Ge(1e-4), Le(1e4)]


class DensityRecipe(ABC):
    model: ClassVar[type[DensityClassifier]]
    component_arrays: ClassVar[tuple[str, ...]]
    refits_by_subject: ClassVar = True

    @property
    @abstractmethod
    def kind(self) -> ClassModel: ...

    def build(self, spec: Spec, rngs: nnx.Rngs) -> DensityClassifier:
        return self.model(self.kind, spec, self._placeholders())

    def _placeholders(self) -> Arrays:
        """Only the names of the arrays. Their shapes come from the fit."""
        a = np.zeros(1, np.float32)
        members = Member(Scaling(a, a, a, a, a, Stretch(a, a)), a, a, a)
        models = Packed(dict.fromkeys(self.component_arrays, a), a)
        ensemble = Ensemble(Encoding(a, a, Ramps(a, a, a), a, a, a), members, models)
        return Arrays(ensemble, ensemble, Summaries(a, a, a, a), a)

    def _classes(
        self, data: Batch, subjects: np.ndarray, rng: np.random.Generator
    ) -> list[ClassRows]:
        """The rows that each class's model is fitted to."""
        x = flat(data)
        return [ClassRows.of(x, subjects, rows, rng) for rows in rows_by_class(data.y)]

    def refit(self, model: DensityClassifier, data: Batch, ctx: Context) -> DensityClassifier:
        arrays, rng = model.host_arrays, generator(ctx)
        with one_thread("blas"):
            classes = self._classes(data, ctx.subjects(data), rng)
            blend, density = (each.refit(self.kind, classes, rng) for each in arrays[:2])
        arrays = arrays._replace(blend=blend, density=density)
        return self.model(self.kind, ctx.spec, arrays.summarising(classes, np.bincount(data.y)))

    def refitted_novelty(
        self, model: DensityClassifier, data: Batch, rows: Batch, *, seed: int, subjects: np.ndarray
    ) -> np.ndarray:
        fitted, rng, found = model.host_arrays, np.random.default_rng(seed), []
        with one_thread("blas"):
            classes = self._classes(data, subjects, rng)
            refitted = fitted._replace(density=fitted.for_novelty.refit(self.kind, classes, rng))
            refitted = refitted.summarising(classes, np.bincount(data.y))
            for label, own in enumerate(by_class := rows_by_class(rows.y)):
                old, new = (partial(self._novelty, each, label) for each in (fitted, refitted))
                found.append(self._rescaled(new(flat(rows)[own]), new, old, classes[label], rng))
        return np.concatenate(found)[np.argsort(np.concatenate(by_class))]

    def _novelty(self, arrays: Arrays, label: int, x: np.ndarray) -> np.ndarray:
        return arrays.select([label]).novelty(self.kind, x)[:, 0]

    def _rescaled(
        self,
        values: np.ndarray,
        refit: Novelty,
        model: Novelty,
        seen: ClassRows,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """One class's novelties under a refit, on the model's scale. Both were fitted on `seen`."""
        return values


def box_margin(x: np.ndarray) -> np.ndarray:
    """(features,) each one's standard deviation, or the typical one if that is more."""
    deviations = np.nan_to_num(x).std(axis=0, dtype=np.float64)
    return np.maximum(deviations, np.sqrt(np.mean(deviations**2)) or 1).astype(np.float32)


def flat(data: Batch) -> Any:
    """(n, features), left unread if it has that shape already."""
    return data.x if len(data.x.shape) == 2 else np.asarray(data.x).reshape(len(data.x), -1)


def generator(ctx: Context) -> np.random.Generator:
    return np.random.default_rng(ctx.seed)
