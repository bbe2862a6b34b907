import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.stats import norm

from aezoo import Batch, LatentVariableModel, Spec, apply
from aezoo.pipeline.cache import StageCache
from aezoo.pipeline.fitter import Fitter
from aezoo_plugins.matching import Aae, FactorVae, Wae

TABLE = Spec((5,), (5,))


def reading_two_columns(recipe):
    """A linear autoencoder whose code is a row's first two values."""
    model = recipe.build(TABLE, nnx.Rngs(0))
    model.encoder.layers[0].kernel[...] = jnp.eye(5, 2)
    return model


def with_critic(model, weights):
    """Its critic's logit becomes relu(z . weights)."""
    first, last = model.critic.network.layers
    first.kernel[...], last.kernel[...] = jnp.array(weights)[:, None], jnp.ones((1, 1))
    return model


def simulated_mmd(codes):
    rng = np.random.default_rng(0)
    z, other = (codes[rng.integers(len(codes), size=400_000)] for _ in range(2))
    p, q = rng.normal(size=(2, *z.shape))

    def kernel(a, b):
        scales = 4 * np.array([[0.1], [0.2], [0.5], [1], [2], [5], [10]])
        return np.mean(np.sum(scales / (scales + np.sum((a - b) ** 2, axis=1)), axis=0))

    return kernel(z, other) + kernel(p, q) - 2 * kernel(z, p)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1.5, 1), (0, 0.2)])
def test_the_kernel_penalty_is_the_squared_discrepancy_from_the_prior(losses, shift, scale):
    rows = np.random.default_rng(1).normal(shift, scale, (1500, 5))
    found = losses(reading_two_columns(Wae(sizes=(2,), weight=3.0)), rows)["mmd"].mean() / (3 * 5)
    assert found == pytest.approx(simulated_mmd(rows[:, :2]), abs=0.015, rel=0.08)


def test_info_vae_weighs_the_divergence_and_the_discrepancy_as_its_paper_does(ppca, losses):
    q = norm(ppca.means(ppca.row), np.sqrt(ppca.variances))
    divergence = np.sum(q.moment(2) / 2 + np.log(2 * np.pi) / 2 - q.entropy())
    found = losses(ppca.build(Wae, alpha=0.25, weight=2.0), ppca.row, 1500)
    assert found["kl"].mean() == pytest.approx(0.75 * divergence, rel=1e-3)
    expected = simulated_mmd(q.rvs((10_000, 2), random_state=0))
    assert found["mmd"].mean() == pytest.approx(2 * 5 * expected, rel=0.08)


def test_only_info_vae_claims_a_likelihood():
    assert issubclass(Wae(alpha=0.0).model, LatentVariableModel)
    assert not issubclass(Wae().model, LatentVariableModel)


def test_the_adversarial_losses_are_the_critics_cross_entropies(losses):
    model = with_critic(reading_two_columns(Aae(sizes=(2,), critic=(1,), weight=0.5)), [1.0, 0.0])
    found = losses(model, [2.0, 7, 0, 0, 0], 40_000)
    np.testing.assert_allclose(found["adversarial"] / 5, 0.5 * np.log1p(np.exp(2)), rtol=1e-5)
    on_prior = norm.expect(lambda z: np.logaddexp(0, max(z, 0)))
    expected = (np.log1p(np.exp(-2)) + on_prior) / 2
    assert found["critic"].mean() / 5 == pytest.approx(expected, abs=5e-3)


def test_factor_vaes_critic_compares_codes_with_their_shuffled_coordinates(ppca, losses):
    """With codes near (t, t), z_1 - z_2 is only noise until the coordinates are shuffled."""
    t = np.random.default_rng(0).normal(size=40_000)
    rows = ppca.offset + np.c_[t, t] @ np.linalg.pinv(ppca.gain)
    found = losses(with_critic(ppca.build(FactorVae, critic=(1,), gamma=3.0), [1.0, -1.0]), rows)
    own, shuffled = (norm(0, np.sqrt(ppca.variances.sum() + more)) for more in (0, 2))
    logit = own.expect(lambda gap: max(gap, 0))
    assert found["total_correlation"].mean() == pytest.approx(3 * logit, rel=0.03)
    errors = [
        gaps.expect(lambda gap, sign=sign: np.logaddexp(0, sign * max(gap, 0)))
        for gaps, sign in ((own, -1), (shuffled, 1))
    ]
    assert found["critic"].mean() / 5 == pytest.approx(np.mean(errors), abs=0.01)


@pytest.mark.optimised
@pytest.mark.parametrize("kind", [Aae, Wae])
def test_training_spreads_the_codes_of_close_rows_as_widely_as_the_prior(kind):
    x = np.random.default_rng(0).normal(0, 0.3, (1000, 5)).astype(np.float32)
    recipe = kind(sizes=(2,), weight=0.1, learning_rate=1e-2)
    blueprint, fit = Fitter(StageCache(), 0).fit("ae", recipe, TABLE, Batch(x, None, x), None)
    codes = apply(blueprint.restore(fit.weights).encode, x)
    np.testing.assert_allclose(np.cov(codes.T), np.eye(2), atol=0.3)
