"""The log density of rows under mixture components, and three ways of dealing with their gaps.

A component is Student's t with the scale matrix Σ = covariance + floor · I. With δ the squared
Mahalanobis distance, d the dimension and v the degrees of freedom, up to a constant,

    log p = -(log |Σ| + (v + d) log(1 + δ / v)) / 2.

The marginal over the observed coordinates is Student's t again, with δ, |Σ| and d of those alone.
`likelihood` finds it exactly, in one way for few gaps and another for many. That takes too long
under a detector's thousands of components, so `completed` fills the gaps under just one.

Everything here takes NumPy and JAX arrays alike. In `ScaledRows` and `likelihood`, the rows run
along the last axis of each array.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from aezoo.training.local_pca import Components
from aezoo_plugins.mixture.scaling import Stretch

PLAIN = 0.0
"""In place of the degrees of freedom: the distance alone, whatever the component's volume."""
FEW_GAPS = 32
"""Up to here the work grows with the number of gaps, and beyond it with the rank."""
MANY_GAPS = FEW_GAPS + 1

_LEAST_RESIDUAL, _LEAST_PIVOT = 0.01, 1e-6
_SMALL_MATRIX, _SMALL_ON_HOST = 4, 8
"""Up to this size, element-wise steps across all rows beat a library call for each row."""
_STEPS, _SETTLED = 16, 1e-12
"""Conjugate gradients stop after so many steps, or at this squared gradient."""

_State = TypeVar("_State")


class ScaledRows(NamedTuple):
    """Rows to score, with all that their gaps need and that no component changes."""

    z: Any
    """(coordinates, n) scaled and stretched, with a gap at the scaling's centre."""
    stretch: Stretch
    missing: Any = None
    """(coordinates, n), or None for whole rows."""
    directions: Any = None
    """(coordinates, gaps, n): how each of a row's few gaps would move `z`.

    NumPy rows that all have the same gaps share one entry, here and in `gram`.
    """
    gram: Any = None
    """(gaps, gaps, n) of `directions`, with 1 on the diagonal where a row has fewer gaps."""

    @classmethod
    def of(cls, u: Any, stretch: Stretch, most_gaps: int = 0) -> "ScaledRows":
        """`u` is (n, coordinates) before the stretch, with at most `most_gaps` NaNs in a row."""
        xp = u.__array_namespace__()
        if not most_gaps:
            return cls(stretch(u).T, stretch)
        missing = xp.isnan(u)
        rows = cls(stretch(xp.where(missing, 0, u)).T, stretch, missing.T)
        if most_gaps > FEW_GAPS:
            return rows
        if xp is np and (missing == missing[0]).all():
            missing = missing[:1]
        # A row's i-th gap is a unit vector before the stretch, or zero if it has fewer gaps.
        number = xp.cumsum(missing, axis=1) * missing
        unit_vectors = number[None] == xp.arange(1, most_gaps + 1)[:, None, None]
        directions = stretch(unit_vectors.astype(u.dtype)).transpose(1, 0, 2)
        gram = directions @ directions.mT
        gram = gram + (np.eye(most_gaps, dtype=bool)[None] & (gram == 0))
        return rows._replace(directions=directions.transpose(2, 1, 0), gram=gram.transpose(1, 2, 0))


class Likelihood(NamedTuple):
    log_density: Any
    """(components, settings, n), with each component's mixing weight."""
    completed: Callable[[], Any]
    """Gives (components, coordinates, n): each row less the mean, with its gaps at their means."""


class _Marginal(NamedTuple):
    distance: Any
    log_volume: Any
    """What the gaps add to that of Σ / noise."""
    completed: Callable[[], Any]


