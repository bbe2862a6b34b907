import logging

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_circles

import aezoo
from aezoo_plugins.propagation.graph import (
    Graph,
    diffused,
    graph_space,
    label_counts,
    nearest_neighbours,
    poisson_votes,
)
from aezoo_plugins.propagation.guessing import guesses_help, poisson_share, temperature_for

QUICK = {"mixture.scalings": ["standard"], "mixture.cells": [1, 8], "mixture.restarts": 1}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def hidden(y, each):
    """The labels as text, with all but the first few of each class left empty."""
    rank = pd.Series(y).groupby(y).cumcount().to_numpy()
    return np.where(rank < each, y.astype(str), "")


def fit(data, settings=QUICK, **options):
    return aezoo.fit(data, "residual-propagated", settings=settings, **options)


def predicted(model, x):
    return model.predict(x)["prediction"].to_numpy().astype(int)


def rings(rows, seed):
    return make_circles(rows, noise=0.04, factor=0.5, random_state=seed)


@pytest.fixture(scope="module")
def ring_model():
    x, y = rings(1200, 0)
    return fit((x, hidden(y, 3)))


def path_graph(*lengths):
    links = [sparse.diags_array(np.ones(n - 1, np.float32), offsets=1) for n in lengths]
    weights = sparse.block_diag(links, "csr")
    return Graph(sparse.csr_array(weights + weights.T), np.arange(sum(lengths)))


@pytest.mark.parametrize(("rows", "recall"), [(300, 1), (2500, 0.98)])
def test_neighbours_match_a_search_of_every_pair(rng, rows, recall):
    points = rng.normal(size=(rows, 6)).astype(np.float32)
    found, squares = nearest_neighbours(points, 5, rng)
    exact = cdist(points[:300], points, "sqeuclidean")
    wanted = np.argsort(exact)[:, 1:6]
    assert (found[:300, :, None] == wanted[:, None]).any(axis=1).mean() >= recall
    np.testing.assert_allclose(squares[:300], np.take_along_axis(exact, found[:300], 1), atol=1e-4)


@pytest.mark.parametrize("distinct", [1, 2, 30])
def test_copies_of_a_row_share_a_node_that_has_neighbours(rng, distinct):
    x = np.tile(rng.normal(size=(distinct, 3)).astype(np.float32), (50, 1))
    graph = Graph.of(graph_space(x, rng, unit_length=False), 10, rng)
    assert graph.nodes.tolist() == list(range(distinct)) * 50
    assert (graph.weights.sum(axis=1) > 0).all()


def test_poisson_learning_matches_a_dense_solution(rng):
    graph = Graph.of(rng.normal(size=(80, 2)).astype(np.float32), 8, rng)
    counts = label_counts(graph, np.arange(4), np.array([0, 1, 2, 2]), 3)
    sources = np.zeros((80, 3))
    sources[:4] = np.array([[2, -1, -1], [-1, 2, -1], [-0.5, -0.5, 1], [-0.5, -0.5, 1]]) / 3
    weights = graph.weights.toarray().astype(float)
    wanted = np.linalg.solve(1.002 * np.diag(weights.sum(axis=1)) - weights, sources)
    assert poisson_votes(graph, counts).argmax(axis=1).tolist() == wanted.argmax(axis=1).tolist()


def test_a_part_of_the_graph_with_no_label_is_left_to_the_classifier():
    graph = path_graph(6, 4, 3)
    counts = label_counts(graph, np.array([0, 5, 6]), np.array([0, 1, 1]), 2)
    votes = poisson_votes(graph, counts)
    assert votes[[0, 1, 5, 6, 9]].argmax(axis=1).tolist() == [0, 0, 1, 1, 1]
    assert not votes[10:].any()
    chances = diffused(graph, counts, np.tile(np.float32([0.2, 0.8]), (13, 1)))
    np.testing.assert_allclose(chances[[0, 5, 11]], [[1, 0], [0, 1], [0.2, 0.8]], atol=1e-6)


def test_poisson_learning_weighs_less_with_more_labels_and_more_where_it_is_right():
    assert poisson_share(1, np.zeros(0)) == pytest.approx(0.7)
    assert poisson_share(100, np.zeros(9)) == pytest.approx(0.07)
    assert poisson_share(100, np.ones(9)) == 0.7
    assert poisson_share(1, -np.ones(16)) < 0.01


def test_a_tie_goes_to_the_guesses_only_where_classes_are_distinct():
    y = np.arange(100) % 2

    def scores(misses):
        return 2 * np.eye(2)[np.where(np.arange(100) < misses, 1 - y, y)]

    assert guesses_help(scores(5), scores(5), y)
    assert not guesses_help(scores(5), scores(15), y)
    assert not guesses_help(scores(35), scores(35), y)
    assert guesses_help(scores(45), scores(35), y)


