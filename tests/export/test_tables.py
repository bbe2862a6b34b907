"""Exported models of tables, against `predict` on rows that the export's own check never saw."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

import aezoo

STORED = Path(__file__).parents[1] / "stored/format-1"


def trees(count, seed, kinds=("ash", "elm", "Ölbaum")):
    rng = np.random.default_rng(seed)
    kind = rng.choice(
        len(kinds), count, p=np.arange(1, len(kinds) + 1) / sum(range(len(kinds) + 1))
    )
    return pd.DataFrame({
        "height (m)": rng.normal(10 + 2 * kind),
        "soil": np.array(["wet clay", "Sand", "loam"])[(kind + (rng.random(count) < 0.3)) % 3],
        "ring": 1e12 + rng.normal(kind, 2),  # whose differences float32 would lose
        "code": rng.choice(["x", "y"], count),
        "~0": rng.choice(["True", "False"], count),
        "label": np.array(kinds)[kind],
    })  # fmt: skip


@pytest.fixture(scope="module")
def new():
    rows = trees(45, 1).drop(columns="label").astype({"soil": object, "~0": object})
    rows.loc[[0, 5, 9], "height (m)"] = np.nan
    rows.loc[1:6, "soil"] = ["", " WET  clay", "sand", "N/A", "peat", "peat"]
    rows.loc[7, "~0"] = "TRUE"
    rows.loc[8, "height (m)"] = 40
    rows.loc[9, ["soil", "ring", "code", "~0"]] = ["", np.nan, "", "?"]
    return rows


@pytest.fixture(scope="module")
def model():
    return aezoo.fit(trees(150, 0))


@pytest.fixture(scope="module")
def file(model, exported):
    return exported(model, false_reject_rate=0.1)


def test_the_default_answers_as_predict_does_with_gaps_and_other_spellings(model, file, new):
    found = file.check(new, model.predict(new, false_reject_rate=0.1, probabilities=True))
    assert list(found) == ["prediction", "scores", "probabilities", "rejected"]
    assert found["rejected"][[5, 6, 8]].all() and found["rejected"].mean() < 0.5


@pytest.mark.parametrize("rows", [[], [0], [20], [0, 1], [20, 21], [30, 0, 20, 1]])
def test_any_number_of_rows_gets_the_answers_that_they_have_among_others(file, new, rows):
    among_others = file(new)
    for name, found in file(new.iloc[rows]).items():
        wanted = among_others[name][rows]
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        assert np.allclose(found, wanted) if found.dtype.kind == "f" else (found == wanted).all()


def test_each_column_is_an_input_and_only_one_named_like_an_output_is_renamed(file):
    number, text = ("tensor(double)", ["rows", 1]), ("tensor(string)", ["rows", 1])
    expected = {"height (m)": number, "soil": text, "ring": number, "column:code": text, "~0": text}
    assert file.inputs == expected
    assert file.metadata["classes"] == ["ash", "elm", "Ölbaum"]
    assert file.metadata["columns"]["column:code"] == {"column": "code", "categories": ["x", "y"]}


def test_the_file_is_standard_onnx_and_loads_without_a_warning(file, exported, capfd):
    onnx.checker.check_model(file.path, full_check=True)
    assert [(each.domain, each.version) for each in onnx.load(file.path).opset_import] == [("", 21)]
    exported(str(file.path))
    assert not capfd.readouterr().err


def test_the_default_detector_finds_new_categories_as_strange_as_predict_does(exported, new):
    model = aezoo.fit(trees(100, 0).drop(columns="label"), "anomaly")
    file = exported(model, false_reject_rate=0.1)
    assert file.check(new, model.predict(new, false_reject_rate=0.1))["rejected"][[6, 8]].all()


@pytest.mark.parametrize("scaling", ["shared", "none"])
def test_numbers_are_scaled_and_gaps_filled_as_the_model_does_it(scaling, exported, new):
    model = aezoo.fit(trees(60, 0), "pca", ignore_column="ring", scaling=scaling)
    found = exported(model)(new)
    np.testing.assert_allclose(found["code"], model.encode(new), atol=1e-4)
    heights = model.reconstruct(new)["height (m)"]
    np.testing.assert_allclose(found["reconstruction"][:, 0], heights, atol=1e-4)


def test_a_grown_model_is_exported_as_it_answers(exported, new):
    model = aezoo.fit(trees(90, 0), "residual-svd").add_class(trees(30, 2, ["yew"]))
    predicted = model.predict(new, false_reject_rate=0.2, probabilities=True)
    assert exported(model, false_reject_rate=0.2).check(new, predicted)["scores"].shape == (45, 4)


@pytest.mark.parametrize("combination", ["logistic", "naive-bayes"])
def test_the_command_gives_classes_equal_priors_also_for_a_plugin(cli, exported, new, combination):
    shutil.copy(Path(__file__).parents[1] / "model/naive_bayes.py", ".")
    Path("registry.toml").write_text('plugins = ["naive_bayes.py"]')
    (model := aezoo.fit(trees(90, 0), combination)).save("m.aezoo")
    cli("export", "m.aezoo", "-o", "m.onnx", "--balanced")
    found = exported("m.onnx").check(new, model.predict(new, balanced=True, probabilities=True))
    assert np.abs(found["probabilities"] - model.predict_proba(new)).max() > 0.05


def test_dates_times_and_signs_are_numbers_in_the_units_that_the_metadata_names(exported):
    days, seconds, percent = np.random.default_rng(0).integers(1, 59, (3, 40))
    written = pd.DataFrame({
        "day": [str(np.datetime64(int(day) + 20_000, "D")) for day in days],
        "lap": [f"1:{second:02}" for second in seconds],
        "share": [f"{each}%" for each in percent],
    })  # fmt: skip
    model = aezoo.fit((written, days + seconds > 60), "logistic", keep_column=["day", "lap"])
    file = exported(model)
    numbers = pd.DataFrame({"day": days + 20_000, "lap": seconds + 60, "share": percent / 100})
    file.check(numbers, model.predict(written, probabilities=True))
    units = [each["unit"] for each in file.metadata["columns"].values()]
    assert units == ["days since 1970", "seconds", "fraction of 1"]


def test_a_reconstruction_has_numbers_in_their_own_units_and_a_weight_a_category(exported, new):
    model = aezoo.fit(trees(60, 0), "pca", settings={"pca.components": 3})
    file = exported(model)
    found, drawn = file.check(new, model.predict(new)), model.reconstruct(new)
    rebuilt = pd.DataFrame(found["reconstruction"], columns=file.metadata["features"])
    np.testing.assert_allclose(
        rebuilt[["height (m)", "ring"]], drawn[["height (m)", "ring"]], 0, 0.01
    )
    assert (rebuilt.filter(like="soil=").idxmax(axis=1) == "soil=" + drawn["soil"]).all()
    np.testing.assert_allclose(found["code"], model.encode(new), atol=1e-4)


def test_the_columns_of_an_array_are_x0_x1_and_so_on(exported, blobs):
    model, x = aezoo.fit(blobs, "logistic"), blobs[0].copy()
    x[::7, 2] = np.nan
    exported(model).check(pd.DataFrame(x).add_prefix("x"), model.predict(x))


def test_a_model_file_from_0_1_0_is_exported(exported):
    model = aezoo.load(STORED / "mixture.aezoo")
    rows = model.fitted.preparation.restore(
        np.random.default_rng(0).random((20, *model.fitted.preparation.shape))
    )
    exported(model).check(rows, model.predict(rows, probabilities=True))
