"""The encoder of windows, against what is known of sines and sawteeth."""

import jax
import numpy as np
import pytest
from flax import nnx

import aezoo
from aezoo import Spec
from aezoo_plugins.residual.spectra import Spectra, band_members

STEPS = np.arange(64)


def described(*windows, **settings):
    """The features, in their own units, of (steps, channels) windows."""
    x = np.stack(windows).astype(np.float32)
    model = Spectra(**settings).build(Spec(x.shape[1:], x.shape[1:], kind="series"), nnx.Rngs(0))
    return np.asarray(jax.jit(lambda x: model.described(x, 31.5, 64))(x))


@pytest.mark.parametrize("steps", [2, 5, 64, 301])
def test_each_frequency_is_in_one_band_and_no_band_is_empty(steps):
    members = band_members(steps, 20)
    assert members.sum(axis=1).tolist() == [1] * (steps // 2) and members.sum(axis=0).all()


def test_a_sine_has_its_textbook_moments_and_its_own_band_at_any_phase():
    found = described(*(3 + 2 * np.sin(STEPS[:, None] * np.pi / 8 + phase) for phase in (0, 1, 2)))
    level, _, log_deviation, *powers, skewness, _, kurtosis = found.T
    np.testing.assert_allclose(level, 3, atol=0.02)
    np.testing.assert_allclose(np.exp(log_deviation), np.sqrt(2), atol=0.02)
    np.testing.assert_allclose([np.sinh(kurtosis) - 1.5, skewness], 0, atol=0.02)
    assert np.argmax(powers, axis=0).tolist() == [3] * 3  # the fourth band is four cycles a window


def test_the_slopes_skewness_tells_a_rising_sawtooth_from_a_falling_one():
    rising = STEPS[:, None] % 16 / 4
    up, down = described(rising, rising[::-1])[:, -2]
    assert up < -1 and down > 1


def test_two_channels_correlate_by_the_cosine_and_the_sine_of_their_lag():
    lags = np.array([0, 1, -1, 3])
    found = described(*(np.sin(STEPS[:, None] * np.pi / 8 + [[0, -lag]]) for lag in lags))
    np.testing.assert_allclose(found[:, -2:], np.c_[np.cos(lags), np.sin(lags)], atol=0.02)


def test_a_table_is_declined_with_the_way_out():
    with pytest.raises(aezoo.AezooError, match="--time-column"):
        Spectra().build(Spec((9,), (9,)), nnx.Rngs(0))
