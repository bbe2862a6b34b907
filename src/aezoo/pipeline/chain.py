"""Fitted models wired together: samples -> encoders -> (decoder) -> classifier or detector."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from types import MethodType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from aezoo.data.preparation import EMPTY_CELL, NEW_CATEGORY
from aezoo.errors import AezooError
from aezoo.pipeline.blueprint import Blueprint
from aezoo.pipeline.cache import StageResult
from aezoo.pipeline.codes import CodeCache
from aezoo.protocols import (
    Localiser,
    Marginaliser,
    NoveltyScorer,
    NumpyRunner,
    ParameterCounter,
    Probabilistic,
)
from aezoo.recipes import Recipe, RecipeOptions, Spec
from aezoo.registry import Combination
from aezoo.settings import is_outside, why_unsaved
from aezoo.training.devices import accelerated
from aezoo.training.inference import apply, batched, standard_settings
from aezoo.training.weights import Weights, weights_of

_GAP_TIERS = (0, 4, 16, 64)
_WITH_NOVELTY, _WITH_PROBABILITIES = "scores and novelty", "scores and probabilities"
_PAIRS: dict[str, Callable[[Any, jax.Array], jax.Array]] = {
    _WITH_NOVELTY: lambda model, x: jnp.stack([model.class_scores(x), model.class_novelty(x)], 1),
    _WITH_PROBABILITIES: lambda model, x: jnp.stack(
        [model.class_scores(x), model.class_probabilities(x)], 1
    ),
}
"""Methods that share most of their work, as one that gives (n, 2, classes)."""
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
        stage = Stage(blueprint.recipe, blueprint.spec, result.weights)
        vars(stage)["blueprint"] = blueprint  # which may have traced the model already
        return stage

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
        if self._runs_in_numpy(method, x):
            # In 64 bits, since BLAS rounds a row differently beside other rows.
            return getattr(self.model, method)(np.asarray(x, np.float64)).astype(np.float32)
        if self.marginalises and (missing := np.isnan(x)).any():
            return self._apply_with_gaps(method, x, missing)
        pair = ["class_scores", "class_probabilities"]
        if method in pair and accelerated() and isinstance(self.model, Probabilistic):
            # There, a second compilation costs far more than computing both.
            return self.apply(_WITH_PROBABILITIES, x)[:, pair.index(method)]
        if method not in self._methods:
            heavy = method == "encode" and RecipeOptions.of(self.recipe).pretrained
            self._methods[method] = batched(_bound(self.model, method), heavy=heavy)
        return self._methods[method](x)

    def scores_and_novelty(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """`class_scores` and `class_novelty`. One compiled call does their shared work once."""
        if is_outside(self.recipe) or self._runs_in_numpy("class_scores", x):
            return self.apply("class_scores", x), self.apply("class_novelty", x)
        both = self.apply(_WITH_NOVELTY, x)
        return both[:, 0], both[:, 1]

    def _runs_in_numpy(self, method: str, x: Any) -> bool:
        model = self.model
        asked = bool(len(x)) and method not in _PAIRS and isinstance(model, NumpyRunner)
        return asked and model.runs_in_numpy(method, x)

    @cached_property
    def marginalises(self) -> bool:
        is_table = bool(self.spec.column_widths)
        return (
            is_table and not is_outside(self.recipe) and issubclass(self.recipe.model, Marginaliser)
        )

    def _apply_with_gaps(self, method: str, x: np.ndarray, missing: np.ndarray) -> np.ndarray:
        """Rows with about as many gaps go together, so that none pays for another's."""
        counts = missing[:, self.spec.column_starts].sum(axis=1)
        tiers = np.searchsorted(_GAP_TIERS, counts)
        answers = [
            self.apply(method, x[tiers == 0])
            if tier == 0
            else apply(
                _bound(self.model.for_gaps(missing[tiers == tier]), method), x[tiers == tier]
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
        return type(self), tuple(getattr(self, each.name) for each in fields(self))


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
class TracedStage(Stage):
    """A stage for the length of one JAX trace, which calls its model on traced rows."""

    fitted: Any
    rows: dict[tuple[str, int], Any] = field(default_factory=dict)
    answers: dict[tuple[str, int], Any] = field(default_factory=dict)
    """Of each call, by its method and the identity of its rows, so that none is traced twice."""

    @cached_property
    def model(self) -> Any:
        return self.fitted

    def apply(self, method: str, x: Any) -> Any:
        if (call := (method, id(x))) not in self.answers:
            self.rows[call] = x
            with standard_settings():
                self.answers[call] = getattr(nnx.clone(self.model), method)(x)
        return self.answers[call]

    def scores_and_novelty(self, x: Any) -> tuple[Any, Any]:
        return self.apply("class_scores", x), self.apply("class_novelty", x)


@dataclass(frozen=True)
class Chain:
    stages: dict[str, Stage]
    encoders: tuple[str, ...] = ()
    decoder: str | None = None
    classifier: str | None = None
    detector: str | None = None
    codes: CodeCache | None = None
    """Remembers pretrained stages' codes while they are fitted and measured, and never after.

    Its keys take no account of weights, so a chain in which those have moved must not have it.
    """

    @classmethod
    def wired_as(cls, combination: Combination, stages: dict[str, Stage]) -> "Chain":
        slots = combination.decoder, combination.classifier, combination.detector
        return cls(stages, combination.encoders, *slots)

    @property
    def head(self) -> str | None:
        """The classifier or the detector."""
        return self.classifier or self.detector

    @property
    def to_code(self) -> list[Step]:
        return [(name, "encode") for name in self.encoders]

    @property
    def to_reconstruction(self) -> list[Step]:
        return [*self.to_code, (self.decoder, "decode")] if self.decoder else []

    @property
    def to_head(self) -> list[Step]:
        """The steps that come before the classifier or detector."""
        if self.decoder:
            return self.to_reconstruction
        return self.to_code[:-1] if self.head in self.encoders else self.to_code

    @property
    def marginalises(self) -> bool:
        """Whether the chain takes NaN for a table's gaps. Other chains need them filled in."""
        return not self.encoders and any(stage.marginalises for stage in self.stages.values())

    @property
    def detects(self) -> bool:
        """Whether it gives anomaly scores: by a detector, a one-class classifier or a decoder."""
        if self.classifier:
            return self.stages[self.classifier].spec.classes == 1
        return bool(self.detector or self.decoder)

    @property
    def localises(self) -> bool:
        """Whether it can say where in a picture the anomaly is."""
        if self.detects_by_error:
            return len(next(iter(self.stages.values())).spec.input_shape) == 3
        return bool(self.head) and isinstance(self.stages[str(self.head)].model, Localiser)

    @property
    def detects_by_error(self) -> bool:
        """A decoder's error stands in where the last stage has no score of strangeness."""
        knows = self.classifier and isinstance(self.stages[self.classifier].model, NoveltyScorer)
        return self.detects and bool(self.decoder) and not (self.detector or knows)

    @property
    def unsaved(self) -> str | None:
        """Why the chain cannot be written to a model file. None if it can."""
        return why_unsaved({name: stage.recipe for name, stage in self.stages.items()})

    def model_input(self, x: np.ndarray, gaps: np.ndarray | None) -> np.ndarray:
        """Prepared rows as this chain takes them. See `Preparation.gaps`."""
        if gaps is None or not self.marginalises:
            return x
        xp = x.__array_namespace__()
        x = xp.where(gaps == NEW_CATEGORY, np.float32(self.new_category), x)
        return xp.where(gaps == EMPTY_CELL, np.float32(np.nan), x)

    @property
    def new_category(self) -> float:
        """What a chain that marginalises gets on each feature of a column with a new category."""
        recipes = (RecipeOptions.of(stage.recipe) for stage in self.stages.values())
        return 0.0 if any(recipe.reads_new_categories for recipe in recipes) else np.nan

    def with_classifier(self, stage: Stage) -> "Chain":
        return replace(self, stages=self.stages | {str(self.classifier): stage})

    def through(self, steps: list[Step], x: np.ndarray) -> np.ndarray:
        for name, method in steps:
            stage, codes = self.stages[name], self.codes if method == "encode" else None
            if codes and not is_outside(stage.recipe) and (key := stage.blueprint.encoder_key):
                x = codes.encoded(key, partial(stage.apply, method), x)
            else:
                x = stage.apply(method, x)
        return x

    def traceable(self, *, gaps: bool = False) -> "Chain":
        """This chain with methods that JAX can trace as one function, to differentiate or export.

        With `gaps`, a chain that marginalises takes rows with any number of them.

        Prediction goes stage by stage. There, outputs share their first steps, each stage sizes
        its own batches and gaps, and no score's rounding depends on how stages were fused.
        """
        if self.unsaved:
            raise AezooError(self.unsaved)
        stages: dict[str, Stage] = {}
        for name, stage in self.stages.items():
            model = stage.model
            if gaps and stage.marginalises:
                model = model.for_gaps(np.ones((1, stage.spec.features), bool))
            stages[name] = TracedStage(stage.recipe, stage.spec, stage.weights, model)
        return replace(self, stages=stages, codes=None)

    def encode(self, x: np.ndarray) -> np.ndarray:
        if not self.encoders:
            raise AezooError(
                "this model has no encoder. Fit one with --combination embed-neighbours."
            )
        return self.through(self.to_code, x)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return self.stages[str(self.decoder)].apply("decode", codes)

    def reconstruct(self, x: np.ndarray) -> np.ndarray:
        if not self.decoder:
            raise AezooError("this model has no decoder, so it gives no reconstructions.")
        return self.through(self.to_reconstruction, x)

    def class_scores(self, x: np.ndarray) -> np.ndarray:
        if not self.classifier:
            raise AezooError("this model has no classifier, so it predicts no classes.")
        return self.through([*self.to_head, (self.classifier, "class_scores")], x)

    def novelty(self, x: np.ndarray, reached: np.ndarray | None = None) -> np.ndarray:
        """(n,) how unlike its predicted class each row is; failing that, minus its best score."""
        stage = self.stages[str(self.classifier)]
        own = self.through(self.to_head, x) if reached is None else reached
        if not isinstance(stage.model, NoveltyScorer):
            return -stage.apply("class_scores", own).max(axis=1)
        best = stage.apply("class_scores", own).argmax(axis=1) if stage.spec.classes > 1 else 0
        return stage.apply("class_novelty", own)[np.arange(len(x)), best]

    def anomaly_scores(self, x: np.ndarray, reached: np.ndarray | None = None) -> np.ndarray:
        """(n,) higher for stranger rows. `reached` is `x` through `to_head`, if that is at hand."""
        if not self.detects:
            raise AezooError("this model gives no anomaly scores. Try --combination anomaly.")
        reached = self.through(self.to_head, x) if reached is None else reached
        if self.detects_by_error:
            return _squared_error(reached, x).reshape(len(x), -1).mean(axis=1)
        if self.detector:
            return self.stages[self.detector].apply("anomaly_scores", reached)
        return self.novelty(x, reached)

    def anomaly_maps(self, x: np.ndarray, reached: np.ndarray | None = None) -> np.ndarray:
        """(n, rows, columns) an even grid over each picture, for a chain that `localises`."""
        reached = self.through(self.to_head, x) if reached is None else reached
        if self.detects_by_error:
            return _squared_error(reached, x).mean(axis=3)
        return self.stages[str(self.head)].apply("anomaly_map", reached)

    def parameters(self) -> int | None:
        """How many stored numbers the answers depend on. None if an outside model does not say."""
        steps = set(self.to_code + self.to_reconstruction)
        steps |= {(self.classifier, "class_scores")} if self.classifier else set()
        steps |= {(self.detector, "anomaly_scores")} if self.detector else set()
        counts = [
            stage.parameters({method for name, method in steps if name == own})
            for own, stage in self.stages.items()
        ]
        return None if None in counts else sum(filter(None, counts))


def _squared_error(reached: np.ndarray, x: Any) -> np.ndarray:
    return (reached - reached.__array_namespace__().asarray(x)) ** 2


def _bound(model: Any, method: str) -> Any:
    return MethodType(_PAIRS[method], model) if method in _PAIRS else getattr(model, method)


@standard_settings()
def _used_values(stage: Stage, methods: set[str]) -> int:
    """Counts leave out parts that only training needs, such as a greedy layer's own classifier."""
    graph, state = nnx.split(stage.model)

    def answers(state: Any, x: jax.Array) -> list[jax.Array]:
        model = nnx.merge(graph, state, copy=True)
        code = model.encode(x) if "encode" in methods else x
        found = [code, model.decode(code)] if "decode" in methods else [code]
        return found + [getattr(model, name)(x) for name in methods - {"encode", "decode"}]

    row = jax.ShapeDtypeStruct((1, *stage.spec.input_shape), np.float32)
    jaxpr = jax.make_jaxpr(answers)(state, row).jaxpr
    read = {id(variable) for equation in jaxpr.eqns for variable in equation.invars}
    pairs = zip(jaxpr.invars, jax.tree.leaves(state), strict=False)
    return sum(math.prod(leaf.shape) for variable, leaf in pairs if id(variable) in read)
