"""The two self-tuning residual classifiers."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, get_args

import numpy as np
from annotated_types import Ge, Le, MaxLen, MinLen

from aezoo import Batch, Context, Spec
from aezoo.threads import one_thread
from aezoo_plugins.mixture.class_models import ClassModel
from aezoo_plugins.mixture.class_rows import ClassRows
from aezoo_plugins.mixture.classifier import (
    Arrays,
    DensityClassifier,
    MixtureClassifier,
    Summaries,
    named,
)
from aezoo_plugins.mixture.coordinates import label_free_encoding
from aezoo_plugins.mixture.cross_validation import HALF_FOLDS
from aezoo_plugins.mixture.density_recipe import (
    DensityRecipe,
    Freedom,
    Novelty,
    Share,
    Size,
    Sizes,
    box_margin,
    flat,
    generator,
)
from aezoo_plugins.mixture.ensemble import Ensemble, Member
from aezoo_plugins.mixture.format_1 import migrated
from aezoo_plugins.mixture.local_hull import LocalHull
from aezoo_plugins.mixture.local_pca import Components
from aezoo_plugins.mixture.scaling import Name, ScalingLearner
from aezoo_plugins.mixture.search import LabelledRows
from aezoo_plugins.mixture.subspaces import Subspaces
from aezoo_plugins.mixture.tuning import Tuned, tune, tuning_sample

_LARGE_CLASS, _MATCHED_ROWS = 100, 4000
"""A large class has this many distinct rows for each feature, and for ten at the least."""

Shares = Annotated[tuple[Share, ...], MinLen(1), MaxLen(16)]


@dataclass(frozen=True)
class _SelfTuning(DensityRecipe):
    reads_in_batches: ClassVar = True

    scalings: Annotated[tuple[Name, ...], MinLen(1), MaxLen(16)] = get_args(Name)
    members: Size = 8

    def fit(self, data: Batch, ctx: Context) -> DensityClassifier:
        x, y, spec, kind, rng = flat(data), data.y, ctx.spec, self.kind, generator(ctx)
        with one_thread("blas"):
            halves, subjects = ctx.folds(data, HALF_FOLDS), ctx.subjects(data)
            labelled = LabelledRows(x, y, subjects)
            tuned = tune(kind, spec, self.scalings, self.members, labelled, halves, rng)
            sample = labelled.take(tuning_sample(y, x.shape[1], rng))
            classes = self._classes(data, subjects, rng)
            untuned = self._untuned(sample.x, sample.y, spec, rng)
            blend = Ensemble.fit(kind, *(tuned or untuned)[:2], classes, rng)
            # A blend of codes in their own units reads them all, and labels have not shaped it.
            apart = tuned and (spec.units or set(self.scalings) != {"raw"})
            density = Ensemble.fit(kind, *untuned[:2], classes, rng) if apart else blend.emptied()
        if tuned and tuned.held_out:
            ctx.report_held_out(*tuned.held_out)
        summaries = Summaries.of(classes, np.bincount(y), margin := box_margin(sample.x))
        return self.model(kind, spec, Arrays(blend, density, summaries, margin))

    def _untuned(self, x: np.ndarray, y: np.ndarray, spec: Spec, rng: np.random.Generator) -> Tuned:
        """One member that weighs all columns alike, and that no labels chose."""
        encoding = label_free_encoding(x, spec)
        scaling = ScalingLearner(x, y, spec, encoding, rng).learn(
            "standard" if spec.units else "raw"
        )
        rows, size = np.bincount(y).max(), len(encoding.plain)
        clusters, parameters = self.kind.for_novelty(rows, size)
        if not spec.units:  # pixels and codes do best with the settings that the recipe offers
            count, setting = self.kind.usual(rows, size)
            clusters, parameters = (
                self.kind.cluster_counts(rows, size)[count],
                self.kind.grid[setting],
            )
        weight = np.float32(np.sqrt(size))
        return Tuned(encoding, [Member(scaling, np.int32(clusters), parameters, weight)])

    def from_format_1(self, weights: dict[str, np.ndarray], spec: Spec) -> dict[str, np.ndarray]:
        arrays = named(migrated(weights, spec, self.kind))
        return {f"stored.{name}": array for name, array in arrays.items()}


@dataclass(frozen=True)
class Mixture(_SelfTuning):
    """Each class is a mixture of local subspaces. It tunes itself, and keeps no training rows.

    k-means cuts a class into clusters, and each gets its principal axes, as in a mixture of
    probabilistic PCA (Tipping and Bishop 1999). A row's score is the log of the class's row count
    plus a log density, which counts the residual off a subspace and the distance along it. An empty
    cell is marginalised.

    Every scaling, number of clusters, tail and floor is cross-validated on at most 12,000 rows, and
    the best few are stacked. From 20,000 rows, slow members that add little are left out. A
    subspace summarises six distinct rows or more, except in a smaller class, which `fit` and `info`
    name.

    Attributes:
        scalings: The ways of measuring distance to try, shared by all classes. "raw" is in the
            columns' own units, and "standard" in standard deviations. "whitened" evens out the
            covariance within classes. "relevant" weights each column by what it alone says of the
            class. "robust" squashes outliers, and weights columns by what they say together.
            "learned" weights them so too, and stretches the directions that part the classes. The
            last three put each column through its curve in an additive model of the labels, with
            surfaces for up to four pairs: "curves" whitens them, "discriminant" stretches the
            direction of their sum, and "additive" keeps little but that sum.
        members: The most candidates to stack. Fewer make a smaller and faster model.
        cells: The numbers of clusters a class to try. Those too many for the data are left out.
        cell_rows: A class gets no more clusters than leave this many rows to each, on average.
        restarts: How many different k-means partitions are averaged. A class of under 128 rows
            gets twice as many, and one of 12,000 or more a third as many.
        rank: The most dimensions of a subspace.
        tails: The densities to try: Student's t with these degrees of freedom, or "plain" for the
            distance alone, whatever the cluster's volume.
        floors: The variances to try adding in every direction, as shares of that within classes.
    """

    model: ClassVar = MixtureClassifier
    component_arrays: ClassVar = Components._fields

    cells: Sizes = (1, 4, 16, 64)
    cell_rows: Annotated[int, Ge(6)] = 6
    restarts: Annotated[int, Ge(1), Le(16)] = 3
    rank: Size = 32
    tails: Annotated[tuple[Freedom | Literal["plain"], ...], MinLen(1), MaxLen(16)] = (4, "plain")
    floors: Shares = (0.003, 0.03, 0.15, 0.6, 3.0)

    @property
    def search_space(self) -> dict[str, Any]:
        """The settings that its own cross-validation does not choose."""
        return {
            "rank": sorted({2, 8, self.rank}),
            "cell_rows": [self.cell_rows, 2 * self.cell_rows],
            "members": sorted({3, self.members}),
        }

    @property
    def kind(self) -> ClassModel:
        return Subspaces(
            self.cells, self.floors, self.rank, self.restarts, self.tails, self.cell_rows
        )

    def _rescaled(
        self,
        values: np.ndarray,
        refit: Novelty,
        model: Novelty,
        seen: ClassRows,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Quantile by quantile, for a large class.

        Two fits of such a class differ more by the luck of k-means than by the rows that they saw.
        """
        x, counts = seen.rows, seen.counts
        if len(x) < _LARGE_CLASS * max(x.shape[1], 10):
            return values
        shares = counts.astype(float) / counts.sum(dtype=float)
        x = np.asarray(x[rng.choice(len(x), _MATCHED_ROWS, p=shares)])
        source, target = np.sort(refit(x)), np.sort(model(x))
        return (values + np.interp(values, source, target - source)).astype(np.float32)


@dataclass(frozen=True)
class Local(_SelfTuning):
    """The residual of rebuilding a row from its nearest rows in each class. It keeps those rows.

    The rebuilding is a ridge regression within the neighbours' affine hull (Vincent and Bengio
    2002). It tunes itself as `mixture` does. The model holds every training row, once for each
    member, so share it only where you would share the data. Predicting takes time in proportion.

    Attributes:
        scalings: The ways of measuring distance to try, as for `mixture`.
        members: The most candidates to stack.
        neighbours: The numbers of nearest rows to try.
        ridges: The penalties to try, as shares of the mean squared distance to the neighbours.
    """

    model: ClassVar = DensityClassifier
    component_arrays: ClassVar = ("rows",)
    keeps_training_rows: ClassVar = True

    neighbours: Sizes = (2, 4, 10, 30)
    ridges: Shares = (0.1, 0.5, 2.5)

    @property
    def search_space(self) -> dict[str, Any]:
        return {"members": sorted({1, 3, self.members})}

    @property
    def kind(self) -> ClassModel:
        return LocalHull(self.neighbours, self.ridges)
