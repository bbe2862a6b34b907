"""What models make of values at a table's edges: impossible, huge, absent, or only words."""

import json
import pickle
import zipfile
from collections import namedtuple
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import aezoo
from aezoo.kinds.tables.scaling import bounds_of


def customers(count, seed=0):
    """Debts pile up at 0, and ratings at 1 and 5, as a hidden score passes those limits."""
    rng = np.random.default_rng(seed)
    score = rng.normal(size=count)
    return pd.DataFrame(
        {f"sign{i}": score + rng.normal(0, 0.1, count) for i in range(6)}
        | {
            "debt": (1000 * score).clip(0).round(2),
            "rating": (3 + 1.5 * score).round().clip(1, 5),
            "region": rng.choice(["EU", "APAC"], count),
            "label": np.where(rng.random(count) < 0.5, "stay", "go"),
        }
    )


@pytest.mark.parametrize("combination", ["residual-mixture", "anomaly", "pca"])
def test_filled_numbers_stay_within_their_columns_range(combination):
    rows = customers(200)
    model = aezoo.fit(
        rows.drop(columns="label") if combination == "anomaly" else rows,
        combination,
        settings={"pca.components": 1} if combination == "pca" else None,
    )
    model.save("m.aezoo")
    new = rows[:2].assign(**{f"sign{i}": [-4, 4] for i in range(6)}, debt=np.nan, rating=np.nan)
    filled = aezoo.load("m.aezoo").impute(new)
    assert filled["debt"].between(0, rows["debt"].max()).all()
    assert filled["rating"].between(1, 5).all()
    assert filled["rating"].is_monotonic_increasing


def test_an_added_class_widens_the_range_of_fills():
    rows = customers(200)
    richer = customers(60, seed=1).assign(label="rich")
    richer[["debt", "sign0"]] += [50_000, 30]
    model = aezoo.fit(rows).add_class(richer)
    assert (model.impute(richer.assign(debt=np.nan))["debt"] > 45_000).all()


@pytest.mark.parametrize("visits", [1, 8])
def test_a_model_file_holds_no_one_persons_extreme_value(visits):
    rows = customers(60).assign(PatientID=np.arange(60), rare=0.0)
    rows.loc[7, ["debt", "rare"]] = 98_765.43
    aezoo.fit(pd.concat([rows, *[rows[7:8]] * (visits - 1)]), "logistic").save("m.aezoo")
    stored = json.loads(zipfile.ZipFile("m.aezoo").read("manifest.json"))["preparation"]
    columns = {column["name"]: column for column in stored["columns"]}
    assert columns["debt"]["bounds"] == [0, 90_000]
    rare = columns["rare"]
    assert rare["mean"] + rare["knee"] * rare["scale"] != pytest.approx(98_765.43, rel=0.01)


@pytest.mark.parametrize("count", [2, 5, 300])
def test_bounds_lie_just_inside_extremes_that_are_not_shared(count):
    for values in np.random.default_rng(0).normal(5, [[1e-9], [1], [1e300]], (3, count)):
        (low, high), ordered = bounds_of(values), np.sort(values)
        assert ordered[0] < low <= high < ordered[-1]
        assert low < ordered[:6][-1] and high > ordered[-6:][0]


def test_impute_never_replaces_a_word_in_a_frame_and_names_one_in_a_file(caplog):
    customers(60).to_csv("train.csv", index=False)
    model, new = aezoo.fit("train.csv", "pca"), customers(2).assign(region=["NA", None])
    assert model.impute(new)["region"].isin(["EU", "APAC"]).tolist() == [False, True]
    assert "replaced" not in caplog.text
    new.to_csv("new.csv", index=False)
    assert model.impute("new.csv")["region"].isin(["EU", "APAC"]).all()
    assert '"NA" in column "region" (1)' in caplog.text and "--category-column" in caplog.text


def test_impute_leaves_headings_and_merged_values_where_they_are(naive_bayes, cli):
    naive_bayes(pd.DataFrame({"a": [1.5, 1.5, 9, 9], "b": [2.5] * 4, "label": list("xxyy")}))
    text = "a,b\nm,\n1.5,{}\na,b\nm,\n9,{}\n"
    Path("in.csv").write_text(text.format("", ""))
    cli("impute", "m.aezoo", "in.csv", "-o", "out.csv")
    assert Path("out.csv").read_text() == text.format(2.5, 2.5)

    book = openpyxl.Workbook()
    for row in ["a", "b", "id"], ["m", "kg"], [9, None, 1], [None, None, 2], [1.5, None, 3]:
        book.active.append(row)
    for span in "A3:A4", "B3:B4", "A5:B5":
        book.active.merge_cells(span)
    book.save("in.xlsx")
    cli("impute", "m.aezoo", "in.xlsx", "-o", "out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert list(sheet.values)[1:] == [("m", "kg", None), (9, 2.5, 1), (None, 2.5, 2), (1.5, 2.5, 3)]
    assert list(map(str, sheet.merged_cells.ranges)) == ["A3:A4"]


def log(count, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(count, 4)), columns=list("abcd"))
    return rows.assign(errors=rng.choice(4, count, p=[0.94, 0.03, 0.02, 0.01]), state=7)


