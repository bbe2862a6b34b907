"""Components, their densities and their marginals, against NumPy and SciPy."""

import jax
import numpy as np
import pytest
from scipy.special import gammaln
from scipy.stats import multivariate_t, rankdata

from aezoo.training.local_pca import Components, kmeans, local_pca
from aezoo_plugins.mixture.class_rows import hot_deck
from aezoo_plugins.mixture.density import ScaledRows, likelihood
from aezoo_plugins.mixture.encoding import _centred_ranks
from aezoo_plugins.mixture.scaling import Stretch

FREEDOM, FLOOR = 4.0, 0.05
SETTINGS = np.array([[FREEDOM, FLOOR]], np.float32)


@pytest.mark.parametrize(("rows", "features"), [(200, 13), (9, 40), (150, 200)])
def test_a_clusters_axes_match_numpy(rng, rows, features):
    x = (rng.normal(size=(rows, features)) * 0.8 ** np.arange(features) + 3).astype(np.float32)
    found = local_pca(x, [(np.arange(rows), np.ones(rows))], 4, lambda u: u, np.zeros(0))
    _, singular, axes = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    variances = singular**2 / (rows - 1)
    np.testing.assert_allclose(found.means[0], x.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(found.variances[0], variances[:4], rtol=1e-3)
    np.testing.assert_allclose(found.rest[0], variances[4:].sum() / (features - 4), rtol=2e-3)
    np.testing.assert_allclose(np.abs(found.axes[0] @ axes[:4].T), np.eye(4), atol=1e-3)


def component(rng, size, rank):
    """A component and a stretch; and the same as a mean and a scale matrix before the stretch."""
    axes, shared = (np.linalg.qr(rng.normal(size=(size, k)))[0].T for k in (rank, 3))
    variances, mean, gains = np.linspace(5, 1, rank), rng.normal(size=size), np.array([9, 2, 0.3])
    scale = axes.T * (variances - 0.2) @ axes + (0.2 + FLOOR) * np.eye(size)
    undo = np.linalg.inv(np.eye(size) + shared.T * (gains - 1) @ shared)
    one = Components(*(np.float32([each]) for each in (mean, axes, variances, 0.2, 1)))
    return one, Stretch(np.float32(shared), np.float32(gains)), undo @ mean, undo @ scale @ undo


@pytest.mark.parametrize("backend", [lambda f: f, jax.jit], ids=["numpy", "jax"])
@pytest.mark.parametrize(("size", "rank", "most"), [(6, 6, 0), (6, 6, 4), (20, 5, 16), (44, 5, 42)])
def test_gaps_are_marginalised_as_scipy_and_numpy_do_it(rng, size, rank, most, backend):
    one, stretch, mean, scale = component(rng, size, rank)
    u = multivariate_t(mean, scale, df=FREEDOM).rvs(12, random_state=rng).astype(np.float32)
    for row, gaps in zip(u, np.linspace(0, most, 12).astype(int), strict=True):
        row[rng.permutation(size)[:gaps]] = np.nan

    @backend
    def ask(one, stretch, u):
        found = likelihood(one, ScaledRows.of(u, stretch, most), SETTINGS)
        return found.log_density[0, 0], stretch.inverse((one.means.T + found.completed()[0]).T)

    for row, density, completed in zip(u, *ask(one, stretch, u), strict=True):
        seen = ~np.isnan(row)
        d, own = seen.sum(), scale[np.ix_(seen, seen)]
        # What is left out depends on the stretch and the number of gaps, and on no class.
        constant = (
            gammaln((FREEDOM + d) / 2) - gammaln(FREEDOM / 2) - d / 2 * np.log(FREEDOM * np.pi)
        )
        expected = multivariate_t(mean[seen], own, df=FREEDOM).logpdf(row[seen])
        assert density + constant + np.log(stretch.gains).sum() == pytest.approx(expected, abs=0.02)
        regression = mean + scale[:, seen] @ np.linalg.solve(own, row[seen] - mean[seen])
        np.testing.assert_allclose(completed, regression, atol=0.02)


@pytest.mark.parametrize(("rows", "partitions"), [(127, 6), (11_999, 3), (12_000, 1)])
def test_a_larger_class_gets_fewer_partitions(rng, rows, partitions):
    clusters = kmeans(rng.normal(size=(rows, 3)).astype(np.float32), 2, 3, rng)
    assert set(np.bincount(np.concatenate(clusters))) == {partitions}


def test_ranks_match_scipys(rng):
    x = rng.integers(0, 6, (40, 3)).astype(np.float32)
    np.testing.assert_array_equal(_centred_ranks(x), rankdata(x, axis=0) - 20.5)


def test_a_training_rows_gap_comes_from_its_nearest_row_that_has_the_cell(rng):
    x = np.array([[0, np.nan, np.nan], [0.1, np.nan, np.nan], [1, 7, np.nan], [9, 3, np.nan]], "f")
    np.testing.assert_array_equal(hot_deck(x, x, rng)[:, 1:], [[7, 0], [7, 0], [7, 0], [3, 0]])
