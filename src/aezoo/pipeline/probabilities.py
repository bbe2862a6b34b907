"""A classifier's probabilities, as `predict` gives them and as tasks measure them."""

from collections.abc import Callable

import numpy as np

from aezoo.pipeline.fitting import Fitted


def class_probabilities(
    fitted: Fitted, scores: np.ndarray, own: Callable[[], np.ndarray]
) -> np.ndarray:
    """(n, classes) for a calibrated or `Probabilistic` model.

    `scores` are under the priors that `fitted` asks for. `own` gives the model's probabilities.
    The arrays may be NumPy's or JAX's.
    """
    if fitted.calibration or fitted.balanced:
        logits = scores.astype(float) / temperature(fitted)
        odds = logits.__array_namespace__().exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)
    return normalised(own())


def normalised(chances: np.ndarray) -> np.ndarray:
    """(n, classes) made positive, and summing to 1."""
    chances = chances.astype(float).clip(1e-300)
    return chances / chances.sum(axis=1, keepdims=True)


def temperature(fitted: Fitted) -> float:
    """What divides the scores before their softmax gives probabilities."""
    return float(np.nan_to_num(fitted.calibration.temperature, nan=1)) if fitted.calibration else 1
