"""The two detectors: ensembles of density models that are fitted to normal rows, with no tuning.

Beyond what a classifier has, they trim the outliers from their training rows (`trimmed`), and add a
score for each cell by itself (`Marginals`).
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from annotated_types import Ge, Le, MaxLen, MinLen

from aezoo import Batch, Context, Count, NonNegative, Spec, row_blocks
from aezoo.threads import one_thread
from aezoo.training.local_pca import LEAST_ROWS, Components, partitions
from aezoo_plugins.mixture.class_rows import ClassRows
from aezoo_plugins.mixture.classifier import (
    Arrays,
    MarginalisingClassifier,
    Summaries,
)
from aezoo_plugins.mixture.density import map_over
from aezoo_plugins.mixture.encoding import FAR, label_free_encoding
from aezoo_plugins.mixture.ensemble import Ensemble, Family, Member
from aezoo_plugins.mixture.local_hull import AVERAGED, LocalHull
from aezoo_plugins.mixture.modes import MixtureDetector
from aezoo_plugins.mixture.recipes import (
    DensityRecipe,
    Freedom,
    Share,
    Size,
    Sizes,
    box_margin,
)
from aezoo_plugins.mixture.scaling import DetectorScalings, LabelFree
from aezoo_plugins.mixture.subspaces import SmallSubspaces

_LEAST_CLUSTERS = 8
_WHITENED_ROWS = 8
"""With fewer rows a coordinate, whitening would make new rows look stranger than the old."""
_MOST_COST, _MOST_WORK, _OVERHEAD = 2**17, 2e9, 16
"""A cluster costs its coordinates plus the overhead. Work is all clusters' cost times the rows."""
_LEAST_TRIMMED_CLASS, _REFERENCE_ROWS, _LEAST_SQUARE = 20, 1000, 0.01
_APART, _LOOSER = 2, 5
"""A loose group lies so many of its radii from the centre, and has so many median radii."""
_TAIL, _SHAPE, _LEAST_SCALE, _ROUNDING = 0.1, 0.3, 0.03, 1e-5
_COMMON_RATE = 0.2
"""A new value is no surprise where this share of normal rows brings one."""

Trim = Annotated[float, Ge(0), Le(0.5)]
Scalings = Annotated[tuple[LabelFree, ...], MinLen(1), MaxLen(16)]
ClusterSizes = Annotated[tuple[Annotated[int, Ge(LEAST_ROWS)], ...], MinLen(1), MaxLen(16)]


@dataclass(frozen=True)
class _OneClass(DensityRecipe):
    is_detector: ClassVar = True
    reads_new_categories: ClassVar = True

    scalings: Scalings = ("range", "whitened", "principal")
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
        spec, rng = ctx.spec, np.random.default_rng(ctx.seed)
        with one_thread("blas"):
            classes = self._classes(data, ctx.subjects(data), rng)
            samples = [own.sample() for own in classes]
            x, y = np.vstack(samples), np.repeat(range(len(samples)), list(map(len, samples)))
            encoding = label_free_encoding(x, spec)
            learner = DetectorScalings(x, y, spec, encoding, rng)
            members = self._members(learner, spec, max(len(own.rows) for own in classes))
            ensemble = Ensemble.fit(self.family, encoding, members, classes, rng)
            summaries = Summaries.of(classes, np.bincount(data.y), margin := box_margin(x))
            marginals = Marginals.of(spec, self.marginal_weight, classes)
        allowances = self._placeholders().allowances
        arrays = Arrays(ensemble, ensemble.emptied(), summaries, margin, marginals, allowances)
        return self.model(self.family, spec, arrays)  # type: ignore[return-value]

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
    a classifier of one class, and can go on learning in service. A subspace summarises six distinct
    rows or more. In a table of only categories and other columns of few values, it may instead
    stand for a row that six subjects or more have in common, and `fit` and `info` then say so.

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

    model: ClassVar = MixtureDetector
    component_arrays: ClassVar = Components._fields

    cell_rows: ClusterSizes = (12, 40)
    most_cells: Count | None = None
    restarts: Annotated[int, Ge(1), Le(16)] = 3
    rank: Size = 12
    tail: Freedom = 30
    floor: Share = 0.001

    @property
    def family(self) -> Family:
        least = min(self.cell_rows)
        return SmallSubspaces((1,), (self.floor,), self.rank, self.restarts, (self.tail,), least)

    @property
    def _parameters(self) -> tuple[float, float]:
        return self.tail, self.floor

    def _placeholders(self) -> Arrays:
        return super()._placeholders()._replace(allowances=np.zeros(0, np.float32))

    def later_arrays(self) -> dict[str, np.ndarray]:
        return {"stored.allowances": self._placeholders().allowances}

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
    def family(self) -> Family:
        return LocalHull(self.neighbours, (self.ridge,))

    @property
    def _parameters(self) -> tuple[float, float]:
        return self.ridge, AVERAGED

    def _cluster_counts(self, rows: int, size: int, scalings: int) -> list[int]:
        return [1]


