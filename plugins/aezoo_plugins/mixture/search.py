"""The candidates that tuning chooses among, and their fits to some rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from aezoo import Spec
from aezoo_plugins.mixture.additive import fit_additive
from aezoo_plugins.mixture.class_models import ClassModel, Packed, rows_by_class
from aezoo_plugins.mixture.class_rows import ClassRows
from aezoo_plugins.mixture.ensemble import Member, in_threads
from aezoo_plugins.mixture.scaling import ON_CURVES, Name, Scaling, ScalingLearner
from aezoo_plugins.mixture.stacking import Candidate, Pruning

NARROW = 1000
"""Fits of at most this many features are kept for a second use, and wider ones made again."""

_FULL_GRID = 18
_MOST_MEMBER_FEATURES, _LEAST_MEMBERS = 2**17, 3
"""Each member stores dozens of numbers a feature, so a very wide table gets fewer members."""
_PRUNED_ROWS, _TOLERANCES = (20_000, 100_000), (0.005, 0.02)
"""A larger table is taken to have more rows to predict, so its stack is pruned harder."""


class LabelledRows(NamedTuple):
    x: Any
    y: np.ndarray
    subjects: np.ndarray

    def take(self, rows: np.ndarray) -> "LabelledRows":
        """It reads any codes that lie in a file."""
        return LabelledRows(*(np.asarray(each[rows]) for each in self))


@dataclass(frozen=True)
class SearchSpace:
    kind: ClassModel
    spec: Spec
    fits: list[tuple[Name, int]]
    """Each a scaling and a number of clusters."""
    usual: Candidate
    most_members: int
    pruning: Pruning | None = None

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
        members = min(most_members, max(_LEAST_MEMBERS, _MOST_MEMBER_FEATURES // spec.features))
        return cls(kind, spec, list(dict.fromkeys([usual, *fits])), (0, setting), members)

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
                if x.shape[1] <= NARROW:
                    self._models[fit] = models
            return kind.score_grid(models, scaling.scale(encoded), scaling.stretch, grid, False)

        return np.stack(in_threads(lambda job: score(*job), zip(fits, grids, strict=True)))

    @cached_property
    def _classes(self) -> list[ClassRows]:
        (x, y, subjects), rng = self.rows, np.random.default_rng(self.seed)
        classes = (ClassRows.of(x, subjects, rows, rng) for rows in rows_by_class(y))
        return [own._replace(rows=self.encoding(own.rows)) for own in classes]

    def _learn(self, fits: Iterable[int]) -> None:
        names = sorted({self.space.fits[fit][0] for fit in fits} - self._scalings.keys())
        self._scalings |= zip(names, in_threads(self._learner.learn, names), strict=True)
