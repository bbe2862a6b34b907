import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from sklearn.datasets import load_digits

from aezoo import Batch, Spec, apply
from aezoo.pipeline.cache import StageCache
from aezoo.pipeline.fitter import Fitter
from aezoo_plugins.quantised import FsqVae, RqVae, VqVae

pytestmark = pytest.mark.optimised

DIGITS = (load_digits().images[..., None] / 16).astype(np.float32)
SPEC, RECIPE = Spec((8, 8, 1), (8, 8, 1), bounded=True), VqVae(epochs=40)


@pytest.fixture(scope="module")
def model():
    blueprint, fit = Fitter(StageCache(), 0).fit(
        "vq", RECIPE, SPEC, Batch(DIGITS, None, DIGITS), None
    )
    return blueprint.restore(fit.weights)


@pytest.fixture(scope="module")
def codebook(model):
    entries = np.asarray(model.codebook[...])
    return entries / np.linalg.norm(entries, axis=1, keepdims=True)


def test_each_slot_holds_the_entry_nearest_to_the_encoders_vector(model, codebook):
    x = DIGITS[:20]
    vectors = np.reshape(model.encoder(x - np.asarray(model.mean[...])), (-1, RECIPE.depth))
    nearest = codebook[cdist(vectors, codebook, "cosine").argmin(axis=1)]
    np.testing.assert_allclose(apply(model.encode, x), nearest.reshape(20, -1), atol=1e-5)


def test_the_codebook_does_not_collapse(model, codebook):
    chosen = cdist(apply(model.encode, DIGITS).reshape(-1, RECIPE.depth), codebook).argmin(axis=1)
    perplexity = np.exp(entropy(np.bincount(chosen)))
    assert perplexity > 0.7 * RECIPE.entries


def test_a_later_stages_gradient_reaches_the_encoder_and_leaves_the_codebook(model):
    gradient = jax.jit(jax.grad(lambda model: model.encode(DIGITS[:20]).sum()))(model)
    assert all(np.abs(layer.kernel[...]).max() > 0 for layer in gradient.encoder.layers)
    assert not np.any(gradient.codebook[...])


def reading_two_columns(recipe):
    model = recipe.build(Spec((3,), (3,)), nnx.Rngs(0))
    model.encoder.layers[0].kernel[...] = jnp.eye(3, 2)
    model.decoder.layers[0].kernel[...] = jnp.eye(2, 3)
    return model


def test_each_residual_stage_quantises_what_the_stages_before_it_left(losses):
    model = reading_two_columns(RqVae(sizes=(2,), stages=2, entries=2, commitment=0.5))
    model.directions[...] = jnp.array([[[1.0, 0.0], [-1.0, 0.0]], [[1.0, -1.0], [0.0, -1.0]]])
    model.scales[...] = jnp.array([1.0, 0.5]) / np.sqrt(2)
    row = np.float32([2, -2, 0])  # scaled to (1, -1), which leaves (0, -1) and then (0, -0.5)
    np.testing.assert_allclose(model.encode(row[None]), [[1, -0.5]], atol=1e-6)
    found = losses(model, row)
    assert found["reconstruction"] == pytest.approx(1**2 + 1.5**2)
    assert found["quantisation"] / 3 == pytest.approx(1.5 * (1**2 + 0.5**2) / 4)


def test_residual_quantisation_uses_its_codebooks_and_each_stage_lowers_the_error():
    x = Batch(DIGITS, None, DIGITS)
    recipe = RqVae(sizes=(64, 8), stages=4, entries=16, epochs=40)
    blueprint, fit = Fitter(StageCache(), 0).fit("rq", recipe, SPEC, x, None)
    model = blueprint.restore(fit.weights)
    left = apply(model.outputs, DIGITS)
    left /= np.sqrt(np.mean(left**2, axis=1, keepdims=True))
    for codebook in np.asarray(model.codebooks()):
        chosen, before = cdist(left, codebook).argmin(axis=1), np.mean(left**2)
        left = left - codebook[chosen]
        assert np.exp(entropy(np.bincount(chosen))) > 16 / 2 and np.mean(left**2) < 0.75 * before


@pytest.mark.parametrize(("levels", "expected"), [(5, [0.5, -1]), (4, [1 / 3, -1]), (2, [1, -1])])
def test_scalar_quantisation_rounds_to_the_levels_and_passes_gradients(losses, levels, expected):
    model = reading_two_columns(FsqVae(sizes=(2,), levels=levels))
    row = np.arctanh(np.float32([[0.4, -0.9, 0]]))
    gradient = jax.grad(lambda row: model.encode(row).sum())(row)
    np.testing.assert_allclose(gradient, [[1 - 0.4**2, 1 - 0.9**2, 0]], atol=1e-5)
    error = np.sum((row[0, :2] - expected) ** 2)
    assert losses(model, row)["total"] == pytest.approx(error, rel=1e-4)
