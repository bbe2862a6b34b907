"""The combination that is fitted where the user names none."""

from collections.abc import Mapping
from typing import Any, Literal

from aezoo.data import Samples, are_photographs
from aezoo.data.samples import ArraySamples
from aezoo.kinds.pictures.folders import PictureSamples
from aezoo.progress import log
from aezoo.recipes import RecipeOptions
from aezoo.registry import Combination, Registry
from aezoo.settings import has_loss, nested
from aezoo.xla import spare_gpu

CLASSIFIERS = {
    "table": "residual-mixture",
    "pictures": "residual-gradients",
    "photographs": "residual-photos",
}
DETECTORS = {"table": "anomaly", "pictures": "anomaly-gradients", "photographs": "defects"}
OUTLIER_DETECTORS = DETECTORS | {"table": "anomaly-robust"}


def resolve(name: str, names: Registry, settings: Mapping[str, Any] | None) -> Combination:
    return names.variants([name], settings or {})[0][0]


def default_combination(
    job: Literal["classifier", "detector", "outliers"],
    samples: Samples,
    names: Registry,
    settings: Mapping[str, Any] | None,
) -> Combination:
    """The default for this job on these samples.

    Settings that only a plainer default has, such as `gradients.grid`, choose that one.
    """
    defaults = {"classifier": CLASSIFIERS, "detector": DETECTORS}.get(job, OUTLIER_DETECTORS)
    is_array = isinstance(samples, ArraySamples) and samples.values.ndim > 2
    kind = "pictures" if is_array or isinstance(samples, PictureSamples) else "table"
    reason = are_photographs(samples)
    choices = [*([defaults["photographs"]] if reason else []), defaults[kind], CLASSIFIERS[kind]]
    chosen = next((name for name in choices if _takes(name, names, settings or {})), choices[0])
    if chosen == defaults["photographs"]:
        log.info("The pictures are photographs, since %s, so the model is %s.", reason, chosen)
    combination = resolve(chosen, names, settings)
    recipes = [part for recipe in combination.recipes.values() for part in nested(recipe)]
    if not any(has_loss(each) or RecipeOptions.of(each).pretrained for each in recipes):
        spare_gpu()  # such a fit is nearly all NumPy's work
    return combination


def _takes(name: str, names: Registry, settings: Mapping[str, Any]) -> bool:
    if name not in names.entries["combinations"]:  # it gave way to a user's model
        return False
    mentioned = names.changed(settings).combination(name).mentions
    return all(names.target(path)[0] in mentioned for path in settings)
