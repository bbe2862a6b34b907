"""Choosing among candidates on held-out rows, and measuring that choice on others."""

from itertools import count

import numpy as np

import aezoo
from aezoo_plugins.mixture.imputation import hot_deck
from aezoo_plugins.mixture.search import NARROW, Candidates, LabelledRows, SearchSpace
from aezoo_plugins.mixture.stacking import Candidate, Labels, stack

FOLDS, HALF_FOLDS = 5, 10
"""Each fold has two halves: halves h and h + 5 make fold h."""

_ENOUGH_HELD_OUT, _NESTED_ROWS = 2000, 300
_GAP_WORK, _LEAST_MEASURED = 2**21, 250
"""A row with m gaps takes about m³ steps, so where they are many, fewer rows are measured."""


class CrossValidation:
    """Every candidate's scores for held-out rows. Each fold learns its own codes and scalings.

    Only as many folds are held out as it takes to score enough rows. The held-out rows are cut into
    *parts*, which are those folds, or the halves of a single one.
    """

    def __init__(
        self,
        space: SearchSpace,
        sample: LabelledRows,
        labels: Labels,
        halves: np.ndarray,
        seed: int,
    ) -> None:
        self.space, self.sample, self.labels, self.seed = space, sample, labels, seed
        self.x = x = sample.x
        self.fold_of = np.where(halves < 0, -1, halves % FOLDS)
        self.folds: list[int] = []
        for fold in np.unique(self.fold_of[halves >= 0]).tolist():
            if len(self._rows(*self.folds)) < _ENOUGH_HELD_OUT and self._can_spare(fold):
                self.folds.append(fold)
        self.part_of = self.fold_of if len(self.folds) > 1 else halves
        self.gaps = np.isnan(x[:, space.spec.column_starts]).sum(axis=1)
        self.recurs = recurring(x, labels.y, halves)
        self._fitted: dict[tuple[int, ...], Candidates] = {}
        self._scored: dict[tuple[int, ...], np.ndarray] = {}

    def choose(self, without: int | None = None) -> dict[Candidate, float]:
        """The members and weights that the held-out rows choose, perhaps without one part."""
        rows, scores = [], []
        for fold in self.folds:
            if fold == without and len(self.folds) > 1:
                continue
            left_out: tuple[int, ...] = (fold,)
            # Where rows are few, even the other folds' models must not have seen the part: a chance
            # likeness between two folds would favour the same candidate in both.
            if (
                without is not None
                and len(self.x) <= _NESTED_ROWS
                and self._can_spare(fold, without)
            ):
                left_out = tuple(sorted({fold, without}))
            asked = self._asked(*left_out)
            if (used := self.part_of[asked] != without).any():
                rows.append(asked[used])
                # A mask would lay the rows outermost in memory, which makes stacking slow.
                scores.append(self._scores(*left_out).compress(used, axis=-1))
        if not rows:
            return {self.space.usual: 1.0}
        labels, space = self.labels.take(np.concatenate(rows)), self.space
        together = np.concatenate(scores, axis=-1)
        return stack(together, labels, space.usual, space.most_members, space.pruning)

    def nested_scores(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Rows, and their scores (classes, n) under the members that the other parts choose."""
        rows = self._rows(*self.folds)
        work = max(np.mean(np.minimum(self.gaps[rows], 64) ** 3.0), 1)
        rows = np.sort(rng.permutation(rows)[: max(_LEAST_MEASURED, int(_GAP_WORK / work))])
        logits = np.zeros((len(self.labels.counts), len(rows)), np.float32)
        for part in np.unique(self.part_of[rows]).tolist():
            here = self.part_of[rows] == part
            logits[:, here] = self._stacked_scores(part % FOLDS, rows[here], self.choose(part))
        return rows, logits

    def _stacked_scores(
        self, fold: int, rows: np.ndarray, weights: dict[Candidate, float]
    ) -> np.ndarray:
        """(classes, n) of some of a fold's rows, with their gaps marginalised as in prediction."""
        fits, settings = map(list, zip(*weights, strict=True))
        places = np.searchsorted(self._rows(fold), rows)
        scores = self._scores(fold)[fits, settings][..., places]
        if (incomplete := self.gaps[rows] > 0).any():
            x, grids = self.x[rows[incomplete]], list(self.space.kind.grid[settings, None])
            scores[..., incomplete] = self._candidates(fold).scores(x, fits, grids)[:, 0]
        return np.tensordot(list(weights.values()), scores, 1)

    def _rows(self, *folds: int) -> np.ndarray:
        return np.flatnonzero(np.isin(self.fold_of, folds))

    def _asked(self, *folds: int) -> np.ndarray:
        """The held-out rows, then a fold's worth of the training rows that are likely to recur."""
        following = next(each % FOLDS for each in count(folds[0]) if each % FOLDS not in folds)
        repeats = np.flatnonzero(self.recurs & (self.fold_of == following))
        return np.append(self._rows(*folds), repeats)

    def _can_spare(self, *folds: int) -> bool:
        """Whether every class keeps a row without these folds."""
        kept = np.delete(self.labels.y, self._rows(*folds))
        return len(np.unique(kept)) == len(self.labels.counts)

    def _candidates(self, *folds: int) -> Candidates:
        """Fitted without these folds."""
        if folds in self._fitted:
            return self._fitted[folds]
        kept = ~np.isin(self.fold_of, folds)
        found = Candidates(self.space, self.sample.take(kept), self.seed)
        if self.gaps.any() and len(folds) == 1 and self.x.shape[1] <= NARROW:
            self._fitted[folds] = found
        return found

    def _scores(self, *folds: int) -> np.ndarray:
        """(fits, settings, classes, n) of the rows that `_asked` gives.

        Marginalising under every candidate would be slow, so gaps are filled here, without labels.
        """
        if folds not in self._scored:
            candidates, fits = self._candidates(*folds), range(len(self.space.fits))
            rng = np.random.default_rng(self.seed)
            x = hot_deck(self.x[self._asked(*folds)], candidates.rows.x, rng)
            self._scored[folds] = candidates.scores(x, fits, [self.space.kind.grid] * len(fits))
        return self._scored[folds]


def recurring(x: np.ndarray, y: np.ndarray, halves: np.ndarray) -> np.ndarray:
    """Which rows have a copy, in a class where most rows have none.

    Such a table's new rows will repeat some old ones too, and the members should get those right.
    Where most rows have copies, the table was oversampled or joined, and new rows will be new.
    """
    (identities,) = aezoo.row_identities(x)
    copies = np.bincount(identities)[identities]
    _, which, in_half = np.unique(
        identities * (HALF_FOLDS + 1) + halves, return_inverse=True, return_counts=True
    )
    kept_together = (copies > 1) & (copies == in_half[which])
    return kept_together & (np.bincount(y, copies > 1) < np.bincount(y) / 2)[y]
