import jax
import numpy as np
import pytest
from sklearn.datasets import make_moons
from sklearn.linear_model import Ridge

import aezoo
from aezoo import Batch, Spec
from aezoo.pipeline.cache import StageCache
from aezoo.pipeline.fitter import Fitter
from aezoo_plugins.mixture.class_rows import ClassRows
from aezoo_plugins.mixture.density import ScaledRows
from aezoo_plugins.mixture.local_hull import LEAST_RESIDUAL
from aezoo_plugins.mixture.recipes import Local
from aezoo_plugins.mixture.scaling import Stretch


def ridge_fit(rows, row, count, most, ridge):
    """scikit-learn's rebuilding of `row` from its nearest rows, and that fit's objective."""
    nearest = rows[np.argsort(np.sum((rows - row) ** 2, axis=1))].astype(float)
    penalty = ridge * np.mean(np.sum((nearest[:most] - row) ** 2, axis=1))
    centre = nearest[:count].mean(axis=0)
    directions = (nearest[:count] - centre).T
    weights = Ridge(penalty, fit_intercept=False).fit(directions, row - centre).coef_
    drawn = centre + directions @ weights
    return drawn, np.sum((row - drawn) ** 2) + penalty * np.sum(weights**2)


@pytest.mark.parametrize("size", [1, 4, 1100], ids=["one row", "too few rows", "several blocks"])
def test_residuals_and_drawings_match_ridge_regression_on_the_nearest_rows(size):
    rng = np.random.default_rng(0)
    z, asked = (rng.normal(size=(n, 5)).astype(np.float32) for n in (1200, 6))
    family = Local(neighbours=(3, 8), ridges=(0.1, 1.0)).family
    unstretched = Stretch(np.zeros((0, 5), "f"), np.zeros(0, "f"))
    classes = [ClassRows(rows, None, None) for rows in np.split(z, [1200 - size])]
    models = family.fit(classes, unstretched, None, 1, rng)
    scores = family.score_grid(models, asked, unstretched, family.grid, False)[:, 1]
    last, rows = jax.device_put(models.take(1)), ScaledRows.of(asked, unstretched)
    for setting, (ridge, count) in enumerate([(0.1, 3), (0.1, 8), (1, 3), (1, 8)]):
        fits = [ridge_fit(z[-size:], row, count, 8, ridge) for row in asked]
        drawn, residuals = map(np.array, zip(*fits, strict=True))
        expected = -np.log(residuals / 5 + LEAST_RESIDUAL) / 2
        np.testing.assert_allclose(scores[setting], expected, atol=1e-3)
        found = jax.jit(family.reconstruct)(last, rows, family.grid[setting])
        np.testing.assert_allclose(found, drawn, atol=1e-3)


@pytest.fixture(scope="module")
def moons():
    x, y = make_moons(400, noise=0.1, random_state=0)
    x, recipe, spec = x.astype(np.float32), Local(), Spec((2,), (2,), 2)
    blueprint, fit = Fitter(StageCache(), 0).fit(
        "local", recipe, spec, Batch(x, y, x).take(slice(200)), None
    )
    return blueprint.restore(fit.weights), x[200:], y[200:]


def test_it_follows_curved_classes(moons):
    model, x, y = moons
    assert np.mean(aezoo.apply(model.class_scores, x).argmax(axis=1) == y) > 0.97


def test_absurd_rows_get_finite_answers(moons):
    model, x, _ = moons
    for method in model.class_scores, model.class_novelty, model.reconstruct_by_class:
        assert np.isfinite(aezoo.apply(method, np.sign(x) * np.float32(3e38))).all()


@pytest.mark.optimised
def test_selecting_and_extending_move_no_score_by_a_bit(moons):
    model, x, _ = moons
    before, lone = aezoo.apply(model.class_scores, x), model.select([1])
    assert np.array_equal(aezoo.apply(lone.class_scores, x), before[:, [1]])
    assert np.array_equal(aezoo.apply(lone.extend(model).class_scores, x), before[:, [1, 0, 1]])
