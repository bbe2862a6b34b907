"""Which of a fit's training rows its stages get, and which are kept back for what."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from aezoo.pipeline.calibration import ROWS_FOR_A_THRESHOLD
from aezoo.pipeline.chain import Chain, Stage
from aezoo.pipeline.classwise import can_cross_fit
from aezoo.pipeline.pool import Pool, uses_unlabelled
from aezoo.pipeline.prepared import Prepared
from aezoo.protocols import Batch
from aezoo.recipes import Spec
from aezoo.registry import Combination
from aezoo.splits import stratified_split, taken

_LEAST_CALIBRATION_ROWS, _MOST_SPARE_ROWS = 200, 2000


@dataclass(frozen=True)
class Allotment:
    """Positions are in `labelled`, unless it says otherwise."""

    labelled: Batch
    """As the first stage reads them: with NaN in the gaps, if it marginalises those."""
    labelled_groups: np.ndarray | None
    every: Pool | None
    """The same with the unlabelled rows, if there are any."""
    fitted: np.ndarray
    watched: np.ndarray | None
    """For early stopping, if any is asked for."""
    calibrating: np.ndarray | None
    """None where calibration, if there is any, cross-fits."""
    spare: np.ndarray
    """Positions in `every` of unlabelled rows that are kept to calibrate novelty."""
    pool: Pool | None
    """What is left of `every`, if any stage uses it."""
    untouched: np.ndarray | None
    """A mask of the fitted rows that may calibrate, where the others chose the settings."""

    @classmethod
    def of(
        cls, combination: Combination, train: Prepared, spec: Spec, seed: int, calibrate: bool
    ) -> Self:
        unfitted = {name: Stage(recipe, spec, {}) for name, recipe in combination.recipes.items()}
        chain = Chain.wired_as(combination, unfitted)
        x, every, pool = chain.model_input(train.data.x, train.gaps), None, None
        labelled = train.data if x is train.data.x else Batch(x, train.data.y, x)
        if train.pool:
            every = train.pool.with_rows(chain.model_input(train.pool.rows.x, train.pool_gaps))
        fitted, watched, calibrating, spare = np.arange(len(x)), None, None, np.zeros(0, int)
        if calibrate and (combination.calibration or not can_cross_fit(combination)):
            share = max(combination.calibration or 0.1, min(_LEAST_CALIBRATION_ROWS / len(x), 0.2))
            if not combination.classifier:  # which is of little use without a threshold
                share = max(share, min(ROWS_FOR_A_THRESHOLD / len(x), 0.5))
            fitted, calibrating = _hold_out(train, fitted, share, seed)
            if train.untouched is not None:
                fitted, calibrating = map(np.flatnonzero, (~train.untouched, train.untouched))
        elif calibrate:
            spare = _spare_rows(combination, every, seed)
        if combination.validation:
            fitted, watched = _hold_out(train, fitted, combination.validation, seed)
        if every and any(map(uses_unlabelled, combination.recipes.values())):
            pool = every.keeping(fitted, also_without=spare)
        kept_back = watched, calibrating, spare
        untouched = taken(train.untouched, fitted)
        return cls(labelled, train.groups, every, fitted, *kept_back, pool, untouched)

    @property
    def groups(self) -> np.ndarray:
        """Of the fitted rows. One that is in no group is alone."""
        return self.fitted if self.labelled_groups is None else self.labelled_groups[self.fitted]

    def batches(self) -> tuple[Batch, Batch | None]:
        """The rows to fit and those to watch, which are the same if none could be spared."""
        whole = len(self.fitted) == len(self.labelled.x)
        data = self.labelled if whole else self.labelled.take(self.fitted)
        if self.watched is None:
            return data, None
        return data, self.labelled.take(self.watched) if len(self.watched) else data


def _spare_rows(combination: Combination, pool: Pool | None, seed: int) -> np.ndarray:
    """Unlabelled rows to calibrate novelty on, where the classifier is fitted mostly to those.

    Refitted on the few labelled rows alone, it would be a far looser model than it is.
    """
    if pool and uses_unlabelled(combination.recipes[str(combination.classifier)]):
        unlabelled = int((~pool.labelled).sum())
        wanted = min(max(unlabelled // 10, _LEAST_CALIBRATION_ROWS), unlabelled // 5)
        if unlabelled > pool.labelled.sum():
            rows = pool.spare_rows(min(wanted, _MOST_SPARE_ROWS), seed)
            if len(rows) >= min(pool.labelled.sum(), _LEAST_CALIBRATION_ROWS // 2):
                return rows
    return np.zeros(0, int)


def _hold_out(
    train: Prepared, rows: np.ndarray, share: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """`rows`, which are positions in `train`, cut into those kept and a share held out.

    A group larger than that share, such as thousands of copies of one row, is kept where the other
    rows can spare the share. The model would otherwise never learn what is most common.
    """
    wanted, free = max(round(share * len(rows)), int(share > 0)), rows
    if train.groups is not None:
        _, group_of, sizes = np.unique(train.groups[rows], return_inverse=True, return_counts=True)
        if len(others := rows[sizes[group_of] <= wanted]) >= 2 * wanted:
            free = others
    labels, groups = taken(train.data.y, free), taken(train.groups, free)
    held = free[stratified_split(labels, len(free), wanted, seed, groups)[1]]
    return np.setdiff1d(rows, held), held
