"""What a search improves, and what it may change by default."""

from pathlib import Path

import numpy as np
import optuna
import pytest

import aezoo
from aezoo.records import Store
from aezoo.registry import Registry
from aezoo.registry.search import search_for
from aezoo.tuning.proposals import Proposer

SMALL = {"vae.sizes": [16, 3], "vae.epochs": 150, "vae.learning_rate": 0.01}
BETA = {"tune": 2, "search": {"vae.beta": [0.0, 1.0]}}

OPTIMISER = {"learning_rate", "weight_decay"}
AGAINST_OVERFITTING = {"dropout", "label_smoothing", "noise", "warp", "c", "ridge", "whitening"}
STRUCTURE = {"rank", "cell_rows", "members", "neighbours", "components", "prior_steps"}


@pytest.fixture
def rows():
    """Six columns that lie near a plane."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(200, 2)) @ rng.normal(size=(2, 6)) + 0.3 * rng.normal(size=(200, 6))


def only_record():
    [record] = Store(Path("aezoo-runs")).records()
    return record


def test_run_tunes_a_vae_on_its_evidence_lower_bound(rows):
    aezoo.run("vae", data=rows, settings=SMALL, tasks=["likelihood"], **BETA)

    record = only_record()
    assert (record.tuning.metric, record.tuning.chosen) == ("negative_elbo", {"vae.beta": 1.0})
    on_test_rows = record.metrics["negative_elbo"].value
    assert record.tuning.validation_score == pytest.approx(on_test_rows, abs=1)


def test_fit_tunes_a_vae_on_its_bound_even_if_every_row_has_a_gap(rows, caplog):
    rows[np.arange(200), np.arange(200) % 6] = np.nan
    caplog.set_level("INFO")
    aezoo.fit(rows, "vae", settings=SMALL, **BETA)
    assert "chose vae.beta=1.0" in caplog.text


def test_a_vae_before_a_classifier_is_tuned_on_accuracy(rows):
    Path("registry.toml").write_text('[combinations.c]\nencoder = "vae"\nclassifier = "logistic"')
    settings = SMALL | {"vae.epochs": 1}
    aezoo.run("c", data=(rows, rows[:, 0] > 0), settings=settings, tune=1)
    assert only_record().tuning.metric == "accuracy"


def test_a_probability_is_not_compared_with_a_density():
    pictures = np.random.default_rng(0).integers(256, size=(30, 4, 4), dtype=np.uint8)
    search = {"vae.observation": ["auto", "gaussian"]}
    with pytest.raises(aezoo.AezooError, match="bernoulli negative_elbo, gaussian negative_elbo"):
        aezoo.fit(pictures, "vae", settings=SMALL | {"vae.epochs": 1}, tune=2, search=search)


def test_no_default_space_has_a_setting_that_trades_against_the_objective():
    """A setting joins the lists above only if validation rows can favour either of its ends."""
    registry = Registry.load()
    models = {*registry.entries["models"], *registry.plugins.offered("recipes")}
    searched = {
        key
        for name in models - {"sklearn", "saved", "dinov2", "dinov2-patches"}
        for key in aezoo.RecipeOptions.of(registry.model(name)).search_space or ()
    }
    assert "learning_rate" in searched
    assert searched <= OPTIMISER | AGAINST_OVERFITTING | STRUCTURE


def test_trials_that_are_asked_for_together_take_account_of_each_other(monkeypatch):
    """Optuna 4 does that only on request."""
    asked, sampler = {}, optuna.samplers.TPESampler
    monkeypatch.setattr(
        optuna.samplers, "TPESampler", lambda **given: asked.update(given) or sampler(**given)
    )
    registry = Registry.load()
    Proposer(search_for(registry, registry.combination("mlp"), 10, {}), seed=0)
    assert asked["constant_liar"] is True
