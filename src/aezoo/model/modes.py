"""A detector's new normal rows that are unlike its earlier ones: false alarms, or a new mode.

Merged with the rest, thirty such rows would stay strange, for being few and far apart. So they get
a model of their own, whose novelty is lowered by an allowance until rows like them pass.
"""

from dataclasses import replace

import numpy as np

from aezoo.model.gains import UNMEASURED, Gain
from aezoo.model.new_rows import NewRows
from aezoo.pipeline import Fitted
from aezoo.pipeline.answers import classifier_of
from aezoo.pipeline.calibration import conformal_bound
from aezoo.pipeline.classwise import refit
from aezoo.pipeline.cross_fitting import calibration_folds, held_out_novelty
from aezoo.pipeline.fitter import Fitter
from aezoo.protocols import ModeKeeper
from aezoo.training.local_pca import LEAST_ROWS

_FALSE_DISCOVERIES = 0.1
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
    stage, calibration = classifier_of(fitted), fitted.calibration
    assert calibration
    mode, threshold = (
        refit(stage, new.rows, new.classes, fitter),
        conformal_bound(calibration.novelty),
    )
    stand_ins = stage.model.draw_rows(_STAND_INS, np.random.default_rng(fitted.seed))
    most = np.quantile(mode.apply("class_novelty", stand_ins), _MOST_COVERED) - threshold

    folds = calibration_folds(new.rows, fitted.seed)
    if len(new.distinct()) < LEAST_ROWS or folds.max() < 0:
        # They cannot show how far others like them will stray, so they become as usual as any row.
        wanted = mode.apply("class_novelty", new.asked).max() - np.median(calibration.novelty)
        gain = UNMEASURED
    else:
        rows, novelty = held_out_novelty(mode, new.rows, new.asked, folds, fitter)
        wanted = conformal_bound(novelty) - threshold
        before = stage.apply("class_novelty", new.asked[rows])[:, 0]
        # For the gain, even the allowance of a row comes from the other folds.
        by_fold = [conformal_bound(novelty[folds[rows] != k]) for k in range(folds.max() + 1)]
        allowances = np.minimum(np.array(by_fold)[folds[rows]] - threshold, most)
        after = np.minimum(before, novelty - allowances)
        gain = Gain(before > threshold, after > threshold, ((new.asked[rows], after),))
        if wanted <= most:  # or else they are the far end of the earlier rows, and no further group
            share = len(new.rows) / (len(new.rows) + sum(fitted.class_counts))
            calibration = calibration.with_share(0, np.minimum(before, novelty - wanted), share)
    model = stage.model.with_mode(mode.model, float(min(wanted, most)))
    chain = fitted.chain.with_classifier(stage.with_model(model, 1))
    return replace(fitted, chain=chain, calibration=calibration), gain
