"""Products with a matrix that is mostly zeros, whose gradients cost only as much as its entries.

A sparse autoencoder's step has five large products. With these functions only the first is dense:
the one that finds which latents fire.

>>> x, detectors, atoms = jnp.array([[1.0, 2.0]]), jnp.eye(2), jnp.array([[1.0, 0], [3, 4]])
>>> fired = largest_entries(x @ detectors.T, 1)
>>> sparse_product(sampled_product(fired, x, detectors), atoms, rows=1).tolist()
[[6.0, 8.0]]
"""

from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from aezoo.training.devices import accelerated

_CELLS_AN_ENTRY = 20
"""On a CPU, one entry costs about as much as this many cells of a dense product."""
_CHUNK = 128
"""Entries that are handled at once, so that their terms stay in the cache."""
_PARTS, _LEAST_PARTED = 16, 2**21
"""On a CPU, a `top_k` has one thread, and XLA shares such tasks out only if there are many."""
_STRETCHES = 12
"""A long axis is cut into this many, which are added up before the axis is summed."""


class Entries(NamedTuple):
    """A sparse matrix, as groups of entries that share a row. No two have the same place.

    Attributes:
        rows: (groups,). A row may have any number of groups, but larger ones are quicker.
        columns: (groups, size).
        values: (groups, size).
    """

    rows: Array
    columns: Array
    values: Array


def keep_largest(x: Array, count: int) -> Array:
    """Each row of `x` with all zeroed but its `count` largest values, where those are positive.

    >>> keep_largest(jnp.array([[1.0, 3, 2], [-1, 1, -2]]), 2).tolist()
    [[0.0, 3.0, 2.0], [0.0, 1.0, 0.0]]
    """
    runner_up = jax.lax.top_k(jax.lax.stop_gradient(x), count + 1)[0].min(axis=1, keepdims=True)
    return jnp.where(x > jnp.maximum(runner_up, 0), x, 0)


def largest_entries(x: Array, count: int) -> Entries:
    """The `count` largest values in each row of `x`, in falling order and without a gradient."""
    parted = x.size >= _LEAST_PARTED and len(x) >= _PARTS and not accelerated()
    parts = jnp.array_split(jax.lax.stop_gradient(x), _PARTS if parted else 1)
    # On a CPU, `top_k` turns into a full sort if XLA sees its result cut.
    found = jax.lax.optimization_barrier([jax.lax.top_k(part, count) for part in parts])
    values, columns = map(jnp.concatenate, zip(*found, strict=True))
    return Entries(jnp.arange(len(x)), columns, values)


@jax.custom_jvp
def squared_lengths(x: Array) -> Array:
    """The sums of squares along the last axis, in one pass.

    >>> squared_lengths(jnp.array([[3.0, 4]])).tolist()
    [25.0]
    """
    return _summed(lambda own: x[..., own] ** 2, x.shape[-1])


squared_lengths.defjvps(lambda change, _, x: 2 * jnp.sum(x * change, axis=-1))


