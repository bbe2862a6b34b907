"""The two detectors: ensembles of density models that are fitted to normal rows, with no tuning."""

from abc import abstractmethod
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any, ClassVar

import numpy as np
from annotated_types import Ge, Le, MaxLen, MinLen

from aezoo import Batch, Context, Count, NonNegative, Spec
from aezoo.threads import one_thread
from aezoo_plugins.mixture.class_models import ClassModel
from aezoo_plugins.mixture.class_rows import ClassRows
from aezoo_plugins.mixture.classifier import (
    Arrays,
    MarginalisingClassifier,
    MixtureClassifier,
    Summaries,
)
from aezoo_plugins.mixture.coordinates import label_free_encoding
from aezoo_plugins.mixture.density_recipe import (
    DensityRecipe,
    Freedom,
    Share,
    Size,
    Sizes,
    box_margin,
    generator,
)
from aezoo_plugins.mixture.ensemble import Ensemble, Member
from aezoo_plugins.mixture.kmeans import LEAST_ROWS, partitions
from aezoo_plugins.mixture.local_hull import AVERAGED, LocalHull
from aezoo_plugins.mixture.local_pca import Components
from aezoo_plugins.mixture.marginals import ColumnModel, Marginals
from aezoo_plugins.mixture.scaling import DetectorScalings, LabelFree
from aezoo_plugins.mixture.small_subspaces import SmallSubspaces
from aezoo_plugins.mixture.trimming import trimmed

_LEAST_CLUSTERS = 8
_WHITENED_ROWS = 8
"""With fewer rows a coordinate, whitening would make new rows look stranger than the old."""
_MOST_COST, _MOST_WORK, _OVERHEAD = 2**17, 2e9, 16
"""A cluster costs its coordinates plus the overhead. Work is all clusters' cost times the rows."""

Trim = Annotated[float, Ge(0), Le(0.5)]


@dataclass(frozen=True)
class _OneClass(DensityRecipe):
    reads_new_categories: ClassVar = True

    scalings: Annotated[tuple[LabelFree, ...], MinLen(1), MaxLen(16)] = (
        "range",
        "whitened",
        "principal",
    )
    marginal_weight: NonNegative = 0.5
    trim: Trim = 0.1
    fence: NonNegative = 2.3

    @property
    @abstractmethod
    def _parameters(self) -> Any:
        """The class model's two scoring parameters."""

    @abstractmethod
    def _cluster_counts(self, rows: int, size: int, scalings: int) -> list[int]:
        """One for each member of a scaling, given the distinct rows and their coordinates."""

    def _placeholders(self) -> Arrays:
        a = np.zeros(1, np.float32)
        marginals = Marginals(a, a, a, ColumnModel(a, a, a, a))
        return super()._placeholders()._replace(marginals=marginals)

    def _classes(
        self, data: Batch, subjects: np.ndarray, rng: np.random.Generator
    ) -> list[ClassRows]:
        classes = super()._classes(data, subjects, rng)
        return [trimmed(own.read(), self.trim, self.fence) for own in classes]

    def fit(self, data: Batch, ctx: Context) -> MarginalisingClassifier:
        spec, rng = ctx.spec, generator(ctx)
        with one_thread("blas"):
            classes = self._classes(data, ctx.subjects(data), rng)
            samples = [own.sample() for own in classes]
            x, y = np.vstack(samples), np.repeat(range(len(samples)), list(map(len, samples)))
            encoding = label_free_encoding(x, spec)
            learner = DetectorScalings(x, y, spec, encoding, rng)
            members = self._members(learner, spec, max(len(own.rows) for own in classes))
            ensemble = Ensemble.fit(self.kind, encoding, members, classes, rng)
            summaries = Summaries.of(classes, np.bincount(data.y), margin := box_margin(x))
            marginals = Marginals.of(spec, self.marginal_weight, classes)
        arrays = Arrays(ensemble, ensemble.emptied(), summaries, margin, marginals)
        return self.model(self.kind, spec, arrays)  # type: ignore[return-value]

    def _members(self, learner: DetectorScalings, spec: Spec, rows: int) -> list[Member]:
        few = rows < _WHITENED_ROWS * learner.size
        usable = ("standard" if few and name == "whitened" else name for name in self.scalings)
        # Pixels and codes share a unit, and one that hardly varies should not be blown up.
        names: list[LabelFree] = list(dict.fromkeys(usable)) if spec.units else ["raw"]
        counts = self._cluster_counts(rows, learner.size, len(names))
        weight = np.float32(np.sqrt(learner.size) / (len(names) * len(counts)))
        return [
            Member(scaling, np.int32(clusters), np.float32(self._parameters), weight)
            for scaling, clusters in product(map(learner.learn, names), counts)
        ]


