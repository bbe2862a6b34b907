"""A fitted combination's answers for new samples: classes, scores, rejections and probabilities.

`prepared` turns chunks of samples into rows, and a `Predictor` answers each. `answers` and what it
calls take NumPy's or JAX's arrays, because an export is this same code, traced.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from aezoo.data import Samples, limits
from aezoo.data.preparation import EMPTY_CELL, NEW_CATEGORY
from aezoo.data.rows import Rows
from aezoo.errors import AezooError
from aezoo.pipeline.calibration import USUAL_RATE, Rejection, rows_needed
from aezoo.pipeline.chain import Chain, Stage
from aezoo.pipeline.faults import UNKNOWN
from aezoo.pipeline.fitting import Fitted
from aezoo.progress import bar, log
from aezoo.protocols import NoveltyScorer, PriorWeighted, Probabilistic
from aezoo.series import Windows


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


def with_equal_priors(fitted: Fitted) -> Fitted:
    """The same model, answering as if all classes were equally common."""
    stage = classifier_of(fitted)
    if fitted.balanced:
        return fitted
    if not isinstance(stage.model, PriorWeighted | Probabilistic):
        log.warning("%s has no class priors, so --balanced changes nothing.", fitted.combination)
    held_out, log_priors = fitted.held_out, _log_priors(fitted)
    if held_out:
        held_out = replace(held_out, scores=held_out.scores - log_priors)
    return replace(fitted, balanced=True, held_out=held_out)


def classifier_of(fitted: Fitted) -> Stage:
    if not fitted.chain.classifier:
        commands = "`aezoo reconstruct` or `aezoo embed`"
        way_out = "It only gives anomaly scores" if fitted.chain.detector else f"Try {commands}"
        raise AezooError(f"{fitted.combination} has no classifier. {way_out}.")
    return fitted.chain.stages[fitted.chain.classifier]


def class_scores(fitted: Fitted, x: np.ndarray) -> np.ndarray:
    """(n, classes) scores of prepared samples, under the priors that `fitted` asks for."""
    return own_scores(fitted, fitted.chain.through(fitted.chain.to_head, x))


def own_scores(fitted: Fitted, x: np.ndarray) -> np.ndarray:
    """`class_scores` of the classifier's own input."""
    stage = classifier_of(fitted)
    if not fitted.balanced:
        return stage.apply("class_scores", x)
    if isinstance(stage.model, Probabilistic) and not _scores_are_logits(fitted):
        chances = normalised(stage.apply("class_probabilities", x))
        scores = chances.__array_namespace__().log(chances)
    else:
        scores = stage.apply("class_scores", x)
    return (scores - _log_priors(fitted)[None]).astype(np.float32)


def _scores_are_logits(fitted: Fitted) -> bool:
    """Other scores may be logits of one class against the rest, which priors do not just shift."""
    return bool(fitted.calibration) or isinstance(classifier_of(fitted).model, PriorWeighted)


def _log_priors(fitted: Fitted) -> np.ndarray:
    """(classes,) what the classes' sizes add to the scores."""
    model = classifier_of(fitted).model
    if isinstance(model, PriorWeighted):
        with jax.ensure_compile_time_eval():  # they are constants, also while an export is traced
            return np.asarray(model.class_log_priors())
    if not isinstance(model, Probabilistic):
        return np.zeros(len(fitted.classes), np.float32)
    if not fitted.class_counts:
        raise AezooError(
            "--balanced needs the size of each class, which this model file from aezoo 0.1.0 "
            "does not hold. Fit the model again."
        )
    return temperature(fitted) * np.log(np.array(fitted.class_counts) / sum(fitted.class_counts))


class Answers(NamedTuple):
    """NumPy's or JAX's arrays. Each is None if the model lacks it, or if it was not asked for."""

    scores: Any
    anomaly_scores: Any
    rejected: Any
    probabilities: Any
    best: Any
    """Each row's prediction, as a position in `predicted_classes`."""


