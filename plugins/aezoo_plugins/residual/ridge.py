"""One ridge subspace a class, for the codes of a pretrained encoder. It needs no tuning."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import Ge, Le
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec

_TINY = 1e-6
_LEAST_ROWS = 6
"""A mean and a covariance say much about each of fewer rows than this."""


class Scaling(NamedTuple):
    """What the classes share: rows are centred, partly whitened, and brought to unit length."""

    centre: Any
    """(1, features)"""
    axes: Any
    """(features, rank) the directions in which rows vary most within their classes."""
    factors: Any
    """(1, rank) by which those are shrunk."""
    radius: Any
    """No row is divided by more than this, so that one far away stays far away."""

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, rank: int, whitening: float) -> "Scaling":
        means = np.stack([x[y == label].mean(axis=0) for label in range(y.max() + 1)])
        axes, shares = _axes_and_shares(x - means[y], rank)[1:]
        scaling = cls(x.mean(axis=0)[None], axes, (1 + whitening * shares[None]) ** -0.5, np.inf)
        # The direction from the centre tells classes apart. Of a lone class it says nothing.
        radius = scaling.scaled(x)[1].max() if len(means) > 1 else _TINY
        return scaling._replace(radius=np.float32(radius))

    def scaled(self, x: Any) -> tuple[Any, Any]:
        """The rows, in NumPy or JAX, and (n, 1) what each was divided by."""
        z = self._stretched(x - self.centre, self.factors)
        lengths = ((z**2).sum(axis=1, keepdims=True) ** 0.5).clip(_TINY, self.radius)
        return z / lengths, lengths

    def restored(self, z: Array, lengths: Array) -> Array:
        return self._stretched(z * lengths, 1 / self.factors) + self.centre

    def _stretched(self, x: Any, factors: Any) -> Any:
        return x + (x @ self.axes * (factors - 1)) @ self.axes.T


class Subspaces(NamedTuple):
    """Each array has the classes along its first axis."""

    means: Any
    """(classes, 1, features)"""
    axes: Any
    """(classes, features, rank), each shortened by the ridge."""
    counts: Any
    """(classes,) distinct training rows."""


def _axes_and_shares(x: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows' mean, their principal axes, and each axis's share of the total variance."""
    mean, axes, variances = map(np.asarray, aezoo.principal_axes(x, min(rank, x.shape[1])))
    return mean, axes, variances / max(x.var(axis=0).sum(), _TINY**2)


def _pooled(old: Any, new: Any, ridge: float, unit_length: bool) -> Subspaces:
    """One class's subspace, from those of two sets of its rows.

    The covariance is the weighted mean of both, plus the scatter of their means. Only shares of
    the variance are stored, but rows of unit length with the mean m have the variance 1 - |m|^2.
    A model that was fitted on one class has other rows, and there the means' scatter is left out.
    """
    means, axes, counts = (np.stack(each).astype(float) for each in zip(old, new, strict=True))
    weights = (counts / counts.sum())[:, None, None]
    mean = np.sum(weights * means, axis=0)
    totals = (1 - np.sum(means**2, axis=2, keepdims=True)).clip(0) if unit_length else 1
    total = max(1 - np.sum(mean**2), _TINY) if unit_length else 1
    # An axis with the share s was shortened to a squared length of s / (s + ridge).
    factors = axes * np.sqrt(totals * ridge / (1 - np.sum(axes**2, axis=1, keepdims=True)))
    factors = np.concatenate([factors, (means - mean).mT * unit_length], axis=2) * np.sqrt(weights)
    directions, lengths, _ = np.linalg.svd(np.hstack(list(factors)), full_matrices=False)
    shares = lengths**2 / total
    shortened = (directions * np.sqrt(shares / (shares + ridge)))[:, : axes.shape[2]]
    return Subspaces(*(np.asarray(each, np.float32) for each in (mean, shortened, counts.sum())))


def _without_repeats(data: Batch, ctx: Context) -> Batch:
    """A row that one subject repeats under one label counts once, or a mean could be that row."""
    holders = ctx.subjects(data) * (data.y.max() + 1) + data.y
    return data.take(aezoo.without_repeats(data.x, holders))


