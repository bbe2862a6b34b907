"""`run --normal`: which rows are trained on and tested, and the boards that result."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import aezoo
from aezoo.datasets import Located
from aezoo.records import Store
from aezoo.registry import Registry
from aezoo.runner.benchmark import Benchmark, Draw
from aezoo.table_options import TableOptions

NEAREST = "nearest-neighbour"


@pytest.fixture
def table():
    """60 rows that are "ok", and 20 others among them."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(80, 3)).round(3), columns=list("abc"))
    frame["colour"] = rng.choice(["red", "blue"], 80)
    frame["label"] = np.tile(["ok", "ok", "ok", "dent", "ok", "ok", "ok", "tear"], 10)
    frame.loc[frame.label != "ok", "a"] += 4
    return frame


def benchmark(data, folds=None, normal="ok", **options):
    located = Located(data, TableOptions.of(**options))
    return Benchmark.read(located, (), folds, normal, need_labels=False)


def test_one_file_tests_every_anomaly_and_a_quarter_of_the_normal_rows(table):
    data = benchmark(table)
    assert sorted(data.test.labels) == ["dent"] * 10 + ["ok"] * 15 + ["tear"] * 10
    assert sorted([*data.train.rows, *data.test.rows]) == list(range(1, 81))
    assert data.sizes(Draw()) == (45, 35)


@pytest.mark.parametrize("parts", [False, True])
@pytest.mark.parametrize(("folds", "limit"), [(None, None), (None, 20), (3, None), (3, 20)])
def test_garbage_in_the_anomalies_changes_nothing_that_a_fit_is_given(table, parts, folds, limit):
    spoiled, odd = table.copy(), table.label != "ok"
    spoiled.loc[odd, "a"] = np.random.default_rng(1).normal(0, 1e6, 20)
    spoiled.loc[odd, ["b", "colour", "label"]] = np.nan, "green", "junk"
    given = []
    for frame in (table, spoiled):
        data = {"train": frame[:56], "test": frame[56:]} if parts else frame
        given.append(benchmark(data, folds).split(Draw(0, limit, fold=folds and 1)).train)

    assert given[0].preparation == given[1].preparation
    np.testing.assert_array_equal(given[0].data.x, given[1].data.x)
    assert given[1].classes == ("ok",) and given[1].gaps is None and given[1].unlabelled is None
    assert limit in (None, len(given[1].data.x))


@pytest.mark.parametrize("normal", ["ok", None])
def test_folds_test_every_row_once_and_train_on_the_other_normal_rows(table, normal):
    ordered = table.sort_values("label", key=lambda labels: labels != "ok", ignore_index=True)
    data = benchmark({"train": ordered[:40], "test": ordered[40:]}, 4, normal)
    splits = [data.split(Draw(fold=fold)) for fold in range(4)]

    assert sorted(np.concatenate([split.test_rows for split in splits])) == list(range(80))
    assert {(len(s.train.data.x), np.count_nonzero(s.test.y)) for s in splits} == {(45, 5)}
    assert data.sizes(Draw(fold=0)) == (45, 20)


@pytest.mark.parametrize(("folds", "rows"), [(None, 30), (2, 45)])
def test_unlabelled_training_rows_are_normal_once_the_class_is_named(table, folds, rows):
    parts = {"train": table[table.label == "ok"][:30].drop(columns="label"), "test": table[40:]}
    data, draw = benchmark(parts, folds), Draw(fold=folds and 0)
    assert data.split(draw).train.classes == ("ok",)
    assert len(data.split(draw).train.data.x) == data.sizes(draw)[0] == rows
    assert len(data.training_rows(draw._replace(train_limit=10))) == 10


