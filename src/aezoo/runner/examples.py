"""The few samples that a run keeps, so that the report can draw them without the model."""

import numpy as np

from aezoo.pipeline import Chain, Stage
from aezoo.protocols import ClassReconstructor
from aezoo.registry import Outputs

_EXAMPLES, _BY_CLASS = 24, 10
_VALUES = 2**23
"""The most values that reconstructions by class may take at once."""


def examples(chain: Chain, x: np.ndarray, outputs: Outputs) -> dict[str, np.ndarray]:
    """`x` is the test rows as the model saw them. See `aezoo.records.record` for the names."""
    rows = _taking_turns(outputs.labels, len(x))[:_EXAMPLES]
    kept = {"example_rows": rows, "example_clean": outputs.clean[rows], "example_input": x[rows]}
    if outputs.reconstructions is not None:
        kept["example_reconstructed"] = outputs.reconstructions[rows]
    if outputs.class_scores is None:
        return kept
    if outputs.labels is not None:
        worst = _worst_mistakes(outputs.class_scores, outputs.labels)
        kept |= {"mistake_rows": worst, "mistake_input": x[worst]}
    stage = chain.stages[str(chain.classifier)]
    if isinstance(stage.model, ClassReconstructor):
        own = chain.through(chain.to_classifier, x)
        fitting = max(1, _VALUES // (outputs.class_scores.shape[1] * own[0].size))
        step = 1 << (fitting.bit_length() - 1)
        parts = (own[start : start + step] for start in range(0, len(own), step))
        kept["class_residuals"] = np.concatenate([_residuals(stage, part) for part in parts])
        if chain.decoder or not chain.to_classifier:
            shown = own[rows[: min(_BY_CLASS, step)]]
            kept["example_by_class"] = stage.apply("reconstruct_by_class", shown)
    return kept


def _taking_turns(labels: np.ndarray | None, count: int) -> np.ndarray:
    """Each class's first row, then each class's second, and so on."""
    if labels is None:
        return np.arange(count)
    order = np.argsort(labels, kind="stable")
    turn = np.arange(count) - np.searchsorted(labels[order], labels[order])
    return order[np.argsort(turn, kind="stable")]


def _worst_mistakes(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    wrong = np.flatnonzero((scores.argmax(axis=1) != labels) & (labels < scores.shape[1]))
    margins = scores[wrong].max(axis=1) - scores[wrong, labels[wrong]]
    return wrong[np.argsort(-margins, kind="stable")[:_EXAMPLES]]


def _residuals(stage: Stage, x: np.ndarray) -> np.ndarray:
    drawn = stage.apply("reconstruct_by_class", x)
    x = x.reshape(len(x), 1, -1)
    distances = np.linalg.norm(drawn.reshape(*drawn.shape[:2], -1) - x, axis=2)
    return distances / np.maximum(np.linalg.norm(x, axis=2), 1e-12)
