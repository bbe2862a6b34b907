"""Classes, anomaly scores, rejections and probabilities for new samples."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from aezoo.data import Samples
from aezoo.data.preparation import EMPTY_CELL, NEW_CATEGORY
from aezoo.errors import AezooError
from aezoo.model import priors
from aezoo.model.rows import Chunk
from aezoo.pipeline import Fitted
from aezoo.pipeline.calibration import USUAL_RATE, Rejection, rows_needed
from aezoo.pipeline.probabilities import class_probabilities
from aezoo.progress import log
from aezoo.protocols import NoveltyScorer, Probabilistic


class Answers(NamedTuple):
    """NumPy's or JAX's arrays. Each is None if the model lacks it, or if it was not asked for."""

    scores: Any
    anomaly_scores: Any
    rejected: Any
    probabilities: Any


@dataclass(frozen=True)
class Predictions:
    chunk: Chunk
    classes: tuple[str, ...]
    """Those that may be predicted: none, for a decoder that was not fitted on one class."""
    scores: np.ndarray | None
    """(samples, classes), from a classifier."""
    anomaly_scores: np.ndarray | None
    rejected: np.ndarray
    probabilities: np.ndarray | None
    mark_imputed: bool

    @property
    def best(self) -> np.ndarray:
        """(samples,) each one's class, as a position in `classes`."""
        return np.zeros(len(self.rejected), int) if self.scores is None else self.scores.argmax(1)

    def columns(self, id_column: str | None, labels: np.ndarray | None = None) -> dict[str, Any]:
        """The output by column. `labels` stands for `classes`, in another type than text."""
        labels = np.array(self.classes, object) if labels is None else labels
        found = {"prediction": labels[self.best]} if self.classes else {}
        found["rejected"] = self.rejected
        for prefix, values in (("score", self.scores), ("probability", self.probabilities)):
            if values is not None:
                found |= {f"{prefix}:{name}": values[:, i] for i, name in enumerate(self.classes)}
        if self.mark_imputed:
            found["imputed"] = self.chunk.incomplete
        if self.anomaly_scores is not None:
            found["anomaly_score"] = self.anomaly_scores
        return named_columns(self.chunk.samples, id_column, found)


def named_columns(
    samples: Samples, id_column: str | None, answers: dict[str, Any]
) -> dict[str, Any]:
    """`answers`, after each sample's name and id. An id named like an answer gets "id:" first."""
    columns: dict[str, Any] = {"sample": samples.names}
    if id_column is not None:
        taken = id_column in columns or id_column in answers
        columns[f"id:{id_column}" if taken else id_column] = samples.ids
    return columns | answers


class Predictor:
    """Checks at once that the model can do what is asked; then answers chunk by chunk."""

    def __init__(
        self,
        fitted: Fitted,
        false_reject_rate: float | None = None,
        probabilities: bool = False,
        mark_imputed: bool = False,
    ) -> None:
        self.fitted, self.probabilities, self.mark_imputed = fitted, probabilities, mark_imputed
        if probabilities or not fitted.chain.detects:
            priors.classifier_of(fitted)
        if probabilities and not gives_probabilities(fitted):
            raise _uncalibrated(fitted, "give probabilities")
        self.rejection = None
        if false_reject_rate is not None:
            self.rejection = rejection_of(fitted, false_reject_rate)

    def __call__(self, chunk: Chunk) -> Predictions:
        scores, strangeness, rejected, chances = answers(
            self.fitted, chunk.x, chunk.gaps, self.rejection, self.probabilities, chunk.finite
        )
        rejected = np.zeros(len(chunk.x), bool) if rejected is None else rejected
        classes = predicted_classes(self.fitted)
        return Predictions(
            chunk, classes, scores, strangeness, rejected, chances, self.mark_imputed
        )


def predicted_classes(fitted: Fitted) -> tuple[str, ...]:
    """Those that may be predicted: none, without a classifier, unless it was fitted on one."""
    return fitted.classes if fitted.chain.classifier or len(fitted.classes) == 1 else ()


def gives_probabilities(fitted: Fitted) -> bool:
    if not fitted.chain.classifier:
        return False
    return bool(fitted.calibration) or isinstance(priors.classifier_of(fitted).model, Probabilistic)