@dataclass(frozen=True)
class Predictions:
    chunk: Rows
    classes: tuple[str, ...]
    """Those that may be predicted: none, for a decoder that was not fitted on one class."""
    scores: np.ndarray | None
    """(samples, classes), from a classifier."""
    anomaly_scores: np.ndarray | None
    rejected: np.ndarray
    probabilities: np.ndarray | None
    best: np.ndarray
    """(samples,) each one's class, as a position in `classes`."""
    mark_imputed: bool

    def columns(self, id_column: str | None, labels: np.ndarray | None = None) -> dict[str, Any]:
        """The output by column. `labels` stands for `classes`, in another type than text."""
        labels = np.array(self.classes, object) if labels is None else labels
        found = {"prediction": labels[self.best]} if self.classes else {}
        found["rejected"] = self.rejected
        for prefix, values in (("score", self.scores), ("probability", self.probabilities)):
            if values is not None:
                found |= {f"{prefix}:{self.classes[i]}": each for i, each in enumerate(values.T)}
        if self.mark_imputed:
            found["imputed"] = self.chunk.incomplete
        if self.anomaly_scores is not None:
            found["anomaly_score"] = self.anomaly_scores
        return named_columns(self.chunk.samples, id_column, found)


def named_columns(
    samples: Samples, id_column: str | None, answers: dict[str, Any]
) -> dict[str, Any]:
    """`answers`, after each sample's name, id and time. A name that is taken gets "id:" first."""
    columns: dict[str, Any] = {"sample": samples.names}
    ids = {} if id_column is None else {id_column: samples.ids}
    for name, values in (ids | samples.carried_columns()).items():
        columns[f"id:{name}" if name == "sample" or name in answers else name] = values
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
            classifier_of(fitted)
        if probabilities and not gives_probabilities(fitted):
            raise _uncalibrated(fitted, "give probabilities")
        self.rejection = None
        if false_reject_rate is not None:
            self.rejection = rejection_of(fitted, false_reject_rate)

    def __call__(self, chunk: Rows) -> Predictions:
        scores, strangeness, rejected, chances, best = answers(
            self.fitted, chunk.x, chunk.gaps, self.rejection, self.probabilities, chunk.finite
        )
        rejected = np.zeros(len(chunk.x), bool) if rejected is None else rejected
        if isinstance(chunk.x, Windows):  # a window that had to be padded looks stuck
            rejected &= chunk.x.whole
        classes = predicted_classes(self.fitted)
        return Predictions(
            chunk, classes, scores, strangeness, rejected, chances, best, self.mark_imputed
        )


def predicted_classes(fitted: Fitted) -> tuple[str, ...]:
    """Those that may be predicted: none, without a classifier, unless it was fitted on one.

    With confirmed faults, they are the normal class, each kind of fault, and "unknown".
    """
    if fitted.chain.faults:
        return (*fitted.labels, UNKNOWN)
    return fitted.classes if fitted.chain.classifier or len(fitted.classes) == 1 else ()


def gives_probabilities(fitted: Fitted) -> bool:
    if not fitted.chain.classifier:
        return False
    return bool(fitted.calibration) or isinstance(classifier_of(fitted).model, Probabilistic)


def answers(
    fitted: Fitted,
    x: Any,
    gaps: Any,
    rejection: Rejection | None,
    probabilities: bool,
    checked: Callable[[Any], Any] = lambda same: same,
) -> Answers:
    """For the `x` and `gaps` of a `Rows`. JAX can trace this, if the chain is `traceable`.

    Scores pass through `checked` before anything is concluded from them.
    """
    reached = fitted.chain.through(fitted.chain.to_head, x)
    scores, strangeness, kinds = _scores_and_strangeness(fitted, x, reached)
    scores, strangeness = (
        None if each is None else checked(each) for each in (scores, strangeness)
    )
    best = np.zeros(len(x), np.int64) if scores is None else scores.argmax(axis=1)
    rejected = chances = None
    if rejection and strangeness is not None:
        rejected = rejections(rejection, strangeness, gaps)
        best = best if kinds is None else rejected * (1 + kinds)
    elif rejection and scores is not None:
        novelty = classifier_of(fitted).apply("class_novelty", reached)
        rejected = rejections(rejection, novelty[np.arange(len(best)), best], gaps, best)
    if probabilities and scores is not None:
        own = partial(classifier_of(fitted).apply, "class_probabilities", reached)
        chances = class_probabilities(fitted, scores, own)
    return Answers(scores, strangeness, rejected, chances, best)