@dataclass(frozen=True)
class OneClassMixture(_OneClass):
    """A detector made of many small subspaces of the normal rows. It keeps no training rows.

    It first leaves out the training rows that are remote from the rest. Each scaling and cluster
    size then gives a mixture, as in `mixture`. A row's novelty is minus their mean log density a
    coordinate, plus a term for how far out its cells are, one by one. A category that the training
    rows lacked, or a change in a constant column, adds more. An empty cell gets the value
    that suits the nearest subspace.

    Nothing is tuned, since normal rows cannot say which model would catch the most anomalies. It is
    a classifier of one class, to which others can be added. A subspace summarises six distinct rows
    or more. In a table of only categories and other columns of few values, it may instead stand for
    a row that six subjects or more have in common, and `fit` and `info` then say so.

    Attributes:
        scalings: A table's ways of measuring distance. "standard" is in standard deviations,
            "range" in each column's range, and "raw" in its own units. "whitened" evens out the
            covariance, which shows up a broken relation between columns; with under 8 rows a column
            it is "standard". "principal" does the opposite, which plays down noise. Pictures and
            codes stay raw.
        marginal_weight: That of the term for single cells.
        trim: The largest share of the training rows to leave out. It copes with a cluster of
            outliers that is up to half as large.
        fence: How remote a row must be to be left out, in steps as long as that from the median
            row to the ninth decile. At 0, the whole share `trim` is left out.
        cell_rows: The mean sizes of a cluster, each of which gives a mixture. A large table gets
            larger clusters, to stay quick.
        most_cells: A limit on the clusters of a partition. With few, a group of outliers in the
            training rows cannot get a cluster to itself.
        restarts: How many k-means partitions a mixture averages, as for `mixture`.
        rank: The most dimensions of a subspace.
        tail: The degrees of freedom of Student's t.
        floor: The variance added in every direction, as a share of that of the rows.
    """

    model: ClassVar = MixtureClassifier
    component_arrays: ClassVar = Components._fields

    cell_rows: Annotated[tuple[Annotated[int, Ge(LEAST_ROWS)], ...], MinLen(1), MaxLen(16)] = (
        12,
        40,
    )
    most_cells: Count | None = None
    restarts: Annotated[int, Ge(1), Le(16)] = 3
    rank: Size = 12
    tail: Freedom = 30
    floor: Share = 0.001

    @property
    def kind(self) -> ClassModel:
        least = min(self.cell_rows)
        return SmallSubspaces((1,), (self.floor,), self.rank, self.restarts, (self.tail,), least)

    @property
    def _parameters(self) -> tuple[float, float]:
        return self.tail, self.floor

    def _classes(
        self, data: Batch, subjects: np.ndarray, rng: np.random.Generator
    ) -> list[ClassRows]:
        return [own.with_patterns() for own in super()._classes(data, subjects, rng)]

    def _cluster_counts(self, rows: int, size: int, scalings: int) -> list[int]:
        affordable = min(_MOST_COST, _MOST_WORK / rows) / (size + _OVERHEAD)
        most = max(int(affordable / (scalings * partitions(rows, self.restarts))), _LEAST_CLUSTERS)
        most = min(most, self.most_cells or most)
        return sorted({int(np.clip(rows // each, 1, most)) for each in self.cell_rows})


@dataclass(frozen=True)
class OneClassLocal(_OneClass):
    """A detector by the residual of rebuilding a row from its nearest normal rows, which it keeps.

    It is `one-class-mixture` with the residual of `local` in place of each mixture. An empty cell
    gets the value that the row's neighbours give it. The model holds the training rows, up to
    65,536 of them, so share it only where you would share the data. Predicting takes time in
    proportion.

    Attributes:
        scalings: A table's ways of measuring distance, as for `one-class-mixture`.
        marginal_weight: That of the term for single cells.
        trim: The largest share of the training rows to leave out as remote. Set it to 0.1 where
            they may hold outliers, which would otherwise vouch for others like them.
        fence: How remote a row must be to be left out, as for `one-class-mixture`.
        neighbours: The numbers of nearest rows, over which the log residual is averaged.
        ridge: The penalty, as a share of the mean squared distance to the neighbours.
    """

    model: ClassVar = MarginalisingClassifier
    component_arrays: ClassVar = ("rows",)
    keeps_training_rows: ClassVar = True

    marginal_weight: NonNegative = 0.2
    trim: Trim = 0.0
    neighbours: Sizes = (1, 3, 10, 30)
    ridge: Share = 0.03

    @property
    def kind(self) -> ClassModel:
        return LocalHull(self.neighbours, (self.ridge,))

    @property
    def _parameters(self) -> tuple[float, float]:
        return self.ridge, AVERAGED

    def _cluster_counts(self, rows: int, size: int, scalings: int) -> list[int]:
        return [1]
