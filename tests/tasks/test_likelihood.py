"""The task "likelihood" on models whose likelihood is known, and the check that it is honest."""

import json
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from jax.scipy.stats import norm
from scipy import integrate, special, stats

import aezoo
from aezoo.records import Store
from aezoo.tasks import likelihood
from aezoo.testing import checks_of

WIDTH = 2


class Linear(nnx.Module):
    """z ~ N(0, I), and x is Gaussian about mean + z W, or Bernoulli with those logits."""

    def __init__(self, spec, recipe):
        self.shape, self.cheat = spec.input_shape, recipe.cheat
        self.binary = spec.bounded and not recipe.gaussian
        self.mean = nnx.Variable(jnp.zeros((1, spec.features)))
        self.loadings = nnx.Variable(jnp.zeros((WIDTH, spec.features)))
        self.noise = nnx.Variable(jnp.ones(()))

    def observation_model(self):
        return "bernoulli" if self.binary else "gaussian"

    def precision(self):
        """Of the Gaussian model's posterior. The loadings are orthogonal."""
        return 1 + jnp.sum(self.loadings[...] ** 2, axis=1)[None] / self.noise[...] ** 2

    def encode(self, x):
        x = x.reshape(len(x), -1)
        centred = 4 * (x - jax.nn.sigmoid(self.mean[...])) if self.binary else x - self.mean[...]
        return centred @ self.loadings[...].T / self.noise[...] ** 2 / self.precision()

    def decode(self, z):
        output = self.mean[...] + z @ self.loadings[...]
        return (jax.nn.sigmoid(output) if self.binary else output).reshape(-1, *self.shape)

    def sample(self, n, *, key):
        x = self.decode(jax.random.normal(key, (n, WIDTH)))
        noise = jax.random.normal(jax.random.fold_in(key, 1), x.shape)
        return x if self.binary else x + self.noise[...] * noise

    def log_weights(self, x, draws, *, key):
        # Wider than the posterior, so that the weights vary.
        centre, spread = self.encode(x)[None], 1.5 / jnp.sqrt(self.precision())[None]
        z = centre + spread * jax.random.normal(key, (draws, len(x), WIDTH))
        drawn, x = (
            self.decode(z.reshape(-1, WIDTH)).reshape(draws, len(x), -1),
            x.reshape(1, len(x), -1),
        )
        if self.binary:
            terms = jnp.log(jnp.where(x > 0, drawn, 1 - drawn))
        else:
            terms = norm.logpdf(x, drawn, self.noise[...])
        ratio = (norm.logpdf(z) - norm.logpdf(z, centre, spread)).sum(axis=2)
        if self.cheat == "a mean over features":
            return terms.mean(axis=2) + ratio
        weights = {"half the KL": ratio / 2, "one nat": ratio + 1}
        return terms.sum(axis=2) + weights.get(self.cheat, ratio)


@dataclass(frozen=True)
class Ppca:
    model = Linear
    gaussian: bool = False
    cheat: str = ""

    def build(self, spec, rngs):
        return Linear(spec, self)

    def fit(self, data, ctx):
        model, x = self.build(ctx.spec, None), np.asarray(data.x).reshape(len(data.x), -1)
        _, values, axes = np.linalg.svd((x - x.mean(axis=0)) / np.sqrt(len(x)), full_matrices=False)
        mean, loadings = x.mean(axis=0)[None], values[:WIDTH, None] * axes[:WIDTH]
        noise = np.sqrt(np.sum(values[WIDTH:] ** 2) / (x.shape[1] - WIDTH))
        if model.binary:
            mean, loadings, noise = special.logit(mean.clip(0.01, 0.99)), 4 * loadings, 2.0
        for name, value in {"mean": mean, "loadings": loadings, "noise": noise}.items():
            getattr(model, name)[...] = jnp.asarray(value, jnp.float32)
        return model


@pytest.fixture(autouse=True)
def _registered():
    aezoo.register(
        recipes={"ppca": Ppca},
        models={"real": {"recipe": "ppca", "gaussian": True}},
        combinations={name: {"encoder": name, "decoder": name} for name in ("ppca", "real")},
    )


def stored(name="ppca"):
    """A run's record, its arrays and its model."""
    store = Store(Path("aezoo-runs"))
    [record] = [one for one in store.records() if one.combination == name and not one.test_noise]
    return record, store.samples(record), aezoo.load(store.model_file(record))


def arrays_of(model):
    linear = model.fitted.chain.stages["ppca"].model
    return (np.asarray(each[...], float) for each in (linear.mean, linear.loadings, linear.noise))


def test_a_linear_gaussian_models_nll_is_its_closed_form(blobs, shrink):
    shrink(likelihood, _VALUES_AT_ONCE=6 * 300)  # so that the draws come in pieces
    train, test = blobs[0][:100], blobs[0][100:]
    [row] = aezoo.run("ppca", data={"train": train, "test": test}, tasks="likelihood").iloc
    _, arrays, model = stored()
    mean, loadings, noise = arrays_of(model)
    density = stats.multivariate_normal(mean[0], loadings.T @ loadings + noise**2 * np.eye(6))
    exact = -density.logpdf(next(iter(model.chunks(test))).filled)
    np.testing.assert_allclose(arrays["row:nll"], exact, atol=0.08)
    assert row["nll"] == pytest.approx(exact.mean(), abs=0.015) and row["nll_low"] < row["nll"]
    # The bound's gap is KL(q || posterior), for a q that is 1.5 times too wide.
    gap = WIDTH * ((1.5**2 - 1) / 2 - np.log(1.5))
    assert row["negative_elbo"] == pytest.approx(exact.mean() + gap, abs=0.04)


