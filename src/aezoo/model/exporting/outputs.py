"""What the file computes. The same code runs on NumPy's arrays, to check the file against."""

from collections.abc import Callable
from typing import Any

import numpy as np

from aezoo.model.predictions import answers, gives_probabilities, predicted_classes
from aezoo.pipeline import Fitted
from aezoo.pipeline.calibration import Rejection

OUTPUTS = (
    "prediction",
    "scores",
    "probabilities",
    "anomaly_score",
    "anomaly_map",
    "code",
    "reconstruction",
    "rejected",
)


def outputs(
    fitted: Fitted, rejection: Rejection | None, restored: Callable[[Any], Any], x: Any, gaps: Any
) -> dict[str, Any]:
    """Those that the model has, for the `x` and `gaps` of a `Chunk`.

    A prediction is a position among the classes. `restored` gives prepared values their own units.
    """
    chain = fitted.chain
    given = answers(fitted, x, gaps, rejection, gives_probabilities(fitted))
    found = {
        "scores": given.scores,
        "probabilities": given.probabilities,
        "anomaly_score": given.anomaly_scores,
        "rejected": given.rejected,
    }
    if given.scores is not None:
        found["prediction"] = given.scores.argmax(axis=1)
    elif predicted_classes(fitted):
        found["prediction"] = np.zeros(len(x), np.int64)
    if chain.localises:
        found["anomaly_map"] = chain.anomaly_maps(x)
    if chain.encoders:
        found["code"] = chain.encode(x)
    if chain.decoder:
        found["reconstruction"] = restored(chain.reconstruct(x))
    return {name: found[name] for name in OUTPUTS if found.get(name) is not None}
