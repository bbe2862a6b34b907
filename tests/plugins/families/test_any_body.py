"""Every family on either body, and in each of the places that an autoencoder can take."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import aezoo
from aezoo import Architecture, Batch, Spec
from aezoo.networks import ConvDecoder, ConvEncoder
from aezoo.registry import Registry
from aezoo.training.weights import weights_of
from aezoo_plugins.denoiser import Denoiser
from aezoo_plugins.residual import ResidualBank

REGISTRY = Registry.load()
FAMILIES = [
    name
    for name, kind in REGISTRY.plugins.offered("recipes").items()
    if issubclass(kind, Architecture)
] + ["info-vae", "rae-gp"]
PICTURES = Spec((9, 6, 3), (9, 6, 3), classes=2, bounded=True)


def test_the_suite_compares_its_families_at_one_body_and_code_width():
    digits, shapes = Spec((28, 28, 1), (28, 28, 1), bounded=True), set()
    for name in REGISTRY.suite("families").combinations:
        (recipe,) = REGISTRY.combination(name).recipes.values()
        model = nnx.eval_shape(lambda recipe=recipe: recipe.build(digits, nnx.Rngs(0)))
        layers = (*model.encoder.layers[:-1], *model.decoder.layers)
        shapes.add((*(layer.kernel.shape for layer in layers), recipe.activation))
    assert shapes == {((784, 256), (256, 128), (16, 128), (128, 256), (256, 784), "silu")}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_on_a_convolutional_body_is_a_bank_member_and_a_denoisers_base(name):
    """Only traced, since compiling each would take seconds."""
    recipe = REGISTRY.changed({f"{name}.body": "conv", f"{name}.channels": [4]}).model(name)

    def answers(x):
        bank = ResidualBank(recipe).build(PICTURES, nnx.Rngs(0))
        denoiser = Denoiser(recipe, REGISTRY.model("mirror")).build(PICTURES, nnx.Rngs(0))
        assert isinstance(denoiser.base.encoder, ConvEncoder)
        assert isinstance(denoiser.base.decoder, ConvDecoder)
        loss = aezoo.total_loss(denoiser.loss(Batch(x, None, x), nnx.Rngs(0)))
        return bank.reconstruct_by_class(x), loss

    drawn, loss = jax.eval_shape(answers, jnp.zeros((5, *PICTURES.input_shape)))
    assert (drawn.shape, loss.shape) == ((5, 2, 9, 6, 3), (5,))


def test_a_convolutional_body_is_the_same_network_as_conv_ae():
    whole = REGISTRY.model("conv-ae")
    halves = Architecture(body="conv", sizes=(whole.code,), activation="relu")
    own = weights_of(aezoo.Autoencoder(PICTURES, halves, nnx.Rngs(0)))
    np.testing.assert_equal(
        {name.partition(".")[2]: array for name, array in own.items()},
        weights_of(whole.build(PICTURES, nnx.Rngs(0))),
    )


def test_a_convolutional_body_declines_a_table(blobs):
    with pytest.raises(aezoo.AezooError, match="a convolution needs pictures"):
        aezoo.fit(blobs[0], combination="iwae", settings={"iwae.body": "conv"})


def test_a_family_named_as_the_detector_scores_as_its_reconstruction_error_does(blobs):
    (x, y), brief = blobs, {"rae.epochs": 200, "rae.sizes": [2], "rae.learning_rate": 0.02}
    Path("registry.toml").write_text('[combinations.watch]\ndetector = "rae"')
    scores, errors = (
        aezoo.fit(x[y == 0], name, settings=brief).predict(x)["anomaly_score"]
        for name in ("watch", "rae")
    )
    assert scores[y != 0].min() > scores[y == 0].max()
    assert np.corrcoef(scores, errors)[0, 1] > 0.9
