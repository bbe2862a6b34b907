import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import aezoo
from aezoo import Spec
from aezoo_plugins.masked import MaskedAe, hidden_values, patch_numbers


def test_a_pictures_patches_are_squares_of_all_its_channels():
    found = patch_numbers(Spec((3, 5, 2), (3, 5, 2)), 2)
    expected = [[0, 0, 1, 1, 2], [0, 0, 1, 1, 2], [3, 3, 4, 4, 5]]
    np.testing.assert_array_equal(found, np.stack([expected, expected], axis=2))


def test_a_categorys_features_are_one_patch():
    table = Spec((5,), (5,), units=(1, 0, 0, 0, 1), column_widths=(1, 3, 1))
    assert patch_numbers(table, None).tolist() == [0, 1, 1, 1, 2]


def test_each_row_hides_its_own_choice_of_as_many_whole_patches():
    hidden = np.asarray(hidden_values(np.array([0, 1, 1, 2, 3]), 4000, 1, key=jax.random.key(0)))
    assert (hidden[:, 1] == hidden[:, 2]).all() and (hidden[:, [0, 1, 3, 4]].sum(axis=1) == 1).all()
    np.testing.assert_allclose(hidden.mean(axis=0), 0.25, atol=0.03)


def test_the_loss_is_the_error_on_the_hidden_values_alone_which_the_encoder_cannot_see(losses):
    """Every output is the mean of the encoder's inputs, which is that of the visible values."""
    model = MaskedAe(sizes=(1,), share=0.25).build(Spec((4,), (4,)), nnx.Rngs(0))
    model.encoder.layers[0].kernel[...] = jnp.full((4, 1), 0.25)
    model.decoder.layers[0].kernel[...] = jnp.ones((1, 4))
    found = losses(model, [0.0, 3.0, 6.0, 12.0], 100)["total"] / 4
    assert set(found.round(3)) == {(0 - 7) ** 2, (3 - 6) ** 2, (6 - 5) ** 2, (12 - 3) ** 2}


def test_one_column_is_declined():
    with pytest.raises(aezoo.AezooError, match="two patches or columns"):
        aezoo.fit(np.random.default_rng(0).normal(size=(30, 1)), combination="masked-ae")
