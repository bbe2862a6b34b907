import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from scipy import stats
from sklearn.decomposition import PCA

import aezoo
from aezoo.training import inference
from aezoo.training.schedule import train_arguments
from aezoo.training.weights import load_weights, save_weights


def test_cross_entropy_and_its_gradient_match_optax():
    logits, target = jnp.array([-80.0, -1.0, 0.0, 2.0, 80.0]), jnp.array([0.0, 0.3, 1.0, 1.0, 0.2])
    ours, theirs = aezoo.sigmoid_cross_entropy, optax.sigmoid_binary_cross_entropy
    np.testing.assert_allclose(ours(logits, target), theirs(logits, target), atol=1e-6)
    gradients = [
        jax.grad(lambda *a, f=f: f(*a).sum(), (0, 1))(logits, target) for f in (ours, theirs)
    ]
    np.testing.assert_allclose(*gradients, atol=1e-6)


@pytest.mark.parametrize("features", [1, 13, 64, 784])
def test_reconstruction_loss_and_its_gradients_match_optax_at_any_width_and_scale(features):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(4, features)) * np.array([[0], [1], [10], [1000]])
    arrays = jnp.asarray(logits), jnp.asarray(rng.random((4, features)))

    def outcome(loss):
        value, pull_back = jax.vjp(loss, *arrays)
        return value, *pull_back(jnp.arange(1.0, 5.0))

    ours = outcome(lambda *a: aezoo.reconstruction_loss(*a, bounded=True))
    theirs = outcome(lambda *a: optax.sigmoid_binary_cross_entropy(*a).mean(axis=1))
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_fast_noise_is_normal_and_unrelated_between_keys_and_neighbours():
    keys = [aezoo.fast_key(jax.random.key(seed)) for seed in (0, 1)]
    keys += [*jax.random.split(keys[0]), jax.random.fold_in(keys[0], 1)]
    draws = np.array([jax.random.normal(key, (100_000,)) for key in keys])
    assert min(stats.kstest(row, "norm").pvalue for row in draws) > 0.001
    correlations = np.corrcoef([*draws, np.roll(draws[0], 1), np.roll(draws[0], 784)])
    assert np.abs(correlations - np.eye(7)).max() < 0.015


def test_dropout_drops_its_share_and_keeps_the_mean():
    kept = np.asarray(aezoo.dropout(jnp.ones(100_000), 0.2, key=jax.random.key(0)))
    assert np.mean(kept == 0) == pytest.approx(0.2, abs=0.005)
    assert kept.max() == 1.25


@pytest.mark.parametrize("shape", [(3000, 12), (9, 200)])
def test_principal_axes_match_scikit_learn(shape):
    x = np.random.default_rng(0).normal(size=shape) * np.geomspace(9, 0.1, shape[1]) + 5
    mean, axes, variances = aezoo.principal_axes(x.astype(np.float32), 4)
    expected = PCA(4).fit(x)
    np.testing.assert_allclose(mean, expected.mean_, rtol=1e-5)
    np.testing.assert_allclose(np.abs(expected.components_ @ axes), np.eye(4), atol=1e-3)
    np.testing.assert_allclose(variances, expected.singular_values_**2 / len(x), rtol=1e-4)


def test_axes_that_the_rows_do_not_span_are_zero():
    _, axes, _ = aezoo.principal_axes(np.array([[0, 0, 1, 0], [2, 0, 1, 0]], np.float32), 3)
    np.testing.assert_allclose(np.abs(axes), [[1, 0, 0], [0, 0, 0], [0, 0, 0], [0, 0, 0]])


@pytest.mark.parametrize("count", [1, 3, 1024, 2500])
def test_apply_gives_every_row_in_order(count):
    model = nnx.Linear(2, 3, rngs=nnx.Rngs(0))
    x = np.random.default_rng(0).normal(size=(count, 2)).astype(np.float32)
    expected = x @ np.asarray(model.kernel[...])
    np.testing.assert_allclose(aezoo.apply(model.__call__, x), expected, atol=1e-5)


def test_a_checkpoint_keeps_empty_scalar_and_integer_arrays(tmp_path):
    weights = {
        "a.0": np.zeros((4, 0), np.float32),
        "b": np.array(3.5),
        "c": np.arange(3, dtype="u1"),
    }
    save_weights(tmp_path / "w", weights)
    loaded = load_weights(tmp_path / "w")
    assert loaded.keys() == weights.keys()
    for name, array in weights.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)


class Solver(nnx.Module):
    def doubled(self, x):
        return 2 * x

    def inverted(self, x):
        return jnp.linalg.inv(x)


@pytest.mark.parametrize(("method", "overlaps"), [("doubled", True), ("inverted", False)])
def test_batches_overlap_unless_they_call_lapack(method, overlaps, monkeypatch):
    x = np.random.default_rng(0).normal(size=(2500, 2, 2)) + 9 * np.eye(2)
    decide, decisions = inference._Compiled._may_overlap, []
    monkeypatch.setattr(
        inference._Compiled,
        "_may_overlap",
        lambda *arguments: decisions.append(decide(*arguments)) or decisions[-1],
    )
    expected = 2 * x if overlaps else np.linalg.inv(x)
    np.testing.assert_allclose(aezoo.apply(getattr(Solver(), method), x), expected, atol=1e-5)
    assert decisions == [overlaps] * 2


def test_gaussian_noise_is_normal_and_independent_between_neighbours_and_keys():
    first, second = (
        np.asarray(aezoo.training.gaussian_noise((200_000,), key=jax.random.key(seed)))
        for seed in (0, 1)
    )
    assert stats.kstest(first, "norm").pvalue > 0.01
    assert np.mean(abs(first) > 3) == pytest.approx(0.0027, rel=0.15)
    related = np.corrcoef([first[1:], first[:-1], second[1:]])
    np.testing.assert_allclose(related, np.eye(3), atol=0.01)


def test_row_rmsprop_divides_each_row_by_the_running_size_of_its_gradient():
    settings = aezoo.Training(optimizer="row-rmsprop", learning_rate=0.5, schedule="trapezoid")
    arguments = train_arguments(settings, aezoo.Batch(np.zeros(1), None, None))
    optimizer = arguments["optimizer"].make(*arguments["optimizer"].rates)
    first, second = np.array([[[3.0, 4], [0, 0]], [[0, 10], [0, -2]]], np.float32)
    change, state = optimizer.update(first, optimizer.init(first))
    np.testing.assert_allclose(change, [[-0.3, -0.4], [0, 0]], rtol=1e-4)
    sizes = np.sqrt([[(0.99 * 25 + 100) / 1.99], [4 / 1.99]])
    np.testing.assert_allclose(optimizer.update(second, state)[0], -0.5 * second / sizes, rtol=1e-4)
    factors = [arguments["schedule"](progress) for progress in (0, 0.7, 0.85, 1)]
    np.testing.assert_allclose(factors, [1, 1, 0.5, 0], atol=1e-6)
