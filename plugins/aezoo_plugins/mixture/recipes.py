"""The two self-tuning residual classifiers, and what they share with the detectors' recipes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, get_args

import numpy as np
from annotated_types import Ge, Le, MaxLen, MinLen
from flax import nnx

from aezoo import Batch, Context, Spec
from aezoo.threads import one_thread
from aezoo.training.local_pca import LEAST_ROWS, Components
from aezoo_plugins.mixture.class_rows import ClassRows, rows_by_class
from aezoo_plugins.mixture.classifier import (
    TOO_SMALL,
    UNWEIGHTED,
    Arrays,
    DensityClassifier,
    MixtureClassifier,
    Summaries,
    named,
)
from aezoo_plugins.mixture.encoding import Encoding, Ramps, label_free_encoding
from aezoo_plugins.mixture.ensemble import Ensemble, Family, Member, Packed
from aezoo_plugins.mixture.local_hull import LocalHull
from aezoo_plugins.mixture.scaling import Name, Scaling, ScalingLearner, Stretch
from aezoo_plugins.mixture.subspaces import Subspaces
from aezoo_plugins.mixture.tuning import HALF_FOLDS, LabelledRows, Tuned, tune, tuning_sample

_LARGE_CLASS, _MATCHED_ROWS = 100, 4000
"""A large class has this many distinct rows for each feature, and for ten at the least."""

Size = Annotated[int, Ge(1), Le(256)]
Sizes = Annotated[tuple[Size, ...], MinLen(1), MaxLen(16)]
Freedom = Annotated[float, Ge(1), Le(1000)]
Share = Annotated[float, Ge(1e-4), Le(1e4)]
Shares = Annotated[tuple[Share, ...], MinLen(1), MaxLen(16)]


class DensityRecipe(ABC):
    """Building a model to load into, and refitting its classes under the members that it has."""

    model: ClassVar[type[DensityClassifier]]
    component_arrays: ClassVar[tuple[str, ...]]
    refits_by_subject: ClassVar = True
    matches_quantiles: ClassVar[bool] = False
    """Whether two fits of a large class differ more by the luck of k-means than by their rows."""

    @property
    @abstractmethod
    def family(self) -> Family: ...

    def build(self, spec: Spec, rngs: nnx.Rngs) -> DensityClassifier:
        return self.model(self.family, spec, self._placeholders())

    def _placeholders(self) -> Arrays:
        """Only the names of the arrays. Their shapes come from the fit."""
        a = np.zeros(1, np.float32)
        members = Member(Scaling(a, a, a, a, a, Stretch(a, a)), a, a, a)
        models = Packed(dict.fromkeys(self.component_arrays, a), a)
        ensemble = Ensemble(Encoding(a, a, Ramps(a, a, a), a, a, a), members, models)
        return Arrays(ensemble, ensemble, Summaries(a, a, a, a), a)

    def _classes(
        self, data: Batch, subjects: np.ndarray, rng: np.random.Generator
    ) -> list[ClassRows]:
        """The rows that each class's model is fitted to."""
        x = flat(data)
        return [ClassRows.of(x, subjects, rows, rng) for rows in rows_by_class(data.y)]

    def refit(self, model: DensityClassifier, data: Batch, ctx: Context) -> DensityClassifier:
        arrays, rng = model.host_arrays, np.random.default_rng(ctx.seed)
        with one_thread("blas"):
            classes = self._classes(data, ctx.subjects(data), rng)
            blend, density = (each.refit(self.family, classes, rng) for each in arrays[:2])
        arrays = arrays._replace(blend=blend, density=density)
        return self.model(self.family, ctx.spec, arrays.summarising(classes, np.bincount(data.y)))

    def refitted_novelty(
        self, model: DensityClassifier, data: Batch, rows: Batch, *, seed: int, subjects: np.ndarray
    ) -> np.ndarray:
        fitted, rng, found = model.host_arrays, np.random.default_rng(seed), []
        with one_thread("blas"):
            classes = self._classes(data, subjects, rng)
            refitted = fitted._replace(density=fitted.for_novelty.refit(self.family, classes, rng))
            refitted = refitted.summarising(classes, np.bincount(data.y))
            for label, own in enumerate(by_class := rows_by_class(rows.y)):
                old, new = (partial(self._novelty, each, label) for each in (fitted, refitted))
                values, seen = new(x := flat(rows)[own]), classes[label]
                if not self.matches_quantiles:
                    # A rare mode that was trimmed away can lie farther from the whole fit than
                    # from any refit, and a threshold among the refits' scores would reject it all.
                    top = np.argsort(values)[-(len(values) // 5 + 1) :]
                    values[top] = np.maximum(values[top], old(x[top]))
                elif len(seen.rows) >= _LARGE_CLASS * max(seen.rows.shape[1], 10):
                    values = _quantile_matched(values, new, old, seen, rng)
                found.append(values)
        return np.concatenate(found)[np.argsort(np.concatenate(by_class))]

    def _novelty(self, arrays: Arrays, label: int, x: np.ndarray) -> np.ndarray:
        return arrays.select([label]).novelty(self.family, x)[:, 0]


@dataclass(frozen=True)
class _SelfTuning(DensityRecipe):
    reads_in_batches: ClassVar = True

    scalings: Annotated[tuple[Name, ...], MinLen(1), MaxLen(16)] = get_args(Name)
    members: Size = 8

    def fit(self, data: Batch, ctx: Context) -> DensityClassifier:
        x, y, spec, family = flat(data), data.y, ctx.spec, self.family
        rng = np.random.default_rng(ctx.seed)
        with one_thread("blas"):
            halves, subjects = ctx.folds(data, HALF_FOLDS), ctx.subjects(data)
            labelled = LabelledRows(x, y, subjects)
            tuned = tune(family, spec, self.scalings, self.members, labelled, halves, rng)
            sample = labelled.take(tuning_sample(y, x.shape[1], rng))
            classes = self._classes(data, subjects, rng)
            untuned = self._untuned(sample.x, sample.y, spec, rng)
            blend = Ensemble.fit(family, *(tuned or untuned)[:2], classes, rng)
            # Novelty needs a density that no labels shaped. A blend of raw codes is one already.
            apart = tuned and (spec.units or set(self.scalings) != {"raw"})
            density = Ensemble.fit(family, *untuned[:2], classes, rng) if apart else blend.emptied()
        if tuned and tuned.held_out:
            ctx.report_held_out(*tuned.held_out)
        summaries = Summaries.of(classes, np.bincount(y), margin := box_margin(sample.x))
        return self.model(family, spec, Arrays(blend, density, summaries, margin))

    def _untuned(self, x: np.ndarray, y: np.ndarray, spec: Spec, rng: np.random.Generator) -> Tuned:
        """One member that weighs all columns alike, and that no labels chose."""
        encoding = label_free_encoding(x, spec)
        learner = ScalingLearner(x, y, spec, encoding, rng)
        scaling = learner.learn("standard" if spec.units else "raw")
        rows, size = np.bincount(y).max(), len(encoding.plain)
        clusters, parameters = self.family.for_novelty(rows, size)
        if not spec.units:  # pixels and codes do best with the settings that the recipe offers
            count, setting = self.family.usual(rows, size)
            clusters = self.family.cluster_counts(rows, size)[count]
            parameters = self.family.grid[setting]
        weight = np.float32(np.sqrt(size))
        return Tuned(encoding, [Member(scaling, np.int32(clusters), parameters, weight)])

    def from_format_1(self, weights: dict[str, np.ndarray], spec: Spec) -> dict[str, np.ndarray]:
        arrays = named(_from_format_1(weights, spec, self.family))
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
    matches_quantiles: ClassVar = True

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
    def family(self) -> Family:
        return Subspaces(
            self.cells, self.floors, self.rank, self.restarts, self.tails, self.cell_rows
        )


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
    def family(self) -> Family:
        return LocalHull(self.neighbours, self.ridges)


def box_margin(x: np.ndarray) -> np.ndarray:
    """(features,) each one's standard deviation, or the typical one if that is more."""
    deviations = np.nan_to_num(x).std(axis=0, dtype=np.float64)
    return np.maximum(deviations, np.sqrt(np.mean(deviations**2)) or 1).astype(np.float32)


def flat(data: Batch) -> Any:
    """(n, features), left unread if it has that shape already."""
    return data.x if len(data.x.shape) == 2 else np.asarray(data.x).reshape(len(data.x), -1)


def _quantile_matched(
    values: np.ndarray, refit: Any, model: Any, seen: ClassRows, rng: np.random.Generator
) -> np.ndarray:
    """Novelties under `refit`, moved to the scale of `model` by the rows that both have `seen`."""
    shares = seen.counts.astype(float) / seen.counts.sum(dtype=float)
    x = np.asarray(seen.rows[rng.choice(len(shares), _MATCHED_ROWS, p=shares)])
    source, target = np.sort(refit(x)), np.sort(model(x))
    return (values + np.interp(values, source, target - source)).astype(np.float32)


def _from_format_1(old: dict[str, np.ndarray], spec: Spec, family: Family) -> Arrays:
    """The arrays of a model that 0.1.0 saved: a blend alone, over all the features as they are."""
    features = np.arange(old["least_reach"].size, dtype=np.int32)
    stretched = (old["scalings.gains"] != 1).any(axis=0)
    scalings = Scaling(
        np.tile(features, (len(old["weights"]), 1)),
        old["scalings.centre"],
        old["scalings.spread"],
        old["scalings.squashed"],
        old["scalings.weights"],
        Stretch(old["scalings.axes"][:, stretched], old["scalings.gains"][:, stretched]),
    )
    members = Member(scalings, old["layouts"], family.grid[old["readings"]], old["weights"])
    pieces = {name.removeprefix("pieces."): old[name] for name in old if name.startswith("pieces.")}
    renamed = {"mean": "means", "share": "weights"}
    components = {renamed.get(name, name): array for name, array in pieces.items()}
    models = Packed(components, old["spans"].reshape(-1, 2))
    blend = Ensemble(Encoding.of(spec, features), members, models)
    counts = old["extents.counts"]
    exposure = np.where(counts < LEAST_ROWS, TOO_SMALL, UNWEIGHTED).astype(np.int32)
    summaries = Summaries(np.log(counts), old["extents.centres"], old["extents.reaches"], exposure)
    return Arrays(blend, blend.emptied(), summaries, old["least_reach"])
