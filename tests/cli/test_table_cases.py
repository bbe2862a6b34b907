"""Tables that are easily misread, through the commands."""

import pandas as pd
import pytest

import aezoo
from aezoo.data import learn_preparation, read_dataset


@pytest.fixture
def fit(cli, cases):
    def call(data, *options, status=0):
        arguments = ("-o", "m.aezoo", "--combination", "logistic", *options)
        return cli("fit", cases / data, *arguments, status=status).err

    return call


def test_category_codes_that_turned_into_floats_are_the_same_categories(fit, predict, cases):
    fit("codes_turn_float/train.csv")
    new = cases / "codes_turn_float/new.csv"
    answers = predict(new, "--mark-imputed")
    assert answers["prediction"][:20].tolist() == pd.read_csv(new)["label"][:20].tolist()
    assert answers["imputed"].tolist() == ["false"] * 20 + ["true"]


@pytest.mark.parametrize(
    ("name", "column"), [("to_date", "spend_to_date"), ("sorted", "weight_g"), ("names", "ID (mm)")]
)
def test_measurements_that_resemble_dates_or_ids_are_numbers(cases, name, column):
    preparation = learn_preparation(read_dataset(cases / f"dropped_columns/{name}.csv").train)
    assert preparation.describe()[0] == f'2 number columns: "{column}", "other"'


def test_money_under_a_name_that_ends_in_date_decides_the_class(fit, predict, cases):
    fit("dropped_columns/to_date.csv")
    data = cases / "dropped_columns/to_date.csv"
    assert (predict(data)["prediction"] == pd.read_csv(data)["label"]).mean() >= 0.97


def test_options_bring_in_an_id_as_categories_and_lap_times_as_seconds(fit, cli, predict, cases):
    fit("dropped_columns/names.csv", "--category-column", "store_id", "--keep-column", "lap")
    info = cli("info", "m.aezoo").out
    assert 'category column "store_id": "north", "south"' in info
    assert '"lap" is read as seconds' in info
    assert len(predict(cases / "dropped_columns/names.csv")) == 300


def test_a_percent_sign_that_only_the_training_file_has_is_named(fit, cli, cases):
    fit("percent_signs/train.csv")
    refusal = cli("predict", "m.aezoo", cases / "percent_signs/new.csv", status=2).err
    assert 'column "moisture"' in refusal
    assert '"%"' in refusal


@pytest.mark.parametrize(
    ("name", "named"),
    [("mixed", ["moisture", "31.0", "30.8%"]), ("currencies", ["price", "$31.0", "€30.8"])],
)
def test_a_column_of_mixed_signs_is_refused_by_two_cells_that_disagree(fit, name, named):
    refusal = fit(f"percent_signs/{name}.csv", status=2)
    assert all(f'"{text}"' in refusal for text in named)


def test_samples_that_begin_with_total_are_kept(fit, predict, cases):
    fit("total_rows/train.csv")
    assert len(predict(cases / "total_rows/new.csv")) == 5
    said = fit("total_rows/by_class.csv")
    assert "read 49 rows" in said
    assert "3 classes" in said
    assert "Total (9)" in said


def test_windows_1252_is_read_with_the_option_that_the_refusal_names(fit, predict, cases):
    assert "--encoding" in fit("windows_1252/train.csv", status=2)
    fit("windows_1252/train.csv", "--encoding", "cp1252")
    new = cases / "windows_1252/new.csv"
    labels = pd.read_csv(new, sep=";", encoding="cp1252")["label"].tolist()
    assert set(labels) == {"chêne", "érable"}
    assert predict(new, "--encoding", "cp1252")["prediction"].tolist() == labels


def test_the_region_na_stays_while_prices_are_filled(cli, cases):
    new = cases / "impute_region_na/new.csv"
    said = cli("fit", cases / "impute_region_na/train.csv", "-o", "m.aezoo").err
    assert '"NA" is a category' in said
    assert "filled 10 empty cells" in cli("impute", "m.aezoo", new, "-o", "filled.csv").err
    given, filled = (pd.read_csv(path, keep_default_na=False) for path in (new, "filled.csv"))
    assert filled["region"].tolist() == given["region"].tolist()
    assert (filled["region"] == "NA").sum() == 11
    assert filled["price"].between(15, 50).all()


def test_no_fill_passes_a_limit_at_which_its_column_piles_up(cli, cases):
    folder = cases / "impute_impossible_values"
    cli("fit", folder / "train.csv", "-o", "m.aezoo")
    assert "filled 175 " in cli("impute", "m.aezoo", folder / "new.csv", "-o", "filled.csv").err
    filled = pd.read_csv("filled.csv")
    assert (filled[["spend", "visits"]] >= 0).all(axis=None)
    assert filled["share"].between(0, 1).all()


def test_a_label_or_a_site_in_a_merged_cell_covers_its_rows(fit, cases):
    assert "ash (30), elm (30), oak (30)" in fit("merged_cells/leaves.xlsx")
    assert "empty cells" not in fit("merged_cells/plots.xlsx")
    plots = aezoo.load("m.aezoo").evaluate(cases / "merged_cells/plots.xlsx")
    assert plots.metrics["accuracy"].mean >= 0.9


def test_a_loggers_row_of_units_is_no_sample(fit):
    said = fit("units_row/buoy.csv")
    assert "read 150 rows" in said
    assert "3 number columns" in said
