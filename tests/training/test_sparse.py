"""The sparse products and their gradients, beside the dense forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from aezoo.training import Entries, largest_entries, sampled_product, sparse, sparse_product

ROWS, WIDTH = 7, 30


def by_entries(x, detectors, atoms, entries):
    values = (x @ detectors.T)[entries.rows[:, None], entries.columns]
    picked = sampled_product(entries._replace(values=values), x, detectors)
    return sparse_product(picked._replace(values=jnp.tanh(picked.values)), atoms, ROWS)


def densely(x, detectors, atoms, entries):
    mask = jnp.zeros((ROWS, WIDTH)).at[entries.rows[:, None], entries.columns].set(1)
    return (mask * jnp.tanh(x @ detectors.T)) @ atoms


def with_gradients(form):
    def one(x, detectors, atoms, entries):
        output, pull_back = jax.vjp(lambda *arrays: form(*arrays, entries), x, detectors, atoms)
        return output, pull_back(jnp.cos(x))

    return jax.jit(jax.vmap(one))


@pytest.mark.parametrize(
    ("features", "size", "cells_an_entry"),
    [(149, 3, 0), (5, 1, 0), (5, 3, 10**6)],
    ids=["groups of three", "single entries", "where dense is quicker"],
)
def test_the_products_and_their_gradients_are_the_dense_ones_under_vmap(
    features, size, cells_an_entry, shrink, as_on_a_cpu
):
    shrink(sparse, _CHUNK=8, _CELLS_AN_ENTRY=cells_an_entry)
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(2, n, features)).astype(np.float32) for n in (ROWS, WIDTH, WIDTH)]
    arrays[1] /= np.sqrt(features)
    # Eleven groups: some rows have several, some none, and the last chunk is not full.
    places = np.array([rng.permutation(ROWS * WIDTH // size)[:11] for _ in range(2)])
    rows, first = np.divmod(places * size, WIDTH)
    entries = Entries(rows, first[..., None] + np.arange(size), None)
    found, expected = (with_gradients(form)(*arrays, entries) for form in (by_entries, densely))
    for own, dense in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(own, dense, rtol=1e-4, atol=1e-4)


def test_the_largest_entries_are_those_that_a_sort_finds(shrink, as_on_a_cpu):
    shrink(sparse, _PARTS=3, _LEAST_PARTED=1)
    x = np.random.default_rng(0).normal(size=(ROWS, WIDTH)).astype(np.float32)
    rows, columns, values = jax.jit(largest_entries, static_argnums=1)(x, 4)
    np.testing.assert_array_equal(columns, np.argsort(-x)[:, :4])
    np.testing.assert_array_equal(values, x[rows[:, None], columns])


def test_squared_lengths_and_their_gradient_match_numpy():
    x = np.random.default_rng(0).normal(size=(2, 149)).astype(np.float32)
    found, pull_back = jax.vjp(jax.jit(sparse.squared_lengths), x)
    np.testing.assert_allclose(found, np.sum(x**2, axis=1), rtol=1e-5)
    np.testing.assert_allclose(pull_back(jnp.array([1.0, 3]))[0], x * [[2], [6]], rtol=1e-5)
