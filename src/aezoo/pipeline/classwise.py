"""Which recipes fit one independent model a class, and refitting some of those classes."""

import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from aezoo.data.rows import Rows
from aezoo.pipeline.cache import recipe_digest
from aezoo.pipeline.chain import Chain
from aezoo.pipeline.fitter import FitContext, Fitter
from aezoo.pipeline.stage import Stage
from aezoo.protocols import Batch, Growable, Mergeable, NoveltyScorer
from aezoo.recipes import Recipe, RecipeOptions, Refitter
from aezoo.registry import Combination
from aezoo.settings import has_loss, is_outside, needs_validation, uses_labels
from aezoo.training.weights import Weights, weights_of

_CLASSES_AT_ONCE = 16


def supervised(recipe: Recipe) -> bool:
    """Whether a model is fitted to the labels, as against using them only to pick a setting."""
    declared = RecipeOptions.of(recipe).supervised
    return uses_labels(recipe) if declared is None else bool(declared)


def grows(recipe: Recipe) -> bool:
    refits = isinstance(recipe, Refitter) and not is_outside(recipe)
    return refits and issubclass(recipe.model, Growable)


def merges(recipe: Recipe) -> bool:
    return grows(recipe) and issubclass(recipe.model, Mergeable)


def is_detector(chain: Chain) -> bool:
    """Whether its one class is the normal one, so that any other label is a fault."""
    stage = chain.stages.get(str(chain.classifier))
    return bool(stage and chain.detects and RecipeOptions.of(stage.recipe).is_detector)


def can_reject(combination: Combination, classes: int) -> bool:
    """A decoder alone can where its rows are of one class, and so are known to be normal."""
    if classifier := combination.classifier:
        return issubclass(combination.recipes[classifier].model, NoveltyScorer)
    return bool(combination.detector or (combination.decoder and classes == 1))


def can_cross_fit(combination: Combination) -> bool:
    """Not if an earlier stage has been trained on the rows, which would then look too familiar."""
    *earlier, last = combination.recipes.values()
    trained = any(supervised(each) or is_outside(each) or has_loss(each) for each in earlier)
    refits = bool(combination.classifier) and grows(last)
    return refits and not (trained or combination.fine_tune or combination.decoder)


def refit(stage: Stage, data: Rows | Batch, classes: tuple[str, ...], fitter: Fitter) -> Stage:
    """A stage of just `data`'s classes, sharing `stage`'s scaling and settings."""
    recipe: Any = stage.recipe
    spec, rows = replace(stage.spec, classes=len(classes)), Rows.given(data)

    def fit(ctx: FitContext) -> Weights:
        return weights_of(recipe.refit(stage.model, ctx.data_for(recipe), ctx))

    inputs = ("refit", recipe_digest(recipe), asdict(spec), stage.weights)
    # Members that stop early need something to watch, and every row here is needed for fitting.
    watched = rows.data if needs_validation(recipe) else None
    key = fitter.key(inputs, rows, watched)
    result = replace(fitter, classes=classes).cached("refit", key, spec, rows, watched, fit)
    return Stage(recipe, spec, result.weights)


def own_novelty(stage: Stage, x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(n,) each row's novelty under its own class. Not every row meets every class."""
    novelty, present = np.zeros(len(labels), np.float32), np.unique(labels)
    for block in np.array_split(present, math.ceil(len(present) / _CLASSES_AT_ONCE)):
        chosen = np.flatnonzero(np.isin(labels, block))
        part = stage.with_model(stage.model.select(block.tolist()), len(block))
        found = part.apply("class_novelty", x[chosen])
        novelty[chosen] = found[np.arange(len(chosen)), np.searchsorted(block, labels[chosen])]
    return novelty
