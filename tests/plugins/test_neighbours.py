import jax.numpy as jnp
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_digits, load_iris, make_blobs
from sklearn.manifold import trustworthiness
from sklearn.neighbors import KNeighborsClassifier

import aezoo
from aezoo import Batch, Spec
from aezoo.pipeline.cache import StageCache
from aezoo.pipeline.fitter import Fitter
from aezoo_plugins import neighbours
from aezoo_plugins.neighbours import (
    LandmarkMap,
    NeighbourEmbedding,
    blurred_axes,
    contrastive_loss,
    nearest_pairs,
)

QUICK = {"batch_size": 128}


def fitted(x, **settings):
    recipe, spec = NeighbourEmbedding(**QUICK | settings), Spec(x.shape[1:], x.shape[1:])
    x = x.astype(np.float32)
    blueprint, fit = Fitter(StageCache(), 0).fit("map", recipe, spec, Batch(x, None, x), None)
    return blueprint.restore(fit.weights), fit.weights


@pytest.mark.optimised
@pytest.mark.parametrize(
    ("x", "y"),
    [(load_digits().images[..., None] / 16, load_digits().target), load_iris(return_X_y=True)],
    ids=["pictures", "small table"],
)
def test_new_rows_land_beside_their_neighbours(x, y):
    new = np.arange(len(x)) % 3 == 0
    positions = aezoo.apply(fitted(x[~new])[0].encode, x.astype(np.float32))
    assert positions.shape == (len(x), 2)
    voters = KNeighborsClassifier().fit(positions[~new], y[~new])
    assert voters.score(positions[new], y[new]) > 0.9
    assert trustworthiness(x[new].reshape(new.sum(), -1), positions[new]) > 0.95


def test_a_row_that_one_subject_repeats_gets_no_landmark_of_its_own():
    model, _ = fitted(np.random.default_rng(0).normal(size=(40, 5)).repeat(10, axis=0))
    assert len(model.centres) == 40 // 4


def test_it_is_given_no_labels():
    assert not aezoo.uses_labels(NeighbourEmbedding())


def test_the_loss_matches_a_hand_calculation():
    heads, tails = jnp.array([[0.0, 0], [3, 0]]), jnp.array([[0.0, 1], [3, 2]])
    losses = contrastive_loss(heads, tails, ~jnp.eye(2, dtype=bool), jnp.float32(2))
    np.testing.assert_allclose(losses, 2 * np.log([2, 5]) + np.log(0.1 / 2), rtol=1e-5)


def test_a_row_torn_between_two_clusters_lands_in_the_nearer_and_not_in_the_gap():
    model = LandmarkMap(Spec((1,), (1,)), components=1, dimensions=2, levelling=0)
    model.axes[...] = jnp.ones((1, 1))
    model.start_from(np.array([[-1.0], [1.0]]), np.array([[-20.0, 0], [20.0, 0]]))
    positions = aezoo.apply(model.encode, np.array([[-0.02], [0.02]], np.float32))
    np.testing.assert_allclose(positions, [[-20, 0], [20, 0]], atol=0.5)


def test_pairs_join_each_row_to_its_nearest_others():
    points = np.random.default_rng(0).normal(size=(40, 3))
    heads, tails = nearest_pairs(points, 4)
    ranked = cdist(points, points).argsort(axis=1)
    assert set(zip(heads, tails, strict=True)) == {
        (i, j) for i in range(40) for j in ranked[i, 1:5]
    }


def test_the_space_keeps_the_distances_between_blurred_pictures():
    x = np.random.default_rng(0).random((200, 5, 7, 2), np.float32)
    blurred = gaussian_filter(x, (0, 1, 1, 0)).reshape(200, -1)
    points = x.reshape(200, -1) @ blurred_axes(x, 70, blur=0.2)
    np.testing.assert_allclose(pdist(points), pdist(blurred), rtol=1e-3)


@pytest.mark.parametrize(("shape", "growth"), [((2, 2, 1), 2), ((4,), 4)])
def test_levelling_softens_a_pictures_brightness_and_leaves_a_table_alone(shape, growth):
    model = LandmarkMap(Spec(shape, shape), components=4, dimensions=2, levelling=0.5)
    model.axes[...] = jnp.eye(4)
    faint = np.array([0.1, 0.2, 0.0, 0.25], np.float32).reshape(1, *shape)
    np.testing.assert_allclose(model.project(4 * faint), growth * model.project(faint), rtol=1e-4)


def test_large_data_is_sampled_throughout_and_no_row_is_kept(monkeypatch):
    searched = []

    def watched(points, count):
        searched.append(len(points))
        return nearest_pairs(points, count)

    monkeypatch.setattr(neighbours, "nearest_pairs", watched)
    x, y = make_blobs(30_000, 8, centers=5, shuffle=False, random_state=0)
    model, weights = fitted(x, most_rows=500)
    assert searched == [500]
    assert not any({500, 30_000} & set(array.shape) for array in weights.values())
    positions = aezoo.apply(model.encode, x[::50].astype(np.float32))
    voters = KNeighborsClassifier().fit(positions[::2], y[::100])
    assert voters.score(positions[1::2], y[50::100]) > 0.98


@pytest.mark.parametrize("rows", [1, 2])
def test_one_or_two_rows_still_give_positions(rows):
    x = np.arange(rows, dtype=np.float32)[:, None]
    assert np.isfinite(aezoo.apply(fitted(x, epochs=3)[0].encode, x + 1)).all()
