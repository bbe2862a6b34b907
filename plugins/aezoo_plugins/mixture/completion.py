"""Giving a new row's gaps their likeliest values under one local model, ahead of scoring it.

`density` marginalises the gaps under every component in turn, which takes too long for a detector's
thousands. Everything here takes NumPy and JAX arrays alike.
"""

from typing import Any

import numpy as np

from aezoo_plugins.mixture.density import Rows
from aezoo_plugins.mixture.loops import fold

_STEPS, _SETTLED = 16, 1e-12


def closeness(rows: Rows, points: Any) -> Any:
    """(n, points) minus half the squared distance over a row's cells, less a constant a row.

    It is taken before the stretch, where a gap still has a place of its own.
    """
    unstretch = rows.stretch.inverse
    points, observed = unstretch(points).T, (~rows.missing).T.astype(points.dtype)
    return unstretch(rows.z.T) @ points - observed @ points**2 / 2


def less_along(factors: Any, steps: Any) -> Any:
    """(I - factorsᵀ factors) step, for each row's own factors."""
    if isinstance(steps, np.ndarray):  # which has no compiler to fuse the products with their sums
        return steps - np.einsum("nrc,nr->nc", factors, np.einsum("nrc,nc->nr", factors, steps))
    return steps - (factors * (factors * steps[:, None]).sum(axis=2, keepdims=True)).sum(axis=1)


def completed(rows: Rows, centres: Any, factors: Any) -> Any:
    """(n, coordinates) each row, with the gaps that bring it nearest to its own centre.

    The squared distance of a step v is |v|² - |factors v|². It is quadratic in the gaps, and is
    minimised by conjugate gradients, which need only products and mend the worst misfits first.

    Args:
        rows: They have gaps.
        centres: (n, coordinates)
        factors: (n, rank, coordinates), with no singular value above 1.
    """
    xp, stretch, missing = centres.__array_namespace__(), rows.stretch, rows.missing.T

    def gradient(step: Any) -> Any:
        return stretch(less_along(factors, step)) * missing

    def dot(first: Any, second: Any) -> Any:
        if xp is np:
            return np.einsum("nc,nc->n", first, second)[:, None]
        return xp.sum(first * second, axis=1, keepdims=True)

    def descend(_: Any, state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        z, slope, direction = state
        steepness = dot(slope, slope)
        if xp is np and steepness.max() <= _SETTLED:
            return state
        bend = gradient(step := stretch(direction))
        length = (steepness > _SETTLED) * steepness / xp.maximum(dot(direction, bend), 1e-30)
        slope = slope + length * bend
        carried = dot(slope, slope) / xp.maximum(steepness, _SETTLED)
        return z + length * step, slope, carried * direction - slope

    start = rows.z.T + stretch(stretch.inverse(centres) * missing)
    slope = gradient(start - centres)
    return fold(0, _STEPS, descend, (start, slope, -slope))[0]
