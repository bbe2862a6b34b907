"""Equal class priors in place of the training rows', and the scores that follow from them."""

from dataclasses import replace

import jax
import numpy as np

from aezoo.errors import AezooError
from aezoo.pipeline import Fitted, Stage
from aezoo.pipeline.probabilities import normalised, temperature
from aezoo.progress import log
from aezoo.protocols import PriorWeighted, Probabilistic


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
