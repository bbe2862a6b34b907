"""Which recipes fit one independent model a class, and refitting some of those classes."""

from dataclasses import asdict, replace
from typing import Any

from aezoo.pipeline.cache import recipe_digest
from aezoo.pipeline.chain import Stage
from aezoo.pipeline.context import FitContext, Fitter
from aezoo.protocols import (
    Batch,
    Growable,
    Marginaliser,
    NoveltyScorer,
    Recipe,
    Refitter,
    Trainable,
)
from aezoo.registry import Combination
from aezoo.settings import needs_validation, uses_labels
from aezoo.training.weights import Weights, weights_of


def supervised(recipe: Recipe) -> bool:
    """Whether a model is fitted to the labels, as against using them only to pick a setting."""
    return bool(getattr(recipe, "supervised", uses_labels(recipe)))


def grows(recipe: Recipe) -> bool:
    return isinstance(recipe, Refitter) and issubclass(recipe.model, Growable)


def scores_novelty(combination: Combination) -> bool:
    classifier = combination.classifier
    return bool(classifier and issubclass(combination.recipes[classifier].model, NoveltyScorer))


def marginalises(combination: Combination) -> bool:
    """Whether its one stage takes NaN for a table's gaps."""
    classifier = combination.classifier
    alone = classifier and not combination.encoders
    return bool(alone and issubclass(combination.recipes[str(classifier)].model, Marginaliser))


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
    result = replace(fitter, classes=classes, groups=None).cached(
        "refit", inputs, spec, data, watched, fit
    )
    return Stage(recipe, spec, result.weights)
