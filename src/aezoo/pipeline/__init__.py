"""Fitting a combination, and the fitted combination."""

from aezoo.pipeline.cache import StageCache
from aezoo.pipeline.chain import Chain, Stage
from aezoo.pipeline.fitting import Fitted, combination_key, fit_combination
from aezoo.pipeline.prepared import Prepared

__all__ = [
    "Chain",
    "Fitted",
    "Prepared",
    "Stage",
    "StageCache",
    "combination_key",
    "fit_combination",
]
