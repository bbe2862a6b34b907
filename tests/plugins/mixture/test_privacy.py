"""Arithmetic on what a mixture stores gives no training row. Each attack is shown to work first."""

from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import aezoo
from aezoo.training import local_pca
from aezoo.training.local_pca import kmeans
from aezoo_plugins.mixture.class_rows import ClassRows
from aezoo_plugins.mixture.recipes import Mixture
from aezoo_plugins.mixture.scaling import Stretch


def components(x, clusters, rng, one_hot=()):
    unstretched = Stretch(np.zeros((0, x.shape[1]), "f"), np.zeros(0, "f"))
    own = ClassRows.of(x, np.arange(len(x)), np.arange(len(x)), rng)
    return Mixture().family.fit([own], unstretched, np.array(one_hot), clusters, rng).components


def by_subtraction(means, x):
    """How many rows are n + 1 times one mean less n times another, for any n."""
    first, second = means[:, None, None], means[None, :, None]
    n = np.arange(5, 40)[None, None, :, None]
    guesses = ((n + 1) * first - n * second).reshape(-1, x.shape[1])
    return np.sum(cdist(x, np.vstack([guesses, means])).min(axis=1) < 0.02)


@pytest.mark.parametrize("copies", [1, 4])
def test_no_difference_of_two_clusters_is_a_row(rng, copies):
    x = (rng.normal(size=(110, 5)) * [4, 2, 1, 0.3, 0.3]).astype(np.float32)
    plain = np.array([x[rows].mean(axis=0) for rows in kmeans(x, 16, 6, rng)])
    assert by_subtraction(plain, x) > 5
    assert by_subtraction(components(np.tile(x, (copies, 1)), 16, rng)["means"], x) == 0


def by_intersection(means, axes, x):
    """How many rows lie where two subspaces come closest."""
    guesses = []
    for a, b in combinations(range(len(means)), 2):
        along = np.linalg.lstsq(np.vstack([axes[a], -axes[b]]).T, means[b] - means[a])[0]
        guesses.append(means[a] + along[: len(axes[a])] @ axes[a])
    return np.sum(cdist(x, guesses).min(axis=1) < 0.5)


def test_no_two_subspaces_meet_in_a_row(rng):
    x = rng.normal(size=(48, 40)).astype(np.float32)
    clusters = [x[rows] for rows in kmeans(x, 8, 6, rng)]
    spans = [np.linalg.svd(own - own.mean(axis=0))[2][: len(own) - 1] for own in clusters]
    assert by_intersection([own.mean(axis=0) for own in clusters], spans, x) > 10
    found = components(x, 8, rng)
    assert by_intersection(found["means"], found["axes"], x) == 0


@pytest.mark.parametrize("kind", ["number", "category", "rare category"])
def test_a_cell_that_one_row_has_to_itself_does_not_give_that_row(rng, monkeypatch, kind):
    category = np.eye(3)[[2, *rng.integers(0, 2, 39)]]
    lone = {"number": category[:, 2:], "category": category, "rare category": category[:, :2]}[kind]
    x = np.hstack([rng.normal(size=(40, 4)), lone - lone.mean(axis=0)]).astype(np.float32)
    one_hot = [-1] * 4 + [-1 if kind == "number" else 0] * lone.shape[1]
    indicator = np.array([1] if kind == "number" else [-1, -1, 0][: lone.shape[1]])

    def error():
        found = {name: array[0] for name, array in components(x, 1, rng, one_hot).items()}
        covariance = found["axes"].T * found["variances"] @ found["axes"]
        return np.abs(found["means"][:4] + 39 * covariance[:4, 4:] @ indicator - x[0, :4]).max()

    assert error() == pytest.approx(np.abs(x[0, :4] - x[:, :4].mean(axis=0)).max(), abs=0.01)
    monkeypatch.setattr(local_pca, "_lone_values", lambda *_: None)
    assert error() < 0.01


def test_fit_and_info_name_the_classes_too_small_to_summarise(rng, caplog):
    x = rng.normal(size=(49, 3))
    x, y = np.vstack([x, np.tile(x[-3:], (5, 1))]), ["many"] * 40 + ["six"] * 6 + ["three"] * 18
    model = aezoo.fit((x, y))
    for text in caplog.text, model.info():
        assert 'fewer than 6 distinct rows: "three". ' in text
    assert "summarise" not in model.drop_class("three").info()


def detector(x, **settings):
    """Its arrays, and the rows as it was given them."""
    settings = {f"one-class-mixture.{key}": value for key, value in settings.items()}
    model = aezoo.fit(x, "anomaly", settings=settings)
    [stage] = model.fitted.chain.stages.values()
    return stage.model.host_arrays, np.concatenate([chunk.x for chunk in model.chunks(x)])


def in_features(ensemble, points):
    """Each member's `points(components)`, with that member's scaling undone."""
    for index, (start, stop) in enumerate(ensemble.models.offsets):
        scaling = ensemble.member(index).scaling
        own = {name: each[start:stop] for name, each in ensemble.models.components.items()}
        yield scaling.unscale(scaling.stretch.inverse(points(own)))


@pytest.mark.parametrize("copies", [1, 8])
def test_the_detector_stores_no_row_nor_two_means_that_differ_by_one(rng, copies):
    arrays, rows = detector(np.tile(rng.normal(size=(60, 5)), (copies, 1)))
    means = np.vstack(list(in_features(arrays.blend, lambda own: own["means"])))
    assert np.median(cdist(means, rows).min(axis=1)) < 1.5  # so they are in the rows' own terms
    assert by_subtraction(np.vstack([means, *arrays.marginals.by_class.deciles]), rows[:60]) == 0


def test_an_outlier_that_the_detector_trims_cannot_be_read_off_an_axis(rng):
    x = rng.normal(size=(300, 8))
    x[0] = 12 * rng.normal(size=8)

    def likeness(trim):
        """The best cosine between the outlier and a long step along a cluster's first axis."""
        arrays, rows = detector(x, trim=trim, scalings=["range"])
        ends = in_features(arrays.blend, lambda own: own["means"] + 1000 * own["axes"][:, 0])
        return np.abs(1 - cdist(rows[:1], np.vstack(list(ends)), "cosine")).max()

    assert likeness(0) > 0.99 and likeness(0.1) < 0.95
