import jax
import numpy as np
import pytest
from flax import nnx
from scipy.signal import correlate
from sklearn.linear_model import LinearRegression

from aezoo import Batch, Spec, Unsuitable, apply
from aezoo.networks import convolution, convolve, resolution
from aezoo.pipeline.cache import StageCache
from aezoo.pipeline.fitter import Fitter
from aezoo_plugins.baselines import Mirror
from aezoo_plugins.convolutional import ConvAutoencoder
from aezoo_plugins.convolutional.encoder import ConvEncoder, warp, within_class_whitening
from aezoo_plugins.denoiser import Denoiser
from aezoo_plugins.residual import ResidualBank, Subspace

SMALL_ENCODER = ConvEncoder(widths=(16, 24), code=24, epochs=30, batch_size=64)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def pictures(shape, classes=0):
    return Spec(shape, shape, classes, bounded=True)


def fitted(recipe, x, y=None, classes=0):
    spec = pictures(x.shape[1:], classes)
    blueprint, fit = Fitter(StageCache(), 0).fit("conv", recipe, spec, Batch(x, y, x), None)
    return blueprint.restore(fit.weights)


@pytest.fixture(scope="module")
def split(digits):
    x, y = digits[0][..., None], digits[1].astype(np.int32)
    held_out = np.arange(len(x)) % 4 == 0
    return x[~held_out], y[~held_out], x[held_out], y[held_out]


@pytest.fixture(scope="module")
def encoder(split):
    return fitted(SMALL_ENCODER, *split[:2], classes=10)


def test_the_convolution_is_scipys_correlation():
    x, kernel = normal(1, 5, 4, 3), normal(3, 3, 3, 2)
    padded = np.pad(x[0], ((1, 1), (1, 1), (0, 0)))
    expected = np.dstack([correlate(padded, kernel[..., i], mode="valid") for i in range(2)])
    np.testing.assert_allclose(jax.jit(convolve)(x, kernel)[0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "outputs", "rounding"),
    [
        pytest.param((2, 5, 4, 2), 9, 0, id="windows"),
        pytest.param((2, 4, 7, 5), 3, 0, id="rows"),
        pytest.param((3, 1, 1, 2), 2, 3e-5, id="winograd-on-one-pixel"),
        pytest.param((2, 7, 15, 32), 5, 3e-5, id="winograd-in-one-run-and-three"),
    ],
)
def test_training_sees_the_value_and_gradients_of_xlas_convolution(shape, outputs, rounding):
    def reference(x, kernel):
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)

    def under_grad(function, x, kernel, cotangent):
        value, pull_back = jax.vjp(function, x, kernel)
        return value, *pull_back(cotangent)

    # The results are whole numbers, which plain sums give exactly. Only Winograd's form rounds.
    shapes = shape, (3, 3, shape[-1], outputs), (*shape[:3], outputs)
    arrays = [np.round(4 * normal(*each, seed=seed)) for seed, each in enumerate(shapes)]
    ours, theirs = (
        jax.jit(under_grad, static_argnums=0)(f, *arrays) for f in (convolve, reference)
    )
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, expected, atol=0.25)
        assert np.linalg.norm(found - expected) <= rounding * np.linalg.norm(expected)


@pytest.mark.parametrize("length", range(1, 30))
def test_winograds_transforms_give_numpys_correlation_along_a_side_of_any_length(length):
    x, kernel, into = normal(length), normal(3, seed=1), convolution.transforms(length)
    found = into.output @ ((into.input @ x) * (into.kernel @ kernel))
    np.testing.assert_allclose(found, np.correlate(np.pad(x, 1), kernel), atol=2e-5)


@pytest.mark.parametrize(("size", "window"), [((5, 4), (2, 2)), ((1, 7), (1, 2))])
def test_max_pooling_and_its_gradient_match_flaxs(size, window):
    def outcome(pool):
        return jax.jit(jax.value_and_grad(lambda x: (pool(x) ** 3).sum()))(normal(2, *size, 3))

    ours, theirs = outcome(resolution.max_pool), outcome(lambda x: nnx.max_pool(x, window, window))
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_folding_gathers_squares_and_unfolding_restores_an_odd_size():
    x = np.arange(15.0).reshape(1, 3, 5, 1)
    folded = resolution.fold(x, 2)
    np.testing.assert_array_equal(folded[0, 0], [[0, 1, 5, 6], [2, 3, 7, 8], [4, 4, 9, 9]])
    np.testing.assert_array_equal(resolution.unfold(folded, 2, 3, 5), x)


