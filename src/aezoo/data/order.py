"""Whether rows are in time order, so that each tells much about its neighbours.

Such rows get `Samples.times`, and every cut then holds them out in blocks. See `aezoo.splits`.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from aezoo.data.samples import Dataset, Samples, quoted
from aezoo.errors import AezooError
from aezoo.splits import renumbered, subjects_and_groups, taken

_STRETCHES, _STRETCH_ROWS, _STRETCH_LARGE = 5, 500, 200
"""The test reads this many runs of consecutive samples, spread evenly over the data."""
_MOST_FEATURES = 64
_MOST_INTERLEAVED = 20
"""Machines may take turns in one log, so that a row's neighbour is some lines further on."""
_LEAST_SHARE, _LEAST_Z = 0.58, 4.0
"""Eight sensors whose consecutive rows correlate at 0.1 give a share of about 0.58."""


def with_order(dataset: Dataset, order: str | None) -> Dataset:
    """The dataset with `times`, if its neighbouring rows are alike or `order` is "time"."""
    train, test = dataset.train, dataset.test
    found = None if order == "none" else _dependent_order(train)
    if found is None and order != "time":
        return dataset
    positions, by = found or (np.arange(len(train)), "")
    reason = f", since neighbours are alike{by}" if found else ""
    note = (
        f"the samples are taken to be in time order{reason}, so they are held out in blocks of "
        "time. --order none overrules that."
    )
    return replace(
        dataset,
        train=replace(train, times=np.argsort(positions)),
        test=None if test is None else replace(test, times=np.arange(len(test))),
        notes=(*dataset.notes, note),
    )


def _dependent_order(samples: Samples) -> tuple[np.ndarray, str] | None:
    """The first order in which neighbours are alike: the file's own, or that of a date column."""

    def alike(positions: np.ndarray, *, by_date: bool) -> bool:
        rows = positions[_stretches(samples)]
        x = samples.take(rows).sketch()
        # The copies of a row, and the rows of a subject, are alike for their own reasons.
        firsts = np.arange(len(x))
        for groups in subjects_and_groups(x, None)[0], taken(samples.groups, rows):
            if groups is not None:
                firsts = np.intersect1d(firsts, np.unique(groups, return_index=True)[1])
        return neighbours_are_alike(x[firsts], classes[rows[firsts]], trending=by_date)

    classes, as_read = _classes(samples), np.arange(len(samples))
    # A faulty column is refused when a model uses it, and not before.
    with suppress(AezooError):
        if alike(as_read, by_date=False):
            return as_read, ""
        for name, dates in samples.dates():
            positions = np.argsort(dates, kind="stable")
            if (positions != as_read).any() and alike(positions, by_date=True):
                return positions, f" in the order of {quoted(name)}"
    return None


def neighbours_are_alike(x: np.ndarray, classes: np.ndarray, *, trending: bool = False) -> bool:
    """A sign test: is the next row nearer to a row than a later one is, in well over half of them?

    Independent rows give a half, whatever their distribution. The three rows are always of one
    class, and agree in any column that the rows are sorted by. Distances are sums of differences
    in rank. A sorted column of distinct values brings a trend, which only short lags are safe from.

    Args:
        x: (n, features), in the order to test.
        classes: (n,) integers.
        trending: Whether the rows are known to be sorted by such a column.

    >>> noise, one_class = np.random.default_rng(0).normal(size=(500, 3)), np.zeros(500, int)
    >>> neighbours_are_alike(noise.cumsum(axis=0), one_class)
    True
    >>> neighbours_are_alike(noise[np.argsort(noise[:, 0])], one_class)
    False
    """
    strata, free, ties = _strata(x, classes)
    n, spread = len(x), np.linspace(0, len(free), min(len(free), _MOST_FEATURES), endpoint=False)
    if not len(free):
        return False
    ranks = np.column_stack([_ranks(x[:, feature]) for feature in free[spread.astype(int)]])
    lags = [(1, 50), (1, max(n // 4, 2)), *((k, 5 * k) for k in range(1, _MOST_INTERLEAVED + 1))]
    longest = max(5, n // 100) if trending or ties is not None else n // 2
    for near, far in (pair for pair in lags if pair[1] <= min(longest, n - 1)):
        own = strata[:-far]
        rows = np.flatnonzero((own == strata[near : n - far + near]) & (own == strata[far:]))
        if ties is not None:
            rows = rows[(ties[rows] == ties[rows + near]) == (ties[rows] == ties[rows + far])]
        to_near, to_far = (np.abs(ranks[rows + lag] - ranks[rows]).sum(1) for lag in (near, far))
        wins, contests = np.sum(to_near < to_far), np.sum(to_near != to_far)
        if wins > max(_LEAST_SHARE * contests, (contests + _LEAST_Z * np.sqrt(contests)) / 2):
            return True
    return False


def _strata(x: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray, Any]:
    """Sets of rows that agree in their class and in the features that they are sorted by.

    Also the other features; and, if a sorted one would leave sets too small to use, those sets.
    """
    strata, free, count = classes, np.arange(x.shape[1]), len(np.unique(classes))
    while True:
        rows = np.argsort(strata, kind="stable")
        steps = np.diff(x[rows][:, free], axis=0)[np.diff(strata[rows]) == 0]
        # A step back in each class allows for a category's feature, and for empty cells at the end.
        keys = np.minimum((steps > 0).sum(axis=0), (steps < 0).sum(axis=0)) <= count
        varied, free = free[keys & steps.any(axis=0)], free[~keys]
        if not len(varied):
            return strata, free, None
        finer = strata
        for feature in varied:
            finer = renumbered(finer * len(x) + renumbered(x[:, feature]))
        if finer.max() >= len(x) / 3:
            return strata, free, finer
        strata = finer


def _ranks(values: np.ndarray) -> np.ndarray:
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2).astype(np.float32)[which]


def _classes(samples: Samples) -> np.ndarray:
    """(n,) a sample without a label counts as the last one that had one, as in a sorted file."""
    if samples.labels is None:
        return np.zeros(len(samples), int)
    latest = np.maximum.accumulate(np.where(samples.labels == "", 0, np.arange(len(samples))))
    return renumbered(samples.labels)[latest]


def _stretches(samples: Samples) -> np.ndarray:
    length = _STRETCH_LARGE if samples.are_large else _STRETCH_ROWS
    if len(samples) <= _STRETCHES * length:
        return np.arange(len(samples))
    starts = np.linspace(0, len(samples) - length, _STRETCHES).astype(int)
    return (starts[:, None] + np.arange(length)).ravel()