class RidgeClassifier(nnx.Module):
    def __init__(self, scaling: Scaling, classes: Subspaces, recipe: "RidgeSubspaces") -> None:
        self.scaling, self.classes = (
            nnx.Dict({name: nnx.Variable(jnp.asarray(a)) for name, a in each._asdict().items()})
            for each in (scaling, classes)
        )
        self.recipe = recipe

    def parts(self) -> tuple[Scaling, Subspaces]:
        scaling, classes = (
            {name: variable[...] for name, variable in each.items()}
            for each in (self.scaling, self.classes)
        )
        return Scaling(**scaling), Subspaces(**classes)

    def class_scores(self, x: Array) -> Array:
        return -self.class_novelty(x)

    def class_novelty(self, x: Array) -> Array:
        scaling, classes = self.parts()
        z, _ = scaling.scaled(x.reshape(len(x), -1))

        def under(own: Subspaces) -> Array:
            centred = z - own.means
            residual = jnp.sum(centred**2, axis=1) - jnp.sum((centred @ own.axes) ** 2, axis=1)
            return (
                jnp.log(jnp.maximum(residual, _TINY**2)) - self.recipe.allowance / own.counts**0.5
            )

        # XLA unrolls a loop of one step, and a lone class's scores would then round differently.
        count = len(classes.counts)
        looped = classes if count > 1 else jax.tree.map(lambda a: a.repeat(2, axis=0), classes)
        return jax.lax.map(under, looped)[:count].T

    def reconstruct_by_class(self, x: Array) -> Array:
        scaling, classes = self.parts()
        z, lengths = scaling.scaled(x.reshape(len(x), -1))

        def drawn_by(own: Subspaces) -> Array:
            nearest = own.means + (z - own.means) @ own.axes @ own.axes.T
            return scaling.restored(nearest, lengths).reshape(x.shape)

        return jax.lax.map(drawn_by, classes).swapaxes(0, 1)

    def select(self, classes: Sequence[int]) -> "RidgeClassifier":
        scaling, own = self.parts()
        kept = Subspaces(*(np.asarray(array)[list(classes)] for array in own))
        return RidgeClassifier(scaling, kept, self.recipe)

    def extend(self, other: "RidgeClassifier") -> "RidgeClassifier":
        scaling, own = self.parts()
        joined = Subspaces(*map(np.concatenate, zip(own, other.parts()[1], strict=True)))
        return RidgeClassifier(scaling, joined, self.recipe)

    def merge(self, other: "RidgeClassifier") -> "RidgeClassifier":
        scaling, own = self.parts()
        old, new = ([*zip(*map(np.asarray, each), strict=True)] for each in (own, other.parts()[1]))
        pooled = partial(_pooled, ridge=self.recipe.ridge, unit_length=bool(scaling.radius > _TINY))
        classes = Subspaces(*map(np.stack, zip(*map(pooled, old, new), strict=True)))
        return RidgeClassifier(scaling, classes, self.recipe)

    def disclosures(self, classes: Sequence[str]) -> list[str]:
        small = compress(classes, np.asarray(self.parts()[1].counts) < _LEAST_ROWS)
        if not (names := ", ".join(f'"{name}"' for name in small)):
            return []
        return [
            f"Too small to summarise, with fewer than {_LEAST_ROWS} distinct rows: {names}. "
            "Whoever has the model file can recover the codes of those rows, or nearly."
        ]


@dataclass(frozen=True)
class RidgeSubspaces:
    """The residual classifier for wide codes and few rows, in closed form.

    Rows are centred, partly whitened and brought to unit length. With a class's n rows, mean m, and
    principal axes u that hold the shares s of its variance, the score of a row z is

        allowance / sqrt(n) - log(|z - m|^2 - sum(s / (s + ridge) * (u . (z - m))^2))

    Attributes:
        rank: The most axes that a class keeps.
        ridge: An axis with this share of its class's variance explains half of what lies along it.
        whitening: A direction with the share s of the variance within all classes is divided by
            sqrt(1 + whitening * s).
        allowance: Few rows leave large residuals even for their own class. This makes up for that,
            so that a class added from a handful of rows can win.
    """

    model: ClassVar = RidgeClassifier

    rank: Annotated[int, Ge(1), Le(1024)] = 64
    ridge: Annotated[float, Ge(1e-4)] = 0.015
    whitening: aezoo.NonNegative = 30.0
    allowance: aezoo.NonNegative = 0.9

    @property
    def search_space(self) -> dict[str, Any]:
        return {
            "rank": [self.rank, 16, 32, 64, 128],
            "ridge": [self.ridge, 0.002, 0.005, 0.015, 0.05, 0.15],
            "whitening": [self.whitening, 0.0, 10.0, 30.0, 100.0],
        }

    def build(self, spec: Spec, rngs: nnx.Rngs) -> RidgeClassifier:
        """Only the names of the arrays. Their shapes come from the fit."""
        return RidgeClassifier(Scaling(0, 0, 0, 0), Subspaces(0, 0, 0), self)

    def fit(self, data: Batch, ctx: Context) -> RidgeClassifier:
        data = _without_repeats(data, ctx)
        x = data.x.reshape(len(data.x), -1)
        return self._fitted(Scaling.fit(x, data.y, self.rank, self.whitening), data)

    def refit(self, model: RidgeClassifier, data: Batch, ctx: Context) -> RidgeClassifier:
        scaling = Scaling(*map(np.asarray, model.parts()[0]))
        return self._fitted(scaling, _without_repeats(data, ctx))

    def _fitted(self, scaling: Scaling, data: Batch) -> RidgeClassifier:
        z, classes = scaling.scaled(data.x.reshape(len(data.x), -1))[0], []
        for label in range(data.y.max() + 1):
            own = z[data.y == label]
            mean, axes, shares = _axes_and_shares(own, self.rank)
            count = np.float32(len(np.unique(aezoo.row_identities(data.x[data.y == label])[0])))
            classes.append((mean[None], axes * np.sqrt(shares / (shares + self.ridge)), count))
        stacked = Subspaces(*map(np.stack, zip(*classes, strict=True)))
        return RidgeClassifier(scaling, stacked, self)
