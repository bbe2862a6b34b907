"""A recipe's settings: their ranges, their validation, and what follows from them."""

import json
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import Field, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Union, cast, get_args, get_origin, get_type_hints

from annotated_types import Ge, Gt, Le, Lt, MinLen
from pydantic import ConfigDict, TypeAdapter, ValidationError

from aezoo.errors import AezooError, suggestion
from aezoo.protocols import Classifier, Decoder, Detector, Encoder, Trainable
from aezoo.recipes import Recipe, RecipeOptions
from aezoo.series import SeriesDetector

Count = Annotated[int, Ge(1), Le(10_000_000)]
"""The type of a setting that is a whole number from 1 to 10,000,000."""
Positive = Annotated[float, Gt(0)]
"""The type of a setting that is a number above 0."""
NonNegative = Annotated[float, Ge(0)]
"""The type of a setting that is a number of 0 or more."""
Fraction = Annotated[float, Ge(0), Lt(1)]
"""The type of a setting that is a number from 0 up to, but not including, 1."""
Widths = Annotated[tuple[Annotated[int, Ge(1), Le(65_536)], ...], MinLen(1)]
"""The type of a setting that lists one or more layers' widths, each from 1 to 65,536."""

ROLES: dict[str, type | tuple[type, ...]] = {
    "encoder": Encoder,
    "decoder": Decoder,
    "classifier": Classifier,
    "detector": (Detector, SeriesDetector),
}

_METHODS: dict[type, str] = {
    Encoder: "encode",
    Decoder: "decode",
    Classifier: "class_scores",
    Detector: "anomaly_scores",
    Trainable: "loss",
}


def model_named(name: str) -> Recipe:
    """The default of a setting of type `Recipe`: the registry's model called `name`."""
    return cast(Recipe, name)


def roles(recipe: Recipe) -> list[str]:
    return [name for name, role in ROLES.items() if issubclass(recipe.model, role)]


def require_roles(recipe: Recipe, setting: str, *needed: type) -> None:
    """Refuse `recipe` as the value of `setting` unless its model has every `needed` protocol."""
    for role in needed:
        if not issubclass(recipe.model, role):
            lacks = f"has no `{_METHODS[role]}` method" if role in _METHODS else "is not"
            raise AezooError(
                f"{setting} must be {role.__name__.lower()}-capable, "
                f"and {recipe.model.__name__} {lacks}."
            )


def nested(recipe: Recipe) -> Iterator[Recipe]:
    """`recipe`, and every recipe among its settings at any depth."""
    yield recipe
    for value in settings_of(recipe).values():
        if is_recipe(value):
            yield from nested(value)


def uses_labels(recipe: Recipe) -> bool:
    """Whether `recipe` is given labels. See `RecipeOptions.uses_labels`."""
    if (declared := RecipeOptions.of(recipe).uses_labels) is not None:
        return bool(declared)
    inner = (value for value in settings_of(recipe).values() if is_recipe(value))
    return issubclass(recipe.model, Classifier) or any(map(uses_labels, inner))


def needs_validation(recipe: Any) -> bool:
    return any(RecipeOptions.of(part).needs_validation for part in nested(recipe))


def is_recipe(value: object) -> bool:
    return is_dataclass(value) and (hasattr(value, "build") or {"model", "fit"} <= {*dir(value)})


def is_outside(recipe: object) -> bool:
    """Whether a recipe, or its class, fits a model of another library. Those have no `build`."""
    return not hasattr(recipe, "build")


def has_loss(recipe: Recipe) -> bool:
    """Whether aezoo's training loop can train the recipe's model."""
    return issubclass(recipe.model, Trainable) and not is_outside(recipe)


def why_unsaved(recipes: Mapping[str, Recipe]) -> str | None:
    """Why these recipes' models, by name, cannot be written to a model file. None if they can."""
    for name, recipe in recipes.items():
        if any(map(is_outside, nested(recipe))):
            return (
                f'"{name}" is an outside model, which cannot be saved: a model file holds only '
                "arrays, and never a pickle. Measure it with `aezoo run`, or fit it in Python."
            )
    return None


def settings_of(settings: Any) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in setting_fields(type(settings))}


def map_paths(value: Any, change: Callable[[Path], Any]) -> Any:
    """A setting's value, with `change` applied to every path in it."""
    if isinstance(value, dict):
        return {key: map_paths(each, change) for key, each in value.items()}
    if type(value) in (tuple, list, set, frozenset):
        return type(value)(map_paths(each, change) for each in value)
    return change(value) if isinstance(value, Path) else value


def setting_fields(kind: type) -> dict[str, Field[Any]]:
    return {field.name: field for field in fields(kind) if field.init}


@cache
def setting_types(kind: type) -> dict[str, Any]:
    hints = get_type_hints(kind, include_extras=True)
    return {name: hints[name] for name in setting_fields(kind)}


def takes_recipe(kind: type, setting: str) -> bool:
    hint = setting_types(kind).get(setting)
    is_union = get_origin(hint) in (Union, types.UnionType)
    return hint is Recipe or (is_union and Recipe in get_args(hint))


def checked(kind: type, setting: str, value: Any) -> Any:
    """`value`, from TOML or JSON, as the type that `kind` declares for `setting`."""
    hints = setting_types(kind)
    if setting not in hints:
        raise AezooError(f'no setting named "{setting}". {suggestion(setting, hints)}')
    written = json.dumps(value, default=str)
    try:
        # JSON mode lets a list be a tuple and 1 be 1.0, while "5" and true are still not numbers.
        return _adapter(kind, setting).validate_json(written, strict=True)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].replace("Input should", "it should")
        raise AezooError(f"{setting} = {written} is not allowed: {reason}.") from None


@cache
def _adapter(kind: type, setting: str) -> TypeAdapter[Any]:
    return TypeAdapter(setting_types(kind)[setting], config=ConfigDict(allow_inf_nan=False))
