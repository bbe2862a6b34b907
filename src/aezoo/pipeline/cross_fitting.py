"""Novelty and class scores of training rows, each from a model that was fitted without the row."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from aezoo.errors import Unsuitable
from aezoo.pipeline.allotment import Allotment
from aezoo.pipeline.calibration import Calibration, HeldOutScores, as_if_new
from aezoo.pipeline.chain import Chain, Stage
from aezoo.pipeline.classwise import refit
from aezoo.pipeline.fitter import Fitter
from aezoo.pipeline.pool import uses_unlabelled
from aezoo.progress import bar
from aezoo.protocols import Batch
from aezoo.recipes import NoveltyRefitter, RecipeOptions
from aezoo.settings import is_outside, needs_validation
from aezoo.training.inference import standard_settings

_WANTED_OF_A_CLASS, _WANTED_IN_ALL = 200, 2000
_CLASSES_AT_ONCE = 16
_PROBED_ROWS = 500


def calibrated(
    chain: Chain,
    plan: Allotment,
    codes: Batch,
    categories: list[slice],
    reported: HeldOutScores | None,
    fitter: Fitter,
) -> tuple[Calibration, HeldOutScores | None]:
    """Thresholds and a temperature, and the held-out scores that they came from.

    Args:
        chain: The fitted combination.
        plan: Which rows it was fitted on, and which were kept back.
        codes: The fitted rows as its classifier read them.
        categories: The features of each category column, if the classifier marginalises them.
        reported: Held-out scores that the classifier's recipe offered.
        fitter: For refitting the classifier.
    """
    if every := plan.every:
        new, rates = as_if_new(every.rows.x, categories, every.groups, chain.new_category)
    else:
        new, rates = as_if_new(
            plan.labelled.x, categories, plan.labelled_groups, chain.new_category
        )
    asked = new[every.labelled] if every else new
    if plan.calibrating is not None:
        labels, novelty, held_out = scored(chain, plan.labelled._replace(x=asked), plan.calibrating)
    else:
        asked = asked[plan.fitted] if categories else codes.x
        # Rows that chose the settings would flatter them, so the others are the only fold.
        only = None if plan.untouched is None else np.where(plan.untouched, 0, -1)
        if len(plan.spare):
            labels, novelty = predicted_novelty(chain, new[plan.spare])
        else:
            last = chain.stages[str(chain.classifier)]
            folds = calibration_folds(codes, fitter) if only is None else only
            labels, novelty = held_out_novelty(last, codes, asked, folds, fitter)
        reported = reported if only is None else None
        held_out = reported or cross_fitted_scores(chain, codes, asked, plan.fitted, fitter, only)
    temperature = math.nan
    if held_out:
        temperature = (
            1.0 if held_out is reported else held_out.temperature(np.bincount(plan.labelled.y))
        )
    starts = np.array([column.start for column in categories], int)
    return Calibration(labels, novelty, temperature, starts, rates), held_out


def scored(
    chain: Chain, data: Batch, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, HeldOutScores | None]:
    """The labels, novelty and scores of rows that were kept from every stage."""
    labels = np.zeros(len(rows), np.int32) if data.y is None else data.y[rows]
    if not len(rows):
        return labels, np.zeros(0, np.float32), None
    if not chain.classifier:
        _require_rows_scored_alone(chain, data.x[rows])
        return labels, chain.anomaly_scores(data.x[rows]), None
    stage, x = chain.stages[str(chain.classifier)], chain.through(chain.to_head, data.x[rows])
    novelty = stage.apply("class_novelty", x)[np.arange(len(x)), labels]
    return labels, novelty, HeldOutScores(rows, labels, stage.apply("class_scores", x))


def _require_rows_scored_alone(chain: Chain, x: np.ndarray) -> None:
    """Refuse an outside detector whose scores depend on the batch, as PyOD's ECOD and COPOD do."""
    if not (chain.detector and is_outside(chain.stages[chain.detector].recipe)):
        return
    together = chain.anomaly_scores(x[:_PROBED_ROWS])
    # The strangest rows, since those are the ones that a threshold has to judge.
    few = np.argsort(together)[-3:]
    alone = np.concatenate([chain.anomaly_scores(x[[row]]) for row in few])
    if not np.allclose(alone, together[few], rtol=1e-4, atol=1e-3 * together.std()):
        raise Unsuitable(
            f"{chain.detector} gives a row one score alone and another among other rows, so no "
            "threshold would hold on new data. Take a detector that scores each row by itself. "
            "`aezoo run` can still rank this one."
        )


