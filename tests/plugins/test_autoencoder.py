"""The dense autoencoder, and the uses that it shares with the other families."""

import jax
import numpy as np
import pytest
from flax import nnx
from scipy.special import expit
from sklearn.datasets import load_digits

import aezoo
from aezoo import Batch, Spec
from aezoo.pipeline.cache import StageCache
from aezoo.pipeline.fitter import Fitter
from aezoo.registry import Registry
from aezoo.training.weights import weights_of
from aezoo_plugins.autoencoder import Autoencoder, grainy_noise, warped

IMAGES, LABELS = load_digits(n_class=4).images, load_digits(n_class=4).target
DIGITS = (IMAGES[..., None] / 16).astype(np.float32)
SPEC = Spec((8, 8, 1), (8, 8, 1), bounded=True)
KEY = jax.random.key(0)

FAMILIES = {
    "autoencoder": 'sizes = [32, 8]\nloss = "squashed-error"\ncentre = true\nwarp = 0.1',
    "vae": "sizes = [32, 8]\nbeta = 0.3",
    "sparse-ae": "width = 32\nactive = 6",
    "contractive-ae": "width = 16",
    "vq-vae": "sizes = [32]\nslots = 6",
}
USES = """
[models.bank]
recipe = "residual-bank"
member = "family"

[models.cleaner]
recipe = "denoiser"
base = "family"
level = 0.3
learning_rate = 1e-2
epochs = 60

[combinations.before-classifier]
encoder = "family"
classifier = "softmax"
fine_tune = { epochs = 10 }

[combinations.as-member]
classifier = "bank"

[combinations.as-base]
encoder = "cleaner"
decoder = "cleaner"

[models.softmax]
learning_rate = 3e-2
epochs = 100

[models.family]
learning_rate = 1e-2
epochs = 60
"""


@pytest.fixture(params=FAMILIES)
def registry(request, tmp_path):
    path = tmp_path / "registry.toml"
    path.write_text(f'{USES}recipe = "{request.param}"\n{FAMILIES[request.param]}\n')
    return path


def chain_of(combination, registry):
    return aezoo.fit((DIGITS[::2], LABELS[::2]), combination, registry=registry).fitted.chain


def losses(model, x, target):
    parts = jax.jit(lambda model, batch: model.loss(batch, nnx.Rngs(0)))
    return aezoo.total_loss(parts(model, Batch(x, None, target)))


@pytest.mark.parametrize("use", ["before-classifier", "as-member"])
def test_every_family_serves_in_a_classifier(use, registry):
    scores = chain_of(use, registry).class_scores(DIGITS[1::2])
    assert np.mean(scores.argmax(axis=1) == LABELS[1::2]) > 0.9


def test_every_family_serves_as_the_base_of_a_denoiser(registry):
    clean = DIGITS[1::2]
    noisy = np.clip(clean + np.random.default_rng(0).normal(0, 0.3, clean.shape), 0, 1)
    restored = chain_of("as-base", registry).reconstruct(noisy.astype(np.float32))
    assert np.mean((restored - clean) ** 2) < 0.7 * np.mean((noisy - clean) ** 2)


def test_every_familys_loss_reads_x_and_aims_at_the_target(registry):
    model = Registry.load(registry).model("family").build(SPEC, nnx.Rngs(0))
    x, dark, light = DIGITS[:8], np.zeros_like(DIGITS[:8]), np.ones_like(DIGITS[:8])
    to_x = jax.jit(jax.grad(lambda x: losses(model, x, dark).sum()))(x)
    assert np.abs(to_x).max() > 0
    pull = jax.jit(jax.grad(lambda model, target: losses(model, x, target).sum()))

    def brightness_after_a_step(target):
        moved = jax.tree.map(lambda weight, slope: weight - slope, model, pull(model, target))
        return aezoo.apply(moved.decode, aezoo.apply(moved.encode, x)).mean()

    assert brightness_after_a_step(light) > brightness_after_a_step(dark)


