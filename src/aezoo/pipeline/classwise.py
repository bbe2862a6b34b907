"""What one independent model a class allows: cross-fitting, and changing the classes."""

import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from aezoo.pipeline.cache import recipe_digest
from aezoo.pipeline.calibration import Calibration
from aezoo.pipeline.chain import Chain, Stage
from aezoo.pipeline.context import FitContext, Fitter
from aezoo.progress import bar
from aezoo.protocols import Batch, Growable, NoveltyScorer, Recipe, Refitter, Trainable
from aezoo.registry import Combination
from aezoo.settings import needs_validation, uses_labels
from aezoo.training import apply
from aezoo.training.weights import Weights, weights_of

_WANTED_OF_A_CLASS, _WANTED_IN_ALL = 200, 2000
_MOST_COMPARED, _CLASSES_AT_ONCE = 4096, 16


def supervised(recipe: Recipe) -> bool:
    """Whether a model is fitted to the labels, as against using them only to pick a setting."""
    return bool(getattr(recipe, "supervised", uses_labels(recipe)))


def grows(recipe: Recipe) -> bool:
    return isinstance(recipe, Refitter) and issubclass(recipe.model, Growable)


def scores_novelty(combination: Combination) -> bool:
    classifier = combination.classifier
    return bool(classifier and issubclass(combination.recipes[classifier].model, NoveltyScorer))


def can_cross_fit(combination: Combination) -> bool:
    """Not if an earlier stage has been trained on the rows, which would then look too familiar."""
    *earlier, last = combination.recipes.values()
    trained = any(supervised(each) or issubclass(each.model, Trainable) for each in earlier)
    return grows(last) and not (trained or combination.fine_tune or combination.decoder)


def refit(stage: Stage, data: Batch, classes: tuple[str, ...], fitter: Fitter) -> Stage:
    """A stage of just `data`'s classes, sharing `stage`'s scaling and settings."""
    recipe: Any = stage.recipe
    spec = replace(stage.spec, classes=len(classes))

    def fit(ctx: FitContext) -> Weights:
        return weights_of(recipe.refit(stage.model, ctx.rows_for(recipe, data), ctx))

    inputs = ("refit", recipe_digest(recipe), asdict(spec), stage.weights)
    # Members that stop early need something to watch, and every row here is needed for fitting.
    watched = data if needs_validation(recipe) else None
    result = replace(fitter, classes=classes).cached("refit", inputs, spec, data, watched, fit)
    return Stage(recipe, spec, result.weights)


def with_model(chain: Chain, model: Any, classes: int) -> Chain:
    """`chain` with another fitted model, of this many classes, as its classifier."""
    name = str(chain.classifier)
    stage = chain.stages[name]
    changed = Stage(stage.recipe, replace(stage.spec, classes=classes), weights_of(model))
    return replace(chain, stages=chain.stages | {name: changed})


def held_out(chain: Chain, rows: Batch, counts: np.ndarray) -> Calibration:
    """Calibrate on samples that no stage has seen."""
    stage = chain.stages[str(chain.classifier)]
    x = chain.through(chain.to_classifier, rows.x)
    novelty = stage.apply("class_novelty", x)[np.arange(len(x)), rows.y]
    return Calibration.of(rows.y, stage.apply("class_scores", x), novelty, counts)


def cross_fitted(stage: Stage, data: Batch, fitter: Fitter, asked: Any) -> Calibration:
    """Calibrate on training rows, each scored by models refitted without it.

    `data` is what the stage is fitted on; `asked` is the same rows as they reach it in predicting.
    """
    counts = np.bincount(data.y, minlength=stage.spec.classes)
    rng = np.random.default_rng((fitter.seed, 2))
    fold_of = _folds(data.y, counts, rng)
    scored = np.flatnonzero(fold_of >= 0)
    labels, folds = data.y[scored], fold_of[scored]
    compared = _compared(labels, rng)
    x, novelty = asked[scored[compared]], np.zeros(len(scored), np.float32)
    scores = np.zeros((len(x), len(counts)), np.float32)
    if len(x) and (counts < 2).any():  # such a class is in no fold
        scores = stage.apply("class_scores", x)
    with bar("calibrating", len(np.unique(folds))) as advance:
        for fold in np.unique(folds):
            here = np.flatnonzero(folds == fold)
            present, own = np.unique(labels[here], return_inverse=True)
            rest = data.take(np.isin(data.y, present) & (fold_of != fold))
            rest = rest._replace(y=np.searchsorted(present, rest.y).astype(np.int32))
            without = refit(stage, rest, tuple(fitter.classes[i] for i in present), fitter)
            # A rival fitted on all its rows would have the edge. So a large class, which drops out
            # after the first folds, goes on being scored as it was last refitted.
            drops_out = not np.isin(present, labels[folds == fold + 1]).all()
            rows = np.flatnonzero(folds[compared] >= fold if drops_out else folds[compared] == fold)
            if len(rows):
                scores[np.ix_(rows, present)] = without.apply("class_scores", x[rows])
            novelty[here] = _own_novelty(without, asked[scored[here]], own)
            advance()
    return Calibration.of(labels, scores, novelty, counts, compared)


def _compared(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows to score under every class. They are few, or the time would go as classes²."""
    if len(labels) <= _MOST_COMPARED:
        return np.arange(len(labels))
    classes = np.unique(labels)
    each = _MOST_COMPARED // len(classes)
    chosen = (rng.permutation(np.flatnonzero(labels == label))[:each] for label in classes)
    return np.sort(np.concatenate(list(chosen)))


def _own_novelty(stage: Stage, x: Any, labels: np.ndarray) -> np.ndarray:
    """(n,) under each row's own class, without scoring every row under every class."""
    novelty, classes = np.zeros(len(labels), np.float32), np.arange(stage.spec.classes)
    for block in np.array_split(classes, math.ceil(len(classes) / _CLASSES_AT_ONCE)):
        rows = np.flatnonzero(np.isin(labels, block))
        found = apply(stage.model.select(block.tolist()).class_novelty, x[rows])
        novelty[rows] = found[np.arange(len(rows)), labels[rows] - block[0]]
    return novelty


def _folds(labels: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's fold, or -1 once its class has enough rows scored."""
    wanted = max(_WANTED_OF_A_CLASS, _WANTED_IN_ALL // int(np.count_nonzero(counts)))
    fold_of = np.full(len(labels), -1)
    for label in np.flatnonzero(counts > 1):
        rows = rng.permutation(np.flatnonzero(labels == label))
        # Small classes can least spare rows, and are the cheapest to refit.
        folds = np.arange(len(rows)) % (10 if len(rows) < 200 else 5)
        used = folds < math.ceil(wanted / np.count_nonzero(folds == 0))
        used &= np.cumsum(used) <= _WANTED_IN_ALL
        fold_of[rows[used]] = folds[used]
    return fold_of