def predicted_novelty(chain: Chain, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best class of unlabelled rows that were kept from every stage, and their novelty in it.

    That is the novelty which a new row is rejected by, so it needs no label.
    """
    stage, x = chain.stages[str(chain.classifier)], chain.through(chain.to_head, x)
    best = stage.apply("class_scores", x).argmax(axis=1).astype(np.int32)
    return best, stage.apply("class_novelty", x)[np.arange(len(x)), best]


def cross_fitted_scores(
    chain: Chain,
    data: Batch,
    asked: np.ndarray,
    rows: np.ndarray,
    fitter: Fitter,
    folds: np.ndarray | None,
) -> HeldOutScores | None:
    """Scores by cross-fitting on `data`, which is the training rows at the positions `rows`."""
    name = str(chain.classifier)
    if (stage := chain.stages[name]).spec.classes < 2:
        return None

    def fit(kept: np.ndarray) -> Stage:
        # Not `refit`, which keeps what the classes share, and that was learned from every label.
        pool = fitter.pool and fitter.pool.keeping(np.flatnonzero(kept))
        rest, own = data.take(kept), replace(fitter.of_rows(kept), pool=pool)
        watched = rest if needs_validation(stage.recipe) else None
        _, found = own.fit(name, stage.recipe, stage.spec, rest, watched)
        return replace(stage, weights=found.weights)

    # With unlabelled rows, a fit costs as much however few the labels are.
    costly = fitter.pool and uses_unlabelled(stage.recipe)
    if folds is None:
        folds = fitter.folds(data, 5) if costly else calibration_folds(data, fitter)
    scores = held_out_scores(fit, data.y, asked, folds, fitter.seed)
    return scores and replace(scores, rows=rows[scores.rows])


def calibration_folds(data: Batch, fitter: Fitter) -> np.ndarray:
    """Small classes can least spare rows, and are the cheapest to refit, so they get more folds."""
    return fitter.folds(data, 10 if np.bincount(data.y).max() < _WANTED_OF_A_CLASS else 5)


def held_out_novelty(
    stage: Stage, data: Batch, asked: np.ndarray, fold_of: np.ndarray, fitter: Fitter
) -> tuple[np.ndarray, np.ndarray]:
    """The labels of some of the rows, and their novelty under their own class, refitted.

    `data` is what the stage is fitted on; `asked` is the same rows as they reach it in predicting.
    A class takes part in folds until it has enough rows scored.
    """
    wanted = max(_WANTED_OF_A_CLASS, _WANTED_IN_ALL // len(np.unique(data.y)))
    rng = np.random.default_rng((fitter.seed, 2))
    labels, novelty = [np.zeros(0, np.int32)], [np.zeros(0, np.float32)]
    with bar("calibrating", int(fold_of.max()) + 1) as advance:
        for fold in range(fold_of.max() + 1):
            done = np.bincount(np.concatenate(labels), minlength=data.y.max() + 1)
            here = (fold_of == fold) & (done < wanted)[data.y]
            if len(rows := _at_most_each(np.flatnonzero(here), data.y, _WANTED_IN_ALL, rng)):
                present, own = np.unique(data.y[rows], return_inverse=True)
                kept = np.isin(data.y, present) & (fold_of != fold)
                rest, theirs = data.take(kept), fitter.of_rows(kept)
                rest = rest._replace(y=np.searchsorted(present, rest.y).astype(np.int32))
                novelty.append(_own_novelty(stage, rest, asked[rows], own, present, theirs))
                labels.append(data.y[rows])
            advance()
    return np.concatenate(labels), np.concatenate(novelty)


def held_out_scores(
    fit: Callable[[np.ndarray], Stage],
    labels: np.ndarray,
    asked: np.ndarray,
    fold_of: np.ndarray,
    seed: int,
) -> HeldOutScores | None:
    """Each fold's scores, until there are enough. `fit` is given a mask of the other rows."""
    rng, rows, scores = np.random.default_rng((seed, 3)), [], []
    # Few rows of each class, or the time would go as the square of the classes.
    each = max(2, 2 * _WANTED_IN_ALL // len(np.unique(labels)))
    for fold in np.unique(fold_of[fold_of >= 0]):
        rows.append(_at_most_each(np.flatnonzero(fold_of == fold), labels, each, rng))
        scores.append(fit(fold_of != fold).apply("class_scores", asked[rows[-1]]))
        if sum(map(len, rows)) >= _WANTED_IN_ALL // 2:
            break
    if not rows:
        return None
    own = np.concatenate(rows)
    return HeldOutScores(own, labels[own], np.concatenate(scores))


def _at_most_each(
    rows: np.ndarray, labels: np.ndarray, most: int, rng: np.random.Generator
) -> np.ndarray:
    """At most `most` of `rows` from each class, drawn at random."""
    rows = rng.permutation(rows)
    rows = rows[np.argsort(labels[rows], kind="stable")]
    rank = np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows])
    return np.sort(rows[rank < most])


def _own_novelty(
    stage: Stage,
    rest: Batch,
    x: np.ndarray,
    labels: np.ndarray,
    present: np.ndarray,
    fitter: Fitter,
) -> np.ndarray:
    """(n,) under each row's own class, refitted on `rest`. Not every row meets every class.

    The labels count along `present`, which lists some of the stage's classes.
    """
    classes = tuple(fitter.classes[index] for index in present)
    if isinstance(stage.recipe, NoveltyRefitter):
        with standard_settings():
            rows = Batch(np.asarray(x), labels, None)
            whole = len(present) == stage.spec.classes
            model = stage.model if whole else stage.model.select(present.tolist())
            asks = RecipeOptions.of(stage.recipe).refits_by_subject
            more = {"subjects": fitter.subjects(rest)} if asks else {}
            return stage.recipe.refitted_novelty(model, rest, rows, seed=fitter.seed, **more)
    refitted, novelty = refit(stage, rest, classes, fitter), np.zeros(len(labels), np.float32)
    blocks = math.ceil(len(classes) / _CLASSES_AT_ONCE)
    for block in np.array_split(np.arange(len(classes)), blocks):
        chosen = np.flatnonzero(np.isin(labels, block))
        part = refitted.with_model(refitted.model.select(block.tolist()), len(block))
        found = part.apply("class_novelty", x[chosen])
        novelty[chosen] = found[np.arange(len(chosen)), labels[chosen] - block[0]]
    return novelty
