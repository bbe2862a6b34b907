"""Means, principal axes and projections, for the fits that have a closed form."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from aezoo.recipes import Spec
from aezoo.training.inference import power_of_two

_BLOCK = 2048


class Projection(nnx.Module):
    """The linear autoencoder: a row's code is its coordinates in an affine subspace.

    Args:
        spec: Gives the shape that codes are decoded to.
        mean: (features,) a point in the subspace.
        axes: (features, rank) orthonormal directions that span it.
        clip: Whether to keep what is decoded within [0, 1].
        axes_name: The attribute that holds the axes, and so their name in a model file.
    """

    def __init__(
        self, spec: Spec, mean: Array, axes: Array, *, clip: bool = False, axes_name: str = "axes"
    ) -> None:
        self.mean = nnx.Variable(mean)
        setattr(self, axes_name, nnx.Variable(axes))
        self.shape, self.clip, self.axes_name = spec.input_shape, clip, axes_name

    def encode(self, x: Array) -> Array:
        """(n, *sample) -> (n, rank)"""
        return (x.reshape(len(x), -1) - self.mean[None]) @ getattr(self, self.axes_name)[...]

    def decode(self, z: Array) -> Array:
        """(n, rank) -> (n, *sample)"""
        x = (z @ getattr(self, self.axes_name)[...].T + self.mean[None]).reshape(-1, *self.shape)
        return jnp.clip(x, 0, 1) if self.clip else x


def row_blocks(x: Any, rows: int = 1024) -> Iterator[np.ndarray]:
    """`x` a block at a time, so that pictures kept as bytes are never all converted at once.

    Args:
        x: (n, *sample), such as a batch's `x`.
        rows: The rows in each block but the last.

    >>> [len(block) for block in row_blocks(np.zeros((5, 3)), rows=2)]
    [2, 2, 1]
    """
    return (np.asarray(x[start : start + rows]) for start in range(0, len(x), rows))


def mean_row(x: Any) -> np.ndarray:
    """(*sample) the mean of the rows of `x`, which is (n, *sample) and is read in blocks.

    >>> mean_row(np.array([[0, 1], [2, 5]])).tolist()
    [1.0, 3.0]
    """
    total = np.sum([block.sum(axis=0, dtype=float) for block in row_blocks(x, _BLOCK)], axis=0)
    return np.asarray(total / len(x), np.float32)


def principal_axes(x: Any, rank: int) -> tuple[Array, Array, Array]:
    """The rows' mean (features,), leading axes (features, rank) and variances along them (rank,).

    Where the rows span fewer than `rank` dimensions, the remaining axes are zero.

    Args:
        x: (n, *sample) rows, which are flattened.
        rank: The number of axes.

    >>> mean, axes, variances = principal_axes(np.float32([[0, 1], [4, 1]]), rank=1)
    >>> mean.tolist(), abs(axes).tolist(), variances.tolist()
    ([2.0, 1.0], [[1.0], [0.0]], [4.0])
    """
    count, features = len(x), math.prod(x.shape[1:])

    mean = mean_row(x).ravel()

    def centred(block: np.ndarray, rows: int) -> np.ndarray:
        """Rows of zeros add nothing to a scatter, and let all sizes share a compilation."""
        part = block.reshape(-1, features) - mean
        return np.pad(part, ((0, rows - len(part)), (0, 0)))

    if (padded := power_of_two(max(count, rank + 1))) < features:
        axes, squares = _from_gram(centred(np.asarray(x), padded), rank)
    else:
        scatter = np.zeros((features, features))
        for block in row_blocks(x, _BLOCK):
            scatter += np.asarray(_scatter(centred(block, _BLOCK)))
        axes, squares = _leading(scatter.astype(np.float32), rank)
    return jnp.asarray(mean), axes, squares / count


@jax.jit
def _scatter(x: Array) -> Array:
    return jnp.matmul(x.T, x, precision="highest")


@partial(jax.jit, static_argnums=1)
def _leading(scatter: Array, rank: int) -> tuple[Array, Array]:
    values, vectors = jnp.linalg.eigh(scatter)
    # An eigenvalue this small is rounding, and its vector points anywhere.
    spanned = values[::-1][:rank] > 2e-6 * values[-1]
    return vectors[:, ::-1][:, :rank] * spanned[None], values[::-1][:rank] * spanned


@partial(jax.jit, static_argnums=1)
def _from_gram(x: Array, rank: int) -> tuple[Array, Array]:
    """With fewer rows than features, the rows' Gram matrix is the smaller problem."""
    vectors, squares = _leading(_scatter(x.T), rank)
    return x.T @ vectors * jax.lax.rsqrt(jnp.where(squares > 0, squares, 1))[None], squares
