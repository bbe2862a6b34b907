"""The fitted model: one ensemble that tells the classes apart, and one that scores novelty.

The model classes differ only in their abilities. All their numbers are in `Arrays`.
"""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cache
from itertools import compress
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from flax import nnx
from jax import Array

from aezoo import Spec
from aezoo.training.local_pca import LEAST_ROWS
from aezoo_plugins.mixture.class_rows import ClassRows
from aezoo_plugins.mixture.density import ScaledRows, for_loop, map_over
from aezoo_plugins.mixture.encoding import FAR
from aezoo_plugins.mixture.ensemble import Ensemble, Family, Packed
from aezoo_plugins.mixture.subspaces import weighted_mean

REPEATS_COUNTED, TOO_SMALL, UNWEIGHTED, SUMMARISED, HOLDS_PATTERNS = range(5)
"""A class's `exposure`: how well its arrays hide its rows. `disclosures` explains each."""

_STRAY_PENALTY = 4.0
_SCORING = ("class_scores", "class_probabilities", "class_novelty", "novelty_by_mode")
_DRAWING = ("reconstruct_by_class", "impute")
_FEW_VALUES, _FEW_ROWS, _FEW_GAPS = 2**16, (512, 2048), 16
"""NumPy answers so many values, within these bounds on the rows, sooner than XLA compiles."""
_FEW_COMPONENTS = 128
"""Drawing visits components one by one, which for more than these is slow in Python."""


class Summaries(NamedTuple):
    """One entry for each class."""

    log_counts: Any
    centres: Any
    reaches: Any
    """(classes, features) from the centre to the sides of a box well clear of all its rows."""
    exposure: Any

    @classmethod
    def of(
        cls, classes: Sequence[ClassRows], counts: np.ndarray, margin: np.ndarray
    ) -> "Summaries":
        centres = np.array(
            [own.counts.astype(float) @ own.rows / own.counts.sum() for own in classes]
        )
        lows, highs = (np.array([f(own.rows, axis=0) for own in classes]) for f in (np.min, np.max))
        reaches = 1.25 * np.maximum(highs - centres, centres - lows) + margin
        # Rounded up, or the box would spell out the farthest row.
        reaches = 2 ** (np.ceil(2 * np.log2(reaches)) / 2)
        exposure = np.array([_exposure(own) for own in classes], np.int32)
        return cls(np.float32(np.log(counts)), np.float32(centres), np.float32(reaches), exposure)

    def merge(self, other: "Summaries") -> "Summaries":
        """Each box holds both of its class's boxes."""
        log_counts = np.logaddexp(self.log_counts, other.log_counts)
        shares = np.exp(other.log_counts - log_counts)[:, None]
        centres = self.centres + shares * (other.centres - self.centres)
        reaches = np.maximum(
            *(np.abs(own.centres - centres) + own.reaches for own in (self, other))
        )
        # Of few new rows it is the core that warns, since their class is not a small one.
        gains_patterns = (self.exposure == SUMMARISED) & (other.exposure == HOLDS_PATTERNS)
        exposure = np.where(gains_patterns, other.exposure, self.exposure)
        return Summaries(log_counts, centres, reaches, exposure)


def _exposure(own: ClassRows) -> int:
    if len(own.rows) < LEAST_ROWS:
        return TOO_SMALL
    return HOLDS_PATTERNS if own.has_patterns else SUMMARISED


