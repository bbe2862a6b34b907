import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from sklearn.datasets import load_digits

from aezoo import Batch, Spec, apply
from aezoo.pipeline.cache import StageCache
from aezoo.pipeline.fitter import Fitter
from aezoo_plugins.quantised.vq_vae import VqVae

pytestmark = pytest.mark.optimised

DIGITS = (load_digits().images[..., None] / 16).astype(np.float32)
RECIPE = VqVae(epochs=40)


@pytest.fixture(scope="module")
def model():
    spec = Spec((8, 8, 1), (8, 8, 1), bounded=True)
    blueprint, fit = Fitter(StageCache(), 0).fit(
        "vq", RECIPE, spec, Batch(DIGITS, None, DIGITS), None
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
