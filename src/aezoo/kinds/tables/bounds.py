"""The range of a column's values, in a form that a model file may hold."""

import math
from decimal import Decimal

import numpy as np

_FEWEST_SHARING = 6
"""As many rows as stand behind any other summary in a model file."""


def bounds_of(values: np.ndarray, groups: np.ndarray | None = None) -> tuple[float, float] | None:
    """The least and the greatest of `values`, or round numbers a little inside those.

    An extreme that six subjects share is a natural limit, such as a debt of 0, and is kept. Any
    other may be one person's value. NaN is empty, and without `groups` each row is a subject.

    >>> bounds_of(np.array([0] * 6 + [12.5, 31, 48, 70, 75, 80, 863.2]))
    (0.0, 800.0)
    """
    present = ~np.isnan(values)
    if not present.any():
        return None
    values, groups = values[present].astype(float), None if groups is None else groups[present]
    return 0.0 - _upper_bound(-values, groups), _upper_bound(values, groups)


def _upper_bound(values: np.ndarray, groups: np.ndarray | None) -> float:
    at_top = values == (top := float(values.max()))
    sharing = np.count_nonzero(at_top) if groups is None else len(np.unique(groups[at_top]))
    if sharing >= _FEWEST_SHARING or at_top.all():
        return top
    # It is rounded down to a power of ten that is under half its lead over the sixth value.
    rest = values[~at_top]
    rank = max(len(rest) - (_FEWEST_SHARING - 1), 0)
    exact, sixth = Decimal(repr(top)), Decimal(repr(float(np.partition(rest, rank)[rank])))
    step = Decimal(10) ** ((exact - sixth) / 2).adjusted()
    return float((math.ceil(exact / step) - 1) * step)