@pytest.mark.parametrize(
    "loss", ["cross-entropy", "squared-error", "squashed-error", "clipped-error"]
)
def test_the_loss_matches_numpy(loss):
    model = Autoencoder(sizes=(5,), loss=loss).build(SPEC, nnx.Rngs(0))
    weights, x, target = weights_of(model), DIGITS[:4], DIGITS[4:8]
    code = np.maximum(x.reshape(4, 64) @ weights["encoder.layers.0.kernel"], 0)
    output, wanted = code @ weights["decoder.layers.0.kernel"], target.reshape(4, 64)
    expected = {
        "cross-entropy": -wanted * np.log(expit(output)) - (1 - wanted) * np.log(expit(-output)),
        "squared-error": (output - wanted) ** 2,
        "squashed-error": (expit(output) - wanted) ** 2,
        "clipped-error": np.where(
            (wanted == 0) & (output < 0) | (wanted == 1) & (output > 1), 0, (output - wanted) ** 2
        ),
    }
    np.testing.assert_allclose(losses(model, x, target), expected[loss].mean(axis=1), rtol=1e-5)


def test_a_clipped_output_stays_in_range_for_pictures_and_is_free_for_tables():
    recipe, z = Autoencoder(sizes=(5,), loss="clipped-error"), np.full((1, 5), 9, np.float32)
    table, picture = (recipe.build(s, nnx.Rngs(0)).decode(z) for s in (Spec((64,), (64,)), SPEC))
    assert table.min() < 0 < 1 < table.max()
    np.testing.assert_allclose(picture.ravel(), np.clip(table.ravel(), 0, 1))


def test_a_centred_autoencoder_starts_by_mapping_the_mean_to_itself():
    model, mean = Autoencoder(centre=True).build(SPEC, nnx.Rngs(0)), DIGITS.mean(axis=0)
    model.start_from(mean)
    np.testing.assert_allclose(model.decode(model.encode(mean[None]))[0], mean, atol=0.011)


@pytest.mark.parametrize(("least_steps", "epochs"), [(1, 2), (10, 4)])
def test_least_steps_lengthens_only_training_that_is_too_short(least_steps, epochs):
    recipe = Autoencoder(sizes=(4,), usual_epochs=2, batch_size=10, least_steps=least_steps)
    x = DIGITS[:30]
    _, fit = Fitter(StageCache(), 0).fit("ae", recipe, SPEC, Batch(x, None, x), None)
    assert len(fit.curves[0]["loss"]) == epochs


def test_a_warp_is_a_small_linear_map_about_the_centre_for_all_channels():
    # Each pixel holds its own position, so a warped picture shows where it was read from.
    grid = np.moveaxis(np.indices((9, 13)), 0, -1) - np.array([4, 6])
    moves = jax.jit(warped)(np.repeat(grid[None], 200, axis=0).astype("f"), 0.2, key=KEY) - grid[
        None
    ].astype("f")
    moves = np.asarray(moves)
    down, across = moves[:, 5, 6], moves[:, 4, 7]
    np.testing.assert_allclose(moves[:, 2, 9], 3 * across - 2 * down, atol=1e-4)
    assert 0.18 < np.abs([down, across]).max() <= 0.2001
    assert 0.1 < np.mean(~moves.any(axis=(1, 2, 3))) < 0.4


def test_the_input_and_the_target_are_warped_alike():
    model = Autoencoder(sizes=(5,), warp=0.3).build(SPEC, nnx.Rngs(0))
    shared = jax.jit(lambda x: model.loss(Batch(x, None, x), nnx.Rngs(0)))(DIGITS[:8])
    np.testing.assert_allclose(losses(model, DIGITS[:8], DIGITS[:8].copy()), shared, rtol=1e-5)


@pytest.mark.parametrize(("grain", "least", "most"), [(1, -0.05, 0.05), (3, 0.7, 1)])
def test_grain_makes_neighbouring_pixels_noise_alike(grain, least, most):
    noise = np.asarray(jax.jit(grainy_noise, static_argnums=(0, 1))((99, 9, 11, 2), grain, key=KEY))
    assert least < np.corrcoef(noise[:, 1:].ravel(), noise[:, :-1].ravel())[0, 1] < most