@pytest.mark.parametrize("combination", ["anomaly", "anomaly-local", "residual-mixture"])
def test_a_huge_value_in_a_nearly_constant_column_is_rejected(combination):
    rows = log(2200)
    if combination == "residual-mixture":
        rows["label"] = rows["a"] > 0
    model, new = aezoo.fit(rows, combination), log(100, seed=1)
    for change in {"errors": 1_000_000}, {"errors": -1000}, {"state": 1_000_000}:
        assert model.predict(new.assign(**change), false_reject_rate=0.001)["rejected"].all()
    assert model.predict(new, false_reject_rate=0.001)["rejected"].sum() <= 2


@pytest.mark.parametrize("combination", ["anomaly", "pca", "residual-mixture"])
def test_a_row_without_any_value_is_rejected_given_a_rate(combination):
    rows = customers(200)
    rows["label"] = rows["label"] if combination == "residual-mixture" else "good"
    model = aezoo.fit(rows, combination)
    header, blank = "time," + ",".join(rows), "," * (rows.shape[1] - 1)
    Path("new.csv").write_text(f"{header}\n12:00,{blank}dead\n\n,{blank}\n12:01,0{blank}good\n")
    assert model.predict("new.csv", false_reject_rate=0.05)["rejected"].tolist() == [True, False]
    assert not model.predict("new.csv")["rejected"].any()
    if combination != "residual-mixture":
        alarms = model.evaluate("new.csv", false_reject_rate=0.05).alarms
        assert alarms.rejected.tolist() == [True, False]


def test_a_detector_estimator_calls_a_row_without_any_value_an_outlier():
    detector = aezoo.ZooDetector().fit(np.random.default_rng(0).normal(size=(100, 3)))
    new = np.array([[np.nan] * 3, [0, np.nan, np.nan]])
    assert detector.predict(new).tolist() == [-1, 1]
    assert (detector.score_samples(new) < detector.offset_).tolist() == [True, False]


@pytest.mark.parametrize("name", ["review", "ticket"])
def test_sentences_get_advice_that_can_work(name):
    rows = customers(40).assign(**{name: [f"it broke on day {day}" for day in range(40)]})
    with pytest.raises(aezoo.AezooError, match="columns of numbers") as refusal:
        aezoo.fit(rows[[name, "label"]])
    info = aezoo.fit(rows, "logistic").info()
    assert "columns of numbers" in info
    assert "--keep-column" not in info + str(refusal.value)
    assert "--keep-column" in aezoo.fit(rows.assign(id=range(40)), "logistic").info()


@pytest.mark.parametrize("kind", ["ZooClassifier", "ZooDetector", "ZooTransformer"])
def test_an_estimator_with_a_text_column_is_pickled_before_and_after_it_answers(kind):
    rows = customers(60)
    labels = rows.pop("label")
    estimator = getattr(aezoo, kind)(*["pca"] * (kind == "ZooTransformer")).fit(rows, labels)
    method = "transform" if kind == "ZooTransformer" else "decision_function"
    before, wanted = pickle.dumps(estimator), getattr(estimator, method)(rows)
    for copy in map(pickle.loads, (before, pickle.dumps(estimator))):
        np.testing.assert_array_equal(getattr(copy, method)(rows), wanted)
    model = pickle.loads(pickle.dumps(estimator.model_))
    assert model.info() == estimator.model_.info()


@pytest.mark.parametrize("state", [2**32 - 1, np.uint32(2**31), None, np.random.RandomState(0)])
def test_an_estimator_takes_any_random_state_that_scikit_learn_does(state, blobs):
    assert aezoo.ZooClassifier("logistic", random_state=state).fit(*blobs).score(*blobs) > 0.9


Row = namedtuple("Row", ["size", "colour"])
PLAIN = pd.DataFrame({"size": np.arange(30) % 7 / 2, "colour": ["red", "blue"] * 15})
FORMS = {
    "numbered": PLAIN.set_axis([0, 1], axis=1),
    "partly numbered": PLAIN.set_axis([2024, "colour"], axis=1),
    "dicts": PLAIN.to_dict("records"),
    "named tuples": [Row(*row) for row in PLAIN.to_numpy()],
    "structured": PLAIN.to_records(index=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_numbered_columns_and_records_are_tables(form):
    x, y = FORMS[form], [1, 2] * 15
    assert aezoo.ZooClassifier("logistic").fit(x, y).predict(x).tolist() == y
    assert aezoo.fit((x, y), "logistic").predict(x)["prediction"].tolist() == y


def test_options_name_a_numbered_column_by_its_number():
    rows = FORMS["numbered"].set_axis([1, 2], axis=1)
    rows[0] = [True, False] * 15
    answers = aezoo.fit(rows, "logistic", label_column=0, ignore_column=1).predict(
        rows, id_column=1
    )
    assert answers["prediction"].tolist() == rows[0].tolist()
    assert answers[1].tolist() == rows[1].tolist()
    parts = {"train": rows[:20], "test": rows[20:]}
    assert aezoo.fit(parts, "logistic", label_column=2).classes == ("blue", "red")


def test_records_keep_their_labels_type_and_may_lack_a_key():
    records = PLAIN.assign(label=["1", "2"] * 15).to_dict("records")
    model = aezoo.fit(records)
    new = [{"colour": "blue"}, {"colour": "red", "size": 1}]
    assert model.predict(new)["prediction"].tolist() == ["2", "1"]
    assert model.impute(new)["size"].between(0, 3).all()
