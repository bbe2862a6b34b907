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

OPTIMISER = {"bandwidth", "revival", "learning_rate", "weight_decay"}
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


WIDTHS = {"tune": 3, "search": {"pca.components": [1, 3, 5]}}


@pytest.mark.parametrize(
    ("metric", "chosen"), [("reconstruction_mse", 5), ("explained_variance", 5), ("l0", 1)]
)
def test_a_named_metric_is_optimised_in_its_own_direction(metric, chosen, rows, cli):
    aezoo.run("pca", data=rows, tune_metric=metric, **WIDTHS)

    tuning = only_record().tuning
    assert (tuning.metric, tuning.chosen) == (metric, {"pca.components": chosen})
    assert f"tune_metric={metric}" in cli("leaderboard").out


class Width:
    """A costly task, by which three numbers is the best width for a code."""

    ranked_by, on_request = "miss", True

    def per_row(self, outputs):
        return {"width": np.full(outputs.count, outputs.codes.shape[1])}

    def scores(self, experiment, rows):
        return {"miss": aezoo.Score.mean(abs(rows["width"] - 3.0), higher_is_better=False)}


def test_a_plugins_metric_is_measured_on_training_rows_alone_and_has_scores_of_its_own(rows):
    seen = []

    def narrowness(outputs):
        seen.append(outputs.count)
        return -outputs.codes.shape[1]

    aezoo.register(tasks={"width": Width()}, metrics={"narrow": aezoo.Metric("embed", narrowness)})
    for metric in "miss", "narrow":
        aezoo.run(
            "pca", data={"train": rows[:180], "test": rows[180:]}, tune_metric=metric, **WIDTHS
        )

    chosen = {r.tuning.metric: r.tuning.chosen for r in Store(Path("aezoo-runs")).records()}
    assert chosen == {"miss": {"pca.components": 3}, "narrow": {"pca.components": 1}}
    assert [count for count in seen if count != 60] == [20, 20]  # each winner's test, and no more


def test_fit_tunes_a_model_without_labels_on_a_metric_that_needs_them(cli):
    x = np.random.default_rng(0).normal(size=(150, 1)) + np.zeros(4)
    y = np.arange(150) % 2
    np.savez("rows.npz", x=np.column_stack([x, y]), y=y)
    search = "--tune", 2, "--search", "pca.components=[1,2]", "--tune-metric", "knn_accuracy"

    said = cli("fit", "rows.npz", "-o", "m.aezoo", "--combination", "pca", *search).err

    assert "chose pca.components=2, by knn_accuracy" in said


def test_a_suite_names_its_metric_and_scaling_which_its_trials_follow(rows):
    Path("registry.toml").write_text(
        '[suites.s]\ncombinations = "pca"\nscaling = "none"\ntune = 1\n'
        'tune_metric = "reconstruction_mse"\nsearch.pca.components = [1]'
    )
    aezoo.run("s", data=rows * 100)

    record = only_record()
    assert record.variant == "scaling=none tune=1 tune_metric=reconstruction_mse pca.components=[1]"
    on_test_rows = record.metrics["reconstruction_mse"].value
    assert record.tuning.validation_score == pytest.approx(on_test_rows, rel=0.5)
    assert on_test_rows > 1000


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("reconstruction_ms", 'Did you mean "reconstruction_mse"'),
        ("accuracy", "cannot be tuned on accuracy: it has no classifier"),
    ],
)
def test_a_metric_that_the_model_lacks_is_refused_with_the_reason(metric, message, rows):
    with pytest.raises(aezoo.AezooError, match=message):
        aezoo.fit(rows, "pca", tune_metric=metric, **WIDTHS)
    with pytest.raises(aezoo.AezooError, match="Add --tune N"):
        aezoo.fit(rows, "pca", tune_metric=metric)
