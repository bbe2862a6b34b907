"""The principal axes of many groups of rows, in a few compilations whatever their sizes."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_VALUES_PER_CALL, _MOST_PER_CALL = 2**18, 32
_SPARE_AXES, _POWER_STEPS = 16, 2

matmul = partial(jnp.matmul, precision="highest")


class Spectra(NamedTuple):
    """One affine subspace for each group. An axis that the rows don't span is zero."""

    mean: Any
    """(groups, features)"""
    axes: Any
    """(groups, rank, features), orthonormal."""
    variances: Any
    """(groups, rank), along the axes."""
    rest: Any
    """(groups,): the mean variance along all other directions."""


def spectra(x: np.ndarray, groups: Sequence[np.ndarray], rank: int) -> Spectra:
    """The subspace of each group, which is an array of indices into the rows of `x`."""
    count, features = len(groups), x.shape[1]
    shapes = (features,), (rank, features), (rank,), ()
    found = Spectra(*(np.empty((count, *shape), np.float32) for shape in shapes))
    by_height = defaultdict(list)
    for index, rows in enumerate(groups):
        by_height[_padded_height(len(rows), features)].append(index)
    for height, indices in by_height.items():
        step = int(np.clip(_VALUES_PER_CALL // (height * features), 1, _MOST_PER_CALL))
        for start in range(0, len(indices), step):
            batch = indices[start : start + step]
            padded, sizes = np.zeros((step, height, features), np.float32), np.ones(step, np.int32)
            for slot, index in enumerate(batch):
                rows = x[groups[index]]
                found.mean[index] = rows.mean(axis=0, dtype=np.float64)
                padded[slot, : len(rows)], sizes[slot] = rows - found.mean[index], len(rows)
            for whole, part in zip(found[1:], _decompose(padded, sizes, rank), strict=True):
                whole[batch] = np.asarray(part)[: len(batch)]
    return found


def _padded_height(rows: int, features: int) -> int:
    """Heights are far apart while padding is cheaper than compiling, and closer after that."""
    height = 16 if features > 32 else 64
    while height < rows:
        height *= 4 if height * features < 2**15 else 2
    return height


@partial(jax.jit, static_argnums=2)
@partial(jax.vmap, in_axes=(0, 0, None))
def _decompose(centred: Array, size: Array, rank: int) -> tuple[Array, Array, Array]:
    features, total = centred.shape[1], jnp.sum(centred**2)
    if min(centred.shape) > 2 * (rank + _SPARE_AXES):
        centred = _sketch(centred, rank + _SPARE_AXES)
    if len(centred) < features:
        squares, vectors = jnp.linalg.eigh(matmul(centred, centred.T))
        axes = matmul(vectors.T, centred) * jax.lax.rsqrt(jnp.maximum(squares, 1e-30))[:, None]
    else:
        squares, vectors = jnp.linalg.eigh(matmul(centred.T, centred))
        axes = vectors.T
    missing = max(rank - len(squares), 0)
    squares = jnp.pad(squares[::-1][:rank], (0, missing))
    axes = jnp.pad(axes[::-1][:rank], ((0, missing), (0, 0)))
    # A tiny eigenvalue is rounding. And the one axis of two rows would give both rows away.
    kept = (squares > 1e-5 * squares[0]) & (size > 2)
    squares, freedom = squares * kept, jnp.maximum(size - 1, 1)
    others = features - kept.sum()
    rest = jnp.where(others > 0, jnp.maximum(total - squares.sum(), 0) / jnp.maximum(others, 1), 0)
    return axes * kept[:, None], squares / freedom, rest / freedom


def _sketch(x: Array, rows: int) -> Array:
    """A few rows with nearly the same leading axes as `x` (Halko, Martinsson and Tropp 2011)."""
    probes = np.random.default_rng(0).standard_normal((x.shape[1], rows), np.float32)

    def refine(_: int, probes: Array) -> Array:
        return jnp.linalg.qr(matmul(x.T, matmul(x, probes)))[0]

    probes = jax.lax.fori_loop(0, _POWER_STEPS, refine, probes)
    return matmul(jnp.linalg.qr(matmul(x, probes))[0].T, x)