def likelihood(
    components: Components, rows: ScaledRows, settings: Any, *, at_mode: bool = False
) -> Likelihood:
    """Score `rows` under each component and each setting.

    Args:
        components: Any number of them.
        rows: If they have gaps, there must be one setting.
        settings: (settings, 2) degrees of freedom and floors.
        at_mode: Give each gap its likeliest value, in place of summing over its values. Whole rows
            and rows with gaps are then on one scale.
    """
    xp, size = rows.z.__array_namespace__(), rows.z.shape[0]
    freedom, floor = settings[None, :, :1], settings[None, :, 1:]
    # Σ = noise · (I + axesᵀ diag(ratios - 1) axes), so δ and |Σ| need only a row's projections.
    noise, ratios = components.rest[:, None, None] + floor, variance_ratios(components, floor)
    centred = rows.z[None] - components.means[..., None]
    along = components.axes @ centred
    squares = along**2
    residual = xp.maximum(xp.sum(centred**2, axis=1) - xp.sum(squares, axis=1), 0)
    distance = residual[:, None] + (1 / ratios) @ squares  # noise · δ
    log_volume, dimension = xp.sum(xp.log(ratios), axis=2, keepdims=True), size
    marginal = _Marginal(distance, 0, lambda: centred)
    if rows.directions is not None:
        marginal = _over_few_gaps(components.axes, ratios[:, 0], rows, centred, along, distance)
    elif rows.missing is not None:
        marginal = _over_many_gaps(components.axes, ratios[:, 0], rows, centred)
    if rows.missing is not None and not at_mode:
        log_volume = log_volume + marginal.log_volume
        dimension = xp.sum(~rows.missing, axis=0, dtype=centred.dtype)[None, None]

    # For `PLAIN`, the formula becomes -d/2 · log(mean squared distance), with no volume.
    plain = freedom == PLAIN
    unit = xp.where(plain, xp.maximum(xp.asarray(dimension, centred.dtype), 1), freedom * noise)
    offset = xp.where(plain, xp.asarray(_LEAST_RESIDUAL, centred.dtype), 1)
    log_volume = xp.where(plain, 0, log_volume + dimension * xp.log(noise))
    height = xp.log(components.weights)[:, None, None] - log_volume / 2
    tail = xp.log(offset + marginal.distance * (1 / unit))
    return Likelihood(height - (freedom + dimension) / 2 * tail, marginal.completed)


def variance_ratios(components: Components, floor: Any) -> Any:
    """(components, floors, rank) the variance along each axis, over that off the subspace."""
    rest = components.rest[:, None, None]
    return 1 + (components.variances[:, None] - rest).clip(0) / (rest + floor)


def _over_few_gaps(
    axes: Any, ratios: Any, rows: ScaledRows, centred: Any, along: Any, distance: Any
) -> _Marginal:
    """Minimise the distance over the missing coordinates, which is a quadratic in them.

    Its Hessian is their block of the precision matrix, and |Σ_observed| = |Σ| · |that block|.
    """
    xp, directions = centred.__array_namespace__(), rows.directions
    size, gaps, n = directions.shape
    # noise · Σ⁻¹ = I - scaledᵀ scaled, so the Hessian is gram - movedᵀ moved.
    explained = xp.sqrt(1 - 1 / ratios)[..., None]
    scaled = axes * explained
    moved = (scaled @ directions.reshape(size, gaps * n)).reshape(*axes.shape[:2], gaps, n)
    if xp is np and gaps <= _SMALL_ON_HOST:
        overlaps = np.einsum("crin,crjn->cijn", moved, moved)
    elif gaps <= _SMALL_MATRIX:
        # Term by term, since XLA takes seven times as long to sum such a product over an axis.
        overlaps = sum(each[:, :, None] * each[:, None] for each in xp.unstack(moved, axis=1))
    else:
        by_row = moved.transpose(0, 3, 2, 1).copy()
        overlaps = (by_row @ by_row.mT).transpose(0, 2, 3, 1)
    hessian = rows.gram[None] - overlaps
    if n < centred.shape[2]:  # the rows share their gaps, and so one inverse
        gradient = directions[..., 0].T @ centred - (moved[..., 0] * explained).mT @ along
        inverse, log_determinant = _inverted(hessian[..., 0])
        solution = inverse @ gradient
    else:
        pull = centred - scaled.mT @ (explained * along)
        gradient = xp.einsum("din,cdn->cin", directions, pull)
        solution, log_determinant = _solve(hessian, gradient)
    return _Marginal(
        xp.maximum(distance - xp.sum(gradient * solution, axis=1, keepdims=True), 0),
        log_determinant[:, None],
        lambda: centred - xp.einsum("din,cin->cdn", directions, solution),
    )


