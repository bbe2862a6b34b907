"""The combination that is fitted where the user names none."""

from collections.abc import Mapping
from typing import Any, Literal

from aezoo.data import Samples
from aezoo.data.kinds import Specialist
from aezoo.errors import AezooError, suggestion
from aezoo.progress import log
from aezoo.recipes import RecipeOptions
from aezoo.registry import Combination, Registry
from aezoo.settings import nested
from aezoo.xla import spare_gpu

Job = Literal["classifier", "detector", "outliers", "unlabelled"]


def resolve(name: str, names: Registry, settings: Mapping[str, Any] | None) -> Combination:
    return names.variants([name], settings or {})[0][0]


def default_combination(
    job: Job, samples: Samples, names: Registry, settings: Mapping[str, Any] | None
) -> Combination:
    """The default of these samples' kind for this job.

    Settings that only a plainer default has, such as `gradients.grid`, choose that one.
    """
    kind = samples.kind
    special, reason = (isinstance(kind, Specialist) and kind.special_defaults(samples)) or ({}, "")
    preferred, usual = _for(job, special), _for(job, _checked_defaults(kind, names))
    if not (preferred or usual):
        raise AezooError(
            f'the kind "{kind.name}" has no default {job}: its `defaults` are {kind.defaults!r}. '
            "Name one with --combination."
        )
    choices = list(filter(None, [preferred, usual, kind.defaults.get("classifier")]))
    chosen = next((name for name in choices if _takes(name, names, settings or {})), choices[0])
    if chosen == preferred:
        log.info("%s, so the model is %s.", reason, chosen)
    combination = resolve(chosen, names, settings)
    recipes = [part for recipe in combination.recipes.values() for part in nested(recipe)]
    if not (combination.trains or any(RecipeOptions.of(each).pretrained for each in recipes)):
        spare_gpu()  # such a fit is nearly all NumPy's work
    return combination


def _checked_defaults(kind: Any, names: Registry) -> Mapping[str, str]:
    """A misspelt detector would otherwise be passed over for the classifier, without a word."""
    if not isinstance(kind.defaults, Mapping):
        raise AezooError(
            f'the kind "{kind.name}": `defaults` must be a dict, as {{"classifier": "mlp"}} is.'
        )
    known = names.entries["combinations"]
    for job, name in kind.defaults.items():
        # A built-in kind's default may have given way to a user's model of the same name.
        if name not in known and not names.plugins.owner("kinds", kind.name).built_in:
            raise AezooError(
                f'the kind "{kind.name}", default {job}: no combination named "{name}". '
                f"{suggestion(str(name), known)}"
            )
    return kind.defaults


def _for(job: Job, defaults: Mapping[str, str]) -> str | None:
    return defaults.get(job) or (defaults.get("detector") if job != "classifier" else None)


def _takes(name: str, names: Registry, settings: Mapping[str, Any]) -> bool:
    if name not in names.entries["combinations"]:  # it gave way to a user's model
        return False
    mentioned = names.changed(settings).combination(name).mentions
    return all(names.target(path)[0] in mentioned for path in settings)
