"""All that a registry holds, as plain data: for `aezoo list` and the generated reference."""

import inspect
import json
import re
import types
from collections.abc import Iterator, Mapping
from dataclasses import MISSING
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from aezoo import protocols
from aezoo.errors import AezooError
from aezoo.recipes import Recipe, RecipeOptions
from aezoo.registry.plugins import Plugin
from aezoo.registry.resolve import Registry
from aezoo.settings import ROLES, setting_fields, setting_types

BUILT_IN_METRICS = (
    *("accuracy", "balanced_accuracy", "binary_accuracy", "macro_f1", "roc_auc", "log_loss"),
    *("one_class_auroc", "open_set_auroc"),
    *("anomaly_auroc", "anomaly_ap", "pixel_auroc", "vus_pr"),
    *("reconstruction_mse", "reconstruction_bce", "psnr", "explained_variance"),
    *("knn_accuracy", "linear_accuracy", "trustworthiness", "uniformity", "cluster_ari"),
    *("mig", "dci", "feature_recovery"),
    *("rate", "distortion", "active_units", "codebook_perplexity", "l0", "dead_share"),
    *("nll", "negative_elbo"),
    *("frechet_distance", "sample_precision", "sample_recall", "copied_share"),
    *("fit_seconds", "compile_seconds", "predict_seconds", "parameters"),
)

Entry = dict[str, Any]

_ABILITIES: dict[str, type] = {
    "loss": protocols.Trainable,
    "class_probabilities": protocols.Probabilistic,
    "reconstruct_by_class": protocols.ClassReconstructor,
    "class_novelty": protocols.NoveltyScorer,
    "anomaly_map": protocols.Localiser,
    "select and extend": protocols.Growable,
    "sample": protocols.Sampler,
    "class_autoencoder": protocols.AutoencoderBank,
    "log_weights": protocols.LatentVariableModel,
    "posterior and prior": protocols.VariationalEncoder,
    "code_indices": protocols.Quantiser,
}
_PLAIN_TYPES: dict[Any, str] = {
    bool: "true or false",
    int: "integer",
    float: "number",
    str: "text",
    Path: "path",
    Recipe: "a model's name",
}
_BOUNDS = {"ge": ">=", "gt": ">", "le": "<=", "lt": "<"}
_BUILT_IN = {"origin": "aezoo", "built_in": True}


def catalogue(registry: Registry) -> dict[str, list[Entry]]:
    """Each section is a list of entries with a `name`, fit for JSON."""
    from aezoo.training import Training

    plugins, training = registry.plugins, _settings(Training)
    found = {
        "plugins": [
            {"name": plugin.name, **_origin(plugin), "recipes": list(plugin.offers["recipes"])}
            for plugin in plugins.loaded.values()
        ],
        "broken_plugins": [
            {"name": name, "origin": plugins.broken_origins[name], "reason": reason}
            for name, reason in plugins.broken.items()
        ],
        "recipes": [_recipe(name, registry, training) for name in plugins.offered("recipes")],
        "training_settings": training,
        "models": list(_written("models", registry)),
        "combinations": list(_written("combinations", registry)),
        "datasets": list(_written("datasets", registry)),
        "suites": list(_written("suites", registry)),
        "tasks": [
            {"name": name, **_origin(plugins.owner("tasks", name)), "description": _summary(task)}
            | {"fields": {"on_request": True} if getattr(task, "on_request", False) else {}}
            for name, task in plugins.offered("tasks").items()
        ],
        "kinds": [
            {"name": name, **_origin(plugins.owner("kinds", name)), "description": _summary(kind)}
            for name, kind in plugins.offered("kinds").items()
        ],
        "metrics": [{"name": name, **_BUILT_IN} for name in BUILT_IN_METRICS],
    }
    for name, read in plugins.offered("datasets").items():
        if name not in registry.entries["datasets"]:
            about = {"description": _summary(read), "fields": {}}
            found["datasets"].append(
                {"name": name, **_origin(plugins.owner("datasets", name)), **about}
            )
    for name, metric in plugins.offered("metrics").items():
        about = {"task": metric.task, "higher_is_better": metric.higher_is_better}
        found["metrics"].append({"name": name, **_origin(plugins.owner("metrics", name)), **about})
    return {section: _plain(entries) for section, entries in found.items()}


def spelled(value: Any) -> str:
    """A value as it is written in registry.toml, which has no way to write None."""
    if isinstance(value, dict):
        return f"{{ {assignments(value)} }}"
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)