def test_the_temperature_makes_confidence_match_accuracy():
    assert temperature_for(np.array([[10.0, 0]]), 0.8) == pytest.approx(10 / np.log(4), rel=0.05)


def test_unlabelled_rows_teach_a_shape_that_three_labels_a_class_cannot(ring_model):
    (x, y), (new, truth) = rings(1200, 0), rings(400, 1)
    alone = aezoo.fit((x, hidden(y, 3)), settings=QUICK)
    assert np.mean(predicted(alone, new) == truth) < 0.8
    assert np.mean(predicted(ring_model, new) == truth) > 0.98


def test_the_saved_model_holds_no_row(ring_model):
    ring_model.save("rings.aezoo")
    (stage,) = aezoo.load("rings.aezoo").fitted.chain.stages.values()
    x = ring_model.fitted.preparation.transform(aezoo.data.read_dataset(rings(1200, 0)).train)
    assert sum(array.size for array in stage.weights.values()) < x.size
    stored = np.concatenate([array.ravel() for array in stage.weights.values()])
    assert not np.isin(x, stored.astype(np.float32)).any()


def test_it_rejects_at_the_rate_asked_and_takes_a_new_class(ring_model, rng):
    new, island = rings(400, 1)[0], rng.normal(3, 0.1, size=(30, 2))
    rejected = ring_model.predict(np.vstack([new, island]), false_reject_rate=0.1)["rejected"]
    assert 0.03 < rejected[:400].mean() < 0.2
    assert rejected[400:].all()
    grown = ring_model.add_class(island[:20], name="2")
    assert set(predicted(grown, island[20:])) == {2}
    assert predicted(grown, new).tolist() == predicted(ring_model, new).tolist()


def test_labels_that_the_graph_cannot_follow_are_learned_alone(rng, caplog):
    """The class is the sign of one column, and the others decide who neighbours whom."""
    x = rng.normal(size=(900, 30))
    data = x, hidden((x[:, 0] > 0).astype(int), 50)
    settings = QUICK | {"mixture.scalings": ["relevant", "standard"], "mixture.cells": [1]}
    with caplog.at_level(logging.INFO, "aezoo"):
        model = fit(data, settings)
    assert "labelled rows alone" in caplog.text
    alone = aezoo.fit(data, settings=settings)
    np.testing.assert_allclose(model.predict_proba(x), alone.predict_proba(x), atol=1e-5)


def test_with_every_label_it_is_the_default_classifier(blobs):
    default = aezoo.fit(blobs, settings=QUICK).class_scores(blobs[0])
    np.testing.assert_array_equal(fit(blobs).class_scores(blobs[0]), default)


def test_the_held_out_score_of_random_labels_is_chance(rng):
    x, y = rng.normal(size=(500, 2)), np.arange(500) % 4
    held = fit((x, hidden(y, 25))).fitted.held_out
    assert sorted(held.rows) == list(range(100))
    assert np.mean(held.scores.argmax(axis=1) == held.labels) < 0.38


def test_a_table_may_have_categories_gaps_unequal_classes_and_a_lone_label(rng):
    y = np.repeat([0, 1, 2], [300, 60, 30])
    table = pd.DataFrame(rng.normal(size=(390, 3)) + 7 * np.eye(3)[y], columns=list("abc"))
    table = table.mask(rng.random((390, 3)) < 0.05).assign(colour=np.array(["red", "blue"])[y % 2])
    model = fit(table.assign(label=hidden(y, np.array([4, 4, 1])[y])))
    right = predicted(model, table) == y
    assert min(right[y == label].mean() for label in range(3)) > 0.9


def test_pictures_are_learned_from_one_label_a_class_and_explained(digits):
    x, y = (each[digits[1] < 4] for each in digits)
    data, settings = (x[:500], hidden(y[:500], 1)), {"gradients.grid": 4}
    model = fit(data, settings)
    assert np.mean(predicted(model, x[500:]) == y[500:]) > 0.88
    assert model.predict_proba(x[500:]).max(axis=1).mean() < 0.99
    model.explain(x[500:501])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"propagated.encoder": "sae"}, "encoder must"),
        ({"propagated.table_classifier": "local"}, 'a model of the recipe "mixture"'),
    ],
)
def test_parts_that_do_not_suit_are_refused(blobs, setting, message):
    with pytest.raises(aezoo.AezooError, match=message):
        fit(blobs, setting)


@pytest.mark.parametrize("seed", [3, 5])
def test_calibrating_on_blocks_of_time_costs_the_model_no_rows(digits, seed):
    """These digits come writer by writer, and a class can hang on one writer's."""
    x, y = (each[digits[1] < 4] for each in digits)
    model = fit((x[:500], hidden(y[:500], 1)), {"gradients.grid": 4}, seed=seed, order="time")
    assert np.mean(predicted(model, x[500:]) == y[500:]) > 0.88
