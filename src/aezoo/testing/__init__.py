"""Checks that a recipe keeps the promises that the rest of aezoo relies on.

`aezoo check` runs them from a shell, `check` from Python, and `parametrize_with_checks` in pytest.
This file says which of the checks in the modules beside it apply to a recipe, and runs them.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import MISSING, dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from aezoo.errors import AezooError, Unavailable
from aezoo.progress import log
from aezoo.recipes import Recipe, RecipeOptions
from aezoo.registry import Registry
from aezoo.settings import is_outside, is_recipe, nested, setting_fields, takes_recipe
from aezoo.testing import abilities, basics, series
from aezoo.testing.subject import Blocked, CheckFailed, Subject, described
from aezoo.training.devices import standard_settings

__all__ = ["Check", "CheckFailed", "Result", "check", "checks_of", "parametrize_with_checks"]

_FOR_ALL = (
    basics.roles_and_shapes,
    basics.works_under_jit,
    basics.flat_and_pictures,
    basics.same_seed_same_model,
    basics.rows_are_independent,
    basics.finite_on_constant_and_tiny_data,
    basics.save_and_load,
    basics.learns_something,
)
_OF_OUTSIDE_MODELS = (
    *(each for each in _FOR_ALL if each not in (basics.works_under_jit, basics.save_and_load)),
    abilities.probabilities_are_in_range,
    abilities.outliers_score_higher,
    abilities.maps_point_at_the_defect,
)
_BY_METHOD = {
    "class_probabilities": abilities.probabilities_are_in_range,
    "reconstruct_by_class": abilities.each_class_reconstructs,
    "class_novelty": abilities.novelty_grows_far_away,
    "anomaly_scores": abilities.outliers_score_higher,
    "anomaly_map": abilities.maps_point_at_the_defect,
    "runs_in_numpy": abilities.numpy_answers_match,
    "sample": abilities.samples_follow_the_key,
    "log_weights": abilities.likelihood_is_not_inflated,
    "code_indices": abilities.indices_decide_the_code,
    "objectives": abilities.objectives_are_trained,
    "for_gaps": abilities.gaps_are_marginalised,
}


class Result(NamedTuple):
    """How a check ended, and what to change if it did not pass."""

    status: Literal["passed", "failed", "skipped"]
    message: str = ""


@dataclass(frozen=True)
class Check:
    """One check of one recipe. Calling it raises `CheckFailed` if the recipe fails."""

    recipe: str
    name: str
    _run: Callable[[], None]
    skipped: str = ""
    """Why it cannot apply to the recipe, if it cannot."""

    def __call__(self) -> None:
        try:
            with _quiet(), standard_settings():
                self._run()
        except (CheckFailed, Blocked):
            raise
        except Exception as error:
            raise CheckFailed(described(error)) from error

    def result(self) -> Result:
        """Run the check, and return how it ended."""
        if self.skipped:
            return Result("skipped", self.skipped)
        try:
            self()
        except CheckFailed as failure:
            return Result("failed", str(failure))
        except Blocked as reason:
            return Result("skipped", str(reason))
        return Result("passed")


def checks_of(*recipes: str | type | Recipe, registry: str | Path | None = None) -> list[Check]:
    """The checks that apply to each recipe, not yet run. One recipe's checks share their fits.

    Args:
        recipes: Each by its name or a model's, as its class, or as an instance with its settings.
            With none, it is every recipe that has nothing to download, and each plugin that does
            not load is a failure.
        registry: The registry file. By default it is `registry.toml`, if there is one.

    >>> checks_of("pca")[0].name
    'roles-and-shapes'
    """
    known = cache(partial(Registry.load, registry))
    if not recipes:
        plugins = known().plugins
        named = [check for name in plugins.offered("recipes") for check in _bare(name, known())]
        return named + [_broken_plugin(name, known()) for name in plugins.broken]
    checks = []
    for recipe in recipes:
        if isinstance(recipe, str):
            checks += _named(recipe, known())
        elif not is_recipe(recipe):
            raise AezooError(f"{recipe!r:.60} is not a dataclass with `build` or `fit`.")
        else:
            instance = _with_defaults(recipe, known) if isinstance(recipe, type) else recipe
            checks += _applicable(type(instance).__name__, instance, known)
    return checks


def check(*recipes: str | type | Recipe, registry: str | Path | None = None) -> None:
    """Run `checks_of(*recipes, registry=registry)`, and raise `CheckFailed` with any failures."""
    failures = [
        f"{each.recipe}, {each.name}: {result.message}"
        for each in checks_of(*recipes, registry=registry)
        if (result := each.result()).status == "failed"
    ]
    if failures:
        raise CheckFailed("\n".join(failures))


def parametrize_with_checks(
    *recipes: str | type | Recipe, registry: str | Path | None = None
) -> Any:
    """A pytest decorator that makes a test of each of `checks_of(*recipes, registry=registry)`.

    @parametrize_with_checks("my-model")
    def test_the_recipe_conforms(check):
        check()
    """
    import pytest

    checks = checks_of(*recipes, registry=registry)
    cases = [pytest.param(c, marks=pytest.mark.skip(c.skipped)) if c.skipped else c for c in checks]
    return pytest.mark.parametrize("check", cases, ids=[f"{c.recipe}-{c.name}" for c in checks])


def _bare(name: str, registry: Registry) -> list[Check]:
    """A recipe with a required setting has nothing to check until a model gives it one."""
    if name not in registry.entries["models"]:
        for key, field in setting_fields(registry.plugins.offered("recipes")[name]).items():
            if field.default is field.default_factory is MISSING:
                return [_skipped(name, f"It needs the setting `{key}`. Check a model that has it.")]
    return _named(name, registry, may_download=False)


def _named(name: str, registry: Registry, *, may_download: bool = True) -> list[Check]:
    if name not in registry.model_names():
        if name in registry.plugins.broken:
            return [_broken_plugin(name, registry)]
        if name in registry.entries["combinations"]:
            models = ", ".join(registry.combination(name).recipes)
            raise AezooError(f'"{name}" is a combination. Check its models: {models}.')
        raise AezooError(registry.plugins.unknown("recipe or model", name, registry.model_names()))
    try:
        recipe = registry.model(name)
        if not may_download and any(RecipeOptions.of(part).opened for part in nested(recipe)):
            return [_skipped(name, f"It may download weights. To check it: aezoo check {name}")]
        return _applicable(name, recipe, lambda: registry)
    except Exception as error:
        return [_failing(name, "has-working-defaults", described(error))]


def _with_defaults(kind: type, registry: Callable[[], Registry]) -> Any:
    named = {
        name: registry().model(field.default)
        for name, field in setting_fields(kind).items()
        if takes_recipe(kind, name) and isinstance(field.default, str)
    }
    return kind(**named)


def _applicable(name: str, recipe: Any, registry: Callable[[], Registry]) -> list[Check]:
    model = getattr(recipe, "model", None)
    if not isinstance(model, type):
        return [
            _failing(name, "roles-and-shapes", "Set the recipe's `model` to the model's class.")
        ]
    if RecipeOptions.of(recipe).needs_preparation:
        return [_skipped(name, "It cannot be fitted to made-up rows.")]
    if opened := RecipeOptions.of(recipe).opened:
        try:
            recipe = opened(registry().plugins)
        except Unavailable as error:
            return [_skipped(name, described(error))]
    if hasattr(model, "step_scores"):
        return _checks(series.SeriesSubject(name, recipe), series.CHECKS)
    functions = [
        *_FOR_ALL,
        *(each for method, each in _BY_METHOD.items() if hasattr(model, method)),
    ]
    if hasattr(model, "anomaly_map") and hasattr(model, "class_novelty"):
        functions = list(dict.fromkeys([*functions, abilities.outliers_score_higher]))
    if hasattr(model, "extend") or hasattr(recipe, "refit"):
        functions.append(abilities.classes_can_change)
    if is_outside(recipe):
        functions = [each for each in functions if each in _OF_OUTSIDE_MODELS]
    if RecipeOptions.of(recipe).uses_unlabelled:
        functions.append(basics.works_with_unlabelled_rows)
    return _checks(Subject(name, recipe), functions)


def _checks(subject: Any, functions: Iterable[Callable[[Any], None]]) -> list[Check]:
    return [
        Check(subject.name, f.__name__.replace("_", "-"), partial(f, subject)) for f in functions
    ]


def _broken_plugin(name: str, registry: Registry) -> Check:
    return _failing(name, "plugin-loads", registry.plugins.broken[name])


def _skipped(recipe: str, reason: str) -> Check:
    return Check(recipe, "roles-and-shapes", lambda: None, reason)


def _failing(recipe: str, name: str, message: str) -> Check:
    def fail() -> None:
        raise CheckFailed(message)

    return Check(recipe, name, fail)


@contextmanager
def _quiet() -> Iterator[None]:
    """What a recipe says about made-up data, such as that it is narrow, is of no use to anyone."""

    def serious(record: logging.LogRecord) -> bool:
        return record.levelno > logging.WARNING

    log.addFilter(serious)
    try:
        yield
    finally:
        log.removeFilter(serious)
