"""`aezoo evaluate`, the score that `fit` prints, and the groups behind their intervals."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import aezoo
from aezoo.data import stream
from aezoo.datasets import Located
from aezoo.model.evaluation import evaluate
from aezoo.pipeline.answers import prepared
from aezoo.records import Store
from aezoo.runner.benchmark import Benchmark, Draw
from aezoo.splits import stratified_split
from aezoo.table_options import NO_OPTIONS


def table(n, seed, shares=(0.5, 0.3, 0.2), apart=1.5):
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), n, p=shares)
    x = rng.normal(size=(n, 4)) + apart * np.eye(3, 4)[y]
    return pd.DataFrame(x.round(4), columns=list("abcd")).assign(label=np.array(list("pqr"))[y])


def by_subject(frame, times, first=0):
    """Each row several times, a little changed, under one id."""
    rows = frame.loc[frame.index.repeat(times)].rename_axis("patient_id").reset_index()
    rows["a"] += np.linspace(0, 1e-3, len(rows))
    return rows.assign(patient_id="P" + (rows["patient_id"] + first).astype(str))


def evaluated(cli, *arguments):
    return json.loads(cli("evaluate", *arguments, "--format", "json").out)


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize(
    ("combination", "shares"), [("logistic", (0.5, 0.3, 0.2)), ("residual-svd", (0.7, 0.3))]
)
def test_evaluate_agrees_with_scikit_learn_on_predicts_output(cli, combination, shares, balanced):
    aezoo.fit(table(200, 0, shares), combination).save("m.aezoo")
    (test := table(150, 1, shares)).to_csv("test.csv", index=False)
    arguments = ("m.aezoo", "test.csv", *["--balanced"] * balanced)
    cli("predict", *arguments, "--probabilities", "-o", "out.csv")
    out, labels = pd.read_csv("out.csv"), test["label"]
    chances = out.filter(like="probability:").to_numpy()
    chances = chances / chances.sum(axis=1, keepdims=True)
    ranked = chances[:, 1] if len(shares) == 2 else chances
    expected = {
        "accuracy": metrics.accuracy_score(labels, out["prediction"]),
        "roc_auc": metrics.roc_auc_score(labels, ranked, multi_class="ovr"),
        "log_loss": metrics.log_loss(labels, chances),
    }
    found = evaluated(cli, *arguments)
    assert {k: found["metrics"][k]["mean"] for k in expected} == pytest.approx(expected, abs=1e-4)
    assert all(m["low"] < m["mean"] < m["high"] for m in found["metrics"].values())
    assert found["confusion_matrix"] == metrics.confusion_matrix(labels, out["prediction"]).tolist()
    recalls = metrics.recall_score(labels, out["prediction"], average=None)
    assert [each["mean"] for each in found["recall"].values()] == pytest.approx(recalls)
    assert found["majority_share"] == labels.value_counts(normalize=True).max()
    assert "Confusion matrix" in cli("evaluate", *arguments).out


def test_evaluate_gives_runs_numbers_with_gaps_subjects_and_new_labels_in_any_chunks():
    Path("data").mkdir()
    by_subject(table(60, 0), 2).to_csv("data/train.csv", index=False)
    test = by_subject(table(40, 1), 3, first=100)
    test.loc[::4, "b"], test.loc[:2, "label"], test.loc[7:20, "label"] = np.nan, "new", ""
    test.to_csv("data/test.csv", index=False)
    board = aezoo.run("residual-mixture", "pca-2d", data="data").set_index("combination")
    store = Store(Path("aezoo-runs"))
    for record in store.records():
        model, row = aezoo.load(store.model_file(record)), board.loc[record.combination]
        parts = stream("data", model.fitted.preparation, classes=model.classes, rows=7)
        found = evaluate(
            model.fitted, prepared(model.fitted, parts), model.registry.plugins
        ).to_dict()
        assert (found["samples"], found["groups"]) == (106, 36) and len(found["metrics"]) >= 3
        for name, metric in found["metrics"].items():
            expected = [row.get(f"{name}{end}") for end in ("", "_low", "_high")]
            assert list(metric.values()) == pytest.approx(expected, abs=1e-4), name


@pytest.mark.parametrize("repeated", ["subjects", "copies"])
def test_repeated_rows_give_the_interval_of_their_originals(cli, repeated):
    aezoo.fit(by_subject(table(60, 0), 2), "logistic").save("m.aezoo")
    test = table(50, 1)
    rows = by_subject(test, 4) if repeated == "subjects" else pd.concat([test] * 4)
    rows.to_csv("test.csv", index=False)
    accuracy = evaluated(cli, "m.aezoo", "test.csv")["metrics"]["accuracy"]
    wilson = stats.binomtest(round(accuracy["mean"] * 50), 50).proportion_ci(method="wilson")
    assert (accuracy["low"], accuracy["high"]) == pytest.approx(wilson, abs=0.01)


def test_a_column_of_ids_is_refused_as_labels(cli):
    aezoo.fit(table(60, 0), "nearest-neighbour").save("m.aezoo")
    table(1100, 1).assign(label=range(1100)).to_csv("ids.csv", index=False)
    assert "more than 1,000 labels" in cli("evaluate", "m.aezoo", "ids.csv", status=2).err


def test_unlabelled_pictures_get_what_applies_or_a_way_out(cli, digits):
    x, y = digits[0][:200], digits[1][:200]
    np.savez("bare.npz", x=x)
    Path("registry.toml").write_text('[combinations.pca]\nencoder = "pca2"\ndecoder = "pca2"')
    (model := aezoo.fit(x, "pca")).save("pca.aezoo")
    found = evaluated(cli, "pca.aezoo", "bare.npz")
    error = np.mean((model.reconstruct(x) - x) ** 2)
    assert found["metrics"]["reconstruction_mse"]["mean"] == pytest.approx(error, rel=1e-4)
    assert "trustworthiness" in found["metrics"] and "knn_accuracy" in found["not_measured"]
    aezoo.fit((x, y), "logistic").save("m.aezoo")
    assert "--label-column" in cli("evaluate", "m.aezoo", "bare.npz", status=2).err


@pytest.mark.parametrize("limit", [None, 60])
@pytest.mark.parametrize("repeated", ["subjects", "copies"])
def test_runs_own_split_and_a_train_size_keep_groups_whole(repeated, limit):
    frame = table(60, 0)
    rows = by_subject(frame, 4) if repeated == "subjects" else pd.concat([frame] * 4)
    split = Benchmark.read(Located(rows, NO_OPTIONS), (), need_labels=True).split(Draw(1, limit))
    train, test = (np.asarray(part.x)[:, 1] for part in (split.train.data, split.test))
    assert not set(train) & set(test)
    assert {*np.unique_counts(train).counts, *np.unique_counts(split.groups).counts} == {4}


def test_data_without_groups_is_split_by_its_labels_alone():
    frame = table(90, 0)
    _, held_out = stratified_split(frame["label"].to_numpy(str), 90, 0.25, 0)
    benchmark = Benchmark.read(Located(frame, NO_OPTIONS), (), need_labels=True)
    assert (benchmark.test.rows - 1).tolist() == held_out.tolist()


def test_fit_exposes_a_useless_model_and_balanced_priors_find_the_rare_class(cli, caplog):
    table(600, 0, shares=(0.95, 0.05), apart=0.3).to_csv("rare.csv", index=False)
    said = cli("fit", "rare.csv", "--combination", "logistic", "-o", "m.aezoo").err
    assert re.search(r"held-out accuracy 0\.9\d+, 95% interval 0\.\d+ to 0\.9\d+, on 120", said)
    assert re.search(r"majority share 0\.9\d+, ROC AUC 0\.\d+\n  recall: p 1.0000, q 0.0000", said)
    assert "no better than always naming" in said and "try --balanced" in said
    with caplog.at_level("INFO", "aezoo"):
        caplog.clear()
        aezoo.fit("rare.csv", "logistic", score=True, balanced=True)
    assert re.search(r"recall: p 0\.\d+, q 0\.[1-9]", caplog.text) and "WARN" not in caplog.text


def test_the_trial_fit_cannot_score_by_remembering_copies(cli):
    pd.concat([table(150, 0, (0.5, 0.5), apart=0)] * 4).to_csv("noise.csv", index=False)
    said = cli("fit", "noise.csv", "--combination", "nearest-neighbour", "-o", "m.aezoo").err
    assert float(re.search(r"held-out accuracy ([\d.]+)", said)[1]) < 0.75


def test_a_cross_fitted_score_imports_nothing_heavy():
    table(120, 0).to_csv("rows.csv", index=False)
    script = """
import logging, sys, aezoo
logging.basicConfig(level="INFO")
aezoo.fit("rows.csv", "residual-svd", score=True)
assert not {"matplotlib", "scipy.stats", "sklearn"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and "ROC AUC" in done.stderr, done.stderr
