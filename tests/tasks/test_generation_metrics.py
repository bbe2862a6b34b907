import numpy as np
import pytest
from scipy.linalg import sqrtm
from scipy.spatial.distance import cdist

from aezoo.metrics import generation
from aezoo.metrics.generation import picture_features, picture_outline, sketch, table_features


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def textbook_distance(a, b, weights=None):
    """With weights on the rows of a, and the same on each one's share of the rows of b."""
    weights = np.ones(len(a)) if weights is None else weights
    sides = (a, weights), (b, weights.repeat(len(b) // len(a)))
    one, other = (np.cov(x.T, aweights=w, bias=True) for x, w in sides)
    gap = np.subtract(*(np.average(x, axis=0, weights=w) for x, w in sides))
    return gap @ gap + np.trace(one + other - 2 * sqrtm(one @ other).real)


def test_the_frechet_distance_and_its_influences_match_the_formula_and_its_derivatives(rng):
    a, b = rng.normal(size=(30, 4)), 1 + rng.normal(size=(90, 4)) @ rng.normal(size=(4, 4))
    score, step = generation.frechet_distance(a, b), 1e-5
    assert score.value == pytest.approx(textbook_distance(a, b))
    moved = [textbook_distance(a, b, 1 + step * row) for row in np.eye(30)]
    np.testing.assert_allclose(
        score.influence, 30 * (moved - np.float64(score.value)) / step, atol=0.01
    )


def test_the_frechet_distance_takes_more_features_than_rows_and_constant_samples(rng):
    a = rng.normal(size=(10, 50))
    assert generation.frechet_distance(a, a + 2).value == pytest.approx(4 * 50)
    constant = generation.frechet_distance(a, np.zeros((20, 50)))
    assert constant.value == pytest.approx(np.square(a).sum(axis=1).mean())
    assert np.isfinite(constant.influence).all()


def test_precision_and_recall_match_a_count_by_hand(rng):
    real, drawn = rng.normal(size=(80, 3)), 0.5 + rng.normal(size=(80, 3))
    radii = np.sort(cdist(real, real), axis=1)[:, 3]
    assert generation.share_within(real, drawn) == (cdist(drawn, real) <= radii).any(axis=1).mean()
    assert generation.share_within(np.full((9, 3), 0.1), np.full((5, 3), 0.1)) == 1


@pytest.mark.parametrize("copied", [0, 0.3, 1])
def test_the_copied_share_is_the_share_that_was_planted(rng, copied):
    train, held_out, drawn = rng.normal(size=(3, 1000, 8))
    count = round(1000 * copied)
    drawn[:count] = train[:count] + rng.normal(0, 0.05, (count, 8))
    found = generation.copying(train, held_out, drawn)
    assert found.share == pytest.approx(copied, abs=0.04) and (found.z > 3) == (copied > 0)


def test_typical_samples_stay_under_the_flag_though_they_are_nearer_to_training_rows(rng):
    train, held_out, drawn = rng.normal(size=(3, 1000, 30))
    assert cdist(drawn / 2, train).min(axis=1).max() < np.median(cdist(held_out, train).min(axis=1))
    assert generation.copying(train, held_out, drawn / 2).share < 0.1


def test_copies_cannot_be_told_where_new_rows_repeat_the_training_rows(rng):
    assert generation.copying(*rng.integers(2, size=(3, 200, 3)).astype(float)) is None


def test_a_tables_features_tell_apart_columns_of_the_same_mean_and_variance(rng):
    real, again = rng.choice([-1.0, 1.0], (2, 1000, 3))
    # These are the same after the features' arcsinh too, so only the cosines can see them.
    gaussian = np.sinh(np.arcsinh(1) * rng.normal(size=(1000, 3)))
    near, far = (
        generation.frechet_distance(table_features(real), table_features(rows)).value
        for rows in (again, gaussian)
    )
    assert far > 20 * near


def test_a_ramp_has_gradients_in_one_direction_alone():
    ramp = np.broadcast_to(np.arange(16, dtype=np.float32)[:, None] / 16, (1, 16, 16, 1))
    histograms = picture_features(ramp)[0, 16:].reshape(8, 4, 4)
    assert np.count_nonzero(histograms.max(axis=(1, 2)) > 1e-6) == 1
    np.testing.assert_allclose(histograms.sum(axis=0)[:, 1:3], 2 / 16, rtol=1e-5)


@pytest.mark.parametrize("shape", [(50_000,), (1,), (1, 2, 1), (70, 40, 3), (5, 5, 30)])
def test_features_are_few_and_finite_for_samples_of_any_shape(rng, shape):
    rows = rng.random((3, *shape), np.float32)
    for features in (
        (table_features, sketch) if len(shape) == 1 else (picture_features, picture_outline)
    ):
        assert features(rows).shape[1] <= 192 and np.isfinite(features(rows)).all()