def _scores_and_strangeness(fitted: Fitted, x: Any, reached: Any) -> tuple[Any, Any, Any]:
    """And kinds of fault. Each is None if the model has none. The last stage reads `reached`."""
    chain = fitted.chain
    if chain.classifier and chain.detects:
        stage = chain.stages[chain.classifier]
        if isinstance(stage.model, NoveltyScorer):
            scores, novelty = stage.scores_and_novelty(reached)
            scores = own_scores(fitted, reached) if fitted.balanced else scores
            return scores, *chain.judged(reached, novelty[:, 0])
    return (
        own_scores(fitted, reached) if chain.classifier else None,
        chain.anomaly_scores(x, reached) if chain.detects else None,
        None,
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
    if fitted.changed:
        return AezooError(
            f"this model is not calibrated to {ability}, since its weights were changed after the "
            "fit. Set a threshold on its scores for held-out samples, or fit it again."
        )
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


_NAMED = 10


def in_chunks(fitted: Fitted, samples: Samples) -> Iterator[Rows]:
    """Samples that are at hand, prepared a bounded number at a time."""
    parts = [samples] if samples.reach else map(samples.take, _runs(fitted, len(samples)))
    return prepared(fitted, parts, name_gaps=False)


def in_runs(fitted: Fitted, rows: Rows) -> Iterator[Rows]:
    """A series is prepared whole, and its windows are then cut a bounded number at a time."""
    is_lazy = isinstance(rows.x, Windows) and not fitted.chain.series_detector
    return map(rows.take, _runs(fitted, len(rows))) if is_lazy else iter([rows])


def _runs(fitted: Fitted, count: int) -> list[np.ndarray]:
    step = limits.chunk_rows(count, math.prod(fitted.preparation.shape))
    return np.split(np.arange(count), range(step, count, step))


def prepared(fitted: Fitted, parts: Iterable[Samples], *, name_gaps: bool = True) -> Iterator[Rows]:
    """Prepare each part. At the end, with `name_gaps`, say which rows had gaps."""
    named: list[str] = []
    count = total = 0
    with bar("samples", None) as advance:
        for samples in filter(len, parts):
            filled, gaps = fitted.preparation.transform_with_gaps(samples)
            chunk = Rows(fitted.chain.model_input(filled, gaps), filled, gaps=gaps, source=samples)
            count, total = count + int(chunk.incomplete.sum()), total + len(samples)
            if len(named) < _NAMED and chunk.incomplete.any():
                named += samples.take(chunk.incomplete).names[: _NAMED - len(named)]
            for rows in in_runs(fitted, chunk):
                yield rows
                advance(len(rows))
    if not total:
        raise AezooError("the data has no samples.")
    if count and name_gaps:
        log.warning(
            "%s in %s: %s%s.",
            *(
                _treatment_of_gaps(fitted.chain),
                "row" if count == 1 else f"{count:,} rows",
                ", ".join(named),
                ", ..." * (count > _NAMED),
            ),
        )


def _treatment_of_gaps(chain: Chain) -> str:
    if not chain.marginalises:
        return "Empty cells or unseen categories were imputed"
    if math.isnan(chain.new_category):
        return "Empty cells or unseen categories were read as unknown, not imputed,"
    return "Empty cells were read as unknown, and unseen categories as strange,"
