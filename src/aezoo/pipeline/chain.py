"""Fitted models wired together: samples -> encoders -> (decoder) -> classifier."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from flax import nnx

from aezoo.errors import AezooError
from aezoo.pipeline.blueprint import Blueprint
from aezoo.pipeline.cache import StageResult
from aezoo.protocols import Marginaliser, NoveltyScorer, ParameterCounter
from aezoo.recipes import Recipe, Spec
from aezoo.settings import is_outside, why_unsaved
from aezoo.training.inference import apply, batched, standard_settings
from aezoo.training.weights import Weights, weights_of

_GAP_TIERS = (0, 4, 16, 64)
_FEW_ROWS, _FEW_GAPS = 512, 16
"""NumPy answers so many rows, with so many missing features, sooner than XLA compiles."""
_OUTSIDE_VALUES = 2**20
"""The most input values in one call of an outside model."""

Step = tuple[str, str]
"""A stage's name, and the method to call on its model."""


@dataclass(frozen=True)
class Stage:
    """A fitted Flax model: what it was made from, and the arrays that save it."""

    recipe: Recipe
    spec: Spec
    weights: Weights

    @staticmethod
    def of(blueprint: Blueprint, result: StageResult) -> "Stage":
        if is_outside(blueprint.recipe):
            return OutsideStage(blueprint.recipe, blueprint.spec, {}, result.outside)
        return Stage(blueprint.recipe, blueprint.spec, result.weights)

    @cached_property
    def blueprint(self) -> Blueprint:
        return Blueprint(self.recipe, self.spec)

    @cached_property
    def model(self) -> Any:
        return self.blueprint.restore(self.weights)

    @cached_property
    def _methods(self) -> dict[str, Callable[[Any], np.ndarray]]:
        return {}

    def apply(self, method: str, x: Any) -> np.ndarray:
        """The model's `method` on any number of rows, which may have NaN if it marginalises."""
        if self._sooner_in_numpy(method, x):
            return getattr(self.model, method)(np.asarray(x, np.float32))
        if self.marginalises and (missing := np.isnan(x)).any():
            return self._apply_with_gaps(method, x, missing)
        if method not in self._methods:
            self._methods[method] = batched(getattr(self.model, method))
        return self._methods[method](x)

    @cached_property
    def marginalises(self) -> bool:
        is_table = bool(self.spec.column_widths)
        return (
            is_table and not is_outside(self.recipe) and issubclass(self.recipe.model, Marginaliser)
        )

    def _sooner_in_numpy(self, method: str, x: Any) -> bool:
        offered = self.marginalises and method in getattr(self.model, "numpy_methods", ())
        return offered and 0 < len(x) <= _FEW_ROWS and np.isnan(x).sum(axis=1).max() <= _FEW_GAPS

    def _apply_with_gaps(self, method: str, x: np.ndarray, missing: np.ndarray) -> np.ndarray:
        """Rows with about as many gaps go together, so that none pays for another's."""
        counts = missing[:, self.spec.column_starts].sum(axis=1)
        tiers = np.searchsorted(_GAP_TIERS, counts)
        answers = [
            self.apply(method, x[tiers == 0])
            if tier == 0
            else apply(
                getattr(self.model.for_gaps(missing[tiers == tier]), method), x[tiers == tier]
            )
            for tier in np.unique(tiers)
        ]
        return np.concatenate(answers)[np.argsort(np.argsort(tiers, kind="stable"))]

    def with_model(self, model: Any, classes: int) -> "Stage":
        """This stage with another fitted model, of this many classes."""
        return Stage(self.recipe, replace(self.spec, classes=classes), weights_of(model))

    def parameters(self, methods: set[str]) -> int | None:
        return _used_values(self, methods)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))


