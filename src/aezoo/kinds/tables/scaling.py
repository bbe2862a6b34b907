"""Standardising numbers, in float64 and without overflow."""

import math
from collections.abc import Iterable

import numpy as np

PerColumn = np.ndarray | float

FARTHEST = 1e6
"""No prepared value is larger, so that sums of their squares stay finite in float32."""

_KNEE_STEP = 10.0


def learn_scaling(columns: Iterable[np.ndarray]) -> list[tuple[float, float, float]]:
    """Each column's mean, scale and knee, for `standardised`. NaN is empty.

    The scale is the standard deviation, unless the column is nearly constant. Then that says little
    about how far it may move, and dividing by it would let one rare value outweigh all the rest.
    Only such a column has a knee, which lies beyond all its training values.
    """
    summaries = np.array([_summary(column) for column in columns]).reshape(-1, 5)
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


def _summary(column: np.ndarray) -> tuple[float, float, float, float, bool]:
    values = column.astype(np.float64)
    values = values[~np.isnan(values)]
    if not len(values):
        return 0, 0, 0, 0, True
    low, high = float(values.min()), float(values.max())
    if high / 2 - low / 2 <= 1e-14 * abs(high):
        return low, 0, low, high, True
    # Dividing by a power of two is exact, and keeps the squares of huge values finite.
    unit = math.ldexp(1, math.frexp(max(-low, high))[1] - 1)
    values /= unit
    middle = np.partition(values, len(values) // 2)[len(values) // 2]
    steady = bool(np.count_nonzero(values == middle) / len(values) >= 0.9)
    return values.mean() * unit, values.std() * unit, low, high, steady


def are_whole(values: np.ndarray, *, percent: bool = False) -> bool:
    """Whether each is NaN or a whole number, or with `percent` a whole number of hundredths."""
    if values.dtype.kind != "f":
        return True
    return not (np.abs(values - values.round(2 * percent)) > 1e-12 * percent).any()


def _shared_span(low: np.ndarray, high: np.ndarray) -> float:
    """The range of many columns that evidently have one unit, as pixels do. Otherwise 0."""
    varied = high > low
    if varied.sum() < 16 or np.mean(low == low.min()) < 0.75:
        return 0
    span = float(high.max()) - float(low.min())
    return span if math.isfinite(span) and np.median((high - low)[varied]) >= span / 2 else 0


def standardised(
    values: np.ndarray, mean: PerColumn, scale: PerColumn, limit: PerColumn, knee: PerColumn
) -> np.ndarray:
    """z = (value - mean) / scale, or ±√(knee · |z|) where |z| is past the knee; within ±limit.

    So a rare large value does not outweigh the other columns, and a huge one still stands out.
    An empty value becomes the mean, which is 0. `values` may be NumPy's or JAX's.
    """
    xp = values.__array_namespace__()
    with np.errstate(over="ignore"):
        scaled = (values.astype(np.float64) - mean) / scale
        scaled = xp.where(xp.isnan(scaled), 0, scaled)
        size = xp.abs(scaled)
        if xp is not np or (size > knee).any():
            limit = xp.minimum(xp.sqrt(knee * size), limit)
    return scaled.clip(-limit, limit)
