"""A detector's new normal rows that are unlike its earlier ones: false alarms, or a new mode.

Merged with the rest, thirty such rows would stay strange, for being few and far apart. So they get
a model of their own, whose novelty is lowered by an allowance until rows like them pass.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from aezoo.data.rows import Rows
from aezoo.model.gains import UNMEASURED, Gain
from aezoo.model.new_rows import NewRows
from aezoo.pipeline import Fitted, Stage
from aezoo.pipeline.answers import classifier_of
from aezoo.pipeline.calibration import USUAL_RATE, conformal_bound
from aezoo.pipeline.classwise import refit
from aezoo.pipeline.fitter import Fitter, folds_of
from aezoo.protocols import ModeKeeper
from aezoo.training.local_pca import LEAST_ROWS

_FALSE_DISCOVERIES, _FOLDS = 0.1, 10
_JUST_PASSING = 0.85
"""A lone false alarm gets this quantile of the normal rows' novelty."""
_STAND_INS, _MOST_COVERED = 400, 0.25
"""Of so many made-up earlier rows, a mode alone may pass this share.

A looser one would surround the earlier rows, and excuse all that is strange about them.
"""


def mode_rows(fitted: Fitted, normal: NewRows) -> np.ndarray:
    """(n,) which rows are stranger than chance explains, by Benjamini and Hochberg's procedure."""
    stage, calibration, count = classifier_of(fitted), fitted.calibration, len(normal.rows)
    if not (calibration and isinstance(stage.model, ModeKeeper)):
        return np.zeros(count, bool)
    scores = fitted.chain.anomaly_scores(normal.asked, normal.asked)
    earlier = np.sort(calibration.scores)
    chances = 1 - np.searchsorted(earlier, scores) / (len(earlier) + 1)
    ordered = np.sort(chances)
    significant = ordered <= _FALSE_DISCOVERIES * np.arange(1, count + 1) / count
    apart = chances <= ordered[significant].max(initial=0)
    # Either part is summarised by itself, and a few rows would be given away.
    if np.bincount(apart[normal.distinct()], minlength=2).min() < LEAST_ROWS:
        apart[:] = apart.mean() >= _FALSE_DISCOVERIES
    return apart


def with_mode(fitted: Fitted, new: NewRows, fitter: Fitter) -> tuple[Fitted, Gain]:
    """The detector with these rows as a further mode, and its gain on them."""
    calibration, folds = fitted.calibration, folds_of(new.rows, _FOLDS, fitted.seed)
    assert calibration
    if len(distinct := new.distinct()) < LEAST_ROWS or folds.max() < 0:
        # They cannot show how far others like them will stray, so they just pass.
        for rows in distinct[:, None] if len(distinct) < LEAST_ROWS else [distinct]:
            mode = _Mode(fitted, new.rows.take(rows), fitter)
            passing = np.quantile(calibration.novelty, _JUST_PASSING)
            fitted = mode.added(mode.novelty(new.asked[rows]).max() - passing)
        return fitted, UNMEASURED

    mode, novelty = _Mode(fitted, new.rows, fitter), np.zeros(len(folds), np.float32)
    for fold in np.unique(folds):
        without = _Mode(fitted, new.rows.take(folds != fold), fitter)
        novelty[folds == fold] = without.novelty(new.asked[folds == fold])
    wanted = _bound(novelty) - mode.threshold
    # For the gain, even the allowance of a row comes from the other folds.
    by_fold = np.array([_bound(novelty[folds != fold]) for fold in range(folds.max() + 1)])
    before = classifier_of(fitted).apply("class_novelty", new.asked)[:, 0]
    after = np.minimum(before, novelty - np.minimum(by_fold[folds] - mode.threshold, mode.most))
    gain = Gain(before > mode.threshold, after > mode.threshold, ((new.asked, after),))
    if wanted <= mode.most:  # or else they are the far end of the earlier rows, and no new group
        share = len(new.rows) / (len(new.rows) + sum(fitted.class_counts))
        calibration = calibration.with_share(0, np.minimum(before, novelty - wanted), share)
    return replace(mode.added(wanted), calibration=calibration), gain


class _Mode:
    """A model of some `rows`, which has yet to be added to the detector."""

    def __init__(self, fitted: Fitted, rows: Rows, fitter: Fitter) -> None:
        assert fitted.calibration
        self.fitted, self.threshold = fitted, conformal_bound(fitted.calibration.novelty)
        self.stage = classifier_of(fitted)
        self.model = refit(self.stage, rows, rows.classes, fitter).model
        self._bare = self._with_allowance(0)

    def _with_allowance(self, allowance: float) -> Stage:
        return self.stage.with_model(self.stage.model.with_mode(self.model, allowance), 1)

    def novelty(self, x: np.ndarray) -> np.ndarray:
        return self._bare.apply("novelty_by_mode", x)[:, -1]

    @cached_property
    def most(self) -> float:
        """The greatest allowance that it may have."""
        stand_ins = self.stage.model.draw_rows(_STAND_INS, np.random.default_rng(self.fitted.seed))
        return float(np.quantile(self.novelty(stand_ins), _MOST_COVERED)) - self.threshold

    def added(self, wanted: float) -> Fitted:
        stage = self._with_allowance(min(wanted, self.most))
        return replace(self.fitted, chain=self.fitted.chain.with_classifier(stage))


def _bound(novelty: np.ndarray) -> float:
    """The one nearest the usual rate. A bound for that rate would often be the very greatest."""
    return conformal_bound(novelty, USUAL_RATE + 0.5 / (len(novelty) + 1))
