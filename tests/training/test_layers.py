import jax
import numpy as np
import pytest

from aezoo import fast_key, glorot


@pytest.mark.parametrize("shape", [(7, 3), (3, 3, 2, 5), (800, 700)])
def test_glorot_draws_what_jaxs_own_initialiser_does_whether_traced_or_not(shape):
    key = jax.random.key(4)
    expected = jax.nn.initializers.glorot_uniform()(fast_key(key), shape)
    for found in (glorot(key, shape), jax.jit(lambda: glorot(key, shape))()):
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, expected, rtol=1e-6)
