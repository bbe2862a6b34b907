"""A stage's Flax module, out of a fitted model and back into one."""

from dataclasses import replace
from typing import Any

import numpy as np
from flax import nnx

from aezoo.data.samples import listed
from aezoo.errors import AezooError, explain, suggestion
from aezoo.modelfile.consistency import check_consistency
from aezoo.pipeline import Chain, Fitted, Stage
from aezoo.pipeline.stage import unsaved_change
from aezoo.progress import log
from aezoo.settings import is_outside
from aezoo.training.inference import apply
from aezoo.training.weights import Weights, weights_of

_PROBE_ROWS = 4
_ONLY_ARRAYS = (
    "A model holds only a module's arrays, and its recipe builds the rest. To change more, set "
    "the recipe's settings, or write a recipe."
)


def module_of(fitted: Fitted, name: str | None) -> Any:
    stage = fitted.chain.stages[_stage_name(fitted, name)]
    return stage.blueprint.restore(stage.weights)


def with_module(fitted: Fitted, module: Any, name: str | None) -> Fitted:
    """`fitted` with the arrays of `module`, and without what it derived from the old ones."""
    name, chain = _stage_name(fitted, name), fitted.chain
    old = chain.stages[name]
    if type(module) is not type(old.model):
        raise AezooError(
            f'the module of "{name}" is of the class {type(old.model).__name__}, not '
            f"{type(module).__name__}. Start from `Model.module`."
        )
    module = nnx.clone(module)
    module.eval()
    new = Stage(old.recipe, old.spec, weights_of(module))
    if different := sorted(new.weights.keys() ^ old.weights.keys()):
        raise AezooError(f'"{name}" and this module differ in {different[0]}. {_ONLY_ARRAYS}')
    if lost := unsaved_change(module, new.model):
        raise AezooError(f"{lost} was changed, which would be lost. {_ONLY_ARRAYS}")
    changed = replace(
        fitted,
        chain=replace(chain, stages=chain.stages | {name: new}, codes=None, faults=None),
        calibration=None,
        held_out=None,
        code_mixtures={} if fitted.code_mixtures == {} else None,
        changed=tuple(dict.fromkeys([*fitted.changed, name])),
    )
    _check_answers(changed, name, module)
    if _are_equal(new.weights, old.weights):
        return fitted
    _say_what_no_longer_holds(fitted, name)
    return changed


def warn_of_edits_in_place(fitted: Fitted) -> None:
    """A stage's `model` is made from its `weights`, and only those are saved."""
    for name, stage in fitted.chain.stages.items():
        if "model" in vars(stage) and not is_outside(stage.recipe):
            saved = weights_of(stage.blueprint.restore(stage.weights))
            if not _are_equal(weights_of(stage.model), saved):
                log.warning(
                    'The arrays of "%s" were changed in place, and the file will not have those '
                    "changes. Use `Model.module` and `Model.with_module`.",
                    name,
                )


def _stage_name(fitted: Fitted, name: str | None) -> str:
    stages = fitted.chain.stages
    if name is None:
        if len(stages) > 1:
            raise AezooError(f"{fitted.combination} has the stages {listed([*stages])}. Name one.")
        [name] = stages
    if name not in stages:
        raise AezooError(f'the model has no stage "{name}". {suggestion(str(name), stages)}')
    if is_outside(stages[name].recipe):
        raise AezooError(f'"{name}" is a model of another library, and has no Flax module.')
    return name


def _are_equal(a: Weights, b: Weights) -> bool:
    return a.keys() == b.keys() and all(
        a[name].shape == b[name].shape and a[name].tobytes() == b[name].tobytes() for name in a
    )


def _check_answers(fitted: Fitted, name: str, module: Any) -> None:
    """The stage must answer as `module` does, which shows a change such as another activation."""
    stage = fitted.chain.stages[name]
    x = np.random.default_rng(0).random((_PROBE_ROWS, *stage.spec.input_shape), np.float32)
    answers: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    try:
        if not fitted.chain.unsaved:
            check_consistency(fitted)
        for method in _methods(fitted.chain, name):
            rows = answers["encode"][1] if method == "decode" and answers else x
            answers[method] = apply(getattr(module, method), rows), stage.apply(method, rows)
    except Exception as error:  # a module's code may raise anything on arrays of other shapes
        cause = explain(error.__cause__ or error).rstrip(".")
        raise AezooError(f'this module does not fit the place of "{name}": {cause}.') from error
    for method, (given, kept) in answers.items():
        if not np.isfinite(given).all():
            raise AezooError(f"this module's `{method}` is not finite. Its training has diverged.")
        if given.shape != kept.shape or np.abs(given - kept).max() > 1e-3 * np.abs(given).max():
            raise AezooError(f"this module's `{method}` would not be kept. {_ONLY_ARRAYS}")


def _methods(chain: Chain, name: str) -> list[str]:
    """Those that the chain calls on this stage."""
    roles = {
        "encode": chain.encoders,
        "decode": [chain.decoder],
        "class_scores": [chain.classifier],
        "anomaly_scores": [] if chain.series_detector else [chain.detector],
    }
    return [method for method, names in roles.items() if name in names]


def _say_what_no_longer_holds(fitted: Fitted, name: str) -> None:
    dropped = {
        "its thresholds for rejecting samples": fitted.calibration,
        "the calibration of its probabilities": fitted.calibration and len(fitted.classes) > 1,
        "its confirmed faults": fitted.chain.faults,
        "the mixture of codes that it drew new samples from": fitted.code_mixtures,
    }
    if parts := [part for part, present in dropped.items() if present]:
        lost = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
        log.warning('"%s" has new weights, so the model drops %s.', name, lost)
    names = list(fitted.chain.stages)
    if name in fitted.chain.encoders and (later := names[names.index(name) + 1 :]):
        log.warning('What follows "%s" was fitted to its old codes: %s.', name, listed(later))
