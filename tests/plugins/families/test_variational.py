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
from aezoo.registry import Registry
from aezoo_plugins.denoiser import DenoisingAutoencoder
from aezoo_plugins.variational import BetaTcVae, Vae
from aezoo_plugins.variational.iwae import Iwae
from aezoo_plugins.variational.vamp_vae import VampVae

DRAWS = 40_000
BINARY = Spec((5,), (5,), bounded=True)


def test_the_bound_at_the_exact_posterior_is_the_log_marginal_likelihood(ppca, losses):
    found = losses(ppca.build(Vae), ppca.row, DRAWS)["total"].mean()
    assert -found == pytest.approx(ppca.marginal.logpdf(ppca.row), abs=0.03)


def test_at_the_exact_posterior_every_importance_weight_is_the_likelihood(ppca):
    rows = ppca.marginal.rvs(3, random_state=0).astype(np.float32)
    found = jax.jit(lambda m: m.log_weights(rows, 4, key=jax.random.key(0)))(ppca.build(Vae))
    np.testing.assert_allclose(found, np.tile(ppca.marginal.logpdf(rows), (4, 1)), atol=1e-3)


def test_the_bound_falls_short_by_the_divergence_from_the_exact_posterior(ppca, losses):
    gap = np.sum(0.4**2 / (2 * ppca.variances))
    found = losses(ppca.build(Vae, 0.4), ppca.row, DRAWS)["total"].mean()
    assert -found == pytest.approx(ppca.marginal.logpdf(ppca.row) - gap, abs=0.05)


def test_beta_weighs_the_divergence_from_the_prior(ppca, losses):
    posterior = norm(ppca.means(ppca.row), np.sqrt(ppca.variances))
    divergence = np.sum(posterior.moment(2) / 2 + np.log(2 * np.pi) / 2 - posterior.entropy())
    found = losses(ppca.build(Vae, beta=4.0), ppca.row)["kl"]
    assert found == pytest.approx(4 * divergence, rel=1e-3)


def test_a_denoisers_kl_curve_is_the_unweighted_divergence_of_its_corrupted_rows(ppca):
    blanking = Registry.load().changed({"denoiser.noise": "masking", "denoiser.level": 0.999999})
    model = DenoisingAutoencoder(ppca.build(Vae, beta=4.0), None, blanking.model("denoiser"), False)
    posterior = norm(ppca.means(np.zeros(5)), np.sqrt(ppca.variances))
    divergence = np.sum(posterior.moment(2) / 2 + np.log(2 * np.pi) / 2 - posterior.entropy())
    x = jnp.asarray(ppca.row[None])
    found = jax.jit(lambda m: m.monitored(Batch(x, None, x), nnx.Rngs(0)))(model)
    assert found["kl"] == pytest.approx(divergence, rel=1e-3)


def bernoulli_bound(model, row):
    """By quadrature over a code that is one wide: the bound, and the likelihood."""
    z = np.linspace(-10, 10, 2001)
    pixels = np.asarray(model.decode(jnp.asarray(z[:, None])), float)
    joint = bernoulli(pixels).logpmf(row).sum(axis=1) + norm.logpdf(z)
    q = norm(*(part.item() for part in model.posterior(jnp.asarray(row[None], jnp.float32))))
    return np.trapezoid(q.pdf(z) * (joint - q.logpdf(z)), z), logsumexp(joint) + np.log(z[1] - z[0])


def test_the_bernoulli_bound_matches_quadrature_and_is_below_the_likelihood(losses):
    model, row = Vae(sizes=(1,)).build(BINARY, nnx.Rngs(0)), np.array([1, 0, 0, 1, 1])
    bound, likelihood = bernoulli_bound(model, row)
    assert -losses(model, row, DRAWS)["total"].mean() == pytest.approx(bound, abs=0.02)
    assert bound < likelihood


def test_dynamic_binarisation_trains_on_each_binary_row_as_often_as_its_chance(losses):
    model = Vae(sizes=(1,), binarise=True).build(BINARY, nnx.Rngs(0))
    model.encoder.layers[0].kernel[...] *= 4  # so that a grey input would give quite another code
    off, on = (bernoulli_bound(model, np.array([1, 0, pixel, 1, 1]))[0] for pixel in (0, 1))
    found = losses(model, [1, 0, 0.3, 1, 1], DRAWS)
    assert -found["total"].mean() == pytest.approx(0.7 * off + 0.3 * on, abs=0.05)
    assert len(np.unique(found["kl"].round(4))) == 2


def test_a_gaussian_observation_model_of_pictures_is_centred_on_the_decoded_picture():
    model = Vae(sizes=(1,), observation="gaussian").build(BINARY, nnx.Rngs(0))
    z, x = jnp.ones((1, 1)), np.array([[0.1, 0.9, 0.5, 0, 1]], np.float32)
    expected = norm(model.decode(z), np.sqrt(model.variance())).logpdf(x).mean()
    assert model.observation_model() == "gaussian"
    assert -model.reconstruction(z, x).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.optimised
def test_a_trained_linear_vae_reaches_the_likelihood_of_probabilistic_pca(ppca, losses):
    x = ppca.marginal.rvs(1000, random_state=0).astype(np.float32)
    recipe = Vae(sizes=(2,), learning_rate=3e-2)
    blueprint, fit = Fitter(StageCache(), 0).fit("vae", recipe, ppca.spec, Batch(x, None, x), None)
    found = losses(blueprint.restore(fit.weights), x, 40)["total"].mean()
    assert -found == pytest.approx(PCA(2).fit(x).score(x), abs=0.05)


