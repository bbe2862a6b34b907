import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.special import logsumexp
from scipy.stats import bernoulli, multivariate_normal, norm
from sklearn.decomposition import PCA

from aezoo import Batch, Spec
from aezoo.pipeline.cache import StageCache
from aezoo.pipeline.fitter import Fitter
from aezoo_plugins.variational.vae import Vae

FEATURES, NOISE, DRAWS = 5, 0.25, 40_000
TABLE = Spec((FEATURES,), (FEATURES,))
# Orthogonal columns make the exact posterior diagonal, which is all that the encoder can express.
LOADINGS = np.linalg.qr(np.random.default_rng(0).normal(size=(FEATURES, 2)))[0] * [2.0, 1.0]
OFFSET = np.linspace(-1, 1, FEATURES)
MARGINAL = multivariate_normal(OFFSET, LOADINGS @ LOADINGS.T + NOISE * np.eye(FEATURES))
VARIANCES = 1 / (1 + np.sum(LOADINGS**2, axis=0) / NOISE)
ROW = np.array([1.5, -0.5, 0.2, 2.0, -1.0])


def linear_gaussian(*, beta=1.0, misplaced=0.0):
    """Probabilistic PCA as a VAE, with its exact posterior's mean moved by `misplaced`."""
    model = Vae(sizes=(2,), beta=beta).build(TABLE, nnx.Rngs(0))
    gain = LOADINGS * VARIANCES / NOISE
    encoder, decoder = model.encoder.layers[0], model.decoder.layers[0]
    encoder.kernel[...] = jnp.asarray(np.hstack([gain, 0 * gain]))
    deviations = np.log(np.expm1(np.sqrt(VARIANCES)))
    encoder.bias[...] = jnp.asarray(np.hstack([misplaced - OFFSET @ gain, deviations]))
    decoder.kernel[...], decoder.bias[...] = jnp.asarray(LOADINGS.T), jnp.asarray(OFFSET)
    model.log_variance[...] = jnp.float32(np.log(NOISE - 1e-4))
    return model


def bound(model, rows, draws=DRAWS):
    """In nats a row, averaged over rows and draws."""
    x = np.repeat(np.atleast_2d(rows), draws, axis=0).astype(np.float32)
    losses = jax.jit(lambda model, x: model.loss(Batch(x, None, x), nnx.Rngs(0)))(model, x)
    return -np.asarray(losses["reconstruction"] + losses["kl"], float).mean() * x.shape[1]


def test_the_bound_at_the_exact_posterior_is_the_log_marginal_likelihood():
    assert bound(linear_gaussian(), ROW) == pytest.approx(MARGINAL.logpdf(ROW), abs=0.03)


def test_the_bound_falls_short_by_the_divergence_from_the_exact_posterior():
    gap = np.sum(0.4**2 / (2 * VARIANCES))
    found = bound(linear_gaussian(misplaced=0.4), ROW)
    assert found == pytest.approx(MARGINAL.logpdf(ROW) - gap, abs=0.05)


def test_beta_weighs_the_divergence_from_the_prior():
    mean = (ROW - OFFSET) @ LOADINGS * VARIANCES / NOISE
    posterior = norm(mean, np.sqrt(VARIANCES))
    divergence = np.sum(posterior.moment(2) / 2 + np.log(2 * np.pi) / 2 - posterior.entropy())
    difference = bound(linear_gaussian(), ROW) - bound(linear_gaussian(beta=4.0), ROW)
    assert difference == pytest.approx(3 * divergence, rel=1e-3)


def test_the_bernoulli_bound_matches_quadrature_and_is_below_the_likelihood():
    model = Vae(sizes=(1,)).build(Spec((FEATURES,), (FEATURES,), bounded=True), nnx.Rngs(0))
    row, z = np.array([1, 0, 0, 1, 1]), np.linspace(-10, 10, 2001)
    pixels = np.asarray(model.decode(jnp.asarray(z[:, None])), float)
    joint = bernoulli(pixels).logpmf(row).sum(axis=1) + norm.logpdf(z)
    q = norm(*(part.item() for part in model.posterior(jnp.asarray(row[None], jnp.float32))))
    expected = np.trapezoid(q.pdf(z) * (joint - q.logpdf(z)), z)
    assert bound(model, row) == pytest.approx(expected, abs=0.02)
    assert expected < logsumexp(joint) + np.log(z[1] - z[0])


@pytest.mark.optimised
def test_a_trained_linear_vae_reaches_the_likelihood_of_probabilistic_pca():
    x = MARGINAL.rvs(1000, random_state=0).astype(np.float32)
    recipe = Vae(sizes=(2,), learning_rate=3e-2)
    blueprint, fit = Fitter(StageCache(), 0).fit("vae", recipe, TABLE, Batch(x, None, x), None)
    found = bound(blueprint.restore(fit.weights), x, draws=40)
    assert found == pytest.approx(PCA(2).fit(x).score(x), abs=0.05)


@pytest.mark.optimised
def test_samples_of_a_table_follow_the_marginal_distribution():
    samples = np.asarray(linear_gaussian().sample(DRAWS, key=jax.random.key(0)))
    np.testing.assert_allclose(samples.mean(axis=0), MARGINAL.mean, atol=0.04)
    np.testing.assert_allclose(np.cov(samples.T), MARGINAL.cov, atol=0.06)