def test_a_warp_of_no_strength_moves_a_picture_by_whole_pixels_and_a_full_one_blurs_it():
    dot = np.zeros((200, 21, 21, 2), np.float32)
    dot[:, 10, 10] = 1
    warped = np.asarray(jax.jit(warp)(dot, np.repeat([0.0, 1.0], 100), key=jax.random.key(0)))
    np.testing.assert_array_equal(warped[..., 0], warped[..., 1])
    nudged, bent = warped[:100, ..., 0], warped[100:, ..., 0]
    assert (nudged.max(axis=(1, 2)) == 1).all()
    assert {tuple(at) for at in np.argwhere(nudged)[:, 1:] - 10} == {
        (down, across) for down in (-1, 0, 1) for across in (-1, 0, 1)
    }
    assert bent.max() < 1
    assert np.abs(np.argwhere(bent)[:, 1:] - 10).max() <= 5


@pytest.mark.parametrize("recipe", [ConvAutoencoder(), ConvEncoder()])
def test_a_table_is_refused_with_the_reason(recipe):
    with pytest.raises(Unsuitable, match=r"needs pictures.*rows of 6 values"):
        recipe.build(Spec((6,), (6,), 2), nnx.Rngs(0))


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 40, 2), (27, 13, 3), (301, 500, 4)])
@pytest.mark.parametrize(
    "recipe", [ConvAutoencoder(), ConvAutoencoder(spatial=True), ConvEncoder()]
)
def test_any_picture_is_decoded_at_its_own_size(recipe, shape):
    def round_trip(x):
        model = recipe.build(pictures(shape, 2), nnx.Rngs(0))
        return model.decode(model.encode(x))

    assert jax.eval_shape(round_trip, jax.ShapeDtypeStruct((2, *shape), "f")).shape == (2, *shape)


def test_the_encoder_is_no_bigger_for_large_pictures():
    def size(side):
        model = nnx.eval_shape(
            lambda: ConvEncoder().build(pictures((side, side, 3), 2), nnx.Rngs(0))
        )
        return sum(array.size for array in jax.tree.leaves(nnx.state(model)))

    assert size(1024) == size(64)


@pytest.mark.optimised
def test_a_convolutional_denoiser_halves_the_error_of_noisy_digits(split):
    x, _, clean, _ = split
    base = ConvAutoencoder(widths=(8, 16), code=8, spatial=True)
    recipe = Denoiser(base=base, decoder=Mirror(), pretrain=False, epochs=40, learning_rate=0.01)
    model = fitted(recipe, x)
    noisy = np.clip(clean + 0.5 * normal(*clean.shape), 0, 1)
    denoised = apply(model.decode, apply(model.encode, noisy))
    assert np.mean((denoised - clean) ** 2) < np.mean((noisy - clean) ** 2) / 2


@pytest.mark.optimised
def test_a_bank_of_convolutional_autoencoders_tells_digits_apart(split):
    x, y, new, truth = split
    member = ConvAutoencoder(widths=(8,), code=4, epochs=60, learning_rate=0.01)
    bank = fitted(ResidualBank(member=member), x[y < 3], y[y < 3], classes=3)
    assert np.mean(apply(bank.class_scores, new[truth < 3]).argmax(1) == truth[truth < 3]) > 0.95


@pytest.mark.optimised
def test_the_residual_rule_on_the_encoders_codes_classifies_new_digits(encoder, split):
    x, y, new, truth = split
    bank = fitted(ResidualBank(member=Subspace(rank=4)), apply(encoder.encode, x), y, classes=10)
    assert np.mean(apply(bank.class_scores, apply(encoder.encode, new)).argmax(1) == truth) > 0.97


@pytest.mark.optimised
def test_the_encoders_decoder_is_as_good_as_least_squares(encoder, split):
    x = split[0]
    codes, pixels = apply(encoder.encode, x), x.reshape(len(x), -1)
    least = np.mean((LinearRegression().fit(codes, pixels).predict(codes) - pixels) ** 2)
    assert np.mean((apply(encoder.decode, codes) - x) ** 2) < 1.05 * least


@pytest.mark.optimised
def test_pictures_are_warped_only_while_the_labels_are_easy_to_learn(encoder, split):
    x, y = split[:2]
    baffled = fitted(SMALL_ENCODER, x, np.random.default_rng(0).permutation(y), classes=10)
    assert baffled.warped_share[...] == 0
    assert encoder.warped_share[...] > 0.3


def test_whitening_evens_out_the_spread_within_classes_whatever_lies_between_them():
    labels = np.arange(20_000) % 2
    within = normal(20_000, 2) @ np.array([[0.2, 0.1], [0.0, 0.2]])
    whitening = within_class_whitening(within + 9 * labels[:, None], labels)
    np.testing.assert_allclose(np.cov((within @ whitening).T), np.eye(2), atol=0.03)


@pytest.mark.optimised
def test_pictures_encoded_in_tiles_have_the_codes_that_they_have_alone(encoder, split):
    x = split[2][:64]
    alone = np.concatenate([apply(encoder.encode, part) for part in np.split(x, 4)])
    np.testing.assert_allclose(apply(encoder.encode, x), alone, atol=1e-4)
