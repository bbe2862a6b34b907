import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.special import logsumexp

from aezoo_plugins.variational.flow_vae import Flow, FlowVae


def bent(flow, scale):
    """A new flow is the identity, which would hide any fault."""
    rng = np.random.default_rng(0)
    for step in flow.steps:
        kernel = step.network.layers[-1].kernel
        kernel[...] = jnp.asarray(rng.normal(0, scale, kernel.shape))
    return flow


@pytest.mark.parametrize("width", [1, 4])
def test_the_log_determinant_is_that_of_the_jacobian(width):
    flow, rng = bent(Flow(width, 2, 8, 3, nnx.Rngs(0)), 1.0), np.random.default_rng(0)
    z, context = rng.normal(size=(1, width)), rng.normal(size=(1, 3))
    jacobian, found = jax.jit(jax.jacfwd(lambda z: flow(z, context), has_aux=True))(z)
    expected = np.linalg.slogdet(np.reshape(jacobian, (width, width)))[1]
    assert abs(expected) > 0.05 and found.item() == pytest.approx(expected, abs=1e-4)


def test_the_inverse_undoes_the_flow():
    flow = bent(Flow(4, 2, 8, 0, nnx.Rngs(0)), 0.5)
    z = np.random.default_rng(0).normal(size=(6, 4))
    moved, back = jax.jit(lambda flow: (y := flow(z)[0], flow.inverse(y)))(flow)
    assert np.abs(moved - z).max() > 0.1
    np.testing.assert_allclose(back, z, atol=1e-4)


def test_with_a_bent_posterior_the_weights_still_estimate_the_known_likelihood(ppca, losses):
    model = ppca.build(FlowVae, flow_width=8)
    bent(model.posterior_flow, 0.1)
    rows = np.float32([ppca.row, ppca.offset])
    log_w = jax.jit(lambda m: m.log_weights(rows, 40_000, key=jax.random.key(0)))(model)
    likelihood, bound = ppca.marginal.logpdf(rows), np.asarray(log_w).mean(axis=0)
    np.testing.assert_allclose(logsumexp(log_w, 0, b=1 / 40_000), likelihood, atol=0.05)
    assert bound[0] < likelihood[0] - 0.03
    assert -losses(model, ppca.row, 40_000)["total"].mean() == pytest.approx(bound[0], abs=0.02)


def test_a_flow_prior_is_a_density_and_its_samples_follow_it(ppca):
    model = ppca.build(FlowVae, prior_steps=2, flow_width=8)
    bent(model.prior_flow, 0.4)
    side = np.linspace(-12, 12, 241)
    grid = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
    log_density, drawn = jax.jit(
        lambda m: (m.prior().log_density(grid), m.prior().sample(40_000, key=jax.random.key(0)))
    )(model)
    mass = np.exp(log_density) * 0.1**2
    assert mass.sum() == pytest.approx(1, abs=5e-3)
    np.testing.assert_allclose(np.abs(drawn).mean(axis=0), mass @ np.abs(grid), atol=0.03)
    np.testing.assert_allclose(np.mean(drawn, axis=0), mass @ grid, atol=0.03)
