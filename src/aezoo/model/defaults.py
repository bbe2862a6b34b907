"""The combination that is fitted where the user names none."""

from collections.abc import Mapping
from typing import Any

from aezoo.data import Samples, are_photographs
from aezoo.data.pictures.folders import PictureSamples
from aezoo.data.samples import ArraySamples
from aezoo.errors import Unavailable
from aezoo.progress import log
from aezoo.registry import Combination, Registry

_CLASSIFIERS = ("residual-photos", "residual-gradients", "residual-mixture")
_DETECTORS = ("defects", "anomaly-gradients", "anomaly")
"""For photographs, for small pictures and for tables."""


def resolve(name: str, names: Registry, settings: Mapping[str, Any] | None) -> Combination:
    return names.variants([name], settings or {})[0][0]


def default_combination(
    samples: Samples, names: Registry, settings: Mapping[str, Any] | None, *, one_class: bool
) -> Combination:
    """The default for this kind of data. It logs the reason for any but the usual classifier."""
    for_photographs, for_pictures, for_tables = _DETECTORS if one_class else _CLASSIFIERS
    if not _are_pictures(samples):
        return resolve(for_tables, names, settings)
    if reason := are_photographs(samples):
        log.info("These are photographs, as %s, so the model is %s.", reason, for_photographs)
        try:
            return resolve(for_photographs, names, settings)
        except Unavailable as error:
            log.warning(
                "%s cannot be used: %s Fitting %s in its place, which is far weaker on photographs.",
                *(for_photographs, error, for_pictures),
            )
    return resolve(for_pictures, names, settings)


def _are_pictures(samples: Samples) -> bool:
    is_array = isinstance(samples, ArraySamples) and samples.values.ndim > 2
    return is_array or isinstance(samples, PictureSamples)
