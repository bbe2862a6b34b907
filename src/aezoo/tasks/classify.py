"""The task "classify": naming each test row's class."""

import numpy as np
from scipy.special import softmax

from aezoo.errors import Unsuitable
from aezoo.metrics import Score, classification
from aezoo.pipeline import Chain, Stage
from aezoo.pipeline.classwise import grows, supervised
from aezoo.protocols import ClassReconstructor
from aezoo.tasks.experiment import EXAMPLES, Arrays, Experiment, Outputs
from aezoo.tasks.thumbnails import thumbnails

_BY_CLASS = 10
_VALUES = 2**23
"""The most values that reconstructions by class may take at once."""
_ONE_CLASS = "it needs two of the model's classes"


class Classify:
    """Name each test row's class."""

    ranked_by = ("accuracy",)
    featured = ("open_set_auroc",)

    def per_row(self, outputs: Outputs) -> Arrays:
        chain, labels = outputs.experiment.chain, outputs.labels
        if not chain.classifier:
            raise Unsuitable("it has no classifier")
        if len(outputs.experiment.fitted.classes) == 1:
            raise Unsuitable("a model of one class always names it, so it has no accuracy")
        if labels is None:
            raise Unsuitable("the data has no labels")
        rows = {"labels": labels, "class_scores": outputs.class_scores}
        if outputs.probabilities is not None:
            rows["probabilities"] = outputs.probabilities
        if (own := outputs.own_probabilities) is not None:
            chances = rows["probabilities"] if outputs.experiment.score_classes else own
            rows["outputs_right"] = classification.outputs_right(labels, chances)
        if outputs.experiment.novel:
            rows["novelty"] = chain.novelty(outputs.held_noisy, outputs.classifier_input)
        return rows

    def scores(self, experiment: Experiment, rows: Arrays) -> dict[str, Score | str]:
        labels, scores = rows["labels"], rows["class_scores"]
        predictions, probabilities = scores.argmax(axis=1), rows.get("probabilities")
        found: dict[str, Score | str] = {
            "accuracy": classification.accuracy(labels, predictions),
            "balanced_accuracy": classification.balanced_accuracy(labels, predictions),
            "macro_f1": classification.macro_f1(labels, predictions),
            "log_loss": "it has no probabilities",
            "binary_accuracy": "its model has no class_probabilities",
            "one_class_auroc": "its classes' models are not independent",
        }
        if probabilities is None:
            probabilities = softmax(scores.astype(float), axis=1)
        else:
            found["log_loss"] = classification.log_loss(labels, probabilities)
        found["roc_auc"] = classification.roc_auc(labels, probabilities) or _ONE_CLASS
        if "outputs_right" in rows:
            found["binary_accuracy"] = classification.binary_accuracy(labels, rows["outputs_right"])
        if _has_independent_classes(experiment.chain):
            found["one_class_auroc"] = classification.macro_auroc(labels, scores) or _ONE_CLASS
        if experiment.novel:
            novel = experiment.chain.novelty(experiment.chain.model_input(*experiment.novel))
            novelty = np.concatenate([rows["novelty"], novel])
            is_novel = np.arange(len(novelty)) >= len(labels)
            found["open_set_auroc"] = classification.auroc(is_novel, novelty)
        return found

    def figures(self, outputs: Outputs, rows: Arrays) -> Arrays:
        chain, scores = outputs.experiment.chain, rows["class_scores"]
        worst = _worst_mistakes(scores, rows["labels"])
        kept = {"predictions": scores.argmax(axis=1).astype(np.int32), "mistake_rows": worst}
        preparation = outputs.experiment.fitted.preparation
        kept |= thumbnails(preparation, mistake_input=outputs.take(worst).noisy)
        stage = chain.stages[str(chain.classifier)]
        if isinstance(stage.model, ClassReconstructor):
            own = outputs.classifier_input if chain.to_head else outputs.noisy
            fitting = max(1, _VALUES // (scores.shape[1] * own[0].size))
            step = 1 << (fitting.bit_length() - 1)
            parts = (own[start : start + step] for start in range(0, len(own), step))
            kept["class_residuals"] = np.concatenate([_residuals(stage, part) for part in parts])
            if chain.decoder or not chain.to_head:
                shown = own[outputs.example_rows[: min(_BY_CLASS, step)]]
                drawn = stage.apply("reconstruct_by_class", shown)
                kept |= thumbnails(preparation, example_by_class=drawn)
        return kept


def _has_independent_classes(chain: Chain) -> bool:
    """Whether each class's score is the work of a model that never saw the other classes."""
    *earlier, last = (stage.recipe for stage in chain.stages.values())
    return grows(last) and not any(map(supervised, earlier))


def _worst_mistakes(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    wrong = np.flatnonzero((scores.argmax(axis=1) != labels) & (labels < scores.shape[1]))
    margins = scores[wrong].max(axis=1) - scores[wrong, labels[wrong]]
    return wrong[np.argsort(-margins, kind="stable")[:EXAMPLES]]


def _residuals(stage: Stage, x: np.ndarray) -> np.ndarray:
    drawn = stage.apply("reconstruct_by_class", x)
    x = x.reshape(len(x), 1, -1)
    distances = np.linalg.norm(drawn.reshape(*drawn.shape[:2], -1) - x, axis=2)
    return distances / np.maximum(np.linalg.norm(x, axis=2), 1e-12)
