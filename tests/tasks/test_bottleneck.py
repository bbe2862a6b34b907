"""Rates, sparsity and explained variance, of models whose figures can be worked out by hand."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from scipy import stats
from sklearn import metrics
from sklearn.datasets import load_digits

import aezoo
from aezoo.data import stream
from aezoo.model.evaluation import evaluate
from aezoo.pipeline.answers import prepared
from aezoo.testing import checks_of

GAINS, DEVIATIONS = np.array([[2.0, 0.5, 0.05]]), np.array([[0.2, 0.7, 1.0]])
PRIOR = stats.norm(np.array([0.5, 0, 0]), np.array([2.0, 1, 1]))


class Opaque(NamedTuple):
    """A prior that cannot be seen to be a Gaussian, so that a divergence from it takes draws."""

    inner: aezoo.Normal

    def log_density(self, z):
        return self.inner.log_density(z)


class Noisy(nnx.Module):
    """It inherits nothing of aezoo's. A code is the row times `GAINS`, with Gaussian noise."""

    def __init__(self, recipe):
        self.gains, self.opaque = nnx.Variable(jnp.asarray(GAINS)), recipe.opaque

    def encode(self, x):
        return x * self.gains[...]

    def decode(self, z):
        return z / self.gains[...]

    def posterior(self, x):
        return aezoo.Normal(self.encode(x), jnp.broadcast_to(DEVIATIONS, x.shape))

    def prior(self):
        prior = aezoo.Normal(jnp.asarray(PRIOR.mean()), jnp.asarray(PRIOR.std()))
        return Opaque(prior) if self.opaque else prior


class Rounding(nnx.Module):
    """Each feature is a slot, which rounds it to one of eight levels, from 0 up."""

    def __init__(self, recipe):
        self.step, self.leak = nnx.Variable(jnp.asarray(recipe.step)), recipe.leak

    def code_indices(self, x):
        return jnp.clip(jnp.round(x / self.step[...]), 0, 7).astype(int)

    def codebook_size(self):
        return 8

    def encode(self, x):
        return self.code_indices(x) * self.step[...] + self.leak * x

    def decode(self, z):
        return z


@dataclass(frozen=True)
class Fixed:
    model = Noisy
    opaque: bool = False

    def build(self, spec, rngs):
        return self.model(self)

    def fit(self, data, ctx):
        return self.model(self)


@dataclass(frozen=True)
class Rounded(Fixed):
    model = Rounding
    step: float = 0.3
    leak: float = 0.0

    def fit(self, data, ctx):
        if len(ctx.spec.input_shape) > 1:
            raise aezoo.Unsuitable("it reads flat rows")
        return Rounding(self)


@pytest.fixture(autouse=True)
def _registered():
    aezoo.register(
        recipes={"noisy": Fixed, "rounded": Rounded},
        combinations={name: {"encoder": name, "decoder": name} for name in ("noisy", "rounded")},
    )


@pytest.fixture(scope="module")
def rows():
    """Standardised already, so that they are their own prepared values."""
    return stats.zscore(np.random.default_rng(0).normal(size=(1000, 3)))


def means(evaluation):
    return {name: estimate.mean for name, estimate in evaluation.metrics.items()}


@pytest.mark.parametrize("opaque", [False, True])
def test_a_rate_agrees_with_the_closed_form_whether_or_not_it_takes_draws(rows, opaque):
    found = aezoo.fit(rows, "noisy", settings={"noisy.opaque": opaque}).evaluate(rows)
    q = stats.norm(rows * GAINS, DEVIATIONS)
    cross_entropy = -PRIOR.logpdf(q.mean()) + q.var() / (2 * PRIOR.var())
    nats = (cross_entropy - q.entropy()).sum(axis=1)
    rate = found.metrics["rate"]
    assert rate.mean == pytest.approx(nats.mean(), rel=0.01 if opaque else 1e-5)
    assert np.ptp(rate.interval) == pytest.approx(2 * 1.96 * stats.sem(nats), rel=0.1)
    assert means(found)["active_units"] == 2 and not found.warnings


