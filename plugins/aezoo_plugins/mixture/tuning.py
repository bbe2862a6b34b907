"""Choosing an ensemble's members by nested cross-validation, on a bounded sample of the rows.

A *fit* is a scaling and a number of clusters, and a *candidate* is a fit with one setting of the
scoring parameters. `SearchSpace` lists them, `Candidates` fits them to some rows, and
`CrossValidation` scores them on the others. `tune`, at the end, puts these together.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np

import aezoo
from aezoo import Spec
from aezoo_plugins.mixture.class_rows import ClassRows, hot_deck, rows_by_class
from aezoo_plugins.mixture.encoding import Encoding, fit_additive
from aezoo_plugins.mixture.ensemble import Family, Member, Packed, in_threads
from aezoo_plugins.mixture.scaling import ON_CURVES, Name, Scaling, ScalingLearner
from aezoo_plugins.mixture.stacking import Candidate, Labels, Pruning, stack

FOLDS, HALF_FOLDS = 5, 10
"""Each fold has two halves: halves h and h + 5 make fold h."""

_NARROW = 1000
"""Fits of at most this many features are kept for a second use, and wider ones made again."""
_FULL_GRID = 18
_MOST_MEMBER_FEATURES, _LEAST_MEMBERS = 2**17, 3
"""Each member stores dozens of numbers a feature, so a very wide table gets fewer members."""
_PRUNED_ROWS, _TOLERANCES = (20_000, 100_000), (0.005, 0.02)
"""A larger table is taken to have more rows to predict, so its stack is pruned harder."""
_ENOUGH_HELD_OUT, _NESTED_ROWS = 2000, 300
_GAP_WORK, _LEAST_MEASURED = 2**21, 250
"""A row with m gaps takes about m³ steps, so where they are many, fewer rows are measured."""
_LEAST_ROWS, _MOST_ROWS, _MOST_VALUES, _MOST_CLASSES = 1000, 12_000, 2**23, 40


class LabelledRows(NamedTuple):
    x: Any
    y: np.ndarray
    subjects: np.ndarray

    def take(self, rows: np.ndarray) -> "LabelledRows":
        """It reads any codes that lie in a file."""
        return LabelledRows(*(np.asarray(each[rows]) for each in self))


@dataclass(frozen=True)
class SearchSpace:
    family: Family
    spec: Spec
    fits: list[tuple[Name, int]]
    usual: Candidate
    """The default, which is kept unless a stack does clearly better."""
    most_members: int
    pruning: Pruning | None = None

    @classmethod
    def of(
        cls, family: Family, spec: Spec, scalings: Sequence[Name], most_members: int, rows: int
    ) -> "SearchSpace":
        """`rows` is the size of the largest class."""
        size = len(spec.column_widths) or spec.features
        counts, (index, setting) = family.cluster_counts(rows, size), family.usual(rows, size)
        # A table's columns may be in any units, while pixels and codes are all in the same.
        preferred: Name = "standard" if spec.units else "raw"
        usual = preferred if preferred in scalings else scalings[0], counts[index]
        # Among many, neighbouring counts add little to each other, so the scalings take turns.
        stride = 2 if len(scalings) * len(counts) > _FULL_GRID and len(counts) > 1 else 1
        fits = [
            (name, k)
            for i, name in enumerate(scalings)
            for k in counts[::-1][(i + 1) % stride :: stride]
        ]
        members = min(most_members, max(_LEAST_MEMBERS, _MOST_MEMBER_FEATURES // spec.features))
        return cls(family, spec, list(dict.fromkeys([usual, *fits])), (0, setting), members)

    def pruned_for(self, counts: np.ndarray) -> "SearchSpace":
        """With pruning, if classes of these sizes make a large table."""
        columns = len(self.spec.column_widths)
        if not columns or counts.sum() < _PRUNED_ROWS[0]:
            return self
        costs = np.array([clusters for _, clusters in self.fits]) * len(counts) * columns
        tolerance = float(np.interp(counts.sum(), _PRUNED_ROWS, _TOLERANCES))
        return replace(self, pruning=Pruning(costs, tolerance))


class Candidates:
    """Every fit of the search space to some labelled rows, each made when it is first needed."""

    def __init__(self, space: SearchSpace, rows: LabelledRows, seed: int) -> None:
        self.space, self.rows, self.seed = space, rows, seed
        x, y, _ = rows
        curves = any(name in ON_CURVES for name, _ in space.fits)
        additive = fit_additive(x, y, space.spec, curves=curves)
        self.encoding = additive.encoding
        self._learner = ScalingLearner(x, y, space.spec, additive, np.random.default_rng(seed))
        self._scalings: dict[Name, Scaling] = {}
        self._models: dict[int, Packed] = {}

    def members(self, weights: dict[Candidate, float]) -> list[Member]:
        fits, grid = self.space.fits, self.space.family.grid
        self._learn(fit for fit, _ in weights)
        chosen = ((*fits[fit], grid[setting], weight) for (fit, setting), weight in weights.items())
        return [
            Member(self._scalings[name], np.int32(clusters), parameters, np.float32(weight))
            for name, clusters, parameters, weight in chosen
        ]

    def scores(self, x: np.ndarray, fits: Sequence[int], grids: Sequence[np.ndarray]) -> np.ndarray:
        """(fits, settings, classes, n) for new rows, with a grid of parameters for each fit."""
        family, encoded, classes = self.space.family, self.encoding(x), self._classes
        self._learn(fits)

        def score(fit: int, grid: np.ndarray) -> np.ndarray:
            name, clusters = self.space.fits[fit]
            scaling, models = self._scalings[name], self._models.get(fit)
            if models is None:
                scaled = [own._replace(rows=scaling.scale(own.rows)) for own in classes]
                rng = np.random.default_rng((self.seed, fit))
                models = family.fit(scaled, scaling.stretch, self.encoding.one_hot, clusters, rng)
                if x.shape[1] <= _NARROW:
                    self._models[fit] = models
            return family.score_grid(models, scaling.scale(encoded), scaling.stretch, grid, False)

        return np.stack(in_threads(lambda job: score(*job), zip(fits, grids, strict=True)))

    @cached_property
    def _classes(self) -> list[ClassRows]:
        (x, y, subjects), rng = self.rows, np.random.default_rng(self.seed)
        classes = (ClassRows.of(x, subjects, rows, rng) for rows in rows_by_class(y))
        return [own._replace(rows=self.encoding(own.rows)) for own in classes]

    def _learn(self, fits: Iterable[int]) -> None:
        names = sorted({self.space.fits[fit][0] for fit in fits} - self._scalings.keys())
        self._scalings |= zip(names, in_threads(self._learner.learn, names), strict=True)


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
            x, grids = self.x[rows[incomplete]], list(self.space.family.grid[settings, None])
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
        if self.gaps.any() and len(folds) == 1 and self.x.shape[1] <= _NARROW:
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
            self._scored[folds] = candidates.scores(x, fits, [self.space.family.grid] * len(fits))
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


class Tuned(NamedTuple):
    encoding: Encoding
    members: list[Member]
    held_out: tuple[np.ndarray, np.ndarray] | None = None
    """Rows, and their scores from ensembles that were neither fitted nor chosen on them."""


def tuning_sample(y: np.ndarray, features: int, rng: np.random.Generator) -> np.ndarray:
    """A bounded number of rows. Large classes give way first, so that rare ones stay whole."""
    most = int(np.clip(_MOST_VALUES // features, _LEAST_ROWS, _MOST_ROWS))
    classes = rows_by_class(y)
    sizes = np.sort([len(rows) for rows in classes])
    # The cap that each class would get, if all smaller ones stayed whole.
    shares = (most - np.cumsum(sizes) + sizes) // np.arange(len(sizes), 0, -1)
    return np.concatenate([rng.permutation(rows)[: max(shares.max(), 2)] for rows in classes])


def tune(
    family: Family,
    spec: Spec,
    scalings: Sequence[Name],
    most_members: int,
    labelled: LabelledRows,
    halves: np.ndarray,
    rng: np.random.Generator,
) -> Tuned | None:
    """None if fewer than two classes can spare rows. `halves` is each row's, of `HALF_FOLDS`."""
    x, y, _ = labelled
    counts, seed = np.bincount(y), int(rng.integers(2**31))
    # A class can be held out only if its rows are spread over two folds or more.
    spread = np.bincount(np.unique((y * FOLDS + halves % FOLDS)[halves >= 0]) // FOLDS)
    tried = np.sort(rng.permutation(np.flatnonzero(spread > 1))[:_MOST_CLASSES])
    if len(tried) < 2:
        return None
    rows = np.flatnonzero(np.isin(y, tried))
    rows = rows[tuning_sample(np.searchsorted(tried, y[rows]), x.shape[1], rng)]
    labels = Labels(np.searchsorted(tried, y[rows]), counts[tried])
    space = SearchSpace.of(family, spec, scalings, most_members, np.bincount(labels.y).max())
    sample = labelled.take(rows)._replace(y=labels.y)
    search = CrossValidation(space.pruned_for(counts), sample, labels, halves[rows], seed)
    weights = search.choose()

    held_out = None
    measured, logits = search.nested_scores(rng)
    # A stack is overconfident on the rows that chose it, so the nested scores set its temperature.
    factor = min(float(labels.take(measured).inverse_temperature(logits)), 2.0)
    if len(tried) == np.count_nonzero(spread > 1):
        scores = np.full((len(measured), len(counts)), -np.inf, np.float32)
        scores[:, tried] = logits.T + np.log(counts[tried])
        held_out = rows[measured], scores

    everything = tuning_sample(y, x.shape[1], rng)
    final = Candidates(space, labelled.take(everything), seed)
    members = final.members({each: factor * weight for each, weight in weights.items()})
    return Tuned(final.encoding, members, held_out)
