"""From prepared features to the coordinates that class models read. NaN passes through."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from aezoo import Spec, row_blocks

FAR = 1e9
"""Values are clipped here, so that their squares stay finite in float32."""

_COMMON_SHARE = 0.02
_CACHED_ROWS = 256
"""NumPy works out the ramps of so many rows within the processor's cache, eight times as fast."""


class Ramps(NamedTuple):
    """Basis functions, each a product of two ramps clip(scale · x[feature] + shift, 0, 1).

    Sums of them are piecewise-linear curves of a number, codes of a category, and surfaces over a
    pair of columns. A ramp with scale 0 and shift 1 is the constant. Every array is (2, functions).
    """

    features: Any
    scales: Any
    shifts: Any

    def __call__(self, x: Any) -> Any:
        """(n, features) -> (n, functions)"""
        first, second = (
            (x[:, self.features[i]] * self.scales[i][None] + self.shifts[i][None]).clip(0, 1)
            for i in (0, 1)
        )
        return first * second


class Term(NamedTuple):
    """One coordinate: `ramps(x) @ values + offset`."""

    ramps: Ramps
    values: np.ndarray
    offset: float


class Encoding(NamedTuple):
    """Some features as they are, then a coordinate for each term. It takes NumPy and JAX alike."""

    plain: Any
    """The features that are copied."""
    one_hot: Any
    """For each of those, the category column that it is part of, or -1 for a number."""
    ramps: Ramps
    values: Any
    terms: Any
    """For each basis function, the term that it is part of, in rising order."""
    offsets: Any

    @classmethod
    def of(cls, spec: Spec, plain: np.ndarray, terms: Sequence[Term] = ()) -> "Encoding":
        none = np.zeros((2, 0), np.float32)
        parts = zip(Ramps(none, none, none), *(term.ramps for term in terms), strict=True)
        features, scales, shifts = (np.hstack(part).astype(np.float32) for part in parts)
        return cls(
            plain.astype(np.int32),
            category_of_features(spec)[plain],
            Ramps(features.astype(np.int32), scales, shifts),
            np.concatenate([[], *(term.values for term in terms)], dtype=np.float32),
            np.repeat(np.arange(len(terms), dtype=np.int32), [len(t.values) for t in terms]),
            np.array([term.offset for term in terms], np.float32),
        )

    def __call__(self, x: Any) -> Any:
        """(n, features) -> (n, plain + terms)"""
        xp, count = x.__array_namespace__(), len(self.offsets)
        if xp is np and count and len(x) > _CACHED_ROWS:
            return np.concatenate([self(block) for block in row_blocks(x, _CACHED_ROWS)])
        x = x.clip(-FAR, FAR)
        plain = x if len(self.plain) == x.shape[1] else xp.take(x, self.plain, axis=1)
        if not count:
            return plain
        weighted = self.ramps(x) * self.values[None]
        sums: Any
        if xp is np:
            sums = np.add.reduceat(weighted, np.searchsorted(self.terms, range(count)), axis=1)
        else:
            sums = jax.ops.segment_sum(weighted.T, self.terms, count, indices_are_sorted=True).T
        return xp.concat([plain, sums + self.offsets[None]], axis=1)


def category_of_features(spec: Spec) -> np.ndarray:
    """(features,) which category column each one-hot feature is part of; -1 for a number."""
    category = np.full(spec.features, -1, np.int32)
    for index, features in enumerate(spec.category_columns):
        category[features] = index
    return category


def label_free_encoding(x: np.ndarray, spec: Spec) -> Encoding:
    """Every number, and the one-hot features of each column's common categories."""
    kept = np.ones(spec.features, bool)
    for features in spec.category_columns:
        counts = np.nansum(x[:, features], axis=0)
        kept[features] = counts >= _COMMON_SHARE * counts.sum()
        kept[features.start + counts.argmax()] = True
    return Encoding.of(spec, np.flatnonzero(kept))