class Arrays(NamedTuple):
    blend: Ensemble
    """The stack that classifies. Its members were chosen to tell the classes apart."""
    density: Ensemble
    """For novelty and imputation: untuned, and of every column. Empty if `blend` serves."""
    summaries: Summaries
    margin: Any
    """(features,) the least reach of a class's box."""
    marginals: Any = None
    """A detector's `Marginals`, which are a further term of the novelty."""
    allowances: Any = None
    """For a `MixtureDetector`, one for each further mode."""

    @property
    def for_novelty(self) -> Ensemble:
        return self.density if self.density.size else self.blend

    def select(self, classes: Sequence[int]) -> "Arrays":
        kept = Summaries(*(each[list(classes)] for each in self.summaries))
        blend, density = self.blend.select(classes), self.density.select(classes)
        marginals = self.marginals and self.marginals.select(classes)
        return Arrays(blend, density, kept, self.margin, marginals, self.allowances)

    def extend(self, other: "Arrays") -> "Arrays":
        both = Summaries(*map(np.concatenate, zip(self.summaries, other.summaries, strict=True)))
        blend, density = self.blend.extend(other.blend), self.density.extend(other.density)
        marginals = self.marginals and other.marginals and self.marginals.extend(other.marginals)
        return Arrays(blend, density, both, self.margin, marginals, self.allowances)

    def merge(self, family: Family, other: "Arrays") -> "Arrays":
        counts = np.exp([self.summaries.log_counts, other.summaries.log_counts]).round().T
        return self._replace(
            blend=self.blend.merge(family, other.blend, counts),
            density=self.density.merge(family, other.density, counts),
            summaries=self.summaries.merge(other.summaries),
            marginals=self.marginals and self.marginals.merge(other.marginals, counts),
        )

    def summarising(self, classes: Sequence[ClassRows], counts: np.ndarray) -> "Arrays":
        """With its summaries and marginals fitted to these classes."""
        return self._replace(
            summaries=Summaries.of(classes, counts, self.margin),
            marginals=self.marginals and self.marginals.refit(classes),
            allowances=None if self.allowances is None else self.allowances[:0],
        )

    def novelty(self, family: Family, x: Any, most_gaps: int = 0) -> Any:
        """(n, classes) minus the log density, plus how far a row strays outside the class's box.

        The box catches a wild value in one column among many, which heavy tails would let pass.
        A further mode has its density alone, less its allowance. The box and the marginals of its
        few rows would be so erratic that the allowance had to excuse real faults too.
        """
        xp, ensemble = x.__array_namespace__(), self.for_novelty
        _, centres, reaches, _ = self.summaries

        def strayed(centre: Any, reach: Any) -> Any:
            offsets = xp.abs(x.clip(-FAR, FAR) - centre[None]) / reach[None]
            return (xp.max(xp.where(xp.isnan(x), 0, offsets), axis=1) - 1).clip(0, 1e30)

        scores = ensemble.score_samples(family, x, most_gaps, at_mode=True)
        penalties = _STRAY_PENALTY * map_over(strayed, centres, reaches).T
        if self.marginals:
            penalties = penalties + self.marginals(x)
        if self.allowances is not None and len(self.allowances):
            penalties = xp.concat(
                [penalties[:, :1], xp.tile(-self.allowances, (len(x), 1))], axis=1
            )
        return penalties - scores / ensemble.members.weight.sum()


