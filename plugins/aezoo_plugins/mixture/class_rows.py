"""The rows that one class's model is fitted to, and how much a repeated row counts among them."""

from typing import Any, NamedTuple

import numpy as np

import aezoo
from aezoo_plugins.mixture.imputation import hot_deck
from aezoo_plugins.mixture.kmeans import LEAST_ROWS

_MOST_ROWS = 2**16
_LEAST_SAMPLE, _SAMPLE_ROWS, _SAMPLE_VALUES = 1000, 12_000, 2**23
_COMMON_SHARE, _COMMON_TIMES = 0.05, 10
"""A common row is more than this share of its class, with this many times the median's copies."""
_PATCH_ROWS, _PATCHES_TRIED = 12, 33


class ClassRows(NamedTuple):
    """One class's rows without gaps, which `of` makes distinct."""

    rows: Any
    """(n, features). Codes that lie in a file stay there, until `np.asarray` reads them."""
    counts: np.ndarray
    """(n,) how often each row occurs, which says how usual it is."""
    holders: np.ndarray
    """(n,) how many subjects have each row, which says how private it is."""
    has_patterns: bool = False
    """Whether `with_patterns` has made a row several."""

    @classmethod
    def of(
        cls, x: Any, subjects: np.ndarray, rows: np.ndarray, rng: np.random.Generator
    ) -> "ClassRows":
        rows = rng.choice(rows, _MOST_ROWS, replace=False) if len(rows) > _MOST_ROWS else rows
        read = np.asarray(own := x[rows])
        filled = hot_deck(read, read, rng)
        (identities,) = aezoo.row_identities(filled)
        _, first, counts = np.unique(identities, return_index=True, return_counts=True)
        holders = np.bincount(identities[aezoo.without_repeats(filled, subjects[rows])])
        distinct = (own if filled is read else filled)[first]
        return cls(distinct, counts.astype(np.float32), holders)._with_stand_ins()

    def take(self, rows: np.ndarray) -> "ClassRows":
        return ClassRows(self.rows[rows], self.counts[rows], self.holders[rows])

    def read(self) -> "ClassRows":
        return self._replace(rows=np.asarray(self.rows))

    def _with_stand_ins(self) -> "ClassRows":
        """With a common row of few subjects amid made-up rows, which share its count.

        An idle machine's row must be normal, but it may as well be one patient's, and must not be
        stored. So it gets the neighbours that a typical row has, and is summarised with those.
        """
        least = max(_COMMON_SHARE * self.counts.sum(), _COMMON_TIMES * np.median(self.counts))
        hidden = np.flatnonzero((self.counts > least) & (self.holders < LEAST_ROWS))
        if not len(hidden) or len(self.rows) < LEAST_ROWS:
            return self
        steps = _typical_steps(np.asarray(self.rows))
        copies = np.ones(len(self.rows), int)
        copies[hidden] = len(steps)
        spread = self.read()._divided(copies)
        spread.rows[np.repeat(copies > 1, copies)] += np.tile(steps, (len(hidden), 1))
        return spread

    def with_patterns(self) -> "ClassRows":
        """With a shared row once for each of its subjects, if no column takes many values.

        Such a row is a pattern that unrelated subjects have, and a cluster may be made of it alone.
        """
        few, shared = np.sqrt(self.counts.sum()), self.holders >= LEAST_ROWS
        if not shared.any() or any(len(np.unique(column)) > few for column in self.rows.T):
            return self
        return self._divided(np.where(shared, self.holders, 1))._replace(has_patterns=True)

    def _divided(self, copies: np.ndarray) -> "ClassRows":
        """Each row as so many, which share its count and its subjects, and have one at least."""
        counts, holders = (np.rint(each / copies).clip(1) for each in (self.counts, self.holders))
        parts = ClassRows(self.rows, counts.astype(np.float32), holders.astype(int))
        return parts.take(np.repeat(np.arange(len(copies)), copies))

    def weights_in(self, cluster: np.ndarray) -> np.ndarray:
        """The weights of a cluster's rows in its mean and axes. They add up to their counts.

        No row outweighs the sixth heaviest by its subjects' repeats, or the mean could be that row.
        """
        counts, holders = self.counts[cluster], self.holders[cluster]
        if (counts == holders).all():
            return counts
        weights = np.minimum(counts, np.maximum(holders, np.sort(counts)[-LEAST_ROWS:][0]))
        return (weights * (counts.sum() / weights.sum())).astype(np.float32)

    def sample(self, most: int = _SAMPLE_ROWS) -> np.ndarray:
        """The rows with their copies: all of them, or `most` drawn at random."""
        rows = np.repeat(np.arange(len(self.rows)), self.counts.astype(int))
        most = min(most, max(_LEAST_SAMPLE, _SAMPLE_VALUES // self.rows.shape[1]))
        return self.rows[np.random.default_rng(0).permutation(rows)[:most]]


def _typical_steps(rows: np.ndarray) -> np.ndarray:
    """From one row to each of a patch of neighbours that it is in, though not at the centre.

    Of the patches that are tried, it is the one of median radius.
    """
    patches, radii = [], []
    for centre in rows[:: max(1, len(rows) // _PATCHES_TRIED)]:
        distances = np.square(rows - centre).sum(axis=1)
        patches.append(np.argsort(distances)[:_PATCH_ROWS])
        radii.append(distances[patches[-1][-1]])
    patch = rows[patches[np.argsort(radii)[len(radii) // 2]]]
    return patch - patch[len(patch) // 2]
