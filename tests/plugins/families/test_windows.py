"""The families on windows of a series, which have the shape (steps, channels)."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.signal import correlate
from scipy.spatial.distance import cdist

import aezoo
from aezoo import Architecture, Batch, Spec
from aezoo.networks import convolve, resolution
from aezoo.pipeline.cache import StageCache
from aezoo.pipeline.fitter import Fitter
from aezoo.registry import Registry
from aezoo_plugins.masked import patch_numbers

REGISTRY = Registry.load()
FAMILIES = [
    name
    for name, kind in REGISTRY.plugins.offered("recipes").items()
    if issubclass(kind, Architecture)
]


def windows(*shape):
    return Spec(shape, shape, kind="series")


def fitted(recipe, x):
    blueprint, fit = Fitter(StageCache(), 0).fit(
        "own", recipe, windows(*x.shape[1:]), Batch(x, None, x), None
    )
    return blueprint.restore(fit.weights)


def waves(rows, period, seed=0):
    """(rows, 15, 2) a sine and a cosine, at any phase."""
    phases = np.random.default_rng(seed).uniform(0, 7, (rows, 1, 1)) + np.array([0, np.pi / 2])
    return np.sin(phases + 2 * np.pi * np.arange(15)[:, None] / period).astype(np.float32)


def test_the_convolution_along_time_is_scipys_correlation():
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(1, 6, 3)), rng.normal(size=(3, 3, 2))
    padded = np.pad(x[0], ((1, 1), (0, 0)))
    expected = np.hstack([correlate(padded, kernel[..., i], mode="valid") for i in range(2)])
    np.testing.assert_allclose(jax.jit(convolve)(x, kernel)[0], expected, atol=1e-4)


def test_folding_joins_neighbouring_steps_and_unfolding_undoes_it():
    x = jnp.arange(6.0).reshape(1, 3, 2)
    folded = resolution.fold(x, 2)
    assert folded.tolist() == [[[0, 1, 2, 3], [4, 5, 4, 5]]]
    np.testing.assert_array_equal(resolution.unfold(folded, 2, 3), x)


def test_a_windows_patches_are_runs_of_steps_across_its_channels():
    assert patch_numbers(windows(5, 2), 2).tolist() == [[0, 0], [0, 0], [1, 1], [1, 1], [2, 2]]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_on_a_convolutional_body_takes_windows(name):
    """Only traced, since compiling each would take seconds."""
    recipe = REGISTRY.changed({f"{name}.body": "conv", f"{name}.channels": [4]}).model(name)

    def answers(x):
        model = recipe.build(windows(37, 2), nnx.Rngs(0))
        loss = aezoo.total_loss(model.loss(Batch(x, None, x), nnx.Rngs(0)))
        return model.decode(model.encode(x)), model.anomaly_scores(x), loss

    found = jax.eval_shape(answers, jnp.zeros((5, 37, 2)))
    assert [each.shape for each in found] == [(5, 37, 2), (5,), (5,)]


def test_conv_ae_rebuilds_a_wave_at_any_phase_and_not_one_of_another_period():
    settings = {"widths": [8, 8], "code": 2, "epochs": 100, "learning_rate": 0.02}
    recipe = REGISTRY.changed({f"conv-ae.{key}": each for key, each in settings.items()})
    model = fitted(recipe.model("conv-ae"), waves(128, 12))
    x = np.concatenate([waves(20, 12, seed=1), waves(20, 5)])
    rebuilt = jax.jit(lambda model, x: model.decode(model.encode(x)))(model, x)
    errors = np.mean((np.asarray(rebuilt) - x) ** 2, axis=(1, 2))
    assert errors[:20].max() < 0.05 and errors[20:].min() > 0.3


@pytest.mark.parametrize("name", ["conv-encoder", "gradients"])
def test_a_model_of_pictures_declines_windows(name):
    with pytest.raises(aezoo.Unsuitable, match="needs pictures"):
        REGISTRY.model(name).build(windows(8, 3), nnx.Rngs(0))


def test_the_nearest_window_is_as_far_as_scipy_finds_it():
    known, new = waves(30, 12), waves(5, 7)
    expected = cdist(new.reshape(5, -1), known.reshape(30, -1)).min(axis=1)
    found = aezoo.apply(fitted(REGISTRY.model("nearest-normal"), known).anomaly_scores, new)
    np.testing.assert_allclose(found, expected, rtol=1e-4)