@pytest.mark.optimised
def test_samples_of_a_table_follow_the_marginal_distribution(ppca):
    samples = np.asarray(ppca.build(Vae).sample(DRAWS, key=jax.random.key(0)))
    np.testing.assert_allclose(samples.mean(axis=0), ppca.marginal.mean, atol=0.04)
    np.testing.assert_allclose(np.cov(samples.T), ppca.marginal.cov, atol=0.06)


@pytest.mark.parametrize(("draws", "groups", "elbo_weight"), [(6, 1, 0), (2, 3, 0), (6, 1, 0.25)])
def test_the_importance_weighted_bounds_match_a_simulation(
    ppca, losses, draws, groups, elbo_weight
):
    exact = norm(ppca.means(ppca.row), np.sqrt(ppca.variances))
    proposal = norm(exact.mean() + 0.4, exact.std())
    z = proposal.rvs((DRAWS, groups, draws, 2), random_state=0)
    log_w = ppca.marginal.logpdf(ppca.row) + (exact.logpdf(z) - proposal.logpdf(z)).sum(axis=-1)
    tight = np.mean(logsumexp(log_w, axis=2) - np.log(draws))
    model = ppca.build(Iwae, 0.4, draws=draws, groups=groups, elbo_weight=elbo_weight)
    expected = elbo_weight * log_w.mean() + (1 - elbo_weight) * tight
    assert -losses(model, ppca.row, DRAWS)["total"].mean() == pytest.approx(expected, abs=0.03)


def test_the_three_parts_of_the_kl_term_are_those_of_the_aggregate_posterior(ppca, losses):
    """Rows along a line give codes of a known correlation, and q(z) is then Gaussian."""
    draws = np.random.default_rng(0).normal(size=2000)
    spread = np.outer((draws - draws.mean()) / draws.std(), [1.0, 0.8])
    rows = ppca.offset + spread @ np.linalg.pinv(ppca.gain)
    aggregate = np.cov(spread.T, bias=True) + np.diag(ppca.variances)
    variances, log_det = np.diag(aggregate), np.linalg.slogdet(aggregate)[1]
    model = ppca.build(BetaTcVae, alpha=2.0, beta=3.0, gamma=4.0)
    model.rows[...] = jnp.float32(len(rows))
    found = {name: part.mean() for name, part in losses(model, rows).items()}
    information = (log_det - np.log(ppca.variances).sum()) / 2
    assert found["information"] / 2 == pytest.approx(information, abs=0.05)
    correlation = (np.log(variances).sum() - log_det) / 2
    assert found["total_correlation"] / 3 == pytest.approx(correlation, abs=0.05)
    marginal_kl = np.sum(variances - 1 - np.log(variances)) / 2
    assert found["marginal_kl"] / 4 == pytest.approx(marginal_kl, abs=0.02)


def test_a_batch_of_far_apart_rows_stands_for_all_the_training_rows(ppca, losses):
    """A code then says which of the training rows it came from, which is log(rows) nats."""
    rows = (ppca.offset + np.outer(np.arange(8), 30 * ppca.loadings[:, 0])).astype(np.float32)
    recipe = BetaTcVae(sizes=(2,))
    many = np.tile(rows, (50, 1))
    context = type("Context", (), {"spec": ppca.spec, "rngs": nnx.Rngs(0)})
    model = ppca.build(BetaTcVae)
    model.rows = recipe.initial_model(Batch(many, None, many), context).rows
    np.testing.assert_allclose(losses(model, rows)["information"], np.log(400), atol=1e-2)


def test_the_vamp_prior_is_the_mixture_of_the_pseudo_inputs_posteriors(ppca, losses):
    model, pseudo = ppca.build(VampVae, components=3), ppca.marginal.rvs(3, random_state=1)
    model.pseudo_inputs[...] = jnp.asarray(pseudo)
    q, *parts = (
        multivariate_normal(mean, ppca.variances) for mean in ppca.means(np.r_[[ppca.row], pseudo])
    )
    z = q.rvs(DRAWS, random_state=0)
    expected = np.mean(q.logpdf(z) - logsumexp([each.logpdf(z) for each in parts], 0, b=1 / 3))
    assert losses(model, ppca.row, DRAWS)["kl"].mean() == pytest.approx(expected, rel=0.02)
    drawn = np.asarray(jax.jit(lambda m: m.prior().sample(DRAWS, key=jax.random.key(0)))(model))
    spread = np.cov(ppca.means(pseudo).T, bias=True) + np.diag(ppca.variances)
    np.testing.assert_allclose(drawn.mean(axis=0), ppca.means(pseudo).mean(axis=0), atol=0.02)
    np.testing.assert_allclose(np.cov(drawn.T), spread, atol=0.02)


def test_no_pseudo_input_starts_as_a_training_row(ppca):
    rows = np.eye(35, 5, dtype=np.float32) + np.arange(35, dtype=np.float32)[:, None] ** 2
    context = type("Context", (), {"spec": ppca.spec, "rngs": nnx.Rngs(0), "seed": 0})
    pseudo = VampVae(sizes=(2,)).initial_model(Batch(rows, None, rows), context).pseudo_inputs[...]
    assert pseudo.shape == (3, 5)
    assert np.abs(np.asarray(pseudo)[:, None] - rows[None]).max(axis=2).min() > 0.05
