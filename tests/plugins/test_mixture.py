import jax
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax
from scipy.stats import multivariate_t
from sklearn.datasets import load_wine, make_circles
from sklearn.svm import SVC

import aezoo
from aezoo import Batch, Spec
from aezoo.pipeline.cache import StageCache
from aezoo.pipeline.context import Fitter
from aezoo_plugins.mixture import tuning
from aezoo_plugins.mixture.blending import blend
from aezoo_plugins.mixture.recipes import Mixture
from aezoo_plugins.mixture.scaling import Scalings
from aezoo_plugins.mixture.spectra import spectra

FEATURES = 13
"""That of the wine data. Tests that share a width share their compilations."""


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fitted(x, y, **settings):
    recipe, x, shape = Mixture(**settings), x.astype(np.float32), x.shape[1:]
    spec = Spec(shape, shape, int(y.max()) + 1, units=(1.0,) * shape[0])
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


@pytest.mark.parametrize(("rows", "features"), [(200, 13), (9, 40), (150, 200)])
def test_spectra_match_numpy(rng, rows, features):
    x = (rng.normal(size=(rows, features)) * 0.8 ** np.arange(features) + 3).astype(np.float32)
    found = spectra(x, [np.arange(rows)], 4)
    _, singular, axes = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    variances = singular**2 / (rows - 1)
    np.testing.assert_allclose(found.variances[0], variances[:4], rtol=1e-3)
    np.testing.assert_allclose(found.rest[0], variances[4:].sum() / (features - 4), rtol=1e-3)
    np.testing.assert_allclose(np.abs(found.axes[0] @ axes[:4].T), np.eye(4), atol=1e-3)


def test_one_subspace_scores_as_scipys_student_t(rng):
    z = (rng.normal(size=(60, FEATURES)) @ rng.normal(size=(FEATURES, FEATURES))).astype("f")
    expert = Mixture(floors=(0.5,), tails=(4.0,)).expert
    pack = jax.device_put(expert.fit(z, [np.arange(50)], 1, rng))
    found = jax.jit(expert.score)(pack.pieces, pack.spans[0], z[50:])[0] * FEATURES
    shape = np.cov(z[:50].T) + 0.5 * np.eye(FEATURES)
    expected = multivariate_t(z[:50].mean(axis=0), shape, df=4).logpdf(z[50:])
    np.testing.assert_allclose(found - found[0], expected - expected[0], atol=2e-3)


@pytest.mark.parametrize("name", Mixture().scalings)
def test_every_scaling_can_be_undone(rng, name):
    y = np.arange(90) % 3
    x = (rng.standard_t(3, size=(90, FEATURES)) + y[:, None] * np.eye(FEATURES)[0]).astype("f")
    x[:, 1], x[:, 2] = 7, y == 1
    scaling = Scalings(x, y, (1.0, 5.0, 0.0, *[2.0] * (FEATURES - 3)), rng).learn(name)
    np.testing.assert_allclose(scaling.backward(scaling.forward(x)), x, atol=2e-3)


def test_the_raw_scaling_restores_the_original_units(rng):
    x = rng.normal(size=(30, 2)).astype(np.float32)
    z = Scalings(x, np.arange(30) % 2, (1.0, 50.0), rng).learn("raw").forward(x)
    ratio = (z[1] - z[0]) / (x[1] - x[0])
    assert ratio[1] / ratio[0] == pytest.approx(50, rel=1e-3)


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


def test_selecting_and_extending_move_no_score_by_a_bit(rings):
    model, x, _ = rings
    before, lone = ask(model.class_scores, x[200:]), model.select([1])
    assert np.array_equal(ask(lone.class_scores, x[200:]), before[:, [1]])
    assert np.array_equal(ask(lone.extend(model).class_scores, x[200:]), before[:, [1, 0, 1]])


def test_a_single_class_detects_a_row_far_along_its_own_axis(rng):
    x = rng.normal(size=(200, 1)) * np.ones(FEATURES) + 0.05 * rng.normal(size=(200, FEATURES))
    model = fitted(x[:100], np.zeros(100, int))
    novelty = ask(model.class_novelty, np.vstack([x[100:], np.full(FEATURES, 6)]))[:, 0]
    assert novelty[-1] > novelty[:-1].max()


def test_no_subspace_gives_away_a_row_even_of_an_outlier_or_a_pair(rng):
    z = rng.normal(size=(102, FEATURES)).astype(np.float32)
    z[0] += 50
    pack = Mixture().expert.fit(z, [np.arange(100), np.arange(100, 102)], 64, rng)
    assert cdist(pack.pieces["mean"], z).min() > 0.5
    assert not pack.pieces["axes"][pack.spans[1, 0]].any()


def test_the_models_size_does_not_grow_with_the_rows(rng):
    z = rng.normal(size=(4000, FEATURES)).astype(np.float32)
    pack = Mixture(restarts=3).expert.fit(z, [np.arange(1000), np.arange(1000, 4000)], 4, rng)
    assert np.diff(pack.spans).ravel().tolist() == [12, 12]


def test_the_tuning_sample_is_bounded_and_keeps_rare_classes_whole(rng):
    classes = np.split(np.arange(50_306), [6, 306, 10_306])
    assert [len(rows) for rows in tuning.sample(classes, 2306, rng)] == [6, 300, 1000, 1000]


def test_blending_finds_the_temperature_that_scipy_finds(rng):
    scores = rng.normal(size=(3, 900)).astype(np.float32)
    y = np.array([rng.choice(3, p=p) for p in softmax(2.5 * scores.T, axis=1)])
    priors = np.log(np.bincount(y))[:, None]
    best = minimize_scalar(lambda t: -log_softmax(t * scores + priors, 0)[y, np.arange(900)].sum())
    weights = blend(scores[None, None], y, np.bincount(y), (0, 0), 1)
    assert weights[0, 0] == pytest.approx(best.x, rel=0.02)


def test_the_usual_settings_stay_unless_others_are_clearly_better(rng):
    y = np.arange(200) % 2
    signal, noise = np.eye(2)[y].T, rng.normal(size=(2, 200))

    def chosen(usual_noise):
        scores = np.stack([signal + usual_noise * noise, signal])[:, None].astype(np.float32)
        return list(blend(scores, y, np.bincount(y), (0, 0), 1))

    assert (chosen(0.1), chosen(1.0)) == ([(0, 0)], [(1, 0)])


def test_classes_of_one_and_two_rows_hold_their_own_against_a_large_one(rng):
    y = np.concatenate([np.repeat([0, 1, 2], [60, 2, 1]), np.arange(30) % 3])
    x = 0.3 * rng.normal(size=(len(y), FEATURES)) + 4 * np.eye(FEATURES)[y]
    assert accuracy(fitted(x[:63], y[:63]), x[63:], y[63:]) == 1