def test_distortion_pays_for_the_codes_noise_and_the_usual_error_does_not(rows):
    found = means(aezoo.fit(rows, "noisy").evaluate(rows))
    assert found["distortion"] == pytest.approx(np.mean((DEVIATIONS / GAINS) ** 2), rel=0.15)
    assert found["reconstruction_mse"] < 1e-10


def test_a_quantised_rate_is_its_slots_entropy(rows):
    found = aezoo.fit(rows, "rounded").evaluate(rows)
    levels = np.clip(np.round(rows / 0.3), 0, 7)
    entropies = [stats.entropy(np.unique_counts(slot).counts) for slot in levels.T]
    assert means(found)["rate"] == pytest.approx(sum(entropies))
    assert means(found)["codebook_perplexity"] == pytest.approx(stats.gmean(np.exp(entropies)))
    assert means(found)["distortion"] == pytest.approx(np.mean((0.3 * levels - rows) ** 2))
    assert "active_units" in found.not_measured and not found.warnings


def test_a_codebook_that_nearly_always_takes_one_entry_is_flagged(rows, caplog):
    model = aezoo.fit(rows, "rounded", settings={"rounded.step": 4.0})
    assert "its codebook has collapsed" in caplog.text
    assert model.evaluate(rows).warnings == {"rate": "its codebook has collapsed"}


def test_the_check_finds_a_code_that_holds_more_than_its_indices():
    checks = {each.name: each for each in checks_of(Rounded(leak=0.1))}
    assert "rate would be too low" in checks["indices-decide-the-code"].result().message


def test_sparsity_and_explained_variance_are_the_same_in_any_chunks_and_in_own_units(rows):
    table = pd.DataFrame(rows * [1, 30, 0.2] + 5, columns=list("abc"))
    model = aezoo.fit(table, "rounded")
    # Sorted, so that the chunks' means differ. The last column is too low to fire at all.
    test = table[:300].sort_values("b").assign(c=lambda frame: frame["c"] - 2)
    chunks = prepared(model.fitted, stream(test, model.fitted.preparation, rows=64))
    found = means(evaluate(model.fitted, chunks, model.registry.plugins))
    expected = metrics.r2_score(test, model.reconstruct(test), multioutput="variance_weighted")
    assert found["explained_variance"] == pytest.approx(expected, rel=1e-4)
    assert found["l0"] == pytest.approx(np.count_nonzero(model.encode(test)) / 300)
    assert found["dead_share"] == pytest.approx(1 / 3)


def test_anomalies_count_towards_no_measure_of_a_code(rows):
    model = aezoo.fit((rows, ["ok"] * 1000), "noisy")
    mixed = np.r_[rows, 50 * rows[:20]], ["ok"] * 1000 + ["odd"] * 20
    alone, among = means(model.evaluate(rows)), means(model.evaluate(mixed))
    for name in ("rate", "active_units", "explained_variance"):
        assert among[name] == pytest.approx(alone[name])


@pytest.mark.optimised
def test_a_collapsed_vae_is_flagged_on_every_board_and_its_kl_curve_is_in_nats(cli):
    x, y = load_digits(return_X_y=True)
    np.savez("rows.npz", x=x[:400].reshape(-1, 8, 8) / 16, y=y[:400])
    Path("registry.toml").write_text(
        '[models.vae]\nrecipe = "vae"\nsizes = [2]\nepochs = 100\nlearning_rate = 0.03\n'
        '[suites.betas]\ncombinations = ["vae"]\nsweep = { vae.beta = [0.2, 40] }'
    )
    cli("run", "betas", "--data", "rows.npz", "--repeats", 1)
    board = cli("leaderboard").out
    assert board.count("beta=40: its posterior has collapsed") == 2 and "0.2: its" not in board
    for path in Path("aezoo-runs/runs").glob("*/record.json"):
        record = json.loads(path.read_text())
        rate = record["metrics"]["rate"]["value"]
        assert record["curves"][0]["parts"]["kl"][-1] == pytest.approx(rate, rel=0.2, abs=0.01)
