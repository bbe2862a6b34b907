from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from aezoo.metrics import Score
from aezoo.ranking import Leaderboard, compare
from aezoo.ranking.folds import Fold, cross_validated
from aezoo.ranking.statistics import difference


def width(row):
    return row["metrics"]["accuracy"]["high"] - row["metrics"]["accuracy"]["low"]


def test_a_row_pools_its_folds_and_repeats_over_all_the_rows(runs):
    for seed, wrong in enumerate([20, 40]):
        runs.cross_validated("a", range(wrong), n=202, seed=seed)
    runs.classifier("a", [])
    board = Leaderboard.of(runs.store)
    _, row = board.objects()
    assert (row["folds"], row["repeats"], row["test_size"], row["train_size"]) == (4, 2, 202, 152)
    assert row["metrics"]["accuracy"]["mean"] == pytest.approx(1 - 30 / 202)
    assert [one.title for one in board.boards] == ["toy: classify", "toy, 4 folds: classify"]


def test_folds_give_a_wider_interval_than_as_many_independent_rows(runs):
    runs.cross_validated("a", range(40))
    low, high = stats.binomtest(160, 200).proportion_ci(method="wilson")
    assert 1.1 < width(Leaderboard.of(runs.store).objects()[0]) / (high - low) < 1.5


@pytest.mark.parametrize(("instability", "least", "most"), [(0, 0.95, 1.05), (1, 0.6, 0.9)])
def test_many_repeats_neither_widen_a_stable_interval_nor_make_an_unstable_one_vanish(
    instability, least, most
):
    rng = np.random.default_rng(0)
    hardness, repeats = rng.normal(size=1000), []
    for _ in range(20):
        values = (1 - instability) * hardness + instability * rng.normal(size=1000)
        folds = rng.permutation(1000).reshape(5, 200)
        repeats.append([Fold(Score.mean(values[rows]), 200, rows) for rows in folds])
    low, high = cross_validated(repeats).interval
    assert least < (high - low) / (2 * 1.96 / np.sqrt(1000)) < most


def test_rows_are_paired_across_different_partitions():
    hardness, blur = np.random.default_rng(0).normal(size=(2, 200))
    by_fold = (
        np.argsort(hardness).reshape(50, 4).T,
        np.argsort(hardness + blur / 9).reshape(40, 5).T,
    )
    a, b = (
        cross_validated([[Fold(Score.mean(values[rows]), len(rows), rows) for rows in folds]])
        for values, folds in zip((hardness, hardness + blur / 100 + 0.02), by_fold, strict=True)
    )
    assert a.interval[1] > b.mean
    assert difference(a, b).p_value < 0.001


@pytest.mark.parametrize(("shift", "split"), [(0, True), (1, False)])
def test_a_fold_that_is_hard_for_both_methods_hides_no_difference(shift, split):
    def scores(level, hard):
        noise = np.random.default_rng(level).normal(size=(4, 50))
        values, rows = noise + level + 5 * (np.arange(4) == hard)[:, None], np.arange(200)
        folds = zip(values, rows.reshape(4, 50), strict=True)
        return cross_validated([[Fold(Score.mean(own), 50, where) for own, where in folds]])

    assert (difference(scores(0, 0), scores(1, shift)).p_value < 0.05) == split


def test_a_lead_on_one_subjects_rows_splits_no_rank(runs):
    for name, wrong in [("a", 0), ("b", 20)]:
        runs.cross_validated(name, range(wrong), groups=np.arange(200) // 20)
    board = Leaderboard.of(runs.store)
    assert [row["rank"] for row in board.objects()] == [1, 1]
    assert "200 test rows in 10 groups" in " ".join(board.render().split())


def test_a_repeat_that_lacks_a_fold_is_named_and_not_ranked(runs, caplog):
    runs.cross_validated("a", range(40))
    runs.cross_validated("a", [], seed=1, only=[0, 1, 3])
    runs.cross_validated("b", [], only=[2])
    board = Leaderboard.of(runs.store)
    (row,) = board.objects()
    assert (row["repeats"], row["metrics"]["accuracy"]["mean"]) == (1, pytest.approx(0.8))
    line = "a on toy, 4 folds: incomplete (seed 1): only 3 of its 4 folds finished"
    assert line in caplog.text and line in " ".join(board.render().split())


def test_failed_folds_fail_their_repeat_once(runs):
    runs.cross_validated("lucky", [])
    runs.cross_validated("lucky", [], seed=1, only=[0, 1])
    for fold in (2, 3):
        runs.add("lucky", status="failed", reason=f"diverged {fold}", seed=1, folds=4, fold=fold)
    runs.cross_validated("steady", range(40))
    found = [
        (row["combination"], row["repeats"], row["failed_repeats"])
        for row in Leaderboard.of(runs.store).objects()
    ]
    assert found == [("steady", 1, 0), ("lucky", 1, 1)]


def test_compare_counts_rows_in_the_whole_data_and_names_classes_across_folds(runs):
    runs.cross_validated("a", [1], seed=0)
    for seed in (1, 2):
        runs.cross_validated("b", range(0, 120, 4), seed=seed)
    (result,) = compare(runs.store, "a", "b").objects()
    assert (result["better"], result["test_size"], result["repeats"]) == ("a", 200, [1, 2])
    by_class = {row["class"]: (row["rows"], row["a"], row["b"]) for row in result["by_class"]}
    assert by_class["a"] == pytest.approx((50, 1, 0.4))
    assert by_class["b"] == pytest.approx((50, 0.98, 1))
    assert result["disagreements"][:3] == [
        {"row": 1, "label": "a", "a": "a", "b": "b"},
        {"row": 2, "label": "b", "a": "c", "b": "b"},
        {"row": 5, "label": "a", "a": "a", "b": "b"},
    ]


def test_a_metric_without_rows_gets_nadeau_and_bengios_interval():
    values = [0.7, 0.8, 0.75, 0.9, 0.6]
    found = cross_validated([[Fold(Score(value), 20, np.arange(20)) for value in values]])
    error = np.sqrt(1 / 5 + 20 / 80) * np.std(values, ddof=1)
    assert found.interval == pytest.approx(stats.t.interval(0.95, 4, 0.75, error))


def test_a_metric_of_the_leading_rows_is_as_uncertain_as_those_rows_make_it():
    values = np.random.default_rng(0).normal(size=2000)

    def leading(seed):
        folds = np.random.default_rng(seed).permutation(2000).reshape(4, 500)
        return cross_validated([[Fold(Score.mean(values[f[:50]]), 500, f) for f in folds]])

    low, high = leading(0).interval
    assert 1 < (high - low) / (2 * 1.96 / np.sqrt(200)) < 1.5
    low, high = difference(leading(0), leading(1)).interval
    assert 1 < (high - low) / (2 * 1.96 * np.sqrt(2 * 0.9 / 200)) < 1.5


@pytest.mark.parametrize("name", ["nearest mean, noise labels", "1-NN"])
def test_refitted_learners_are_covered_and_equal_ones_rarely_split(monkeypatch, name):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "tools" / "figures")
    tool = import_module("fold_simulation")
    (scenario,) = (one for one in tool.SCENARIOS if one.name == name)
    for covered, split, _ in tool.simulate(scenario, 5, 250, np.random.default_rng(0), (1, 2)):
        assert 0.92 <= covered <= 0.98
        assert split <= 0.08