def trimmed(own: ClassRows, most: float, fence: float) -> ClassRows:
    """`own` without its remote rows, which are never more than the share `most` of it.

    A row's remoteness is the log of the radius that holds the share `most / 2` of the rows. So
    outliers cannot vouch for each other, even in a tight cluster, unless they are that many. A row
    is remote where that exceeds the median by `fence` times as much as the ninth decile does,
    which spares most of a long but unbroken tail.

    Beside a machine's idle rows, which hardly vary, all its running rows would be remote. So a far
    looser group stays, if its rows' radii do not reach halfway to the median row. Such a group
    hides no outliers, since its density is low.
    """
    if not most or len(own.rows) < _LEAST_TRIMMED_CLASS:
        return own
    centre = np.median(reference := own.sample(_REFERENCE_ROWS), axis=0)
    # In float32, one vast value would round away the differences among the other columns.
    reference = (reference - centre).astype(float)
    # Each row's squared distance to its k-th nearest reference row, as in a k-NN detector.
    rank, nearness, norms = max(2, int(most / 2 * len(reference))), [], []
    for block in row_blocks(own.rows):
        block = block - centre
        distances = np.sum(reference**2, axis=1) - 2 * block @ reference.T
        nearness.append(np.partition(distances, rank)[:, rank])
        norms.append(np.sum(block**2.0, 1, float))
    from_centre = np.concatenate(norms)
    squares = np.maximum(np.concatenate(nearness) + from_centre, 0)
    loose_group = (_APART**2 * squares < from_centre) & (squares > _LOOSER**2 * np.median(squares))
    remoteness = np.log(squares + _LEAST_SQUARE * (np.median(squares) or 1))
    median, decile = np.quantile(remoteness, [0.5, 0.9])
    limit = np.quantile(remoteness, 1 - most, weights=own.counts, method="inverted_cdf")
    kept = remoteness <= max(median + fence * (decile - median), limit)
    return own.take(kept | loose_group)


class ColumnModel(NamedTuple):
    """Of one class, or stacked with a first axis over the classes."""

    deciles: Any
    """(2, features) the first and the ninth, beyond which lie the tails."""
    scales: Any
    """(2, features) how far each tail's rows lie beyond its decile, on average."""
    constant: Any
    """(features,) which features had a single value."""
    surprises: Any
    """(1 + category columns,) of a change in any constant number, then of each new category."""


