"""A recipe under examination, and the fits that its checks share.

A `Subject` fits the recipe once to each made-up problem, and keeps all that the model says of the
test rows. A check reads those answers, and ends through `require`, `CheckFailed` or `Blocked`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any
from unittest import SkipTest

import jax
import numpy as np
from flax import nnx

from aezoo.errors import Diverged, Unavailable, Unsuitable, explain
from aezoo.pipeline import Stage, StageCache
from aezoo.pipeline.fitter import Fitter, uses_unlabelled
from aezoo.protocols import Batch
from aezoo.recipes import Context, Recipe, RecipeOptions, Spec
from aezoo.settings import is_outside, is_recipe, needs_validation, roles, settings_of, uses_labels
from aezoo.testing.problems import (
    COLOUR,
    FEW_ROWS,
    GREY,
    MANY_ROWS,
    FlatRows,
    MadeUp,
    Pictures,
    Problem,
    SeriesWindows,
    as_handed_over,
    make_problem,
    shapes_for,
)
from aezoo.training.inference import Unhashable
from aezoo.training.losses import named_parts
from aezoo.training.schedule import fit_recipe
from aezoo.training.weights import weights_of

Answers = dict[str, np.ndarray]
"""By the name of the method."""

ROUNDING = 1e-3
"""Kernels differ by batch size, and so does their rounding, by up to this share of the output."""
CLASSWISE = ("class_scores", "class_probabilities", "class_novelty", "reconstruct_by_class")

SEED, SAMPLES = 0, 5
_MOST_EPOCHS, _MOST_VALUES = 100, 2**23
FEW_EPOCHS = 10
"""For the fits that need not learn anything."""


class CheckFailed(AssertionError):
    """A recipe breaks a promise. The message says what to change."""


class Blocked(SkipTest):
    """A check cannot run until another check's failure is mended. Test runners skip it."""


def require(holds: object, message: str) -> None:
    if not holds:
        raise CheckFailed(message)


def described(error: BaseException) -> str:
    """An error as a sentence."""
    text = str(error) if isinstance(error, CheckFailed) else explain(error)
    return text if text.endswith((".", "?")) else f"{text}."


@dataclass(frozen=True)
class SampleFit:
    """One fit, and its answers to the problem's test rows."""

    problem: Problem
    stage: Stage
    returned: Any
    """The very model that `fit` returned."""
    model: Any
    """The model as aezoo rebuilds it from its arrays; or, failing that, `returned`."""
    rebuilding_error: Exception | None
    answers: Answers
    changed_its_rows: bool

    @cached_property
    def samples(self) -> Callable[[int], np.ndarray]:
        """From a seed to a few of the model's samples."""
        graph, state = nnx.split(self.model)

        @jax.jit
        def draw(state: Any, seed: int) -> jax.Array:
            return nnx.merge(graph, state, copy=True).sample(SAMPLES, key=jax.random.key(seed))

        return lambda seed: np.asarray(draw(state, seed))

    def losses(self) -> dict[str, Any]:
        """The loss's parts on the test rows."""
        graph, state = nnx.split(self.model)
        batch = self.problem.test

        def parts(state: Any, batch: Batch) -> Any:
            loss = nnx.merge(graph, state, copy=True).loss(batch, nnx.Rngs(SEED))
            return named_parts(loss, len(batch.x), type(self.model).__name__)

        labelled = uses_labels(self.stage.recipe)
        return jax.jit(parts)(state, batch if labelled else batch._replace(y=None))


@dataclass(frozen=True)
class Mishap:
    """A fit that raised an error, or whose model did."""

    problem: Problem
    error: Exception

    @property
    def declined(self) -> bool:
        return isinstance(self.error, Unsuitable) and bool(str(self.error).strip())

    @property
    def in_tracing(self) -> bool:
        traced = isinstance(self.error, jax.errors.JAXTypeError | jax.errors.JAXIndexError)
        return traced or isinstance(self.error, Unhashable)


