"""A classifier's probabilities, as `predict` gives them and as tasks measure them."""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from aezoo.pipeline.fitting import Fitted


def class_probabilities(
    fitted: Fitted, scores: np.ndarray, own: Callable[[], np.ndarray]
) -> np.ndarray:
    """(n, classes) for a calibrated or `Probabilistic` model.

    `scores` are under the priors that `fitted` asks for. `own` gives the model's probabilities.
    """
    if fitted.calibration or fitted.balanced:
        return softmax(scores.astype(float) / temperature(fitted), axis=1)
    return normalised(own())


def normalised(chances: np.ndarray) -> np.ndarray:
    """(n, classes) made positive, and summing to 1."""
    chances = np.maximum(chances.astype(float), 1e-300)
    return chances / chances.sum(axis=1, keepdims=True)


def temperature(fitted: Fitted) -> float:
    """What divides the scores before their softmax gives probabilities."""
    return float(np.nan_to_num(fitted.calibration.temperature, nan=1)) if fitted.calibration else 1
