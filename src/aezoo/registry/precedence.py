"""A user's name wins over a built-in one that was added after 0.1.0."""

from dataclasses import replace

from aezoo.progress import log
from aezoo.registry.entries import RegistryFile, Written
from aezoo.registry.first_names import is_first_name
from aezoo.registry.plugins import Plugins
from aezoo.settings import ROLES


def give_way(
    built_in: dict[str, dict[str, Written]], plugins: Plugins, own: RegistryFile | None
) -> None:
    """Take out of `built_in` the later entries whose names a plugin or the user's file has."""
    added = [plugin.offers for plugin in plugins.loaded.values() if not plugin.built_in]
    if own:
        # A table without a recipe only changes the settings of the model that has its name.
        defined = {k: v for k, v in own.sections["models"].items() if "recipe" in v.fields}
        added.append(own.sections | {"models": defined, "datasets": {}})
    kinds = ("recipes", "models", "combinations", "suites")
    users = {kind: {name for each in added for name in each.get(kind, ())} for kind in kinds}
    models, combinations = built_in["models"], built_in["combinations"]
    later = [name for name in models if not is_first_name("models", name)]
    orphans = {name for name in later if models[name].fields["recipe"] in users["recipes"]}
    if orphans:
        note = "The built-in %s are left out: they need a recipe which yours replaces."
        log.info(note, ", ".join(sorted(orphans)))
    gone = {name for name in later if name in orphans | users["recipes"] | users["models"]}
    for name in gone:
        del models[name]
    for name in [name for name in combinations if not is_first_name("combinations", name)]:
        slots = (combinations[name].fields.get(role) for role in ROLES)
        if name in users["combinations"] | users["suites"] or any(s in [*orphans] for s in slots):
            del combinations[name]
            gone.add(name)
    suites = built_in["suites"]
    for name in [name for name in suites if not is_first_name("combinations", name)]:
        if name in users["combinations"]:
            del suites[name]
            gone.add(name)
    for name in sorted(gone) if own else ():
        if any(name in section for section in added[-1].values()):
            log.info('Your "%s" takes the place of the built-in one.', name)
    replaced = {
        name for name in users["recipes"] | users["models"] if not is_first_name("models", name)
    }
    for name, suite in suites.items():
        suites[name] = _without(suite, gone, replaced, combinations)


def _without(
    suite: Written, gone: set[str], replaced: set[str], combinations: dict[str, Written]
) -> Written:
    """A built-in suite runs none of the user's models, and sweeps only those left in it."""
    slots = {
        name: [combinations[name].fields.get(role) for role in ROLES]
        for name in suite.fields["combinations"]
        if name not in gone
    }
    kept = [name for name in slots if not any(slot in [*replaced] for slot in slots[name])]
    sweep = suite.fields.get("sweep", {})
    swept = {model: sweep[model] for model in sweep if any(model in slots[name] for name in kept)}
    changed = {"combinations": kept} | ({"sweep": swept} if sweep else {})
    return replace(suite, fields=suite.fields | changed)