class Marginals(NamedTuple):
    """Independent models of the columns, which catch what a joint density passes over.

    Each feature has a generalised Pareto tail beyond each outer decile. A cell that lies u scales
    into one adds -log P(farther) = log(1 + ξu) / ξ, with ξ = 0.3. A rare category lies far into its
    feature's tail. A row's score is `weight` times the sum of those over the number of columns.

    A value without precedent is not averaged away. That is a category which the class never had, or
    a change in a column which was constant. It adds log(0.2 / rate) / 2, where the rate of such
    values among new rows is Good and Turing's estimate.
    """

    weight: Any
    numbers: Any
    """(features,) which features are not one-hot."""
    categories: Any
    """(category columns, 2) where each one's features start and stop."""
    by_class: ColumnModel

    @classmethod
    def of(cls, spec: Spec, weight: float, classes: Sequence[ClassRows]) -> "Marginals":
        numbers = np.array(spec.units) > 0 if spec.units else np.ones(spec.features, bool)
        categories = np.array([(each.start, each.stop) for each in spec.category_columns], np.int32)
        unfitted = ColumnModel(None, None, None, None)
        return cls(np.float32(weight), numbers, categories.reshape(-1, 2), unfitted).refit(classes)

    def refit(self, classes: Sequence[ClassRows]) -> "Marginals":
        return self._with(*map(np.stack, zip(*map(self._fit, classes), strict=True)))

    def select(self, classes: Sequence[int]) -> "Marginals":
        return self._with(*(each[list(classes)] for each in self.by_class))

    def extend(self, other: "Marginals") -> "Marginals":
        return self._with(*map(np.concatenate, zip(self.by_class, other.by_class, strict=True)))

    def merge(self, other: "Marginals", counts: np.ndarray) -> "Marginals":
        """Deciles cannot be pooled, and those of a few rows are rough. So they stay as they are.

        They widen to take in the other's where that has more rows, or where a constant has changed.
        """
        old, new = self.by_class, other.by_class
        agree = np.abs(old.deciles - new.deciles).max(axis=1) <= _ROUNDING
        constant = old.constant & new.constant & agree
        widens = ((old.constant & ~constant) | (counts[:, 1:] > counts[:, :1]))[:, None]
        both = np.sort(np.concatenate([old.deciles, new.deciles], axis=1), axis=1)
        deciles = np.where(widens, both[:, [0, -1]], old.deciles)
        scales = np.where(widens, np.maximum(old.scales, new.scales), old.scales)
        return self._with(deciles, scales, constant, old.surprises)

    def _with(self, *arrays: np.ndarray) -> "Marginals":
        return self._replace(by_class=ColumnModel(*arrays))

    def _fit(self, own: ClassRows) -> ColumnModel:
        shares = own.counts / own.counts.sum()
        deciles = np.quantile(own.sample(), [_TAIL, 1 - _TAIL], axis=0).astype(np.float32)
        scales = np.stack([shares @ each / _TAIL for each in _excesses(own.rows, deciles)])
        deviations = np.sqrt(shares @ (own.rows - shares @ own.rows) ** 2)
        # Where all rows but one agree, so do two of the first three.
        differs = np.abs(own.rows - np.median(own.rows[:3], axis=0)) > _ROUNDING
        differing = differs.sum(axis=0)
        # Each of these rows would have been without precedent, had it come last.
        lone = [differs[:, (differing == 1) & self.numbers].any(axis=1).sum()]
        lone += [np.sum(differing[start:stop] == 1) for start, stop in self.categories]
        rates = (np.array(lone) + 1) / (own.counts.sum() + 1)
        surprises = np.log(np.maximum(_COMMON_RATE / rates, 1)).astype(np.float32) / 2
        least = _LEAST_SCALE * np.where(differing > 0, deviations, np.float32(1))
        return ColumnModel(deciles, np.maximum(scales, least), differing == 0, surprises)

    def __call__(self, x: Any) -> Any:
        """(n, features) -> (n, classes). An empty cell adds nothing. NumPy or JAX."""
        xp, missing = x.__array_namespace__(), x != x
        x, columns = x.clip(-FAR, FAR), self.numbers.sum(dtype=x.dtype) + len(self.categories)

        def score(deciles: Any, scales: Any, constant: Any, surprises: Any) -> Any:
            below, above = (xp.where(missing, 0, each) for each in _excesses(x, deciles))
            tails = xp.log1p(_SHAPE * (below / scales[:1] + above / scales[1:])) / _SHAPE
            changed = (below + above > 2 * _ROUNDING) & (constant & self.numbers)[None]
            total = self.weight * tails.sum(axis=1) / columns + surprises[0] * changed.any(axis=1)
            if not len(self.categories):
                return total
            # A column's category is known if its one-hot features that were seen add up to 1.
            seen = ~self.numbers & (~constant | (deciles[0] > 0))
            known = xp.cumsum(xp.where(missing, 1, x * seen[None]), axis=1)
            known = xp.concat([xp.zeros_like(known[:, :1]), known], axis=1)
            known = known[:, self.categories[:, 1]] - known[:, self.categories[:, 0]]
            return total + (1 - known).clip(0, 1) @ surprises[1:]

        return map_over(score, *self.by_class).T


def _excesses(x: Any, deciles: Any) -> tuple[Any, Any]:
    return (deciles[:1] - x).clip(0), (x - deciles[1:]).clip(0)