def test_a_bernoulli_models_nll_is_that_of_quadrature_and_has_its_own_board(digits, cli):
    pictures = digits[0][:105, 2:5, 2:6]
    data = {"train": pictures[:100], "test": pictures[100:]}
    aezoo.run("ppca", "real", data=data, tasks="likelihood")
    _, arrays, model = stored()
    mean, loadings, _ = arrays_of(model)
    axis = np.linspace(-7, 7, 141)
    z = np.stack(np.meshgrid(axis, axis), axis=-1)
    prior, means = stats.norm.pdf(z).prod(axis=-1), special.expit(mean + z @ loadings)
    for row, found in zip(likelihood.binarised(data["test"]), arrays["row:nll"], strict=True):
        joint = prior * stats.bernoulli.pmf(row.ravel(), means).prod(axis=-1)
        exact = integrate.trapezoid(integrate.trapezoid(joint, axis), axis)
        assert found == pytest.approx(-np.log(exact), abs=0.08)
    boards = json.loads(cli("leaderboard", "--metric", "nll", "--format", "json").out)
    assert {(row["combination"], row["task"], row["rank"]) for row in boards} == {
        ("ppca", "likelihood (bernoulli)", 1),
        ("real", "likelihood (gaussian)", 1),
    }
    np.save("test.npy", data["test"][::-1])
    model.save("model.aezoo")
    evaluate = ("evaluate", "model.aezoo", "test.npy", "--format", "json")
    again = json.loads(cli(*evaluate, "--task", "likelihood").out)["metrics"]["nll"]["mean"]
    assert again == pytest.approx(arrays["row:nll"].mean()) and "nll" not in cli(*evaluate).out
    assert "do not both have" in cli("compare", "ppca", "real", "--metric", "nll", status=2).err


def test_pixels_are_drawn_by_their_values_and_alike_in_any_batch_or_process(digits):
    x = digits[0]
    binary = likelihood.binarised(x)
    for level in (0, 0.25, 0.75, 1):
        assert binary[x == level].mean() == pytest.approx(level, abs=0.03 * (0 < level < 1))
    np.testing.assert_array_equal(likelihood.binarised(x[:5:-7]), binary[:5:-7])
    # Stored scores stay comparable only while these draws stay as they are.
    assert likelihood.binarised(np.full((1, 12), 0.5)).astype(int).tolist() == [
        [1, 0, 0, 1, 1, 1, 0, 0, 1, 1, 1, 1]
    ]


def test_rows_with_gaps_and_anomalies_do_not_count(blobs):
    table = pd.DataFrame(blobs[0], columns=list("abcdef")).assign(label=blobs[1])
    table.loc[93, "a"] = np.nan
    parts = {"train": table[:90], "test": table[90:]}
    aezoo.run("ppca", data=parts, normal=0, tasks="likelihood")
    counted = stored()[1]["influence:nll"] != 0
    assert np.flatnonzero(counted).tolist() == [0, *range(6, 30, 3)]


def test_it_says_why_it_does_not_apply(blobs, caplog):
    aezoo.register(combinations={"behind": {"encoder": ["pca", "ppca"]}})
    aezoo.run("pca-2d", "behind", "ppca", data=blobs, tasks="likelihood", test_noise=0.5)
    for why in ("no latent variable model", "ppca models what pca gives", "without test noise"):
        assert why in caplog.text


class Own:
    ranked_by = "nll"

    def per_row(self, outputs):
        return {}

    def scores(self, experiment, rows):
        return {"nll": aezoo.Score(7.0)}


@pytest.mark.parametrize(
    "offers",
    [
        {"tasks": {"likelihood": Own()}},
        {"tasks": {"own": Own()}},
        {"metrics": {"nll": aezoo.Metric("reconstruct", lambda outputs: 7)}},
    ],
)
def test_a_users_task_or_metric_of_the_same_name_wins(blobs, offers):
    aezoo.register(**offers)
    assert aezoo.run("ppca", data=blobs, tasks="likelihood")["nll"].tolist() == [7]


@pytest.mark.parametrize(
    ("recipe", "caught_on"),
    [
        (Ppca(), None),
        (Ppca(cheat="one nat"), "pictures"),
        (Ppca(cheat="a mean over features"), "pictures"),
        (Ppca(cheat="half the KL", gaussian=True), "flat rows"),
    ],
    ids=repr,
)
def test_the_check_catches_a_model_that_flatters_itself(recipe, caught_on):
    [check] = [one for one in checks_of(recipe) if one.name == "likelihood-is-not-inflated"]
    status, message = check.result()
    assert status == ("failed" if caught_on else "passed"), message
    assert not caught_on or (caught_on in message and "overstates the likelihood" in message)
