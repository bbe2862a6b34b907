import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aezoo
from aezoo.datasets import Located
from aezoo.records import Store
from aezoo.runner.benchmark import Benchmark, Draw
from aezoo.splits import partition
from aezoo.table_options import TableOptions


def benchmark(data, folds=None, unknown=(), **options):
    located = Located(data, TableOptions.of(**options))
    return Benchmark.read(located, unknown, folds, need_labels=True)


def subjects(count=12, each=5):
    """Each subject's rows are alike, and its label is a coin's toss."""
    rng = np.random.default_rng(0)
    who = np.repeat(np.arange(count), each)
    x = rng.normal(size=(count, 2))[who] + 0.01 * rng.normal(size=(len(who), 2))
    return pd.DataFrame({"who": who, "a": x[:, 0], "b": x[:, 1], "label": (who % 2).astype(str)})


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=1), st.integers(2, 12))
def test_a_partition_places_every_row_keeps_groups_whole_and_fills_its_folds(rows, count):
    labels, groups = np.array(rows).T
    folds = partition(labels, len(rows), count, 0, groups)

    assert 0 <= folds.min() <= folds.max() < count
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert len(set(folds)) == min(count, len(set(groups)))


def test_folds_test_every_row_once_as_scikit_learn_would_on_the_same_folds(cli):
    from sklearn.model_selection import PredefinedSplit, cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC

    y = np.arange(90) % 3
    x = (np.random.default_rng(0).normal(size=(90, 4)) + np.eye(3, 4)[y]) * [1, 100, 1, 0.01]
    np.savez("rows.npz", x=x, y=y)
    [row] = json.loads(
        cli("run", "svm", "--data", "rows.npz", "--folds", 4, "--format", "json").out
    )

    store, fold_of = Store(Path("aezoo-runs")), np.full(90, -1)
    for record in store.records():
        fold_of[store.samples(record)["test_rows"]] = record.fold
    assert sum(record.test_size for record in store.records()) == row["test_size"] == 90
    model = make_pipeline(StandardScaler(), SVC(C=10, break_ties=True))
    expected = cross_val_predict(model, x, y, cv=PredefinedSplit(fold_of))
    assert row["metrics"]["accuracy"]["mean"] == pytest.approx(np.mean(expected == y))
    assert "Fitted 0 new" in cli("run", "svm", "--data", "rows.npz", "--folds", 4).err


def test_each_fold_is_fitted_with_a_seed_of_its_own_that_repeats(blobs):
    def seeds(store):
        aezoo.run("nearest-neighbour", data=blobs, folds=3, store=store)
        return sorted(aezoo.load(path).fitted.seed for path in Path(store).rglob("model.aezoo"))

    assert len(set(first := seeds("first"))) == 3 and seeds("second") == first


def test_preparation_is_learned_inside_each_fold(blobs):
    data = benchmark(blobs, folds=3)
    for fold in range(3):
        split = data.split(Draw(fold=fold))
        assert len(split.train.data.x) == 80
        np.testing.assert_allclose(split.train.data.x.mean(axis=0), 0, atol=1e-5)


def test_each_seed_cuts_other_folds_which_keep_subjects_whole():
    frame = subjects()
    data = benchmark(frame, folds=3, group_column="who")
    first, second = (data.split(Draw(seed, fold=0)) for seed in (0, 1))

    assert set(frame.who[first.test_rows]) != set(frame.who[second.test_rows])
    assert set(frame.who[first.test_rows].value_counts()) == {5}
    assert len(set(first.groups)) == 4


def test_a_test_part_is_pooled_only_with_folds(blobs):
    x, y = blobs
    parts = {"train": (x[:90], y[:90]), "test": (x[90:], y[90:])}

    assert benchmark(parts).sizes(Draw()) == (90, 30)
    assert benchmark(parts, folds=2).sizes(Draw(fold=0)) == (60, 60)


def test_the_only_row_of_a_class_is_tested_too_and_counts_as_a_mistake(blobs):
    x, y = np.vstack([blobs[0], np.zeros((1, 6))])[:, :3], np.append(blobs[1], 7)
    board = aezoo.run("svm", data=(x, y), folds=3, settings={"svm.parameters.C": 0.5})

    assert board["accuracy"][0] == pytest.approx(120 / 121)


def test_each_fold_leaves_out_the_unknown_classes_and_tests_them(blobs):
    split = benchmark(blobs, folds=2, unknown=["2"]).split(Draw(fold=1))

    assert split.train.classes == ("0", "1")
    assert (blobs[1][split.test_rows] == 2).tolist() == [False] * 40 + [True] * 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "folds must be from 2 to 100"),
        ({"folds": 13, "group_column": "who"}, "only 12 folds, not 13"),
        ({"folds": 2, "train_size": 40}, "a fold of .* has 30 rows"),
        ({"labels": 0}, "number of labels must be 1 or more"),
        ({"labels": 1}, "number of labels is 1, but .* has 2 classes"),
        ({"labels": 21, "train_size": 20}, "number of labels is 21, but .* has 20 rows"),
    ],
)
def test_what_the_data_cannot_give_is_refused_before_any_training(options, message):
    with pytest.raises(aezoo.AezooError, match=message):
        aezoo.run("svm", data=subjects(), **options)
    assert not Path("aezoo-runs").exists()


def test_labels_hides_all_but_that_many_and_leaves_the_test_rows_alone(blobs):
    data = benchmark(blobs)
    few = [data.training_rows(Draw(seed, label_limit=9)) for seed in (0, 1)]

    assert [sorted(rows.labels[rows.labels != ""]) for rows in few] == [list("000111222")] * 2
    assert len(few[0]) == 90 and (few[0].labels != few[1].labels).any()
    assert data.split(Draw(label_limit=9)).test.y.tolist() == data.split(Draw()).test.y.tolist()


@pytest.mark.parametrize("folds", [None, 3])
def test_unlabelled_rows_are_trained_on_unless_their_subject_is_tested(folds):
    frame = subjects()
    frame.loc[frame.index % 5 > 2, "label"] = None
    data = benchmark(frame, folds, group_column="who")
    draw = Draw(fold=folds and 0)
    rows = data.training_rows(draw)

    trained = frame.who[rows.rows - 1]
    assert set(trained.value_counts()) == {5}
    assert (rows.labels == "").sum() == 2 * trained.nunique()
    assert len(data.split(draw).test.y) == 3 * (12 - trained.nunique())


def test_fit_suggests_propagation_where_most_labels_are_empty(blobs, caplog):
    x, y = blobs
    aezoo.fit((x, y), "nearest-neighbour")
    assert "residual-propagated" not in caplog.text

    aezoo.fit((x, np.where(np.arange(120) < 30, y, -1)), "nearest-neighbour", unlabelled=-1)
    assert "Only 30 of the 120 samples" in caplog.text and "residual-propagated" in caplog.text


@pytest.mark.parametrize("name", ["svm", "pca"])
def test_run_refuses_to_score_minus_one_as_a_class(blobs, name):
    with pytest.raises(aezoo.AezooError, match="--unlabelled -1"):
        aezoo.run(name, data=(blobs[0], np.where(np.arange(120) < 30, blobs[1], -1)))
