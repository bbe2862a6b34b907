"""Classes, rejections and probabilities for new samples."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from aezoo.data.preparation import NEW_CATEGORY
from aezoo.errors import AezooError
from aezoo.model import priors
from aezoo.model.rows import Chunk
from aezoo.pipeline import Fitted
from aezoo.pipeline.calibration import Rejection, rows_needed
from aezoo.pipeline.probabilities import class_probabilities
from aezoo.progress import log
from aezoo.protocols import NoveltyScorer, Probabilistic

_LISTED_CLASSES = 12


@dataclass(frozen=True)
class Predictions:
    chunk: Chunk
    classes: tuple[str, ...]
    scores: np.ndarray
    rejected: np.ndarray
    probabilities: np.ndarray | None
    mark_imputed: bool

    @property
    def best(self) -> np.ndarray:
        """(samples,) each one's class, as a position in `classes`."""
        return self.scores.argmax(axis=1)

    @property
    def labels(self) -> np.ndarray:
        return np.array(self.classes, object)[self.best]

    def columns(self, id_column: str | None = None) -> dict[str, Any]:
        """The output by column. An id column named like one of the others gets "id:" in front."""
        samples, answers = self.chunk.samples, self._answers()
        columns: dict[str, Any] = {"sample": samples.names}
        if id_column is not None:
            taken = id_column in columns or id_column in answers
            columns[f"id:{id_column}" if taken else id_column] = samples.ids
        return columns | answers

    def _answers(self) -> dict[str, Any]:
        columns = {"prediction": self.labels, "rejected": self.rejected}
        for prefix, values in (("score", self.scores), ("probability", self.probabilities)):
            if values is not None:
                columns |= {f"{prefix}:{name}": values[:, i] for i, name in enumerate(self.classes)}
        return columns | ({"imputed": self.chunk.incomplete} if self.mark_imputed else {})


class Predictor:
    """Checks at once that the model can do what is asked; then answers chunk by chunk."""

    def __init__(
        self,
        fitted: Fitted,
        false_reject_rate: float | None = None,
        probabilities: bool = False,
        mark_imputed: bool = False,
    ) -> None:
        self.fitted, self.stage = fitted, priors.classifier_of(fitted)
        self.probabilities, self.mark_imputed = probabilities, mark_imputed
        self.rejection = None if false_reject_rate is None else self._rejection(false_reject_rate)
        if probabilities and not (
            fitted.calibration or isinstance(self.stage.model, Probabilistic)
        ):
            raise self._uncalibrated("give probabilities")

    def _uncalibrated(self, ability: str) -> AezooError:
        if isinstance(self.stage.model, NoveltyScorer):
            return AezooError(f"this model is not calibrated to {ability}. `aezoo fit` does that.")
        return AezooError(f"{self.fitted.combination} cannot {ability}. A residual classifier can.")

    def _rejection(self, rate: float) -> Rejection:
        if not self.fitted.calibration:
            raise self._uncalibrated("reject samples")
        rejection = self.fitted.calibration.rejection(rate, len(self.fitted.classes))
        warn_of_rare_classes(self.fitted, rate)
        return rejection

    def __call__(self, chunk: Chunk) -> Predictions:
        chain = self.fitted.chain
        x = chain.through(chain.to_head, chunk.x)
        scores = chunk.finite(priors.own_scores(self.fitted, x))
        rejected = np.zeros(len(x), bool)
        if self.rejection:
            best = scores.argmax(axis=1)
            novelty = self.stage.apply("class_novelty", x)[np.arange(len(x)), best]
            rejected = ~(novelty <= self.rejection.thresholds[best])
            if chunk.gaps is not None:
                closed = chunk.gaps[:, self.rejection.closed_features]
                rejected |= (closed == NEW_CATEGORY).any(axis=1)
        own = partial(self.stage.apply, "class_probabilities", x)
        chances = class_probabilities(self.fitted, scores, own) if self.probabilities else None
        return Predictions(chunk, self.fitted.classes, scores, rejected, chances, self.mark_imputed)


def warn_of_rare_classes(fitted: Fitted, rate: float) -> None:
    assert fitted.calibration
    if rare := [fitted.classes[i] for i in fitted.calibration.too_rare(rate, len(fitted.classes))]:
        log.warning(
            "The reject thresholds of %s%s cannot be calibrated at %g%%, which takes %d held-out "
            "rows of a class. They borrow the threshold of all classes together.",
            ", ".join(rare[:10]),
            f" and {len(rare) - 10} more" * (len(rare) > 10),
            *(100 * rate, rows_needed(rate)),
        )


@dataclass
class Tally:
    """How the predictions compare with whatever labels came with the samples."""

    classes: tuple[str, ...]
    samples: int = 0
    rejected: int = 0
    labelled: Counter[str] = field(default_factory=Counter)
    """The samples that have each label."""
    right: Counter[str] = field(default_factory=Counter)

    def count(self, predictions: Predictions) -> Predictions:
        self.samples += len(predictions.scores)
        self.rejected += int(predictions.rejected.sum())
        if (labels := predictions.chunk.samples.labels) is not None:
            self.labelled.update(labels[labels != ""].tolist())
            self.right.update(labels[labels == predictions.labels].tolist())
        return predictions

    def report(self, rejecting: bool) -> None:
        if total := self.labelled.total():
            right, majority = self.right.total(), max(self.labelled.values())
            log.info("accuracy %.4f (%d of %d labelled samples)", right / total, right, total)
            log.info("  the commonest label alone would score %.4f", majority / total)
            self._report_recalls()
            log.info("  `aezoo evaluate` gives more metrics, with intervals.")
        if strange := total - sum(self.labelled[name] for name in self.classes):
            log.warning("%d samples have a label that is none of the model's.", strange)
        if rejecting:
            log.info("rejected %d of %d samples", self.rejected, self.samples)

    def _report_recalls(self) -> None:
        present = (name for name in self.classes if self.labelled[name])
        recalls = {name: self.right[name] / self.labelled[name] for name in present}
        lowest = sorted(recalls, key=recalls.__getitem__)[:_LISTED_CLASSES]
        listed = ", ".join(
            f"{name} {recall:.4f}" for name, recall in recalls.items() if name in lowest
        )
        if listed:
            log.info("  %srecall: %s", "lowest " * (len(lowest) < len(recalls)), listed)