def _over_many_gaps(axes: Any, ratios: Any, rows: ScaledRows, centred: Any) -> _Marginal:
    """By Woodbury's identity, since before the stretch Σ / noise = I + factorsᵀ signs factors."""
    xp, stretch, observed = centred.__array_namespace__(), rows.stretch, ~rows.missing[None]
    # Undoing the stretch adds a factor for each of its axes, negative where it lengthened one.
    shrunk = 1 / stretch.gains**2 - 1
    shared = stretch.axes * xp.sqrt(xp.abs(shrunk))[:, None]
    own = stretch.inverse(axes) * xp.sqrt(ratios - 1)[..., None]
    factors = xp.concat([own, xp.broadcast_to(shared[None], (len(own), *shared.shape))], axis=1)
    signs = xp.concat([xp.ones_like(ratios[0]), xp.where(shrunk < 0, -1, 1).astype(centred.dtype)])
    seen = stretch.inverse(centred.mT).mT * observed
    overlaps = (factors[:, None] * observed.mT[:, :, None]) @ factors.mT[:, None]
    # The capacitance matrix gives both δ and, by the determinant lemma, |Σ_observed|.
    capacitance = overlaps.transpose(0, 2, 3, 1) + xp.diag(signs)[None, ..., None]
    solution, log_determinant = _solve(capacitance, projected := factors @ seen)
    whole = xp.sum(xp.log(ratios), axis=1, keepdims=True) - 2 * xp.sum(xp.log(stretch.gains))
    return _Marginal(
        xp.maximum(xp.sum(seen**2, axis=1) - xp.sum(projected * solution, axis=1), 0)[:, None],
        (log_determinant - whole)[:, None],
        lambda: stretch(xp.where(observed, seen, factors.mT @ solution).mT).mT,
    )


def _solve(matrix: Any, vector: Any) -> tuple[Any, Any]:
    """A⁻¹b and log |det A|, for (components, k, k, n) and (components, k, n)."""
    xp, size = vector.__array_namespace__(), vector.shape[1]
    if xp is np and size > _SMALL_ON_HOST:  # LAPACK saves a third of a fit with many gaps
        stacked = matrix.transpose(0, 3, 1, 2)
        solution = np.linalg.solve(stacked, vector.mT[..., None])[..., 0].mT
        return solution, np.linalg.slogdet(stacked).logabsdet
    reduced, log_determinant = _gauss_jordan(xp.concat([matrix, vector[:, :, None]], axis=2))
    return reduced[:, :, -1], log_determinant


