import jax
import numpy as np
import pytest
from flax import nnx
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

import aezoo
from aezoo.registry import Registry
from aezoo_plugins.denoiser import corrupt


def scores(model, x):
    return model.predict(x).filter(like="score:").to_numpy()


@pytest.mark.parametrize("residual", ["plain", "relative"])
def test_the_subspace_residual_matches_scikit_learns_pca(digits, residual):
    x, y = digits
    settings = {"subspace.rank": 5, "subspace-bank.residual": residual}
    model = aezoo.fit((x[:900], y[:900]), "residual-svd", settings=settings)
    flat = x.reshape(len(x), -1).astype(float)
    fits = [PCA(5).fit(flat[:900][y[:900] == label]) for label in range(10)]
    gaps = [flat[900:] - fit.inverse_transform(fit.transform(flat[900:])) for fit in fits]
    expected = np.linalg.norm(gaps, axis=2).T
    if residual == "relative":
        expected /= np.linalg.norm(flat[900:], axis=1, keepdims=True)
    np.testing.assert_allclose(-scores(model, x[900:]), expected, rtol=1e-3)


def test_nearest_neighbour_scores_are_distances_across_blocks():
    rng = np.random.default_rng(0)
    x, y = scale(rng.uniform(size=(5001, 3))), rng.integers(0, 3, 5001)
    asked = rng.uniform(-1, 1, size=(20, 3))
    expected = np.stack([cdist(asked, x[y == label]).min(axis=1) for label in range(3)], axis=1)
    found = -scores(aezoo.fit((x, y), "nearest-neighbour"), asked)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_logistic_regression_reaches_scikit_learns_optimum(blobs):
    x, y = scale(blobs[0]), blobs[1]
    expected = LogisticRegression(tol=1e-8).fit(x, y).predict_proba(x)
    np.testing.assert_allclose(aezoo.fit((x, y), "logistic").predict_proba(x), expected, atol=5e-3)


def test_pca_codes_match_scikit_learn(digits):
    expected = PCA(2).fit_transform(digits[0].reshape(-1, 64))
    found = aezoo.fit(digits[0], "pca-2d").embed(digits[0])
    np.testing.assert_allclose(np.abs(found), np.abs(expected), atol=1e-3)


def test_each_noise_corrupts_as_its_level_says():
    grey, key = np.full((200, 500), 0.5, np.float32), jax.random.key(0)
    assert corrupt(grey, "gaussian", 2.0, False, key=key).std() == pytest.approx(2, rel=0.01)
    clipped = corrupt(grey, "gaussian", 2.0, True, key=key)
    assert (clipped.min(), clipped.max()) == (0, 1)
    for noise, shares in [("masking", [0.3, 0.7, 0]), ("salt-and-pepper", [0.15, 0.7, 0.15])]:
        noisy = corrupt(grey, noise, 0.3, True, key=key)
        assert [np.mean(noisy == value) for value in (0, 0.5, 1)] == pytest.approx(shares, abs=0.01)


@pytest.mark.optimised
def test_the_unsupervised_stack_needs_no_labels_and_reconstructs(digits, tmp_path):
    (tmp_path / "registry.toml").write_text(
        "[models.sae2]\nclassifier_weight = 0\nreconstruction_weight = 1\n"
        '[combinations.bare]\nencoder = "sae2"\ndecoder = "sae2"'
    )
    x = digits[0]
    drawn = aezoo.fit(x[:1400], "bare").reconstruct(x[1400:])
    assert np.mean((drawn - x[1400:]) ** 2) < np.var(x, axis=0).mean() / 4


@pytest.mark.optimised
def test_with_no_arguments_all_four_families_do_their_jobs_on_the_digits():
    board = aezoo.run().set_index(["combination", "test_noise"])
    assert board["accuracy"].xs(0, level=1).min() > 0.9
    assert board["accuracy"]["denoise-mlp", 0.5] > board["accuracy"]["mlp", 0.5] + 0.1
    assert board["knn_accuracy"]["embed-tuned", 0] > 0.9


def test_a_base_whose_loss_does_not_train_its_decoder_is_given_another():
    [(combination, _)] = Registry.load().variants(
        ["denoise-mlp"], {"denoiser.base": "conv-encoder"}
    )
    spec = aezoo.Spec((8, 8, 1), (8, 8, 1), 2, True)
    model = nnx.eval_shape(lambda: combination.recipes["denoiser"].build(spec, nnx.Rngs(0)))
    assert type(model.decoder).__name__ == "MirrorDecoder"
