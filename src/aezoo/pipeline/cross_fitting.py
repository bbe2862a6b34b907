"""Calibrating a fit, on training rows that are each scored by a model that was fitted without them.

Where the classifier is cheap to refit and nothing before it was trained, every row is fitted, and
is then scored by cross-fitting. Otherwise some rows are kept back from every stage.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from aezoo.data import limits
from aezoo.data.rows import Rows
from aezoo.errors import Unsuitable
from aezoo.pipeline.calibration import ROWS_FOR_A_THRESHOLD, Calibration, HeldOutScores, as_if_new
from aezoo.pipeline.chain import Chain
from aezoo.pipeline.classwise import can_cross_fit, is_detector, own_novelty, refit
from aezoo.pipeline.faults import sketched
from aezoo.pipeline.fitter import Fitter, folds_of, uses_unlabelled
from aezoo.pipeline.stage import Stage
from aezoo.progress import bar
from aezoo.protocols import Batch, FaultDescriber, RowDrawer
from aezoo.recipes import NoveltyRefitter, RecipeOptions
from aezoo.registry import Combination
from aezoo.series import Windows
from aezoo.settings import is_outside, needs_validation
from aezoo.splits import stratified_split, taken
from aezoo.training.devices import standard_settings
from aezoo.training.local_pca import LEAST_ROWS
from aezoo.training.weights import Weights

_LEAST_CALIBRATION_ROWS, _MOST_SPARE_ROWS = 200, 2000
_WANTED_OF_A_CLASS, _WANTED_IN_ALL = 200, 2000
_PROBED_ROWS = 500
_SKETCHED_VALUES, _SKETCHED_ROWS = 2**20, (64, 2000)
_MOST_STEPS = 20_000


class Roles(NamedTuple):
    """What each of a fit's training rows is for, as positions among them."""

    fitted: np.ndarray
    watched: np.ndarray | None
    """For early stopping, if any is asked for."""
    calibrating: np.ndarray | None
    """None where calibration, if there is any, cross-fits."""
    spare: np.ndarray
    """Unlabelled rows on which novelty is calibrated."""
    untouched: np.ndarray | None
    """Where the others chose the settings, and so would flatter them: the rows that did not."""


def assign_roles(
    combination: Combination, rows: Rows, seed: int, calibrate: bool, untouched: np.ndarray | None
) -> Roles:
    """Keep back the rows that early stopping and calibration need, in whole groups."""
    usable = _usable_windows(rows) if isinstance(rows.x, Windows) else np.ones(len(rows), bool)
    free, none = np.flatnonzero(rows.labelled & usable), np.zeros(0, int)
    watched, calibrating, spare = None, None, none
    calibrate &= not combination.needs.whole_series  # such a model holds out its own blocks
    if calibrate and (combination.calibration or not can_cross_fit(combination)):
        share = max(combination.calibration or 0.1, min(_LEAST_CALIBRATION_ROWS / len(free), 0.2))
        if not combination.classifier:  # which is of little use without a threshold
            share = max(share, min(ROWS_FOR_A_THRESHOLD / len(free), 0.5))
        share = limits.held_share(share, rows.x)
        calibrating = _held_out(rows, free, share, seed) if untouched is None else untouched
        free = np.setdiff1d(free, calibrating)
    elif calibrate and uses_unlabelled(combination.recipes[str(combination.classifier)]):
        spare = _spare_rows(rows, seed)
    if combination.validation:
        watched = _held_out(rows, free, combination.validation, seed)
    # Whole blocks of time would leave holes among the unlabelled rows, so a twin goes without them.
    kept_back = (watched, calibrating, none if rows.ordered else spare)
    fitted = rows.apart_from(np.concatenate([each for each in kept_back if each is not None]))
    return Roles(fitted[usable[fitted]], watched, calibrating, spare, untouched)