class DensityClassifier(nnx.Module):
    """Bayes' rule over one density model a class."""

    def __init__(self, family: Family, spec: Spec, arrays: Arrays) -> None:
        self.family, self.shape, self.kind = family, spec.input_shape, spec.kind
        self.most_gaps = (0, 0)
        """Bounds on a row's missing coordinates in the blend, and in the novelty model."""
        # Flax saves variables by name, so the tree of arrays is kept flat, beside its structure.
        self.stored = nnx.Dict(
            {name: nnx.Variable(jax.device_put(array)) for name, array in named(arrays).items()}
        )
        self.structure: Any = jax.tree.structure(arrays)

    @property
    def arrays(self) -> Arrays:
        leaves = (self.stored[name].get_value() for name in _names(self.structure))
        return jax.tree.unflatten(self.structure, leaves)

    @property
    def host_arrays(self) -> Arrays:
        return jax.tree.map(np.asarray, self.arrays)

    def _arrays_like(self, x: Any) -> Arrays:
        return self.host_arrays if isinstance(x, np.ndarray) else self.arrays

    def class_scores(self, x: Array) -> Array:
        """The log density plus the log of the class's count, which needs no other class."""
        xp, (blend, _, summaries, *_) = x.__array_namespace__(), self._arrays_like(x)
        flat = x.reshape(len(x), summaries.centres.shape[1])
        scores = blend.score_samples(self.family, flat, self.most_gaps[0])
        # A row with no cells gets the priors exactly, and not to within rounding.
        scores = xp.where(xp.isnan(flat).all(axis=1, keepdims=True), 0, scores)
        return scores + summaries.log_counts[None]

    def class_probabilities(self, x: Array) -> Array:
        scores = self.class_scores(x)
        odds = x.__array_namespace__().exp(scores - scores.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def class_log_priors(self) -> np.ndarray:
        return np.asarray(self.arrays.summaries.log_counts)

    def class_novelty(self, x: Array) -> Array:
        return self._arrays_like(x).novelty(self.family, x.reshape(len(x), -1), self.most_gaps[1])

    def reconstruct_by_class(self, x: Array) -> Array:
        xp, view = x.__array_namespace__(), self._view(x)

        def draw(label: Array) -> Array:
            drawn = self.family.reconstruct(view.model(label), view.rows, view.parameters)
            return view.features(drawn, label)

        drawn = map_over(draw, xp.arange(self.arrays.blend.classes))
        return drawn.swapaxes(0, 1).reshape(len(x), -1, *self.shape)

    def select(self, classes: Sequence[int]) -> Self:
        return self._with(self.host_arrays.select(classes))

    def extend(self, other: Self) -> Self:
        return self._with(self.host_arrays.extend(other.host_arrays))

    def merge(self, other: Self) -> Self:
        return self._with(self.host_arrays.merge(self.family, other.host_arrays))

    def _with(self, arrays: Arrays) -> Self:
        return type(self)(self.family, Spec(self.shape, self.shape, kind=self.kind), arrays)

    def _view(self, x: Array) -> "_View":
        """`x` in the coordinates of the novelty ensemble's heaviest member, to reconstruct it."""
        xp, arrays = x.__array_namespace__(), self._arrays_like(x)
        ensemble, centres = arrays.for_novelty, arrays.summaries.centres
        index = xp.argmax(ensemble.members.weight)
        scaling, _, parameters, _ = ensemble.member(index)
        u = scaling.scale(ensemble.encoding(x.reshape(len(x), -1)))

        def features(z: Array, label: Array) -> Array:
            drawn = scaling.unscale(scaling.stretch.inverse(z))
            if drawn.shape[1] == centres.shape[1]:
                return drawn
            # A rare category has no coordinate, so it gets its share of the class.
            usual = xp.tile(centres[label], (len(z), 1))
            if xp is not np:
                return usual.at[:, ensemble.encoding.plain].set(drawn)
            usual[:, ensemble.encoding.plain] = drawn
            return usual

        most_gaps = int(np.isnan(u).sum(axis=1).max()) if xp is np else self.most_gaps[1]
        rows = ScaledRows.of(u, scaling.stretch, most_gaps)
        return _View(rows, parameters, lambda label: ensemble.model(label, index), features)


class MarginalisingClassifier(DensityClassifier):
    """It takes rows with gaps."""

    def for_gaps(self, missing: np.ndarray) -> Self:
        arrays = self.host_arrays
        most_gaps = arrays.blend.most_gaps(missing), arrays.for_novelty.most_gaps(missing)
        model = copy(self)
        model.most_gaps = most_gaps
        return model

    def impute(self, x: Array) -> Array:
        """The mean over classes and components, weighted by their posterior probabilities."""
        xp, view = x.__array_namespace__(), self._view(x)
        log_counts = self._arrays_like(x).summaries.log_counts

        def add(label: Array, sofar: tuple[Array, Array]) -> tuple[Array, Array]:
            density, z = self.family.conditional_mean(view.model(label), view.rows, view.parameters)
            return weighted_mean(sofar, (density + log_counts[label], view.features(z, label)))

        flat = x.reshape(len(x), -1)
        start = xp.full(len(x), -xp.inf, flat.dtype), xp.zeros_like(flat)
        means = for_loop(0, len(log_counts), add, start)[1]
        return xp.where(xp.isnan(x), means.reshape(x.shape), x)


class MixtureClassifier(MarginalisingClassifier):
    """Its class models are mixtures, which hold no rows, and which NumPy can score."""

    def runs_in_numpy(self, method: str, x: np.ndarray) -> bool:
        if self.kind != "table" or method not in _SCORING + _DRAWING:
            return False
        if method in _DRAWING:
            ensemble = self.host_arrays.for_novelty
            drawing = ensemble.model(np.arange(ensemble.classes), ensemble.members.weight.argmax())
            if np.diff(drawing.offsets).sum() > _FEW_COMPONENTS:
                return False
        most_rows = np.clip(_FEW_VALUES // x.shape[1], *_FEW_ROWS)
        return bool(len(x) <= most_rows and np.isnan(x).sum(axis=1).max() <= _FEW_GAPS)

    def disclosures(self, classes: Sequence[str]) -> list[str]:
        exposure, sentences = np.asarray(self.arrays.summaries.exposure), []
        if small := [f'"{name}"' for name in compress(classes, exposure == TOO_SMALL)]:
            sentences.append(
                f"Too small to summarise, with fewer than {LEAST_ROWS} distinct rows: "
                f"{', '.join(small)}. Whoever has the model file can recover those rows, or nearly."
            )
        if (exposure == HOLDS_PATTERNS).any():
            sentences.append(
                f"This model may hold whole a row that {LEAST_ROWS} samples or more share. "
                "If those can be one person's, name the column of people with --group-column."
            )
        # Only a detector, which has marginals, makes a cluster of one row's copies.
        if (exposure == REPEATS_COUNTED).any() and self.arrays.marginals:
            sentences.append(
                "This model was fitted by aezoo 0.2.0, which may have stored whole a row that one "
                "subject repeated, as a patient does at each visit. If its training rows had such "
                "repeats, fit it again before you share it."
            )
        if (exposure == UNWEIGHTED).any():
            sentences.append(
                "This model was fitted by aezoo 0.1.0, whose files leak: some training rows can be "
                "recovered exactly from it. Fit it again before you share it."
            )
        return sentences


class _View(NamedTuple):
    rows: ScaledRows
    parameters: Array
    model: Callable[[Array], Packed]
    """Of a class."""
    features: Callable[[Array, Array], Array]
    """From rows in the member's coordinates, and their class, back to prepared features."""


def named(arrays: Arrays) -> dict[str, Any]:
    """Each array under the name that it has in a model file."""
    leaves = jax.tree.leaves_with_path(arrays)
    return {jax.tree_util.keystr(path, simple=True, separator="_"): leaf for path, leaf in leaves}


@cache
def _names(structure: Any) -> list[str]:
    return list(named(jax.tree.unflatten(structure, range(structure.num_leaves))))
