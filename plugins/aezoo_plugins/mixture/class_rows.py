"""The rows that one class's model is fitted to: without gaps, distinct, and weighted.

A model file must not give away a training row. So a row that one subject repeats is never a
cluster of its own, and never outweighs the rest of its cluster.
"""

from typing import Any, NamedTuple

import numpy as np

import aezoo
from aezoo.training.local_pca import LEAST_ROWS

_MOST_DONORS, _DONORS_A_ROW, _ROWS_AT_ONCE = 512, 16, 2048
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
    """(n,) how often each row occurs. It is the row's weight in the density."""
    subject_counts: np.ndarray
    """(n,) how many different subjects have each row. One that few have is private."""
    has_patterns: bool = False
    """Whether `with_patterns` has copied a row, which a cluster may then hold whole."""

    @classmethod
    def of(
        cls, x: Any, subjects: np.ndarray, rows: np.ndarray, rng: np.random.Generator
    ) -> "ClassRows":
        """From the rows of `x` at the indices `rows`."""
        rows = rng.choice(rows, _MOST_ROWS, replace=False) if len(rows) > _MOST_ROWS else rows
        read = np.asarray(own := x[rows])
        filled = hot_deck(read, read, rng)
        (identities,) = aezoo.row_identities(filled)
        _, first, counts = np.unique(identities, return_index=True, return_counts=True)
        once = identities[aezoo.without_repeats(filled, subjects[rows])]
        # A row that nearly repeats another of its subject's is left out altogether.
        kept, subject_counts = np.unique(once, return_counts=True)
        first, counts = first[kept], counts[kept]
        distinct = (own if filled is read else filled)[first]  # rows in a file stay there
        return cls(distinct, counts.astype(np.float32), subject_counts)._with_synthetic_neighbours()

    def take(self, rows: np.ndarray) -> "ClassRows":
        return ClassRows(self.rows[rows], self.counts[rows], self.subject_counts[rows])

    def read(self) -> "ClassRows":
        return self._replace(rows=np.asarray(self.rows))

    def _with_synthetic_neighbours(self) -> "ClassRows":
        """Spreads each common row of few subjects into a patch of rows, which share its count.

        An idle machine's row must be normal, but it may as well be one patient's, and must not be
        stored. So it gets the neighbours that a typical row has, and is summarised with those.
        """
        least = max(_COMMON_SHARE * self.counts.sum(), _COMMON_TIMES * np.median(self.counts))
        hidden = np.flatnonzero((self.counts > least) & (self.subject_counts < LEAST_ROWS))
        if not len(hidden) or len(self.rows) < LEAST_ROWS:
            return self
        steps = _typical_steps(np.asarray(self.rows))
        copies = np.ones(len(self.rows), int)
        copies[hidden] = len(steps)
        spread = self.read()._divided(copies)
        spread.rows[np.repeat(copies > 1, copies)] += np.tile(steps, (len(hidden), 1))
        return spread

    def with_patterns(self) -> "ClassRows":
        """Copies each widely shared row once for each subject, if no column takes many values.

        Such a row is a pattern that unrelated subjects have, and a cluster may be made of it alone.
        """
        few, shared = np.sqrt(self.counts.sum()), self.subject_counts >= LEAST_ROWS
        if not shared.any() or any(len(np.unique(column)) > few for column in self.rows.T):
            return self
        return self._divided(np.where(shared, self.subject_counts, 1))._replace(has_patterns=True)

    def _divided(self, copies: np.ndarray) -> "ClassRows":
        """Repeats row i `copies[i]` times, and divides its counts among them, down to 1."""
        counts, subjects = (
            np.rint(each / copies).clip(1) for each in (self.counts, self.subject_counts)
        )
        parts = ClassRows(self.rows, counts.astype(np.float32), subjects.astype(int))
        return parts.take(np.repeat(np.arange(len(copies)), copies))

    def weights_in(self, cluster: np.ndarray) -> np.ndarray:
        """The weights of a cluster's rows in its mean and axes. They add up to their counts.

        A weight is capped at the cluster's sixth largest count, or at the row's number of subjects
        if that is more. Otherwise the mean could be a row that one subject repeats.
        """
        counts, subjects = self.counts[cluster], self.subject_counts[cluster]
        if (counts == subjects).all():
            return counts
        weights = np.minimum(counts, np.maximum(subjects, np.sort(counts)[-LEAST_ROWS:][0]))
        return (weights * (counts.sum() / weights.sum())).astype(np.float32)

    def sample(self, most: int = _SAMPLE_ROWS) -> np.ndarray:
        """The rows with their copies: all of them, or `most` drawn at random."""
        rows = np.repeat(np.arange(len(self.rows)), self.counts.astype(int))
        most = min(most, max(_LEAST_SAMPLE, _SAMPLE_VALUES // self.rows.shape[1]))
        return self.rows[np.random.default_rng(0).permutation(rows)[:most]]


def _typical_steps(rows: np.ndarray) -> np.ndarray:
    """The offsets of the rows in a typical neighbourhood, which is the one of median radius.

    They start from a row that is off its centre, so that their mean is not zero.
    """
    patches, radii = [], []
    for centre in rows[:: max(1, len(rows) // _PATCHES_TRIED)]:
        distances = np.square(rows - centre).sum(axis=1)
        patches.append(np.argsort(distances)[:_PATCH_ROWS])
        radii.append(distances[patches[-1][-1]])
    patch = rows[patches[np.argsort(radii)[len(radii) // 2]]]
    return patch - patch[len(patch) // 2]


def hot_deck(x: np.ndarray, donors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`x` with each NaN copied from the nearest of `donors` that has that feature.

    Unlike a mean, a neighbour's value keeps the column's spread and its ties to other columns.
    """
    incomplete = np.flatnonzero(np.isnan(x).any(axis=1))
    if not len(incomplete):
        return x
    filled, mean = x.copy(), mean_of_present(donors)
    donors = donors[rng.permutation(len(donors))[:_MOST_DONORS]]
    known = np.where(np.isnan(donors), mean, donors)
    for rows in np.array_split(incomplete, -(-len(incomplete) // _ROWS_AT_ONCE)):
        own = x[rows]
        # Squared distances over the cells that each row has, less a constant a row.
        distances = ~np.isnan(own) @ (known**2).T - 2 * np.nan_to_num(own) @ known.T
        for nearest in np.argsort(distances, axis=1)[:, :_DONORS_A_ROW].T:
            own = np.where(np.isnan(own), donors[nearest], own)
        filled[rows] = np.where(np.isnan(own), mean, own)
    return filled


def mean_of_present(x: np.ndarray) -> np.ndarray:
    """Each column's mean without its NaNs, and 0 if it has nothing else."""
    present = ~np.isnan(x)
    totals = np.sum(x, axis=0, where=present, dtype=np.float64)
    return (totals / np.maximum(present.sum(axis=0), 1)).astype(np.float32)


def rows_by_class(y: np.ndarray) -> list[np.ndarray]:
    """The indices of each class's rows. `y` counts from 0 without gaps."""
    return np.split(np.argsort(y, kind="stable"), np.cumsum(np.bincount(y))[:-1])