@dataclass(frozen=True)
class OutsideStage(Stage):
    """A fitted model of another library. It has no weights, and lives only in memory."""

    fitted: Any

    @cached_property
    def model(self) -> Any:
        return self.fitted

    def apply(self, method: str, x: Any) -> np.ndarray:
        call, step = getattr(self.model, method), max(1, _OUTSIDE_VALUES // math.prod(x.shape[1:]))
        batches = (np.array(x[start : start + step]) for start in range(0, len(x), step))
        return np.concatenate([np.asarray(call(batch), np.float32) for batch in batches])

    def parameters(self, methods: set[str]) -> int | None:
        return self.model.parameter_count() if isinstance(self.model, ParameterCounter) else None


@dataclass(frozen=True)
class Chain:
    stages: dict[str, Stage]
    encoders: tuple[str, ...] = ()
    decoder: str | None = None
    classifier: str | None = None

    @property
    def to_code(self) -> list[Step]:
        return [(name, "encode") for name in self.encoders]

    @property
    def to_reconstruction(self) -> list[Step]:
        return [*self.to_code, (self.decoder, "decode")] if self.decoder else []

    @property
    def to_classifier(self) -> list[Step]:
        """The steps that come before the classifier."""
        if self.decoder:
            return self.to_reconstruction
        return self.to_code[:-1] if self.classifier in self.encoders else self.to_code

    @property
    def marginalises(self) -> bool:
        """Whether the chain takes NaN for a table's gaps. Other chains need them filled in."""
        return not self.encoders and any(stage.marginalises for stage in self.stages.values())

    @property
    def unsaved(self) -> str | None:
        """Why the chain cannot be written to a model file. None if it can."""
        return why_unsaved({name: stage.recipe for name, stage in self.stages.items()})

    def model_input(self, x: np.ndarray, gaps: np.ndarray | None) -> np.ndarray:
        """Prepared rows as this chain takes them."""
        return with_nan(x, gaps) if self.marginalises else x

    def with_classifier(self, stage: Stage) -> "Chain":
        return replace(self, stages=self.stages | {str(self.classifier): stage})

    def through(self, steps: list[Step], x: np.ndarray) -> np.ndarray:
        for name, method in steps:
            x = self.stages[name].apply(method, x)
        return x

    def traceable(self, steps: list[Step]) -> Callable[[jax.Array], jax.Array]:
        """`through` as one JAX function of rows without gaps, to differentiate or to export.

        Prediction goes stage by stage. There, outputs share their first steps, each stage sizes
        its own batches and gaps, and no score's rounding depends on how stages were fused.
        """
        if reason := why_unsaved({name: self.stages[name].recipe for name, _ in steps}):
            raise AezooError(reason)
        parts = [(nnx.split(self.stages[name].model), method) for name, method in steps]

        @standard_settings()
        def function(x: jax.Array) -> jax.Array:
            for (graph, state), method in parts:
                x = getattr(nnx.merge(graph, state, copy=True), method)(x)
            return x

        return function

    def encode(self, x: np.ndarray) -> np.ndarray:
        if not self.encoders:
            raise AezooError(
                "this model has no encoder. Fit one with --combination embed-neighbours."
            )
        return self.through(self.to_code, x)

    def reconstruct(self, x: np.ndarray) -> np.ndarray:
        if not self.decoder:
            raise AezooError("this model has no decoder, so it gives no reconstructions.")
        return self.through(self.to_reconstruction, x)

    def class_scores(self, x: np.ndarray) -> np.ndarray:
        if not self.classifier:
            raise AezooError("this model has no classifier, so it predicts no classes.")
        return self.through([*self.to_classifier, (self.classifier, "class_scores")], x)

    def novelty(self, x: np.ndarray) -> np.ndarray:
        """(n,) how unlike its predicted class each row is; failing that, minus its best score."""
        stage, own = self.stages[str(self.classifier)], self.through(self.to_classifier, x)
        scores = stage.apply("class_scores", own)
        knows = isinstance(stage.model, NoveltyScorer)
        novelty = stage.apply("class_novelty", own) if knows else -scores
        return novelty[np.arange(len(x)), scores.argmax(axis=1)]

    def parameters(self) -> int | None:
        """How many stored numbers the answers depend on. None if an outside model does not say."""
        steps = set(self.to_code + self.to_reconstruction)
        steps |= {(self.classifier, "class_scores")} if self.classifier else set()
        counts = [
            stage.parameters({method for name, method in steps if name == own})
            for own, stage in self.stages.items()
        ]
        return None if None in counts else sum(filter(None, counts))


def with_nan(x: np.ndarray, gaps: np.ndarray | None) -> np.ndarray:
    """Prepared rows with NaN in place of what was filled in. See `Preparation.gaps`."""
    return x if gaps is None else np.where(gaps > 0, np.float32(np.nan), x)


@standard_settings()
def _used_values(stage: Stage, methods: set[str]) -> int:
    """Counts leave out parts that only training needs, such as a greedy layer's own classifier."""
    graph, state = nnx.split(stage.model)

    def answers(state: Any, x: jax.Array) -> list[jax.Array]:
        model = nnx.merge(graph, state, copy=True)
        code = model.encode(x) if "encode" in methods else x
        found = [code, model.decode(code)] if "decode" in methods else [code]
        return [*found, model.class_scores(x)] if "class_scores" in methods else found

    row = jax.ShapeDtypeStruct((1, *stage.spec.input_shape), np.float32)
    jaxpr = jax.make_jaxpr(answers)(state, row).jaxpr
    read = {id(variable) for equation in jaxpr.eqns for variable in equation.invars}
    pairs = zip(jaxpr.invars, jax.tree.leaves(state), strict=False)
    return sum(math.prod(leaf.shape) for variable, leaf in pairs if id(variable) in read)