def answers(
    fitted: Fitted,
    x: Any,
    gaps: Any,
    rejection: Rejection | None,
    probabilities: bool,
    checked: Callable[[Any], Any] = lambda same: same,
) -> Answers:
    """For the `x` and `gaps` of a `Chunk`. JAX can trace this, if the chain is `traceable`.

    Scores pass through `checked` before anything is concluded from them.
    """
    reached = fitted.chain.through(fitted.chain.to_head, x)
    scores, strangeness = (
        None if each is None else checked(each)
        for each in _scores_and_strangeness(fitted, x, reached)
    )
    rejected = chances = None
    if rejection and strangeness is not None:
        rejected = rejections(rejection, strangeness, gaps)
    elif rejection and scores is not None:
        best = scores.argmax(axis=1)
        novelty = priors.classifier_of(fitted).apply("class_novelty", reached)
        rejected = rejections(rejection, novelty[np.arange(len(best)), best], gaps, best)
    if probabilities and scores is not None:
        own = partial(priors.classifier_of(fitted).apply, "class_probabilities", reached)
        chances = class_probabilities(fitted, scores, own)
    return Answers(scores, strangeness, rejected, chances)


def _scores_and_strangeness(fitted: Fitted, x: Any, reached: Any) -> tuple[Any, Any]:
    """`reached` is what the last stage reads. Each is None where the model has none."""
    chain = fitted.chain
    if chain.classifier and chain.detects and not fitted.balanced:
        stage = chain.stages[chain.classifier]
        if isinstance(stage.model, NoveltyScorer):
            scores, novelty = stage.scores_and_novelty(reached)
            return scores, novelty[:, 0]
    return (
        priors.own_scores(fitted, reached) if chain.classifier else None,
        chain.anomaly_scores(x, reached) if chain.detects else None,
    )


def rejection_of(fitted: Fitted, rate: float) -> Rejection:
    if not fitted.calibration:
        raise _uncalibrated(fitted, "reject samples")
    rejection = fitted.calibration.rejection(rate, len(fitted.classes))
    warn_of_rare_classes(fitted, rate)
    return rejection


def usual_rate(fitted: Fitted) -> float | None:
    """`USUAL_RATE`, if this is a model of one class that is calibrated well enough for it."""
    calibration = fitted.calibration
    enough = calibration and len(calibration.labels) >= rows_needed(USUAL_RATE)
    return USUAL_RATE if enough and len(fitted.classes) == 1 else None


def rejections(
    rule: Rejection, novelty: np.ndarray, gaps: np.ndarray | None, best: np.ndarray | int = 0
) -> np.ndarray:
    """(n,) whether a row is too unlike its `best` class, has a rare new category, or is blank."""
    rejected = ~(novelty <= novelty.__array_namespace__().asarray(rule.thresholds)[best])
    if gaps is None:
        return rejected
    has_new_category = (gaps[:, rule.closed_features] == NEW_CATEGORY).any(axis=1)
    return rejected | has_new_category | without_values(gaps)


def without_values(gaps: np.ndarray) -> np.ndarray:
    """(n,) whether a row is empty in every used column. Its score alone finds it normal."""
    return (gaps == EMPTY_CELL).all(axis=1)


def _uncalibrated(fitted: Fitted, ability: str) -> AezooError:
    chain = fitted.chain
    if chain.detector or (
        chain.classifier and isinstance(chain.stages[chain.classifier].model, NoveltyScorer)
    ):
        return AezooError(f"this model is not calibrated to {ability}. `aezoo fit` does that.")
    if not chain.classifier:
        return AezooError(
            f"this model is not calibrated to {ability}. `aezoo fit` does that where it knows the "
            "samples to be normal: give it one class, or name the normal one with --normal."
        )
    return AezooError(f"{fitted.combination} cannot {ability}. A residual classifier can.")


def warn_of_rare_classes(fitted: Fitted, rate: float) -> None:
    assert fitted.calibration
    rare = [fitted.classes[i] for i in fitted.calibration.too_rare(rate, len(fitted.classes))]
    if rare and len(fitted.classes) == 1:
        rows = len(fitted.calibration.labels)
        log.warning(
            "A threshold at %g%% takes %d held-out samples, and this model has %d. Its anomaly "
            "scores still rank samples, but it needs more of them to reject at such a rate.",
            *(100 * rate, rows_needed(rate), rows),
        )
    elif rare:
        log.warning(
            "The reject thresholds of %s%s cannot be calibrated at %g%%, which takes %d held-out "
            "rows of a class. They borrow the threshold of all classes together.",
            ", ".join(rare[:10]),
            f" and {len(rare) - 10} more" * (len(rare) > 10),
            *(100 * rate, rows_needed(rate)),
        )