def _summed(terms: Callable[[slice], Array], length: int) -> Array:
    """Sums along a last axis of this length, where `terms` gives any stretch of it."""
    # XLA vectorises a sum of arrays and not a sum along an axis, so the axis is first made short.
    whole = length - length % _STRETCHES
    if whole < _STRETCHES**2:
        return terms(slice(None)).sum(axis=-1)
    ends = range(0, whole + 1, whole // _STRETCHES)
    short = reduce(jnp.add, (terms(slice(*each)) for each in pairwise(ends)))
    return short.sum(axis=-1) + terms(slice(whole, None)).sum(axis=-1)


def sparse_product(entries: Entries, matrix: Array, rows: int) -> Array:
    """A sparse matrix times a dense one. The gradient reaches the values and `matrix`.

    Args:
        entries: Of a matrix of shape (rows, columns).
        matrix: (columns, features).
        rows: How many the sparse matrix has, and so the result.
    """
    if _dense_is_quicker(entries, rows, len(matrix)):
        return _dense(entries, rows, len(matrix)) @ matrix
    return _product(entries, matrix, rows)


@jax.custom_vjp
def sampled_product(entries: Entries, x: Array, weights: Array) -> Entries:
    """Entries that were picked from `x @ weights.T`, with their gradient towards both factors.

    Args:
        entries: Their values are taken on trust, and so are not computed again.
        x: (rows, features).
        weights: (columns, features).
    """
    return entries


def _sampled_gradients(saved: Any, output: Entries) -> tuple[None, Array, Array]:
    entries, x, weights = saved
    slopes = entries._replace(values=output.values)
    return None, sparse_product(slopes, weights, len(x)), _transposed(slopes, x, len(weights))


sampled_product.defvjp(lambda *given: (given[0], given), _sampled_gradients)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _product(entries: Entries, matrix: Array, rows: int) -> Array:
    def add_slot(sums: Array, slot: tuple[Array, Array]) -> tuple[Array, None]:
        return sums + slot[1][:, None] * _at(matrix, slot[0]), None

    def add_chunk(total: Array, chunk: Entries) -> tuple[Array, None]:
        # Unrolled, the gathers and their sum are one pass, which is many times as quick.
        zeros = jnp.zeros((len(chunk.rows), matrix.shape[1]))
        sums, _ = jax.lax.scan(add_slot, zeros, (chunk.columns.T, chunk.values.T), unroll=32)
        return total.at[chunk.rows].add(sums, mode="promise_in_bounds"), None

    return jax.lax.scan(add_chunk, jnp.zeros((rows, matrix.shape[1])), _chunks(entries, _CHUNK))[0]


def _product_gradients(rows: int, saved: Any, output: Array) -> tuple[Any, Array]:
    entries, matrix = saved

    def terms(own: slice) -> Array:
        return _at(output, (entries.rows, own))[:, None] * _at(matrix, (entries.columns, own))

    slopes = _summed(terms, matrix.shape[1])
    return Entries(None, None, slopes), _transposed(entries, output, len(matrix))  # type: ignore[arg-type]


_product.defvjp(lambda *given: (_product(*given), given[:2]), _product_gradients)


def _transposed(entries: Entries, matrix: Array, columns: int) -> Array:
    """(columns, features) the sparse matrix's transpose times `matrix`."""
    if _dense_is_quicker(entries, len(matrix), columns):
        return _dense(entries, len(matrix), columns).T @ matrix

    def add_chunk(total: Array, chunk: Entries) -> tuple[Array, None]:
        terms = chunk.values[..., None] * _at(matrix, chunk.rows)[:, None]
        return total.at[chunk.columns].add(terms, mode="promise_in_bounds"), None

    chunks = _chunks(entries, max(1, _CHUNK // entries.values.shape[1]))
    return jax.lax.scan(add_chunk, jnp.zeros((columns, matrix.shape[1])), chunks)[0]


def _dense_is_quicker(entries: Entries, rows: int, columns: int) -> bool:
    """Always on an accelerator, where a loop of small scatters would leave it idle."""
    return accelerated() or rows * columns < _CELLS_AN_ENTRY * entries.values.size


def _dense(entries: Entries, rows: int, columns: int) -> Array:
    places = jnp.zeros((rows, columns)).at[entries.rows[:, None], entries.columns]
    return places.add(entries.values, unique_indices=True, mode="promise_in_bounds")


def _chunks(entries: Entries, groups: int) -> Entries:
    """With a new first axis, so many groups at a time. The last chunk is filled with zeros."""

    def cut(array: Array) -> Array:
        filling = jnp.zeros((-len(array) % groups, *array.shape[1:]), array.dtype)
        return jnp.concatenate([array, filling]).reshape(-1, groups, *array.shape[1:])

    return Entries(*map(cut, entries))


def _at(matrix: Array, index: Any) -> Array:
    return matrix.at[index].get(mode="promise_in_bounds")
