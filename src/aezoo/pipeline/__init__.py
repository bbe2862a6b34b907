"""Fitting a combination, and the fitted combination."""

from aezoo.pipeline.cache import StageCache
from aezoo.pipeline.chain import Chain
from aezoo.pipeline.fitting import Fitted, combination_key, fit_combination
from aezoo.pipeline.stage import Stage

__all__ = [
    "Chain",
    "Fitted",
    "Stage",
    "StageCache",
    "combination_key",
    "fit_combination",
]
