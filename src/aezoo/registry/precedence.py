"""Whose entry a name stands for: a user's wins over a built-in one, with a note.

That also affects the built-in entries that mention the name:

- A built-in model's settings are meant for the built-in recipe. If a plugin replaces that recipe,
  the model is left out, and so is every entry that needs the model.
- A built-in entry that names a replaced model gets the user's, and a note lists such combinations.
- A built-in suite runs only combinations that are built in throughout.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from aezoo.progress import log
from aezoo.registry.entries import RegistryFile, Written
from aezoo.registry.plugins import Plugins
from aezoo.settings import ROLES, setting_fields, takes_recipe

Sections = dict[str, dict[str, Written]]

_SHARED_NAMES = {
    "recipes": ("recipes", "models"),
    "models": ("recipes", "models"),
    "combinations": ("combinations", "suites"),
    "suites": ("combinations", "suites"),
}
"""A recipe's name is also a model's, and `aezoo run` takes a combination or a suite."""


def merged(packaged: RegistryFile, plugins: Plugins, own: RegistryFile | None) -> Sections:
    """The built-in entries, then the plugins', then those of the user's file."""
    entries = packaged.sections
    _add_offers(entries, plugins, built_in=True)
    _give_way(entries, plugins, _replaced_names(entries, plugins, own))
    _add_offers(entries, plugins, built_in=False)
    for section, tables in own.sections.items() if own else ():
        for name, written in tables.items():
            if _only_changes_settings(section, written) and name in entries[section]:
                written = replace(written, fields=entries[section][name].fields | written.fields)
            entries[section][name] = written
    return entries


def _only_changes_settings(section: str, written: Written) -> bool:
    return section == "models" and "recipe" not in written.fields


def _add_offers(entries: Sections, plugins: Plugins, *, built_in: bool) -> None:
    for plugin in plugins.loaded.values():
        for section in ("models", "combinations") if plugin.built_in == built_in else ():
            for name, fields in plugin.offers[section].items():
                entries[section][name] = Written(fields, f'plugin "{plugin.name}"')


def _replaced_names(
    entries: Sections, plugins: Plugins, own: RegistryFile | None
) -> set[tuple[str, str]]:
    """The section and name of all that the user defines under a built-in name. Each gets a note."""
    built_in = {(section, name) for section in entries for name in entries[section]}
    built_in |= {each for one in plugins.loaded.values() if one.built_in for each in one.names}

    def is_taken(section: str, name: str) -> bool:
        return any((rival, name) in built_in for rival in _SHARED_NAMES.get(section, [section]))

    replaced = set()
    for plugin in plugins.loaded.values():
        for section, name in () if plugin.built_in else plugin.names:
            if is_taken(section, name):
                note = 'The %s "%s" of plugin "%s" takes the place of the built-in one.'
                log.info(note, section[:-1], name, plugin.name)
                replaced.add((section, name))
    for section, tables in own.sections.items() if own else ():
        for name, written in tables.items():
            # A user's file may have begun as a copy of the built-in one.
            copied = name in entries[section] and entries[section][name].fields == written.fields
            if is_taken(section, name) and not (copied or _only_changes_settings(section, written)):
                log.info('Your "%s" takes the place of the built-in one.', name)
                replaced.add((section, name))
    return replaced


def _give_way(entries: Sections, plugins: Plugins, replaced: set[tuple[str, str]]) -> None:
    """Take the replaced names out of the built-in entries, and mend those that mention them."""
    if not replaced:
        return
    for section, name in replaced:
        for rival in _SHARED_NAMES.get(section, [section]):
            entries.get(rival, {}).pop(name, None)
    models, combinations, suites = (entries[key] for key in ("models", "combinations", "suites"))
    theirs = {name for section, name in replaced if section in ("recipes", "models")}
    recipes = plugins.offered("recipes")

    def needed(names: Iterable[Any]) -> set[str]:
        """These models, and those that their settings name, at any depth."""
        found = {name for name in names if isinstance(name, str)}
        for name in found - theirs:
            fields = models[name].fields if name in models else {}
            recipe = fields.get("recipe", name)
            if ("recipes", recipe) not in replaced and (kind := recipes.get(recipe)):
                inner = (each for each in setting_fields(kind) if takes_recipe(kind, each))
                found |= needed(fields.get(key, setting_fields(kind)[key].default) for key in inner)
        return found

    orphans = {k for k, one in models.items() if ("recipes", one.fields.get("recipe")) in replaced}
    needs = {name: needed(_slots(written)) for name, written in combinations.items()}
    if left_out := [name for name in models if needed([name]) & orphans]:
        note = "The built-in %s are left out: they need a recipe which yours replaces."
        log.info(note, ", ".join(sorted(left_out)))
    for name in left_out:
        del models[name]
    for name in [name for name in combinations if needs[name] & orphans]:
        del combinations[name]
    if altered := [name for name in combinations if needs[name] & theirs]:
        note = "The built-in combinations %s now use your model, so built-in suites omit them."
        log.info(note, ", ".join(altered))
    intact = {name: needs[name] for name in combinations if name not in altered}
    for name, suite in list(suites.items()):
        suites[name] = _restricted(suite, intact)
        if not suites[name].fields["combinations"]:
            del suites[name]


def _slots(combination: Written) -> list[Any]:
    named = (combination.fields.get(role) for role in ROLES)
    return [name for slot in named for name in (slot if isinstance(slot, list) else [slot])]


def _restricted(suite: Written, models_of: dict[str, set[str]]) -> Written:
    """The suite with only these combinations, and a sweep over only their models."""
    kept = [name for name in suite.fields["combinations"] if name in models_of]
    fields = suite.fields | {"combinations": kept}
    if sweep := fields.get("sweep"):
        used = {model for name in kept for model in models_of[name]}
        fields["sweep"] = {model: sweep[model] for model in sweep if model in used}
    return replace(suite, fields=fields)
