"""Products with a matrix that is mostly zeros, whose gradients cost only as much as its entries.

A sparse autoencoder's step has five large products. With these, only the first is dense: the one
that finds which latents fire.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_CHUNK = 256
"""Entries that are handled at once, so that the rows which they gather stay in the cache."""


class Entries(NamedTuple):
    """A sparse matrix, as three arrays of one shape. Entries at the same place add up."""

    rows: Array
    columns: Array
    values: Array


def keep_largest(x: Array, count: int) -> Array:
    """Each row of `x` with all zeroed but its `count` largest values, where those are positive."""
    runner_up = jax.lax.top_k(jax.lax.stop_gradient(x), count + 1)[0].min(axis=1, keepdims=True)
    return jnp.where(x > jnp.maximum(runner_up, 0), x, 0)


def largest_entries(x: Array, count: int) -> Entries:
    """The `count` largest values in each row of `x`."""
    values, columns = jax.lax.optimization_barrier(jax.lax.top_k(jax.lax.stop_gradient(x), count))
    return Entries(jnp.repeat(jnp.arange(len(x)), count), columns.ravel(), values.ravel())


def _chunks(entries: Entries) -> Entries:
    return Entries(*(jnp.pad(a, (0, -len(a) % _CHUNK)).reshape(-1, _CHUNK) for a in entries))


def _take(matrix: Array, rows: Array) -> Array:
    return matrix.at[rows].get(mode="promise_in_bounds")


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def sparse_product(entries: Entries, matrix: Array, rows: int) -> Array:
    """(rows, features) the sparse matrix times `matrix`, which is (columns, features)."""

    def add(total: Array, chunk: Entries) -> tuple[Array, None]:
        terms = chunk.values[:, None] * _take(matrix, chunk.columns)
        return total.at[chunk.rows].add(terms, mode="promise_in_bounds"), None

    return jax.lax.scan(add, jnp.zeros((rows, matrix.shape[1])), _chunks(entries))[0]


def _dots(entries: Entries, left: Array, right: Array) -> Array:
    def dots(chunk: Entries) -> Array:
        return jnp.einsum("ef,ef->e", _take(left, chunk.rows), _take(right, chunk.columns))

    return jax.lax.map(dots, _chunks(entries)).ravel()[: len(entries.values)]


def _product_gradients(rows: int, saved: tuple[Entries, Array], output: Array) -> tuple:
    entries, matrix = saved
    transposed = Entries(entries.columns, entries.rows, entries.values)
    by_value = Entries(None, None, _dots(entries, output, matrix))
    return by_value, sparse_product(transposed, output, len(matrix))


sparse_product.defvjp(lambda e, m, rows: (sparse_product(e, m, rows), (e, m)), _product_gradients)


@jax.custom_vjp
def sampled_product(entries: Entries, x: Array, weights: Array) -> Array:
    """The values of `entries`, which were picked from `x @ weights.T`, with their gradient."""
    return entries.values


def _sampled_gradients(saved: tuple[Entries, Array, Array], output: Array) -> tuple:
    (rows, columns, _), x, weights = saved
    by_x = sparse_product(Entries(rows, columns, output), weights, len(x))
    return None, by_x, sparse_product(Entries(columns, rows, output), x, len(weights))


sampled_product.defvjp(lambda e, x, w: (e.values, (e, x, w)), _sampled_gradients)