def test_a_subjects_normal_rows_stay_on_one_side(table):
    table["who"] = np.arange(80) // 4
    data = benchmark(table, group_column="who")
    tested = data.test.rows[data.test.labels == "ok"]
    assert not set(table.who[data.train.rows - 1]) & set(table.who[tested - 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"normal": "okay"}, 'no class "okay". Did you mean "ok"'),
        ({"normal": ""}, "needs the name of a class"),
        ({"normal": "ok", "unknown": ["dent"]}, "leave out --unknown"),
        ({"normal": "ok", "labels": 10}, "leave out --labels"),
        ({"normal": "ok", "folds": 21}, "Use fewer folds"),
        ({"normal": "ok", "train_size": 46}, "has 45 rows"),
    ],
)
def test_a_senseless_request_is_refused_before_any_training(table, options, message):
    with pytest.raises(aezoo.AezooError, match=message):
        aezoo.run(NEAREST, data=table, **options)
    assert not Path("aezoo-runs").exists()


@pytest.mark.parametrize(
    ("cut", "normal", "message"),
    [
        (lambda t: t, None, "3 classes. Name the normal one with --normal"),
        (lambda t: t.drop(columns="label"), None, "labelled test rows.*aezoo outliers"),
        (lambda t: t.drop(columns="label"), "ok", "has no labels.*aezoo outliers"),
        (lambda t: {"train": t.drop(columns="label"), "test": t}, None, "needs --normal"),
        (lambda t: t[t.label == "ok"], None, "hold no anomalies"),
        (lambda t: t[t.label == "ok"], "ok", "no other rows to test on"),
    ],
)
def test_a_detector_that_cannot_be_measured_says_what_is_missing(table, cut, normal, message):
    with pytest.raises(aezoo.AezooError, match=message):
        aezoo.run("anomaly", data=cut(table), normal=normal)


def test_classifiers_that_need_two_classes_are_skipped_and_have_not_failed(table, cli):
    table.to_csv("rows.csv", index=False)
    out = cli("run", NEAREST, "svm", "mlp", "logistic", "--data", "rows.csv", "--normal", "ok").out
    assert "rows, normal ok: anomaly" in out and out.count("skipped") == 3


def test_a_fault_in_a_classifier_of_one_class_is_a_failure(table, cli, monkeypatch):
    table.to_csv("rows.csv", index=False)
    monkeypatch.setattr(type(Registry.load().model(NEAREST)), "fit", lambda *_: 1 / 0)
    said = cli("run", NEAREST, "--data", "rows.csv", "--normal", "ok", status=1).err
    assert "failed: ZeroDivisionError" in said


def test_each_normal_class_has_its_own_board_and_its_column_of_the_summary(blobs, cli):
    np.savez("rows.npz", x=blobs[0], y=blobs[1])
    Path("registry.toml").write_text(
        '[datasets.rows]\nsource = "rows.npz"\nnormal = 0\n'
        f'[suites.second]\ncombinations = ["anomaly", "{NEAREST}"]\ndatasets = "rows"\nnormal = 1'
    )
    cli("run", "anomaly", NEAREST, "--data", "rows")
    cli("run", "second")
    cli("run", "second", "--normal", 2, "--repeats", 2, "--folds", 2, "--test-noise", 0.1)

    rows = json.loads(cli("leaderboard", "--format", "json").out)
    assert [row["normal"] for row in rows] == list("001122")
    assert [row["overall_rank"] is None for row in rows] == [False] * 4 + [True] * 2
    [first, *_] = json.loads(cli("leaderboard", "--summary", "--format", "json").out)
    assert list(first["datasets"]) == ["rows, normal 0", "rows, normal 1"]
    assert "rows, normal 1" in cli("leaderboard", "--format", "latex").out
    compared = json.loads(cli("compare", "anomaly", NEAREST, "--format", "json").out)
    assert [(one["normal"], one["metric"]) for one in compared] == [
        (normal, "anomaly_auroc") for normal in "012"
    ]
    assert all(one["metrics"]["anomaly_ap"]["p_value"] is not None for one in compared)


def test_naming_the_only_training_class_is_the_same_run(table):
    parts = {"train": table[table.label == "ok"][:30], "test": table[40:]}
    for normal in (None, "ok"):
        aezoo.run(NEAREST, data=parts, normal=normal)
    assert len(Store(Path("aezoo-runs")).records()) == 1
