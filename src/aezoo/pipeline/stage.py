"""A stage: one fitted model, which is its recipe, its spec and its arrays."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from types import MethodType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from aezoo.errors import AezooError
from aezoo.pipeline.cache import StageResult, recipe_digest, stage_key
from aezoo.protocols import (
    Marginaliser,
    NumpyRunner,
    ParameterCounter,
    Probabilistic,
)
from aezoo.recipes import Recipe, RecipeOptions, Spec
from aezoo.settings import is_outside
from aezoo.training.devices import accelerated, standard_settings
from aezoo.training.dictionary import Dictionary, LinearDecoder
from aezoo.training.inference import apply, batched
from aezoo.training.weights import Weights, rebuilder, weights_of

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

_draws_left: ContextVar[float] = ContextVar("draws_left", default=math.inf)


@dataclass(frozen=True)
class Blueprint:
    """The members of a bank share one, so that their structure is traced only once."""

    recipe: Recipe
    spec: Spec

    @cached_property
    def identity(self) -> Any:
        """Its part of a stage's key."""
        return recipe_digest(self.recipe), asdict(self.spec)

    @cached_property
    def encoder_key(self) -> str | None:
        """For a pretrained recipe, the key of all that decides a sample's code."""
        return stage_key(self.identity[0]) if RecipeOptions.of(self.recipe).pretrained else None

    @cached_property
    def restore(self) -> Callable[[Weights], Any]:
        """From arrays to a fitted model. Fresh, cached and loaded models are all made this way."""
        return rebuilder(lambda: self.recipe.build(self.spec, _counted_rngs()))


@contextmanager
def limited_draws(most: int) -> Iterator[None]:
    """Stop a `build` inside the block once it has drawn this many random keys.

    Building is traced, so a layer's size costs nothing, but each layer takes time and draws keys.
    This ends a build whose settings ask for millions of layers.
    """
    token = _draws_left.set(most)
    try:
        yield
    finally:
        _draws_left.reset(token)


class _CountedStream(nnx.RngStream):
    def __call__(self) -> Any:
        if _draws_left.get() < 1:
            raise AezooError("the settings ask for far more layers than there are arrays.")
        _draws_left.set(_draws_left.get() - 1)
        return super().__call__()


def _counted_rngs() -> Any:
    rngs: Any = nnx.Rngs()
    rngs.default = _CountedStream(0, tag="default")
    return rngs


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
    def dictionary(self) -> LinearDecoder | None:
        """The model's atoms, if it is a `Dictionary`, whose codes are then kept sparse."""
        with standard_settings():
            return self.model.linear_decoder() if isinstance(self.model, Dictionary) else None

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
            heavy = heavy and not self.dictionary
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
    dictionary = None  # a trace is dense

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


def saved_weights(name: str, model: Any, blueprint: Blueprint) -> Weights:
    model.eval()  # as a restored model is
    weights = weights_of(model)
    if lost := unsaved_change(model, blueprint.restore(weights)):
        raise AezooError(
            f"{name}: `fit` changed {lost}, which is not saved. Keep whatever is learned in an "
            "nnx.Variable."
        )
    return weights


def unsaved_change(fitted: nnx.Module, restored: nnx.Module) -> str | None:
    """An attribute that saving would lose, as Class.attribute, since only arrays are saved."""
    rebuilt = dict(nnx.iter_modules(restored))
    for path, module in nnx.iter_modules(fitted):
        if type(module).__module__.startswith("flax."):
            continue
        for attribute, value in vars(module).items():
            plain = isinstance(value, int | float | str | np.generic) and attribute[0] != "_"
            if plain and getattr(rebuilt.get(path), attribute, None) != value:
                return f"{type(module).__name__}.{attribute}"
    return None
