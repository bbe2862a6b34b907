"""What is learned from a column of numbers, and how they are standardised without overflow."""

import math
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

PerColumn = np.ndarray | float
Summary = tuple[float, float, float, float, bool]
"""A column's mean, deviation, least and greatest, and whether nine tenths of it are one value."""

FARTHEST = 1e6
"""No prepared value is larger, so that sums of their squares stay finite in float32."""

SCALINGS_IN_WORDS = {
    "columns": "each is centred, and divided by its own deviation",
    "shared": "all numbers are centred, and divided by one deviation",
    "none": "the numbers are used as they are",
}

_KNEE_STEP = 10.0
_FEWEST_SHARING = 6
"""As many rows as stand behind any other summary in a model file."""


def learn_scaling(columns: Sequence[Summary]) -> list[tuple[float, float, float]]:
    """Each column's mean, scale and knee, for `standardised`.

    The scale is the standard deviation, unless the column is nearly constant. Then that says little
    about how far it may move, and dividing by it would let one rare value outweigh all the rest.
    Only such a column has a knee, which lies beyond all its training values.
    """
    summaries = np.array(columns, float).reshape(-1, 5)
    mean, deviation, low, high = summaries.T[:4]
    steady: np.ndarray = summaries[:, 4] > 0
    scale = np.maximum(np.abs(mean), 1.0)
    scale[deviation > 0] = deviation[deviation > 0]
    if span := _shared_span(low, high):
        scale = np.where(steady, np.maximum(deviation, span / 4), scale)
    reach = np.maximum(high / scale - mean / scale, mean / scale - low / scale)
    # A multiple of ten does not give the farthest training value away.
    knee = _KNEE_STEP * np.ceil(np.clip(reach, _KNEE_STEP, FARTHEST) / _KNEE_STEP)
    knee[~steady] = FARTHEST
    return list(zip(mean.tolist(), scale.tolist(), knee.tolist(), strict=True))


def shared_scale(columns: Sequence[Summary]) -> float:
    """The root of the columns' mean variance, or 1 if none varies.

    Dividing them all by it keeps the angles between centred rows, and the ratios of distances.

    >>> shared_scale([summary_of(np.array(column)) for column in ([-1, 1], [-7, 7])])
    5.0
    """
    deviations = [summary[1] for summary in columns]
    return math.hypot(*np.divide(deviations, math.sqrt(len(deviations)))) or 1.0


def summary_of(column: np.ndarray) -> Summary:
    """NaN is empty."""
    values = column[~np.isnan(column)].astype(np.float64)
    if not (count := len(values)):
        return 0, 0, 0, 0, True
    low, high = float(values.min()), float(values.max())
    if high / 2 - low / 2 <= 1e-14 * abs(high):
        return low, 0, low, high, True
    # Dividing by a power of two is exact, and keeps the squares of huge values finite.
    unit = math.ldexp(1, math.frexp(max(-low, high))[1] - 1)
    values /= unit
    # In a wide table, the overhead of NumPy's own `mean` and `std` outweighs their sums.
    mean = values.sum() / count
    deviation = math.sqrt(np.square(values - mean).sum() / count)
    values.partition(count // 2)
    steady = bool(np.count_nonzero(values == values[count // 2]) / count >= 0.9)
    return mean * unit, deviation * unit, low, high, steady


def _shared_span(low: np.ndarray, high: np.ndarray) -> float:
    """The range of many columns that evidently have one unit, as pixels do. Otherwise 0."""
    varied = high > low
    if varied.sum() < 16 or np.mean(low == low.min()) < 0.75:
        return 0
    span = float(high.max()) - float(low.min())
    return span if math.isfinite(span) and np.median((high - low)[varied]) >= span / 2 else 0


def standardised(
    values: np.ndarray,
    centre: PerColumn,
    scale: PerColumn,
    limit: PerColumn,
    knee: PerColumn,
    filling: PerColumn,
) -> np.ndarray:
    """z = (value - centre) / scale, or ±√(knee · |z|) where |z| is past the knee; within ±limit.

    So a rare large value does not outweigh the other columns, and a huge one still stands out.
    An empty value has z = `filling`. `values` may be NumPy's or JAX's.
    """
    xp = values.__array_namespace__()
    with np.errstate(over="ignore"):
        scaled = (values.astype(np.float64) - centre) / scale
        if xp is np and (np.abs(scaled) <= np.minimum(knee, limit)).all():  # the usual case
            return scaled
        scaled = xp.where(xp.isnan(scaled), filling, scaled)
        limit = xp.minimum(xp.sqrt(knee * xp.abs(scaled)), limit)
    return scaled.clip(-limit, limit)


def are_whole(values: np.ndarray, *, percent: bool = False) -> bool:
    """Whether each is NaN or a whole number, or with `percent` a whole number of hundredths."""
    if percent:
        return not (np.abs(values - values.round(2)) > 1e-12).any()
    return values.dtype.kind != "f" or not (np.floor(values) < values).any()


def bounds_of(values: np.ndarray, groups: np.ndarray | None = None) -> tuple[float, float] | None:
    """The least and the greatest of `values`, or round numbers a little inside those.

    An extreme that six subjects share is a natural limit, such as a debt of 0, and is kept. Any
    other may be one person's value, which a model file must not hold. NaN is empty, and without
    `groups` each row is a subject.

    >>> bounds_of(np.array([0] * 6 + [12.5, 31, 48, 70, 75, 80, 863.2]))
    (0.0, 800.0)
    """
    values = values.astype(float, copy=False)
    ordered = np.sort(values)
    ordered = ordered[: ordered.searchsorted(np.nan)]
    if not len(ordered):
        return None

    def subjects_with(value: float) -> int:
        sharing = values == value
        return int(np.count_nonzero(sharing)) if groups is None else len(np.unique(groups[sharing]))

    lowest = 0.0 - _upper_bound(-ordered[::-1], subjects_with(ordered[0]))
    return lowest, _upper_bound(ordered, subjects_with(ordered[-1]))


def _upper_bound(ordered: np.ndarray, subjects_at_top: int) -> float:
    top = float(ordered[-1])
    if subjects_at_top >= _FEWEST_SHARING or not (below := int(ordered.searchsorted(top))):
        return top
    # It is rounded down to a power of ten that is under half its lead over the sixth value.
    sixth = float(ordered[max(below - (_FEWEST_SHARING - 1), 0)])
    exact = Decimal(repr(top))
    step = Decimal(10) ** ((exact - Decimal(repr(sixth))) / 2).adjusted()
    return float((math.ceil(exact / step) - 1) * step)
