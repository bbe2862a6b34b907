import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.special import ive
from scipy.stats import ks_2samp, norm, vonmises, vonmises_fisher

from aezoo import Spec
from aezoo.training import fast_key
from aezoo_plugins.variational.hyperspherical_vae import HypersphericalVae, VonMisesFisher

KAPPAS, DRAWS = np.array([0.1, 5.0, 200.0, 20_000.0]), 10_000


def mean_cosine(width, kappa):
    return ive(width / 2, kappa) / ive(width / 2 - 1, kappa)


@pytest.fixture(scope="module", params=[2, 16, 64])
def drawn(request):
    """Codes about one direction at each concentration, and the slope of their mean cosine."""
    mean = np.ones(request.param) / np.sqrt(request.param)

    def closeness(kappa):
        q = VonMisesFisher(jnp.tile(mean, (len(KAPPAS), 1)), kappa)
        z, log_density = q.draw(DRAWS, key=fast_key(jax.random.key(0)))
        return -jnp.sum((z - mean[None, None]) ** 2) / (2 * DRAWS), (z, log_density)

    slope, (z, log_density) = jax.jit(jax.grad(closeness, has_aux=True))(KAPPAS)
    return mean, np.asarray(z, float), np.asarray(log_density), np.asarray(slope)


def test_the_draws_and_their_densities_are_scipys(drawn):
    mean, z, log_density, _ = drawn
    uniform = vonmises_fisher(mean, 1e-6).logpdf(mean)
    for index, kappa in enumerate(KAPPAS):
        known, own = vonmises_fisher(mean, kappa), z[:, index]
        np.testing.assert_allclose(np.linalg.norm(own, axis=1), 1, atol=1e-3)
        own /= np.linalg.norm(own, axis=1, keepdims=True)
        theirs = known.rvs(DRAWS, random_state=0)
        assert ks_2samp(own @ mean, theirs @ mean).statistic < 0.03
        assert ks_2samp(own[:, 0], theirs[:, 0]).statistic < 0.03
        np.testing.assert_allclose(log_density[:, index], known.logpdf(own) - uniform, atol=0.02)


def test_the_concentrations_gradient_is_unbiased(drawn):
    mean, *_, slope = drawn
    above, below = (mean_cosine(len(mean), KAPPAS * factor) for factor in (1.001, 0.999))
    np.testing.assert_allclose(slope, (above - below) / (0.002 * KAPPAS), rtol=0.05)


def test_the_bound_on_a_circle_matches_quadrature(losses):
    model = HypersphericalVae(sizes=(2,)).build(Spec((3,), (3,)), nnx.Rngs(0))
    row, angles = np.float32([0.5, -1, 0.2]), np.linspace(-np.pi, np.pi, 2001)
    ((x, y),), (kappa,) = map(np.asarray, model.posterior(row[None]))
    q = vonmises(kappa, np.arctan2(y, x))
    decoded = model.decode(np.c_[np.cos(angles), np.sin(angles)])
    joint = norm(decoded, np.sqrt(model.variance())).logpdf(row).sum(axis=1) - np.log(2 * np.pi)
    expected = np.trapezoid(q.pdf(angles) * (joint - q.logpdf(angles)), angles)
    assert -losses(model, row, 40_000)["total"].mean() == pytest.approx(expected, abs=0.1)
