import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from flax import nnx
from sklearn.datasets import load_wine, make_circles
from sklearn.svm import SVC

import aezoo
from aezoo import Batch, Spec
from aezoo.pipeline.cache import StageCache
from aezoo.pipeline.fitter import Fitter
from aezoo_plugins.mixture.recipes import Mixture

FEATURES = 13
"""That of the wine data. Tests that share a width share their compilations."""


def fitted(x, y, **settings):
    recipe, x, shape = Mixture(**settings), x.astype(np.float32), x.shape[1:]
    spec = Spec(shape, shape, int(y.max()) + 1, False, (1.0,) * shape[0], (1,) * shape[0])
    blueprint, fit = Fitter(StageCache(), 0).fit("mixture", recipe, spec, Batch(x, y, x), None)
    return blueprint.restore(fit.weights)


def ask(method, x):
    return aezoo.apply(method, np.asarray(x, np.float32))


def accuracy(model, x, y):
    return np.mean(ask(model.class_scores, x).argmax(axis=1) == y)


@pytest.fixture(scope="module")
def rings():
    """Two rings, one inside the other, beside columns of noise."""
    x, y = make_circles(400, noise=0.08, factor=0.5, random_state=0)
    x = np.hstack([x / x.std(), np.random.default_rng(0).normal(size=(400, FEATURES - 2))])
    return fitted(x[:200], y[:200]), x, y


def test_it_classifies_wine():
    x, y = load_wine(return_X_y=True)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    assert accuracy(fitted(x[::2], y[::2]), x[1::2], y[1::2]) > 0.93


def test_columns_of_noise_do_not_drown_those_that_matter(rings):
    model, x, y = rings
    assert SVC(C=10).fit(x[:200], y[:200]).score(x[200:], y[200:]) < 0.9
    assert accuracy(model, x[200:], y[200:]) > 0.95


def test_a_wild_value_in_an_ignored_column_is_novel(rings):
    model, x, y = rings
    wild = x[200:].copy()
    wild[:, -1] = 12
    usual, odd = (
        ask(model.class_novelty, rows)[np.arange(200), y[200:]] for rows in (x[200:], wild)
    )
    assert odd.min() > np.quantile(usual, 0.99)


def test_absurd_rows_get_finite_answers(rings):
    model, x, _ = rings
    for method in model.class_scores, model.class_novelty, model.reconstruct_by_class:
        assert np.isfinite(ask(method, np.sign(x[200:]) * 3e38)).all()


def test_each_class_draws_a_row_on_its_own_ring(rings):
    model, x, y = rings
    drawn = np.linalg.norm(ask(model.reconstruct_by_class, x[200:])[..., :2], axis=2)
    radii = [np.linalg.norm(x[y == label, :2], axis=1).mean() for label in (0, 1)]
    np.testing.assert_allclose(drawn.mean(axis=0), radii, rtol=0.3)


@pytest.mark.optimised
@pytest.mark.parametrize(
    "ask", [ask, lambda method, x: method(np.float32(x))], ids=["xla", "numpy"]
)
def test_selecting_and_extending_move_no_score_by_a_bit(rings, ask):
    model, x, _ = rings
    before, lone = ask(model.class_scores, x[200:]), model.select([1])
    assert np.array_equal(ask(lone.class_scores, x[200:]), before[:, [1]])
    assert np.array_equal(ask(lone.extend(model).class_scores, x[200:]), before[:, [1, 0, 1]])


def test_numpy_gives_the_compiled_answers_for_blocks_of_rows_with_and_without_gaps(rings, rng):
    model, x, _ = rings
    x = x.astype(np.float32)
    np.testing.assert_allclose(model.class_scores(x), ask(model.class_scores, x), atol=1e-3)
    x[rng.random(x.shape) < 0.3] = np.nan
    scoring = "class_scores", "class_probabilities", "class_novelty"
    for name in (*scoring, "reconstruct_by_class", "impute"):
        found, compiled = getattr(model, name)(x), getattr(model.for_gaps(np.isnan(x)), name)
        assert isinstance(found, np.ndarray)
        np.testing.assert_allclose(found, ask(compiled, x), rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("gaps", [1, 5, 12])
def test_rows_with_the_same_gaps_score_as_each_does_alone(rings, gaps):
    model, x, _ = rings
    x = x[:60].astype(float)  # as a stage gives them to NumPy
    x[:20, :gaps] = x[20:40, -gaps:] = x[40:45, 3] = np.nan
    for method in (model.class_scores, model.class_novelty):
        np.testing.assert_allclose(method(x), np.vstack([method(row[None]) for row in x]), 1e-6)


def test_a_single_class_detects_a_row_far_along_its_own_axis(rng):
    x = rng.normal(size=(200, 1)) * np.ones(FEATURES) + 0.05 * rng.normal(size=(200, FEATURES))
    model = fitted(x[:100], np.zeros(100, int))
    novelty = ask(model.class_novelty, np.vstack([x[100:], np.full(FEATURES, 6)]))[:, 0]
    assert novelty[-1] > novelty[:-1].max()


def test_classes_of_one_and_two_rows_hold_their_own_against_a_large_one(rng):
    y = np.concatenate([np.repeat([0, 1, 2], [60, 2, 1]), np.arange(30) % 3])
    x = 0.3 * rng.normal(size=(len(y), FEATURES)) + 4 * np.eye(FEATURES)[y]
    assert accuracy(fitted(x[:63], y[:63]), x[63:], y[63:]) == 1


def test_a_model_does_not_grow_with_its_rows(rng):
    def components(rows):
        x, y = rng.normal(size=(2 * rows, FEATURES)), np.arange(2 * rows) % 2
        model = fitted(x, y, scalings=("standard",), cells=(4,))
        return np.diff(model.host_arrays.blend.models.offsets).ravel().tolist()

    assert components(300) == components(3000) == [12, 12]


def test_calibration_sees_the_novelty_that_prediction_gives(rings):
    model, x, y = rings
    x, recipe, arrays = x.astype(np.float32), Mixture(), model.host_arrays
    x[200::3, 1] = np.nan
    # With one cluster a refit has nothing to draw at random.
    members = arrays.density.members._replace(clusters=np.ones(1, np.int32))
    model = model._with(arrays._replace(density=arrays.density._replace(members=members)))
    train, rows = Batch(x, y, x).take(slice(200)), Batch(x, y, x).take(slice(200, None))
    subjects, spec = np.arange(200), Spec((FEATURES,), (FEATURES,))
    context = SimpleNamespace(seed=0, spec=spec, subjects=lambda _: subjects)
    refitted = recipe.refit(model, train, context).for_gaps(np.isnan(rows.x))
    expected = ask(refitted.class_novelty, rows.x)[np.arange(200), rows.y]
    found = recipe.refitted_novelty(model, train, rows, seed=0, subjects=subjects)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_prediction_with_gaps_needs_no_linear_solver(rings):
    model, x, _ = rings
    graph, state = nnx.split(model.for_gaps(np.ones((1, FEATURES), bool)))
    for method in "class_scores", "class_novelty", "impute":
        call = jax.jit(lambda state, x, m=method: getattr(nnx.merge(graph, state, copy=True), m)(x))
        program = call.lower(state, x[:2].astype(np.float32)).as_text()
        assert not {"custom_call", "cholesky", "triangular_solve"} & set(
            re.findall(r"\w+", program)
        )