def assignments(fields: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {spelled(value)}" for key, value in fields.items())


def default_of(setting: Entry) -> str:
    return "required" if setting["required"] else spelled(setting["default"])


def _plain(value: Any) -> Any:
    """A plugin may offer any object, and JSON has no infinity."""
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float):
        return value if value - value == 0 else str(value)
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, Path):
        return str(value)
    return getattr(value, "__name__", None) or repr(value)


def _origin(plugin: Plugin) -> Entry:
    return {"origin": plugin.origin, "built_in": plugin.built_in}


def _written(section: str, registry: Registry) -> Iterator[Entry]:
    plugins = {f'plugin "{name}"': plugin for name, plugin in registry.plugins.loaded.items()}
    for name, written in registry.entries[section].items():
        fields = dict(written.fields)
        description = str(fields.pop("description", "")) if section != "models" else ""
        if written.origin in plugins:
            origin = _origin(plugins[written.origin])
        elif written.origin.startswith("the built-in "):
            origin = _BUILT_IN
        else:
            origin = {"origin": written.origin, "built_in": False}
        yield {"name": name, **origin, "description": description, "fields": fields}


def _recipe(name: str, registry: Registry, training: list[Entry]) -> Entry:
    plugin = registry.plugins.owner("recipes", name)
    kind = plugin.offers["recipes"][name]
    try:
        recipe = registry.model(name)
    except AezooError:  # it has a setting with no default
        recipe = None
    # The roles may depend on the settings.
    model = kind.model if isinstance(kind.model, type) else getattr(recipe, "model", object)
    shared = {(each["name"], each["description"]) for each in training}
    settings = [
        each | {"training": (each["name"], each["description"]) in shared}
        for each in _settings(kind)
    ]
    return {
        "name": name,
        "plugin": plugin.name,
        **_origin(plugin),
        "summary": _summary(kind),
        "description": _sections(kind)[0],
        "roles": [role for role, protocol in ROLES.items() if issubclass(model, protocol)],
        "abilities": [each for each, protocol in _ABILITIES.items() if issubclass(model, protocol)],
        "settings": sorted(settings, key=lambda each: each["training"]),
        "search_space": dict(RecipeOptions.of(recipe).search_space or {}),
    }


def _settings(kind: type) -> list[Entry]:
    described: dict[str, str] = {}
    for ancestor in reversed(kind.__mro__):
        described |= _attributes(_sections(ancestor)[1])
    settings = []
    for name, field in setting_fields(kind).items():
        default = field.default if field.default_factory is MISSING else field.default_factory()
        settings.append(
            {
                "name": name,
                "type": _type(setting_types(kind)[name]),
                "default": None if default is MISSING else default,
                "required": default is MISSING,
                "description": described.get(name, ""),
            }
        )
    return settings


def _sections(thing: Any) -> tuple[str, str]:
    """A docstring's prose, and its Attributes section."""
    text = inspect.cleandoc(getattr(thing, "__dict__", {}).get("__doc__") or thing.__doc__ or "")
    if isinstance(thing, type) and text.startswith(f"{thing.__name__}("):
        return "", ""  # a dataclass without a docstring is given its signature as one
    prose, *attributes = re.split(r"(?m)^Attributes:\n", text, maxsplit=1)
    return prose.strip(), re.split(r"(?m)^\S", "".join(attributes))[0]


def _summary(thing: Any) -> str:
    return " ".join(_sections(thing)[0].partition("\n\n")[0].split())


def _attributes(section: str) -> dict[str, str]:
    """An entry is `name: text` or `name (type): text`, and goes on in lines indented further."""
    entry = r"(?m)^( +)(\w+)(?: \(.*?\))?:(.*(?:\n\1 +.*)*)"
    return {name: " ".join(text.split()) for _, name, text in re.findall(entry, section)}


def _type(hint: Any) -> str:
    """A type hint in the words of registry.toml, with its range."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        bounds = [
            f"{sign} {getattr(limit, key):,}"
            for limit in arguments[1:]
            for key, sign in _BOUNDS.items()
            if isinstance(getattr(limit, key, None), int | float)
        ]
        return f"{_type(arguments[0])} {' and '.join(bounds)}".strip()
    if origin in (Union, types.UnionType):
        return " or ".join(_type(each) for each in arguments if each is not type(None))
    if origin is Literal:
        return " or ".join(spelled(_plain(each)) for each in arguments)
    if origin in (tuple, list) and arguments:
        if origin is list or arguments[-1] is ...:
            return f"list, each {_type(arguments[0])}"
        return f"[{', '.join(map(_type, arguments))}]"
    return _PLAIN_TYPES.get(hint) or str(getattr(hint, "__name__", hint))