def _usable_windows(rows: Rows) -> np.ndarray:
    usable = rows.x.trainable(rows.groups)
    found = np.unique((np.zeros(len(rows)) if rows.y is None else rows.y)[usable])
    if len(found[found >= 0]) < max(len(rows.classes), 1):
        whose = "a class's rows are" if len(found) else "the series is"
        raise Unsuitable(
            f"{whose} too short to train on windows of {rows.x.length:,} steps, each of which "
            "must lie within a fifth of a machine's log. Give more rows, or a smaller --window."
        )
    return usable


def _held_out(rows: Rows, free: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A share of the rows at the positions `free`.

    A group larger than that share, such as thousands of copies of one row, is kept where the other
    rows can spare the share. The model would otherwise never learn what is most common.
    """
    wanted = max(round(share * len(free)), int(share > 0))
    _, group_of, sizes = np.unique(rows.groups[free], return_inverse=True, return_counts=True)
    if len(others := free[sizes[group_of] <= wanted]) >= 2 * wanted:
        free = others
    return free[
        stratified_split(taken(rows.y, free), len(free), wanted, seed, rows.groups[free])[1]
    ]


def _spare_rows(rows: Rows, seed: int) -> np.ndarray:
    """Unlabelled rows to calibrate novelty on, where the classifier is fitted mostly to those.

    Refitted on the few labelled rows alone, it would be a far looser model than it is.
    """
    labelled = np.flatnonzero(rows.labelled)
    unlabelled, free = len(rows) - len(labelled), rows.apart_from(labelled)
    wanted = min(max(unlabelled // 10, _LEAST_CALIBRATION_ROWS), unlabelled // 5, _MOST_SPARE_ROWS)
    if unlabelled > len(labelled) and 0 < wanted < len(free):
        spare = free[stratified_split(None, len(free), wanted, seed, rows.groups[free])[1]]
        if len(spare) >= min(len(labelled), _LEAST_CALIBRATION_ROWS // 2):
            return spare
    return free[:0]


def calibrated(
    chain: Chain, rows: Rows, roles: Roles, codes: Rows, offered: Weights, fitter: Fitter
) -> tuple[Calibration | None, HeldOutScores | None]:
    """Thresholds and a temperature, and the held-out scores that they came from.

    Args:
        chain: The fitted combination.
        rows: All its training rows.
        roles: Which of those it was fitted on, and which were kept back.
        codes: The fitted rows as its last stage read them.
        offered: The held-out `rows` and `scores` that the classifier's recipe reported, if any.
        fitter: For refitting the classifier.
    """
    if chain.series_detector:
        return _of_a_series(codes.x.alone, offered, fitter.seed), None
    last = chain.stages[str(chain.head or chain.decoder)]
    columns = last.spec.category_columns if chain.marginalises else []
    asked, rates = as_if_new(rows.x, columns, rows.groups, chain.new_category)
    # A recipe calibrates its own scores on every row, and so on any that chose its settings.
    offered = offered if roles.calibrating is None and roles.untouched is None else {}
    if roles.calibrating is not None:
        labels, novelty, held_out = _scored(chain, asked, rows.y, roles.calibrating)
    else:
        labels, novelty, held_out = _cross_fitted(chain, asked, rows, roles, codes, offered, fitter)
    temperature = math.nan
    if held_out:
        temperature = 1.0 if offered else held_out.temperature(np.bincount(rows.known.y))
    starts = np.array([column.start for column in columns], int)
    usual = _usual_features(chain, codes, fitter)
    return Calibration(labels, novelty, temperature, starts, rates, usual_features=usual), held_out


def _usual_features(chain: Chain, codes: Rows, fitter: Fitter) -> np.ndarray | None:
    """What confirmed faults will be set against, if a detector cannot draw rows for that."""
    if not is_detector(chain) or len(codes) < LEAST_ROWS:
        return None
    stage, rng = chain.stages[str(chain.head)], np.random.default_rng(fitter.seed)
    if isinstance(stage.model, RowDrawer):
        return None
    codes = codes.known
    order = rng.permutation(len(codes))
    count = np.clip(_SKETCHED_VALUES // math.prod(codes.x.shape[1:]), *_SKETCHED_ROWS)
    if isinstance(stage.model, FaultDescriber):
        # What is strangest in a sample is far tamer if the model has seen that sample.
        first = folds_of(codes, 3, fitter.seed)[order] == 0
        if not first.any():
            return None
        seen, order = np.sort(order[first][: count // 2]), order[~first]
        chain = chain.with_classifier(refit(stage, codes.take(seen), fitter.classes, fitter))
    features = chain.fault_features(codes.x[np.sort(order[:count])])
    features = np.unique(np.nan_to_num(features), axis=0)
    return sketched(features, rng) if len(features) >= LEAST_ROWS else None


def _of_a_series(x: Windows, offered: Weights, seed: int) -> Calibration | None:
    """From the usual and the live scores that a `SeriesDetector` reported, if it did."""
    if not offered:
        return None
    by_step = np.full((len(x.series), 2), -np.inf, np.float32)
    by_step[offered["rows"]] = offered["scores"]
    scores = x.of_rows(by_step)
    scores = np.random.default_rng(seed).permutation(scores[np.isfinite(scores).all(axis=1)])
    # Sorted, they say nothing of when anything happened.
    usual, live = np.sort(scores[:_MOST_STEPS], axis=0).T.copy()
    return Calibration(np.zeros(len(usual), np.int32), usual, live_novelty=live)


def _cross_fitted(
    chain: Chain,
    asked: Any,
    rows: Rows,
    roles: Roles,
    codes: Rows,
    offered: Weights,
    fitter: Fitter,
) -> tuple[np.ndarray, np.ndarray, HeldOutScores | None]:
    """The labels, novelty and scores of fitted rows, each from a classifier refitted without it.

    `asked` is all the `rows` as they would arrive were they new. The rest is as for `calibrated`.
    """
    name, known = str(chain.classifier), codes.known
    stage, places = chain.stages[name], roles.fitted[rows.labelled[roles.fitted]]
    x = asked[places] if chain.marginalises else known.x

    def without(held: np.ndarray) -> Stage:
        """Not by `refit`, which keeps what the classes share, and that came from every label."""
        rest = codes.take(codes.apart_from(held))
        watched = rest.data if needs_validation(stage.recipe) else None
        _, found = fitter.fit(name, stage.recipe, stage.spec, rest, watched)
        return replace(stage, weights=found.weights)

    if roles.untouched is not None:
        folds = score_folds = np.where(np.isin(places, roles.untouched), 0, -1)
    else:
        folds = calibration_folds(known, fitter.seed)
        # With unlabelled rows, a fit costs as much however few the labels are.
        costly = len(known) < len(codes) and uses_unlabelled(stage.recipe)
        score_folds = folds_of(known, 5, fitter.seed) if costly else folds

    if len(roles.spare):
        twin = without(np.searchsorted(roles.fitted, roles.spare)) if rows.ordered else stage
        labels, novelty = _predicted_novelty(twin, chain.through(chain.to_head, asked[roles.spare]))
    else:
        scored, novelty = held_out_novelty(stage, known, x, folds, fitter)
        labels = known.y[scored]

    held_out, labelled = None, np.flatnonzero(codes.labelled)
    if offered:
        held_out = HeldOutScores(offered["rows"], known.y[offered["rows"]], offered["scores"])
    elif stage.spec.classes > 1:
        held_out = held_out_scores(
            lambda fold: without(labelled[score_folds == fold]),
            known.y,
            x,
            score_folds,
            fitter.seed,
        )
    return labels, novelty, held_out and replace(held_out, rows=places[held_out.rows])


def _scored(
    chain: Chain, x: Any, y: np.ndarray | None, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, HeldOutScores | None]:
    """The labels, novelty and scores of rows that were kept from every stage."""
    labels = np.zeros(len(rows), np.int32) if y is None else y[rows]
    if not len(rows):
        return labels, np.zeros(0, np.float32), None
    if not chain.classifier:
        _require_rows_scored_alone(chain, x[rows])
        return labels, chain.anomaly_scores(x[rows]), None
    stage, codes = chain.stages[str(chain.classifier)], chain.through(chain.to_head, x[rows])
    novelty = stage.apply("class_novelty", codes)[np.arange(len(rows)), labels]
    return labels, novelty, HeldOutScores(rows, labels, stage.apply("class_scores", codes))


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


def _predicted_novelty(stage: Stage, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best class of unlabelled rows that the stage has not seen, and their novelty in it.

    That is the novelty which a new row is rejected by, so it needs no label.
    """
    best = stage.apply("class_scores", x).argmax(axis=1).astype(np.int32)
    return best, stage.apply("class_novelty", x)[np.arange(len(x)), best]


def calibration_folds(rows: Rows, seed: int) -> np.ndarray:
    """Small classes can least spare rows, and are the cheapest to refit, so they get more folds."""
    return folds_of(rows, 10 if np.bincount(rows.y).max() < _WANTED_OF_A_CLASS else 5, seed)


def held_out_novelty(
    stage: Stage, data: Rows, asked: np.ndarray, fold_of: np.ndarray, fitter: Fitter
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of some of the rows, and their novelty under their own class, refitted.

    `data` is what the stage is fitted on; `asked` is the same rows as they reach it in predicting.
    """
    scored, novelty = [np.zeros(0, int)], [np.zeros(0, np.float32)]
    for fold, rows in sampled_folds(data.y, fold_of, fitter.seed):
        present, own = np.unique(data.y[rows], return_inverse=True)
        rest = data.take(np.isin(data.y, present) & (fold_of != fold))
        rest = replace(rest, y=np.searchsorted(present, rest.y).astype(np.int32))
        novelty.append(_refitted_novelty(stage, rest, asked[rows], own, present, fitter))
        scored.append(rows)
    return np.concatenate(scored), np.concatenate(novelty)


def sampled_folds(
    labels: np.ndarray, fold_of: np.ndarray, seed: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Each fold with its rows to score. A class takes part until it has enough for a threshold."""
    wanted = max(_WANTED_OF_A_CLASS, _WANTED_IN_ALL // len(np.unique(labels)))
    rng, done = np.random.default_rng((seed, 2)), np.zeros(labels.max() + 1, int)
    with bar("calibrating", int(fold_of.max()) + 1) as advance:
        for fold in range(fold_of.max() + 1):
            here = (fold_of == fold) & (done < wanted)[labels]
            if len(rows := _at_most_each(np.flatnonzero(here), labels, _WANTED_IN_ALL, rng)):
                done += np.bincount(labels[rows], minlength=len(done))
                yield fold, rows
            advance()


def held_out_scores(
    fit: Callable[[int], Stage],
    labels: np.ndarray,
    asked: np.ndarray,
    fold_of: np.ndarray,
    seed: int,
) -> HeldOutScores | None:
    """Each fold's scores, until there are enough. `fit` gives a stage without a given fold."""
    rng, rows, scores = np.random.default_rng((seed, 3)), [], []
    # Few rows of each class, or the time would go as the square of the classes.
    each = max(2, 2 * _WANTED_IN_ALL // len(np.unique(labels)))
    for fold in np.unique(fold_of[fold_of >= 0]):
        rows.append(_at_most_each(np.flatnonzero(fold_of == fold), labels, each, rng))
        scores.append(fit(int(fold)).apply("class_scores", asked[rows[-1]]))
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


def _refitted_novelty(
    stage: Stage,
    rest: Rows,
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
            more = {"subjects": rest.subjects} if asks else {}
            return stage.recipe.refitted_novelty(model, rest.data, rows, seed=fitter.seed, **more)
    return own_novelty(refit(stage, rest, classes, fitter), x, labels)
