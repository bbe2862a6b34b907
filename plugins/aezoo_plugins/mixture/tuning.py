"""Choosing an ensemble's members by cross-validation, and measuring that choice on other rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

import aezoo
from aezoo import Spec
from aezoo_plugins.mixture.additive import fit_additive
from aezoo_plugins.mixture.class_models import ClassModel, ClassRows, Packed, rows_by_class
from aezoo_plugins.mixture.coordinates import Encoding
from aezoo_plugins.mixture.ensemble import Member, in_threads
from aezoo_plugins.mixture.imputation import hot_deck
from aezoo_plugins.mixture.scaling import ON_CURVES, Name, Scaling, ScalingLearner
from aezoo_plugins.mixture.stacking import Candidate, Labels, stack

HALF_FOLDS = 10
"""Each of the five folds has two halves: halves h and h + 5 make fold h."""

_FOLDS, _ENOUGH_HELD_OUT = 5, 2000
_LEAST_ROWS, _MOST_ROWS, _MOST_VALUES, _MOST_CLASSES = 1000, 12_000, 2**23, 40
_FULL_GRID, _NESTED_ROWS = 18, 300
_NARROW = 1000
"""Fits of at most this many features are kept for a second use, and wider ones made again."""
_GAP_WORK, _LEAST_MEASURED = 2**21, 250
"""A row with m gaps takes about m³ steps, so where they are many, fewer rows are measured."""


class Tuned(NamedTuple):
    encoding: Encoding
    members: list[Member]
    held_out: tuple[np.ndarray, np.ndarray] | None = None
    """Rows, and their scores from ensembles that were neither fitted nor chosen on them."""


@dataclass(frozen=True)
class SearchSpace:
    kind: ClassModel
    spec: Spec
    fits: list[tuple[Name, int]]
    """Each a scaling and a number of clusters."""
    usual: Candidate
    most_members: int

    @classmethod
    def of(
        cls, kind: ClassModel, spec: Spec, scalings: Sequence[Name], most_members: int, rows: int
    ) -> "SearchSpace":
        """`rows` is the size of the largest class."""
        size = len(spec.column_widths) or spec.features
        counts, (index, setting) = kind.cluster_counts(rows, size), kind.usual(rows, size)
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
        return cls(kind, spec, list(dict.fromkeys([usual, *fits])), (0, setting), most_members)


class Candidates:
    """Every fit of the search space to some labelled rows, each made when it is first needed."""

    def __init__(self, space: SearchSpace, x: np.ndarray, y: np.ndarray, seed: int) -> None:
        self.space, self.x, self.y, self.seed = space, x, y, seed
        curves = any(name in ON_CURVES for name, _ in space.fits)
        additive = fit_additive(x, y, space.spec, curves=curves)
        self.encoding = additive.encoding
        self._learner = ScalingLearner(x, y, space.spec, additive, np.random.default_rng(seed))
        self._scalings: dict[Name, Scaling] = {}
        self._models: dict[int, Packed] = {}

    def members(self, weights: dict[Candidate, float]) -> list[Member]:
        fits, grid = self.space.fits, self.space.kind.grid
        self._learn(fit for fit, _ in weights)
        return [
            Member(
                self._scalings[fits[fit][0]],
                np.int32(fits[fit][1]),
                grid[setting],
                np.float32(weight),
            )
            for (fit, setting), weight in weights.items()
        ]

    def scores(self, x: np.ndarray, fits: Sequence[int], grids: Sequence[np.ndarray]) -> np.ndarray:
        """(fits, settings, classes, n) for new rows, with a grid of parameters for each fit."""
        kind, encoded, classes = self.space.kind, self.encoding(x), self._classes
        self._learn(fits)

        def score(fit: int, grid: np.ndarray) -> np.ndarray:
            name, clusters = self.space.fits[fit]
            scaling, models = self._scalings[name], self._models.get(fit)
            if models is None:
                scaled = [own._replace(rows=scaling.scale(own.rows)) for own in classes]
                rng = np.random.default_rng((self.seed, fit))
                models = kind.fit(scaled, scaling.stretch, self.encoding.one_hot, clusters, rng)
                if x.shape[1] <= _NARROW:
                    self._models[fit] = models
            return kind.score_grid(models, scaling.scale(encoded), scaling.stretch, grid, False)

        return np.stack(in_threads(lambda job: score(*job), zip(fits, grids, strict=True)))

    @cached_property
    def _classes(self) -> list[ClassRows]:
        rng = np.random.default_rng(self.seed)
        classes = (ClassRows.of(self.x, rows, rng) for rows in rows_by_class(self.y))
        return [own._replace(rows=self.encoding(own.rows)) for own in classes]

    def _learn(self, fits: Iterable[int]) -> None:
        names = sorted({self.space.fits[fit][0] for fit in fits} - self._scalings.keys())
        self._scalings |= zip(names, in_threads(self._learner.learn, names), strict=True)


def tuning_sample(y: np.ndarray, features: int, rng: np.random.Generator) -> np.ndarray:
    """A bounded number of rows. Large classes give way first, so that rare ones stay whole."""
    most, classes = (
        int(np.clip(_MOST_VALUES // features, _LEAST_ROWS, _MOST_ROWS)),
        rows_by_class(y),
    )
    sizes = np.sort([len(rows) for rows in classes])
    shares = (most - np.cumsum(sizes) + sizes) // np.arange(len(sizes), 0, -1)
    return np.concatenate([rng.permutation(rows)[: max(shares.max(), 2)] for rows in classes])


def tune(
    kind: ClassModel,
    spec: Spec,
    scalings: Sequence[Name],
    most_members: int,
    x: np.ndarray,
    y: np.ndarray,
    halves: np.ndarray,
    rng: np.random.Generator,
) -> Tuned | None:
    """None if fewer than two classes can spare rows. `halves` is each row's, of `HALF_FOLDS`."""
    counts, seed = np.bincount(y), int(rng.integers(2**31))
    spread = np.bincount(np.unique((y * _FOLDS + halves % _FOLDS)[halves >= 0]) // _FOLDS)
    tried = np.sort(rng.permutation(np.flatnonzero(spread > 1))[:_MOST_CLASSES])
    if len(tried) < 2:
        return None
    rows = np.flatnonzero(np.isin(y, tried))
    rows = rows[tuning_sample(np.searchsorted(tried, y[rows]), x.shape[1], rng)]
    labels = Labels(np.searchsorted(tried, y[rows]), counts[tried])
    space = SearchSpace.of(kind, spec, scalings, most_members, np.bincount(labels.y).max())
    search = _CrossValidation(space, x[rows], labels, halves[rows], seed)
    weights = search.choose()

    held_out = None
    measured, logits = search.nested_scores(rng)
    # Whatever was chosen looks better on the rows that chose it, so other rows set its confidence.
    factor = min(float(labels.take(measured).inverse_temperature(logits)), 2.0)
    if len(tried) == np.count_nonzero(spread > 1):
        scores = np.full((len(measured), len(counts)), -np.inf, np.float32)
        scores[:, tried] = logits.T + np.log(counts[tried])
        held_out = rows[measured], scores

    everything = tuning_sample(y, x.shape[1], rng)
    final = Candidates(space, x[everything], y[everything], seed)
    members = final.members({each: factor * weight for each, weight in weights.items()})
    return Tuned(final.encoding, members, held_out)


def _recurring(x: np.ndarray, y: np.ndarray, halves: np.ndarray) -> np.ndarray:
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


class _CrossValidation:
    """Every candidate's scores for held-out rows. Each fold learns its own codes and scalings."""

    def __init__(
        self, space: SearchSpace, x: np.ndarray, labels: Labels, halves: np.ndarray, seed: int
    ) -> None:
        self.space, self.x, self.labels, self.halves, self.seed = space, x, labels, halves, seed
        self.fold_of = np.where(halves < 0, -1, halves % _FOLDS)
        self.gaps = np.isnan(x[:, space.spec.column_starts]).sum(axis=1)
        self.recurs = _recurring(x, labels.y, halves)
        self._kept: dict[tuple[int, ...], Candidates] = {}
        self._scored: dict[tuple[int, ...], np.ndarray] = {}
        self.folds: list[int] = []
        for fold in np.unique(self.fold_of[halves >= 0]).tolist():
            if len(self._rows(*self.folds)) < _ENOUGH_HELD_OUT and self._can_spare(fold):
                self.folds.append(fold)

    def choose(self, without: int | None = None) -> dict[Candidate, float]:
        """The members and weights that the held-out rows choose, leaving out one part of them."""
        nested = without is not None and len(self.x) <= _NESTED_ROWS
        rows, scores = [], []
        for fold in [each for each in self.folds if each != without or len(self.folds) == 1]:
            # Where rows are few, even the other folds' models must not have seen the part: a chance
            # likeness between two folds would favour the same candidate in both.
            both = tuple(sorted({fold, without or 0}))
            out = both if nested and self._can_spare(*both) else (fold,)
            own = self._asked(*out)
            used = self._parts[own] != without
            if used.any():
                rows.append(own[used])
                scores.append(self._scores(*out)[..., used])
        if not rows:
            return {self.space.usual: 1.0}
        labels, space = self.labels.take(np.concatenate(rows)), self.space
        return stack(np.concatenate(scores, axis=-1), labels, space.usual, space.most_members)

    def nested_scores(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Rows, and their scores (classes, n) under the members that the other rows choose."""
        rows, grid = self._rows(*self.folds), self.space.kind.grid
        work = max(np.mean(np.minimum(self.gaps[rows], 64) ** 3.0), 1)
        rows = np.sort(rng.permutation(rows)[: max(_LEAST_MEASURED, int(_GAP_WORK / work))])
        logits = np.zeros((len(self.labels.counts), len(rows)), np.float32)
        for part in np.unique(self._parts[rows]).tolist():
            here, fold, weights = self._parts[rows] == part, part % _FOLDS, self.choose(part)
            fits, settings = map(list, zip(*weights, strict=True))
            scores = self._scores(fold)[fits, settings][
                ..., np.flatnonzero(np.isin(self._rows(fold), rows[here]))
            ]
            if (incomplete := self.gaps[rows[here]] > 0).any():
                x, candidates = self.x[rows[here][incomplete]], self._candidates(fold)
                scores[..., incomplete] = candidates.scores(x, fits, list(grid[settings, None]))[
                    :, 0
                ]
            logits[:, here] = np.tensordot(list(weights.values()), scores, 1)
        return rows, logits

    @property
    def _parts(self) -> np.ndarray:
        """The folds; or where one fold has rows enough, its halves."""
        return self.fold_of if len(self.folds) > 1 else self.halves

    def _rows(self, *folds: int) -> np.ndarray:
        return np.flatnonzero(np.isin(self.fold_of, folds))

    def _asked(self, *folds: int) -> np.ndarray:
        """The held-out rows, then a fold's worth of the training rows that are likely to recur."""
        following = next(each % _FOLDS for each in count(folds[0]) if each % _FOLDS not in folds)
        return np.append(
            self._rows(*folds), np.flatnonzero(self.recurs & (self.fold_of == following))
        )

    def _can_spare(self, *folds: int) -> bool:
        return len(np.unique(np.delete(self.labels.y, self._rows(*folds)))) == len(
            self.labels.counts
        )

    def _candidates(self, *folds: int) -> Candidates:
        """Fitted without these folds."""
        kept = ~np.isin(self.fold_of, folds)
        found = self._kept.get(folds) or Candidates(
            self.space, self.x[kept], self.labels.y[kept], self.seed
        )
        if self.gaps.any() and len(folds) == 1 and self.x.shape[1] <= _NARROW:
            self._kept[folds] = found
        return found

    def _scores(self, *folds: int) -> np.ndarray:
        """(fits, settings, classes, n) of these folds' rows.

        Marginalising under every candidate would be slow, so gaps are filled here, without labels.
        """
        if folds not in self._scored:
            candidates, fits = self._candidates(*folds), range(len(self.space.fits))
            x = hot_deck(
                self.x[self._asked(*folds)], candidates.x, np.random.default_rng(self.seed)
            )
            self._scored[folds] = candidates.scores(x, fits, [self.space.kind.grid] * len(fits))
        return self._scored[folds]
