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
_CONTESTS = ((1, 4, 0.58), (1, 50, 0.58), (1, 500, 0.58), (6, 24, 0.75), (40, 120, 0.75))
"""Each is a window of the next rows, how much later its rival starts, and the share to win.

Eight sensors whose consecutive rows correlate at 0.1 win about 0.58. Wide windows are for machines
that take turns in one log, so that a row's neighbour is some lines further on.
"""
_PIECES, _PIECE_ROWS = 8, 30
"""A trend is taken to be straight within each of so many pieces, of at least so many rows."""
_FEW_ROWS, _SHARE_OF_FEW = 200, 0.9
"""Ten blocks of so few rows choose a model's settings badly, so only a strong likeness counts."""
_LEAST_Z = 4.0


def with_order(dataset: Dataset, order: str | None) -> Dataset:
    """The dataset with `times`, if its neighbouring rows are alike or `order` is "time"."""
    train, test = dataset.train, dataset.test
    if train.reach:  # a series has its times already
        return dataset
    found = None if order == "none" else _dependent_order(train)
    if found is None and order != "time":
        return dataset
    positions, by = found or (np.arange(len(train)), "")
    reason = f", since neighbours are alike{by}" if found else ""
    note = (
        f"the samples are taken to be in time order{reason}, so they are held out in blocks of "
        "time. --order none overrules that."
    )
    if suggest := getattr(train.kind, "as_series", None):
        note += f" To judge each row with those around it, try {suggest(train)}."
    return replace(
        dataset,
        train=replace(train, times=np.argsort(positions)),
        test=None if test is None else replace(test, times=np.arange(len(test))),
        notes=(*dataset.notes, note),
    )


def _dependent_order(samples: Samples) -> tuple[np.ndarray, str] | None:
    """The first order in which neighbours are alike: that of a date column, or the file's own."""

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
        dates = list(samples.dates())
        if any(_is_sorted(values) for _, values in dates):
            return (as_read, "") if alike(as_read, by_date=True) else None
        for name, values in dates:
            # Another such column, such as the time beside the date, breaks the ties.
            others = [each for other, each in dates if other != name]
            if alike(positions := np.lexsort([*others[:1], values]), by_date=True):
                return positions, f" in the order of {quoted(name)}"
        if alike(as_read, by_date=False):
            return as_read, ""
    return None


def _is_sorted(values: np.ndarray) -> bool:
    return bool((values[1:] > values[:-1]).any() != (values[1:] < values[:-1]).any())


def neighbours_are_alike(x: np.ndarray, classes: np.ndarray, *, trending: bool = False) -> bool:
    """A sign test: is the nearest of the next few rows nearer than the nearest of some later ones?

    For independent rows it is so in half of the rows, whatever their distribution. Rows are only
    compared within a class, and where they agree in any column that they are sorted by. The trend
    that a sorted column of distinct values brings is taken out. Distances are sums over ranks.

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
    values = ranks
    if trending or ties is not None:
        values, strata = _detrended(ranks, strata)

    def distance(one: slice, other: slice) -> np.ndarray:
        """Equal cells stay equal, whatever the trend."""
        return np.sum(np.abs(values[one] - values[other]) * (ranks[one] != ranks[other]), axis=1)

    for window, delay, share in _CONTESTS:
        delay = min(delay, max(n // 4, window))
        nearest = np.full((2, count := max(n - window - delay, 0)), np.inf)
        for lag in range(1, window + 1):
            own, near, far = (slice(start, start + count) for start in (0, lag, lag + delay))
            fair = (strata[own] == strata[near]) & (strata[own] == strata[far])
            if ties is not None:
                fair &= (ties[own] == ties[near]) == (ties[own] == ties[far])
            np.minimum(nearest, [distance(own, near), distance(own, far)], out=nearest, where=fair)
        wins, contests = np.sum(nearest[0] < nearest[1]), np.sum(nearest[0] != nearest[1])
        # Windows overlap, so neighbouring contests are not independent.
        by_chance = (contests + _LEAST_Z * np.sqrt(contests * window**0.5)) / 2
        if wins > max((_SHARE_OF_FEW if n < _FEW_ROWS else share) * contests, by_chance):
            return True
    return False


def _detrended(ranks: np.ndarray, strata: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What a least-squares line leaves in each piece of each stratum; and each row's piece."""
    left, pieces = np.empty_like(ranks), np.empty_like(strata)
    for stratum in np.unique(strata):
        own = np.flatnonzero(strata == stratum)
        for rows in np.array_split(own, np.clip(len(own) // _PIECE_ROWS, 1, _PIECES)):
            place, centred = rows - rows.mean(), ranks[rows] - ranks[rows].mean(axis=0)
            left[rows] = centred - np.outer(place, place @ centred) / max(place @ place, 1)
            pieces[rows] = rows[0]
    return left, pieces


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