class Subject:
    def __init__(self, name: str, recipe: Recipe, unlabelled: int = 0) -> None:
        self.name, self.recipe, self.unlabelled = name, recipe, unlabelled
        self._answerer = Answerer()

    @cached_property
    def attempts(self) -> list[SampleFit | Mishap]:
        """Brief fits to pictures and to flat rows; or, if both are declined, to windows.

        A recipe that declines colour is given grey. One that asks for a size is given that size
        only if it cannot take small pictures, which cost less.
        """
        size = RecipeOptions.of(self.recipe).picture_size
        for shape in shapes_for(size) if size else (COLOUR, GREY):
            pictures = self.attempt(self._problem(Pictures(shape)))
            if not (isinstance(pictures, Mishap) and (size or pictures.declined)):
                break
        attempts = [pictures, self.attempt(self._problem(FlatRows()))]
        if all(isinstance(each, Mishap) and each.declined for each in attempts):
            attempts.append(self.attempt(self._problem(SeriesWindows())))
        return attempts

    @property
    def fits(self) -> list[SampleFit]:
        """The attempts that worked. The checks that need only one take the first."""
        if fits := [each for each in self.attempts if isinstance(each, SampleFit)]:
            return fits
        raise Blocked("It needs a working model.")

    @property
    def mishaps(self) -> list[Mishap]:
        """The attempts that went wrong without a reason given."""
        return [each for each in self.attempts if isinstance(each, Mishap) and not each.declined]

    @cached_property
    def thorough(self) -> SampleFit:
        """A fit with the recipe's own epochs and many rows, for when a brief one learns little."""
        made_up = self.fits[0].problem.made_up
        rows = max(FEW_ROWS, min(MANY_ROWS, _MOST_VALUES // math.prod(made_up.shape)))
        return self.fit(self._problem(made_up, rows), self.recipe)

    def _problem(self, made_up: MadeUp, rows: int = FEW_ROWS) -> Problem:
        found = roles(self.recipe)
        decoding = "decoder" in found and "encoder" not in found
        return make_problem(made_up, rows, decoding=decoding, unlabelled=self.unlabelled)

    def attempt(self, problem: Problem, epochs: int = _MOST_EPOCHS) -> SampleFit | Mishap:
        try:
            return self.fit(problem, shortened(self.recipe, epochs))
        except Unavailable as error:
            raise Blocked(described(error)) from error
        except Exception as error:
            return Mishap(problem, error)

    def fit(self, problem: Problem, recipe: Recipe) -> SampleFit:
        """Fit just as `aezoo run` does, but with nothing cached."""
        data, held_out = problem.rows(), as_handed_over(problem.validation, problem.spec)
        own, rows = fitter(), (problem.spec, data, held_out if needs_validation(recipe) else None)
        if is_outside(recipe):
            stage = Stage.of(*own.fit(self.name, recipe, *rows))
            model, rebuilding_error = stage.model, None
        else:
            model, rebuilding_error = self._returned(own, recipe, *rows)
            spec = problem.spec if uses_labels(recipe) else replace(problem.spec, classes=0)
            stage = Stage(recipe, spec, weights_of(model))
        usable = model if rebuilding_error else stage.model
        answers = self._answerer(usable, stage.spec, problem.test.x)
        changed = not all(map(np.allclose, map(np.asarray, data.data), problem.train))
        changed |= not np.allclose(np.asarray(data.x), np.asarray(problem.rows().x))
        if data.unlabelled:
            changed |= not np.allclose(np.asarray(data.unlabelled.x), problem.unlabelled.x)
        return SampleFit(problem, stage, model, usable, rebuilding_error, answers, changed)

    def _returned(self, own: Fitter, recipe: Recipe, *rows: Any) -> tuple[Any, Exception | None]:
        """The model that `fit` returned, and any error in rebuilding it from its arrays."""
        watched, rebuilding_error = _Watched(recipe), None
        try:
            own.fit(self.name, watched, *rows)
        except Exception as error:
            returned = watched.returned and isinstance(watched.returned[0], recipe.model)
            if not returned or isinstance(error, Diverged):
                raise
            rebuilding_error = error
        watched.returned[0].eval()
        return watched.returned[0], rebuilding_error

    def ask(self, fit: SampleFit, x: np.ndarray, model: Any = None) -> Answers:
        """What the fit's model, or another of the same spec, says of `x`."""
        model = fit.model if model is None else model
        return self._answerer(model, fit.stage.spec, x.astype(np.float32))


def fitter() -> Fitter:
    return Fitter(StageCache(), SEED)


def shortened(recipe: Any, epochs: int) -> Any:
    """`recipe` with at most this many `epochs`, in the recipes among its settings too."""
    settings = settings_of(recipe)
    changes = {
        name: shortened(value, epochs) for name, value in settings.items() if is_recipe(value)
    }
    if isinstance(settings.get("epochs", ""), int | None):
        changes["epochs"] = min(recipe.epochs or epochs, epochs)
    return replace(recipe, **changes)


@dataclass(frozen=True)
class _Watched:
    """A recipe that keeps hold of the model that its `fit` returns, which the core lets go."""

    recipe: Recipe
    returned: list[Any] = field(default_factory=list, init=False)

    @property
    def model(self) -> type[nnx.Module]:
        return self.recipe.model

    @property
    def uses_labels(self) -> bool:
        return uses_labels(self.recipe)

    @property
    def uses_unlabelled(self) -> bool:
        return uses_unlabelled(self.recipe)

    @property
    def reads_in_batches(self) -> bool:
        return RecipeOptions.of(self.recipe).reads_in_batches

    def build(self, spec: Spec, rngs: nnx.Rngs) -> nnx.Module:
        return self.recipe.build(spec, rngs)

    def fit(self, data: Batch, ctx: Context) -> nnx.Module:
        self.returned.append(fit_recipe(self.recipe, data, ctx))
        return self.returned[0]


class Answerer:
    """Asks a model for all its outputs in one compiled call, which equal structures share."""

    def __init__(self) -> None:
        # A list, since the structure of a faulty model may not be hashable.
        self._compiled: list[tuple[Any, Callable[..., Any]]] = []

    def __call__(self, model: Any, spec: Spec, x: np.ndarray) -> Answers:
        if not isinstance(model, nnx.Module):
            return _answers(model, spec, x.copy())
        graph, state = nnx.split(model)
        call = next((call for known, call in self._compiled if known == (graph, spec)), None)
        if call is None:
            call = jax.jit(lambda state, x: _answers(nnx.merge(graph, state, copy=True), spec, x))
            self._compiled.append(((graph, spec), call))
        return {method: np.asarray(output) for method, output in call(state, x).items()}


def _answers(model: Any, spec: Spec, x: Any) -> dict[str, Any]:
    n, found = len(x), {}
    if hasattr(model, "encode"):
        code = found["encode"] = model.encode(x)
        require(
            isinstance(code, jax.Array | np.ndarray) and code.ndim >= 2 and len(code) == n,
            f"`encode` gave {_shape(code)} for a batch of {n}. Return one array, ({n}, *code).",
        )
    if hasattr(model, "decode"):
        found["decode"] = model.decode(found.get("encode", x))
        require_shape("decode", found["decode"], (n, *spec.target_shape), "n, *spec.target_shape")
    for method in filter(partial(hasattr, model), CLASSWISE):
        found[method] = getattr(model, method)(x)
        drawn = spec.input_shape if method == "reconstruct_by_class" else ()
        words = "n, spec.classes, *spec.input_shape" if drawn else "n, spec.classes"
        require_shape(method, found[method], (n, spec.classes, *drawn), words)
    if hasattr(model, "anomaly_scores"):
        found["anomaly_scores"] = model.anomaly_scores(x)
        require_shape("anomaly_scores", found["anomaly_scores"], (n,), "n,")
    if hasattr(model, "anomaly_map") and len(spec.input_shape) == 3:
        grid = found["anomaly_map"] = model.anomaly_map(x)
        require(
            getattr(grid, "ndim", 0) == 3 and len(grid) == n,
            f"`anomaly_map` gave {_shape(grid)}. Return ({n}, rows, columns).",
        )
    return found


def require_shape(method: str, output: Any, shape: tuple[int, ...], words: str) -> None:
    if getattr(output, "shape", None) != shape:
        raise CheckFailed(f"`{method}` gave {_shape(output)}. Return ({words}), here {shape}.")


def _shape(output: Any) -> str:
    return f"shape {output.shape}" if hasattr(output, "shape") else f"a {type(output).__name__}"


def first_difference(ours: Answers, theirs: Answers, tolerance: float = 0.0) -> str | None:
    """The first name whose arrays differ by more than this share of their largest value."""
    for name in {**ours, **theirs}:
        if name not in ours or name not in theirs or ours[name].shape != theirs[name].shape:
            return name
        one, other = ours[name].astype(float), theirs[name].astype(float)
        room = tolerance * np.abs(one[np.isfinite(one)]).max(initial=0)
        if not np.allclose(one, other, rtol=0, atol=room, equal_nan=True):
            return name
    return None
