"""Files in each released format, which every later release must open. Never regenerate them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import aezoo
from aezoo.records import Store

pytestmark = pytest.mark.optimised

FORMAT_1, FORMAT_2, FORMAT_3 = (Path(__file__).parent / f"format-{each}" for each in (1, 2, 3))


@pytest.mark.parametrize(
    ("folder", "name", "data"),
    [
        (FORMAT_1, "mixture", "save_load/predict.csv"),
        (FORMAT_1, "bank", "save_load/predict.csv"),
        (FORMAT_1, "gradients", "mixed_sizes/train"),
        (FORMAT_2, "mixture", "codes_turn_float/new.csv"),
        (FORMAT_2, "bank", "save_load/predict.csv"),
        (FORMAT_2, "pictures", "mixed_sizes/train"),
        (FORMAT_3, "mixture", "impute_region_na/new.csv"),
        (FORMAT_3, "detector", "outliers_plateau/pump.csv"),
        (FORMAT_3, "pictures", "mixed_sizes/train"),
        (FORMAT_3, "series", "outliers_plateau/pump.csv"),
        (FORMAT_3, "updated", "outliers_plateau/pump.csv"),
    ],
)
def test_a_model_file_gives_the_answers_that_it_gave(cases, folder, name, data):
    model = aezoo.load(folder / f"{name}.aezoo")
    expected = pd.read_csv(folder / f"{name}.csv")
    probabilities = any(column.startswith("probability:") for column in expected)
    found = model.predict(cases / data, false_reject_rate=0.1, probabilities=probabilities)
    assert list(found) == list(expected)
    for column in ("prediction", "rejected"):
        assert found[column].tolist() == expected[column].tolist()
    np.testing.assert_allclose(found.iloc[:, 3:], expected.iloc[:, 3:], rtol=1e-3, atol=1e-3)


def test_a_dictionary_rebuilds_rows_as_it_did(cli, cases):
    pump = cases / "outliers_plateau/pump.csv"
    cli("reconstruct", FORMAT_3 / "dictionary.aezoo", pump, "-o", "rebuilt.csv")
    expected = pd.read_csv(FORMAT_3 / "dictionary.csv")
    pd.testing.assert_frame_equal(pd.read_csv("rebuilt.csv"), expected, rtol=1e-3, atol=1e-3)


def test_a_plugins_model_still_knows_its_code_and_gives_the_answers_that_it_gave(cases, caplog):
    shutil.copy(FORMAT_3 / "plugin.txt", "naive_bayes.py")
    Path("registry.toml").write_text('plugins = ["naive_bayes.py"]')
    found = aezoo.load(FORMAT_3 / "plugin.aezoo").predict_proba(cases / "save_load/predict.csv")
    expected = pd.read_csv(FORMAT_3 / "plugin.csv").filter(like="probability:")
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert "has changed" not in caplog.text


@pytest.mark.parametrize("folder", [FORMAT_1, FORMAT_2, FORMAT_3])
def test_a_run_store_opens_whole(cli, cases, folder):
    shutil.copytree(folder / "store", "aezoo-runs")
    finished = cli("leaderboard", "--format", "json")
    expected = json.loads((folder / "leaderboard.json").read_bytes())
    assert not finished.err
    for found, row in zip(json.loads(finished.out), expected, strict=True):
        assert (found["combination"], found["rank"]) == (row["combination"], row["rank"])
        for name, metric in row["metrics"].items():
            assert found["metrics"][name] == pytest.approx(metric)
    assert not cli("report").err
    store, test = Store(Path("aezoo-runs")), cases / "column_order/test.csv"
    for run_id in store.run_ids():
        record = store.intact(run_id)
        predicted = aezoo.load(store.model_file(record)).class_scores(test).argmax(axis=1)
        np.testing.assert_array_equal(predicted, store.samples(record)["predictions"])


def test_info_warns_that_a_format_1_mixture_leaks_rows_and_a_saved_copy_still_does():
    aezoo.load(FORMAT_1 / "mixture.aezoo").save("copy.aezoo")
    for path in FORMAT_1 / "mixture.aezoo", "copy.aezoo":
        assert "training rows can be recovered" in aezoo.load(path).info()
    assert "recovered" not in aezoo.load(FORMAT_1 / "bank.aezoo").info()


def test_a_format_1_mixture_marginalises_empty_cells(cases):
    train = pd.read_csv(cases / "save_load/train.csv", dtype={"label": str}, keep_default_na=False)
    model, nothing = aezoo.load(FORMAT_1 / "mixture.aezoo"), train[:1].drop(columns="label")
    counts = train["label"].value_counts()[list(model.classes)]
    scores = model.class_scores(nothing.assign(**dict.fromkeys(nothing, np.nan)))
    np.testing.assert_allclose(scores[0], np.log(counts), rtol=1e-6)


def test_a_format_1_mixture_is_updated_and_still_warns_that_it_leaks(cases):
    model, rows = aezoo.load(FORMAT_1 / "mixture.aezoo"), cases / "save_load/train.csv"
    updated = model.update(rows)
    assert updated.predict(rows)["prediction"].equals(model.predict(rows)["prediction"])
    assert (updated.class_scores(rows) != model.class_scores(rows)).all()
    assert "training rows can be recovered" in updated.info()
