"""What only regularises training is left out of a model's loss once it is in evaluation mode."""

import jax
import numpy as np
import pytest
from flax import nnx

from aezoo import Batch, Spec
from aezoo_plugins.autoencoder import Autoencoder
from aezoo_plugins.baselines import Mlp

SPEC = Spec((8, 8, 1), (8, 8, 1), classes=10, bounded=True)


@pytest.mark.parametrize(
    ("regularised", "plain"),
    [
        (Mlp(sizes=(8,), dropout=0.5), Mlp(sizes=(8,), dropout=0.0)),
        (Autoencoder(sizes=(4,), noise=0.5, warp=0.3), Autoencoder(sizes=(4,))),
    ],
)
def test_the_loss_in_evaluation_is_that_of_the_model_without_regularisers(
    digits, regularised, plain
):
    x, y = digits[0][:8, ..., None], digits[1][:8]

    def loss(model):
        return jax.jit(lambda model: model.loss(Batch(x, y, x), nnx.Rngs(1)))(model)

    model, expected = regularised.build(SPEC, nnx.Rngs(0)), loss(plain.build(SPEC, nnx.Rngs(0)))
    assert not np.allclose(loss(model), expected)
    model.eval()
    np.testing.assert_allclose(loss(model), expected, rtol=1e-6)
