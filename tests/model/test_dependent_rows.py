"""Scores and thresholds hold on later rows, however the training rows depend on each other."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import aezoo
from aezoo.tuning import search as tuning

pytestmark = pytest.mark.optimised


def log_of(rows, correlation, seed):
    noise = np.random.default_rng(seed).normal(size=(rows + 1000, 8))
    values = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=0)[1000:]
    return pd.DataFrame(values).add_prefix("s")


def with_runs(log, seed):
    runs = np.random.default_rng(seed).permutation(len(log) // 50) % 2
    return log.assign(label=np.repeat(runs, 50))


@pytest.fixture
def said(caplog):
    def call(function, *arguments, **options):
        caplog.clear()
        with caplog.at_level("INFO", logger="aezoo"):
            return function(*arguments, **options), caplog.text

    return call


def accuracy_in(text):
    return float(re.search(r"held-out accuracy (\d\.\d+)", text)[1])


@pytest.mark.parametrize("correlation", [0.9, 0.99])
def test_later_rows_of_a_log_are_rejected_at_about_the_rate(said, correlation):
    rates = []
    for seed in range(4):
        log = log_of(6000, correlation, seed)
        model, text = said(aezoo.fit, log[:3000], "anomaly")
        assert "held out in blocks of time" in text
        rates.append(model.predict(log[3000:], false_reject_rate=0.05)["rejected"].mean())
    assert 0.02 <= np.mean(rates) <= 0.10


@pytest.mark.parametrize("combination", ["residual-mixture", "nearest-neighbour"])
def test_labels_in_runs_that_owe_nothing_to_the_columns_score_near_chance(said, combination):
    log = with_runs(log_of(2000, 0.99, 0), 0)
    assert accuracy_in(said(aezoo.fit, log, combination, score=True)[1]) <= 0.65
    assert accuracy_in(said(aezoo.fit, log, combination, score=True, order="none")[1]) > 0.9


@pytest.mark.parametrize("options", [{}, {"folds": 3}, {"folds": 12}, {"train_size": 500}])
def test_run_tests_on_blocks_of_a_log(options):
    log = with_runs(log_of(3000, 0.99, 1), 1)
    assert aezoo.run("nearest-neighbour", data=log, **options)["accuracy"][0] <= 0.65


def test_each_command_takes_the_order(cli):
    with_runs(log_of(1000, 0.99, 0), 0).to_csv("log.csv", index=False)
    for command in (
        ("fit", "log.csv", "-o", "m.aezoo", "--combination", "logistic"),
        ("run", "logistic", "--data", "log.csv"),
        ("outliers", "log.csv"),
    ):
        assert "blocks of time" in cli(*command).err
        assert "blocks of time" not in cli(*command, "--order", "none").err


def test_a_lasting_fault_in_a_log_cannot_vouch_for_itself():
    log = log_of(2000, 0.95, 0)
    log.iloc[1020:1080, :2] += 5
    assert aezoo.outliers(log, "anomaly")["rejected"][1020:1080].mean() > 0.9


def test_a_class_added_from_a_log_rejects_its_later_rows_at_about_the_rate():
    known = pd.concat([(log_of(200, 0, n) + 20 * n).assign(label=f"c{n}") for n in (1, 2)])
    model, rates = aezoo.fit(known.reset_index(drop=True)), []
    for seed in range(3):
        log = log_of(6000, 0.99, seed)
        grown = model.add_class(log[:3000], name="new")
        rates.append(grown.predict(log[3000:], false_reject_rate=0.05)["rejected"].mean())
    assert 0.02 <= np.mean(rates) <= 0.10


@pytest.mark.parametrize("copies", [51, 95])
def test_a_small_group_of_far_copies_is_rejected_whole(copies):
    rows = np.random.default_rng(0).normal(size=(1000, 4))
    far = np.random.default_rng(1).permutation(1000)[:copies]
    rows[far] = -999
    found = aezoo.outliers(rows)["rejected"]
    assert found[far].all() and found.sum() == copies


def test_a_tie_of_more_than_twice_the_share_is_left_and_named(said):
    rows = np.random.default_rng(0).normal(size=(1000, 4))
    rows[::20] = -999
    found, text = said(aezoo.outliers, rows, false_reject_rate=0.02)
    assert not found["rejected"].any()
    assert "The next 50 samples have equal scores" in text


def test_outliers_rejects_a_row_with_no_value():
    rows = np.random.default_rng(0).normal(size=(200, 4))
    rows[7] = np.nan
    assert aezoo.outliers(rows)["rejected"][7]


@pytest.mark.parametrize(
    "combination", [(), ("--combination", "residual-mixture"), ("--combination", "pca")]
)
def test_one_label_on_a_minority_of_rows_is_not_taken_for_the_normal_class(cli, cases, combination):
    data = cases / "only_faults_labelled/log.csv"
    refusal = cli("fit", data, "-o", "m.aezoo", *combination, status=2).err
    assert "25 of the 300" in refusal and "--normal" in refusal and "label the others" in refusal


def test_one_label_is_normal_where_it_is_named_or_on_most_rows():
    rows = log_of(100, 0, 0)
    few, most = (rows.assign(label=np.where(rows.index < n, "good", None)) for n in (20, 80))
    assert aezoo.fit(few, normal="good").classes == aezoo.fit(most).classes == ("good",)


def test_a_model_that_ranks_a_rare_class_well_is_not_called_no_better(said):
    rng = np.random.default_rng(0)
    y = rng.random(2000) < 0.04
    _, text = said(aezoo.fit, (rng.normal(size=(2000, 2)) + 0.9 * y[:, None], y), score=True)
    assert float(re.search(r"ROC AUC (\d\.\d+)", text)[1]) > 0.75
    assert "commonest class" not in text and "tells the classes apart" in text
    _, text = said(aezoo.fit, (np.random.default_rng(1).normal(size=(2000, 2)), y), score=True)
    assert "than always naming the commonest class" in text


@pytest.mark.parametrize("parts", [False, True])
def test_no_row_that_chose_the_settings_calibrates(monkeypatch, parts):
    searched, search = [], tuning.tuned_combination
    monkeypatch.setattr(
        tuning,
        "tuned_combination",
        lambda chosen, rows, *rest: searched.extend(rows.rows - 1) or search(chosen, rows, *rest),
    )
    rng = np.random.default_rng(0)
    data = rng.normal(size=(300, 6)), rng.permutation(300) % 2
    fitted = aezoo.fit(
        {"train": data, "test": data} if parts else data,
        "residual-svd",
        tune=3,
        search={"subspace.rank": [1, 2, 3]},
    ).fitted
    others = sorted(set(range(300)) - set(searched))
    assert sorted(fitted.held_out.rows) == others
    assert len(fitted.calibration.novelty) == len(others) == 60


@pytest.mark.parametrize("idle", [12, 28, 100])
def test_an_idle_row_of_any_share_does_not_set_the_threshold(idle):
    rng = np.random.default_rng(0)
    rows = rng.normal(10, 1, size=(400, 4))
    rows[rng.permutation(400)[:idle]] = 0
    model, faults = aezoo.fit(rows, "anomaly"), 10 + 5 * np.vstack([np.eye(4), -np.eye(4)])
    assert model.predict(faults, false_reject_rate=0.05)["rejected"].all()


def test_outliers_gives_equal_rows_one_verdict():
    rows = np.random.default_rng(0).normal(size=(800, 4))
    rows[::8] = -9999
    assert aezoo.outliers(rows)["anomaly_score"][::8].nunique() == 1


def test_a_patients_row_is_not_stored_because_one_cell_differs_at_each_visit():
    rng = np.random.default_rng(0)
    visits = pd.DataFrame(rng.normal(size=(50, 20)).repeat(14, axis=0)).add_prefix("m")
    visits = visits.assign(weight=rng.normal(size=700), patient_id=np.arange(700) // 14)
    drawn, fixed = aezoo.fit(visits, "anomaly").reconstruct(visits), list(visits)[:20]
    assert (drawn[fixed] - visits[fixed]).abs().max(axis=1).min() > 0.1
