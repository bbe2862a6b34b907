"""Runs of format 1, as today's. They stored the arrays behind each metric, and no influences."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from aezoo.metrics import Score, classification, embedding, reconstruction
from aezoo.metrics.score import NON_NEGATIVE, RATE

_RANKED_BY = {
    "classify": ["accuracy"],
    "reconstruct": ["reconstruction_mse"],
    "embed": ["knn_accuracy", "trustworthiness"],
}
_LIMITS = {
    "reconstruction_mse": NON_NEGATIVE,
    "reconstruction_bce": NON_NEGATIVE,
    "trustworthiness": RATE,
}
_DERIVED: dict[str, tuple[Callable[..., Score | None], list[str]]] = {
    "balanced_accuracy": (classification.balanced_accuracy, ["labels", "predictions"]),
    "macro_f1": (classification.macro_f1, ["labels", "predictions"]),
    "binary_accuracy": (classification.binary_accuracy, ["labels", "row:binary_accuracy"]),
    "one_class_auroc": (classification.macro_auroc, ["labels", "class_scores"]),
    "open_set_auroc": (classification.auroc, ["novel", "novelty"]),
    "psnr": (reconstruction.psnr, ["row:reconstruction_mse"]),
    "uniformity": (embedding.uniformity, ["cells"]),
    "cluster_ari": (embedding.adjusted_rand_index, ["labels", "clusters"]),
}


def record_fields(fields: dict[str, Any]) -> dict[str, Any]:
    # Only a code two wide had a uniformity. No other width was recorded.
    width = 2 if "uniformity" in fields.get("metrics", ()) else None
    return fields | {"ranked_by": _RANKED_BY, "code_width": width}


def score_arrays(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays that `Score.stored` reads."""
    means = [name.removeprefix("row:") for name in arrays if name.startswith("row:")]
    scores = {name: Score.mean(arrays[f"row:{name}"], limits=_LIMITS.get(name)) for name in means}
    for name, (derive, needs) in _DERIVED.items():
        if set(needs) <= set(arrays) and (score := derive(*(arrays[each] for each in needs))):
            scores[name] = score
    return {k: v for name, score in scores.items() for k, v in score.arrays(name).items()}
