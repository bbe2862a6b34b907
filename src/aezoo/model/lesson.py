"""One model learning one set of new rows: all of them, and all but each fold of them in turn.

The recipe's `refit` makes a model of the new rows alone, under the settings that the classes share.
A new class is then appended, and a known one is merged with its earlier self, so that no other
class moves. The folds calibrate the result, and show what it gained.
"""

import math
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from aezoo.data.samples import quoted
from aezoo.model.gains import UNMEASURED, Gain
from aezoo.model.new_rows import NewRows
from aezoo.pipeline import Fitted, Stage
from aezoo.pipeline.answers import classifier_of
from aezoo.pipeline.calibration import Calibration, HeldOutScores, conformal_bound
from aezoo.pipeline.classwise import own_novelty, refit
from aezoo.pipeline.cross_fitting import (
    calibration_folds,
    held_out_novelty,
    held_out_scores,
    sampled_folds,
)
from aezoo.pipeline.fitter import Fitter, folds_of
from aezoo.pipeline.sampling import with_added_mixtures
from aezoo.progress import log

_FOLDS = 5
_LEAST_RECALL = 0.6
"""A new class that is just like an earlier one of its size gets half of its rows."""


class Lesson:
    """Its `classes` are the model's and then the new ones, and its `labels` count along them."""

    def __init__(self, fitted: Fitted, new: NewRows, fitter: Fitter) -> None:
        self.fitted, self.new, self.fitter = fitted, new, fitter
        self.stage, self.earlier = classifier_of(fitted), len(fitted.classes)
        self.classes = tuple(dict.fromkeys([*fitted.classes, *new.classes]))
        self.places = np.array([self.classes.index(name) for name in new.classes], np.int32)
        self.labels, self.folds = self.places[new.rows.y], folds_of(new.rows, _FOLDS, fitted.seed)
        self.added = new.of(self.classes[self.earlier :])
        self.new_counts = np.bincount(self.labels, minlength=len(self.classes))
        self.old_counts = np.zeros_like(self.new_counts)
        # A file of format 1 has no counts, so its calibration rows stand in for them.
        calibrated = fitted.calibration.labels if fitted.calibration else np.zeros(0, int)
        guessed = np.bincount(calibrated, minlength=self.earlier).clip(1)
        self.old_counts[: self.earlier] = fitted.class_counts or guessed
        self.without = cache(self._without)

    def learned(self) -> Fitted:
        stage = self._taught(self._alone.model)
        fitted = replace(
            self.fitted,
            chain=self.fitted.chain.with_classifier(stage),
            classes=self.classes,
            calibration=self._calibration,
        )
        added = self.added.rows
        return with_added_mixtures(fitted, added.data, added.subjects, added.classes)

    def gain(self) -> Gain:
        if len(self.classes) == 1:
            earlier, now = self.fitted.calibration, self._calibration
            if not (earlier and now):
                return UNMEASURED
            rows, before, after = self._novelty
            return Gain(
                before > conformal_bound(earlier.novelty),
                after > conformal_bound(now.novelty),
                ((self.new.asked[rows], after),),
            )
        if not (held := self._scores):
            return UNMEASURED
        before, after = np.full(len(held.rows), -1), held.scores.argmax(axis=1)
        if (known := held.labels < self.earlier).any():
            x = self.new.asked[held.rows[known]]
            before[known] = self.stage.apply("class_scores", x).argmax(axis=1)
        for label in range(self.earlier, len(self.classes)):
            self._warn_if_confused(label, after[held.labels == label])
        return Gain(before != held.labels, after != held.labels)

    @cached_property
    def _alone(self) -> Stage:
        return refit(self.stage, self.new.rows, self.new.classes, self.fitter)

    def _without(self, fold: int) -> Stage:
        rest = self.new.rows.take(self.folds != fold)
        return self._taught(refit(self.stage, rest, self.new.classes, self.fitter).model)

    def _taught(self, alone: Any) -> Stage:
        """The earlier stage, together with `alone`, a model of the new rows' classes."""
        model, order = self.stage.model, np.arange(self.earlier)
        if known := np.flatnonzero(self.places < self.earlier).tolist():
            merged = model.select(self.places[known].tolist()).merge(alone.select(known))
            order[self.places[known]] = self.earlier + np.arange(len(known))
            model = model.extend(merged).select(order.tolist()) if self.earlier > 1 else merged
        if self.added.classes:
            model = model.extend(self._of_added(alone))
        return self.stage.with_model(model, len(self.classes))

    def _of_added(self, alone: Any) -> Any:
        return alone.select(np.flatnonzero(self.places >= self.earlier).tolist())

    @cached_property
    def _scores(self) -> HeldOutScores | None:
        if len(self.classes) == 1:
            return None
        return held_out_scores(
            self.without, self.labels, self.new.asked, self.folds, self.fitted.seed
        )

    @cached_property
    def _novelty(self) -> tuple[np.ndarray, ...]:
        """The positions of held-out rows of known classes, and their novelty before and after."""
        folds = np.where(self.labels < self.earlier, self.folds, -1)
        if not (held := list(sampled_folds(self.labels, folds, self.fitted.seed))):
            return np.zeros(0, int), np.zeros(0, np.float32), np.zeros(0, np.float32)
        x, y, rows = self.new.asked, self.labels, np.concatenate([own for _, own in held])
        after = [own_novelty(self.without(fold), x[own], y[own]) for fold, own in held]
        return rows, own_novelty(self.stage, x[rows], y[rows]), np.concatenate(after)

    @cached_property
    def _calibration(self) -> Calibration | None:
        if not (calibration := self.fitted.calibration):
            return None
        rows, before, after = self._novelty
        labels = self.labels[rows]
        shares = self.new_counts / (self.new_counts + self.old_counts)
        if calibration.has_seen(labels, before):
            log.warning(
                "These rows look more familiar than new ones do, as if the model had learned some "
                "of them already. So they move no threshold, and its gain may be overstated."
            )
            shares = np.zeros_like(shares)
        else:
            for label in np.unique(labels).tolist():
                own = labels == label
                calibration = calibration.shifted(label, before[own], after[own])
                calibration = calibration.with_share(label, after[own], shares[label])
        if (added := self.added).classes:
            stage = self._alone.with_model(self._of_added(self._alone.model), len(added.classes))
            folds = calibration_folds(added.rows, self.fitted.seed)
            fitter = replace(self.fitter, classes=added.classes)
            rows, novelty = held_out_novelty(stage, added.rows, added.asked, folds, fitter)
            calibration = calibration.with_rows(added.rows.y[rows] + self.earlier, novelty)
        return replace(calibration, temperature=self._temperature(calibration.temperature, shares))

    def _temperature(self, earlier: float, shares: np.ndarray) -> float:
        """It moves towards that of the new rows, as far as they stand for the earlier classes."""
        weight = 1.0 if math.isnan(earlier) else np.average(shares, weights=self.old_counts)
        if not (weight and self._scores):
            return earlier
        found = self._scores.temperature(self.old_counts + self.new_counts)
        return found if math.isnan(earlier) else float(earlier * (found / earlier) ** weight)

    def _warn_if_confused(self, label: int, predicted: np.ndarray) -> None:
        right, wrong = np.sum(predicted == label), predicted[predicted != label]
        if right < _LEAST_RECALL * len(predicted):
            log.warning(
                "The model can hardly tell %s from %s: it gets %d of its %d held-out rows right.",
                *(quoted(self.classes[each]) for each in (label, np.bincount(wrong).argmax())),
                *(right, len(predicted)),
            )
