"""A user's name wins over a built-in one that was added after 0.1.0."""

from dataclasses import replace

from aezoo.progress import log
from aezoo.registry.entries import RegistryFile, Written
from aezoo.registry.plugins import Plugins

_LATER_MODELS = ("svm", "boosting", "forest")
"""Each is a model of the recipe "sklearn", a combination, and a member of "references"."""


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
    lacks_recipe = "sklearn" in users["recipes"]
    if lacks_recipe:
        note = 'The built-in %s are left out: they need the recipe "sklearn", which yours replaces.'
        log.info(note, ", ".join(_LATER_MODELS))
    for name in _LATER_MODELS:
        as_model = name in users["recipes"] | users["models"]
        as_run = name in users["combinations"] | users["suites"]
        if as_model or lacks_recipe:
            del built_in["models"][name]
        if as_run or lacks_recipe:
            del built_in["combinations"][name]
        if own and any(name in section for section in added[-1].values()):
            log.info('Your "%s" takes the place of the built-in one.', name)
        if as_model or as_run or lacks_recipe:
            suite = built_in["suites"]["references"]
            kept = {"combinations": [each for each in suite.fields["combinations"] if each != name]}
            built_in["suites"]["references"] = replace(suite, fields=suite.fields | kept)
