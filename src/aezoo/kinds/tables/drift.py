"""How the columns of new rows differ from the training rows': gone blank, stuck or moved."""

from collections.abc import Iterable, Iterator

import numpy as np

from aezoo.data.preparation import EMPTY_CELL, NEW_CATEGORY
from aezoo.data.samples import quoted
from aezoo.kinds.tables.columns import CategoryColumn, Column, NumberColumn

_FARTHEST = 10.0
"""In deviations. One wild cell must not move its column's mean."""
_WIDER = 2.0
_PLAIN = 1.5
"""Of a column's changes that are this large, the first is told and not the largest."""

Change = tuple[float, str]
"""Its size in the training rows' standard deviations, and what happened."""


def changes(read: Iterable[tuple[Column, np.ndarray]], least: float) -> list[str]:
    """A phrase for each column that changed by more than `least` deviations, the worst first."""
    found = []
    for column, values in read:
        size, phrase = max(_changes(column, values), key=lambda change: min(change[0], _PLAIN))
        if size > least:
            found.append((size, f"{quoted(column.name)} {phrase}"))
    return [phrase for _, phrase in sorted(found, key=lambda change: -change[0])]


def _changes(column: Column, values: np.ndarray) -> Iterator[Change]:
    """The most telling come first: a column that is stuck has often moved too."""
    gaps = column.gaps(values)
    yield _rise(column.blank_share, np.mean(gaps == EMPTY_CELL), "is blank")
    yield _rise(0, np.mean(gaps == NEW_CATEGORY), "has a new category")
    values = values[gaps == 0]
    if isinstance(column, CategoryColumn) and len(values):
        shares = np.bincount(values, minlength=column.width) / len(values)
        phrases = (f"is {quoted(category)}" for category in column.categories)
        yield max(map(_rise, column.shares, shares, phrases))
    if isinstance(column, NumberColumn) and len(values):
        distinct, counts = np.unique(values, return_counts=True)
        stuck = f"is stuck at {column.written(distinct[counts.argmax()])}"
        yield _rise(column.commonest_share, counts.max() / len(gaps), stuck)
        z = (values - column.mean) / column.scale
        tamed = z.clip(-_FARTHEST, _FARTHEST)
        shift = np.median(z) if abs(np.median(z)) > _FARTHEST else tamed.mean()
        way = "up" if shift > 0 else "down"
        yield abs(shift), f"moved {way} by {abs(shift):.2g} standard deviations"
        if tamed.std() > _WIDER:
            yield tamed.std() - 1, f"varies {z.std():.2g} times as much"


def _rise(usual: float, share: float, phrase: str) -> Change:
    """Cohen's h, which puts a difference of shares on the scale of deviations."""
    size = 2 * (np.arcsin(np.sqrt(share)) - np.arcsin(np.sqrt(usual)))
    return float(size), f"{phrase} in {share:.0%} of the rows"