def _inverted(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A⁻¹ for (components, k, k), and log |det A| as (components, 1)."""
    size = matrices.shape[1]
    identities = np.broadcast_to(np.eye(size, dtype=bool), matrices.shape)
    augmented = np.concatenate([matrices, identities], axis=2).transpose(1, 2, 0).copy()
    reduced, log_determinant = _gauss_jordan(augmented[None])
    return reduced[0, :, size:].transpose(2, 0, 1).copy(), log_determinant.T


def _gauss_jordan(augmented: Any) -> tuple[Any, Any]:
    """From [A B], of shape (components, k, k + m, n), to [I A⁻¹B] and log |det A|.

    It is written out because the formats that models are exported to have no linear solver. Every
    leading block of these matrices is regular, so it need not pivot.
    """
    xp, size = augmented.__array_namespace__(), augmented.shape[1]

    def eliminate(k: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
        augmented, log_determinant = state
        row, column = augmented[:, k], augmented[:, :, k]
        pivot = xp.where(xp.abs(row[:, k]) > _LEAST_PIVOT, row[:, k], _LEAST_PIVOT)
        multipliers = (column - (xp.arange(size) == k)[None, :, None]) / pivot[:, None]
        augmented = augmented - multipliers[:, :, None] * row[:, None]
        return augmented, log_determinant + xp.log(xp.abs(pivot))

    return for_loop(0, size, eliminate, (augmented, xp.zeros_like(augmented[:, 0, 0])))


def closeness(rows: ScaledRows, points: Any) -> Any:
    """(n, points) minus half the squared distance over a row's cells, less a constant a row.

    It is taken before the stretch, where a gap still has a place of its own.
    """
    unstretch = rows.stretch.inverse
    points, observed = unstretch(points).T, (~rows.missing).T.astype(points.dtype)
    return unstretch(rows.z.T) @ points - observed @ points**2 / 2


def precision_times(factors: Any, steps: Any) -> Any:
    """(I - factorsᵀ factors) step, for each row's own factors."""
    if isinstance(steps, np.ndarray):  # this saves a sixth of a wide `predict` with gaps
        return steps - np.einsum("nrc,nr->nc", factors, np.einsum("nrc,nc->nr", factors, steps))
    return steps - (factors * (factors * steps[:, None]).sum(axis=2, keepdims=True)).sum(axis=1)


def completed(rows: ScaledRows, centres: Any, factors: Any) -> Any:
    """(n, coordinates) each row, with the gaps that bring it nearest to its own centre.

    The squared distance of a step v is |v|² - |factors v|². It is quadratic in the gaps, and is
    minimised by conjugate gradients, which need only matrix-vector products.

    Args:
        rows: They have gaps.
        centres: (n, coordinates)
        factors: (n, rank, coordinates), with no singular value above 1.
    """
    xp, stretch, missing = centres.__array_namespace__(), rows.stretch, rows.missing.T

    def gradient(step: Any) -> Any:
        return stretch(precision_times(factors, step)) * missing

    def dot(first: Any, second: Any) -> Any:
        if xp is np:
            return np.einsum("nc,nc->n", first, second)[:, None]
        return xp.sum(first * second, axis=1, keepdims=True)

    def descend(_: Any, state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        z, slope, direction = state
        square = dot(slope, slope)
        if xp is np and square.max() <= _SETTLED:
            return state
        curvature = gradient(step := stretch(direction))
        length = (square > _SETTLED) * square / xp.maximum(dot(direction, curvature), 1e-30)
        slope = slope + length * curvature
        beta = dot(slope, slope) / xp.maximum(square, _SETTLED)
        return z + length * step, slope, beta * direction - slope

    start = rows.z.T + stretch(stretch.inverse(centres) * missing)
    slope = gradient(start - centres)
    return for_loop(0, _STEPS, descend, (start, slope, -slope))[0]


def for_loop(start: Any, stop: Any, step: Callable[[Any, _State], _State], state: _State) -> _State:
    """`state = step(index, state)` for each index in a range, in Python if `state` is NumPy's.

    Otherwise it is a `while_loop`, since jax2onnx takes a `fori_loop` only with fixed bounds.
    """
    if isinstance(jax.tree.leaves(state)[0], np.ndarray):
        for index in range(start, stop):
            state = step(index, state)
        return state
    return jax.lax.while_loop(
        lambda now: now[0] < stop, lambda now: (now[0] + 1, step(*now)), (jnp.int32(start), state)
    )[1]


def map_over(function: Callable[..., Any], *arrays: Any) -> Any:
    """`function` of the arrays' entries along their first axis, one at a time, and stacked."""
    if isinstance(arrays[0], np.ndarray):
        return np.stack(list(map(function, *arrays)))
    return jax.lax.map(lambda entries: function(*entries), arrays)
