import json

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import StandardScaler

from aezoo.data import (
    learn_preparation,
    preparation_from_json,
    read_dataset,
    stream,
)
from aezoo.errors import AezooError
from aezoo.splits import stratified_subset

N = 120
RNG = np.random.default_rng(0)


def applied(preparation, source):
    [samples] = stream(source, preparation)
    x, gaps = preparation.transform_with_gaps(samples)
    return x, np.zeros(len(x), bool) if gaps is None else gaps.any(axis=1)


def used(name, values):
    """Whether a model fitted on a fifth of the rows would see this column."""
    frame = pd.DataFrame({"other": np.linspace(0.1, 0.9, N), name: values})
    train = read_dataset(frame).train.take(stratified_subset(None, N, N // 5, 0))
    return any(feature.startswith(name) for feature in learn_preparation(train).feature_names)


LEAKS = {
    "id": RNG.integers(0, 10**9, N),
    "PatientID": np.arange(N) // 3,
    "Sample Number": np.arange(N) % 7,
    "Unnamed: 0": RNG.choice(10**6, N, replace=False),
    "index": RNG.choice(10**6, N, replace=False),
    "running": np.arange(N) + 1001,
    "backwards": -np.arange(N),
    "shuffled": RNG.permutation(N),
    "tens": np.arange(N) * 100,
    "gappy": np.cumsum(RNG.integers(1, 6, N)),
    "restarting": np.arange(N) % 40,
    "tag": [f"T-{number}" for number in range(N)],
    "iso": [f"2024-01-{day:02}" for day in RNG.integers(1, 5, N)],
    "slashes": [f"{day}/2/2024 10:30" for day in RNG.integers(1, 5, N)],
    "dots": [f"0{day}.02.24" for day in RNG.integers(1, 5, N)],
    "spelled": [f"Feb {day}, 2024" for day in RNG.integers(1, 5, N)],
    "visit date": RNG.integers(45_000, 45_005, N),
    "date": 20240101 + RNG.integers(0, 28, N),
    "timestamp": 1.7e9 + RNG.uniform(0, 1e6, N),
    "ts": np.sort(1.7e12 + RNG.integers(0, 10**9, N)),
    "created_at": 1.7e9 + RNG.uniform(0, 1e6, N),
    "Time (s)": (np.arange(N) / 3).round(2),
    "elapsed": np.arange(N) / 2 + 60 * (np.arange(N) > 50),
    "id_patient": np.arange(N) // 3,
    "stamps": pd.to_datetime(RNG.integers(0, 4, N), unit="D"),
}
MEASUREMENTS = {
    "age": RNG.integers(18, 90, N),
    "sorted age": np.sort(RNG.integers(18, 90, N)),
    "income": RNG.choice(10**5, N, replace=False),
    "sorted income": np.sort(RNG.choice(10**5, N, replace=False)),
    "month": np.arange(N) % 12,
    "hour": np.arange(N) % 24,
    "hours": np.arange(N) % 24,
    "reaction time": np.sort(RNG.uniform(0.2, 2, N)),
    "dose": np.arange(N) / 2,
    "uv_index": RNG.integers(0, 11, N),
    "atomic number": RNG.integers(1, 90, N),
    "acid": RNG.integers(0, 50, N),
    "ID": RNG.normal(size=N),
    "ID (mm)": RNG.choice(10**4, N, replace=False),
    "ID_mm": RNG.integers(20, 45, N),
    "spend_to_date": RNG.integers(45_000, 46_000, N),
    "balance_at_due_date": RNG.integers(20_000, 90_000, N),
    "sorted grams": np.sort(RNG.choice(np.arange(150, 450), N, replace=False)),
    "sorted price": [f"${price}" for price in range(N)],
    "doors": RNG.choice(["2", "3", "4", "5more"], N),
}


@pytest.mark.parametrize("name", LEAKS)
def test_ids_row_numbers_and_dates_never_reach_the_model(name):
    assert not used(name, LEAKS[name])


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_real_measurements_stay(name):
    assert used(name, MEASUREMENTS[name])


def test_numbers_are_standardised_as_scikit_learn_does(prepare):
    values = np.random.default_rng(1).normal(5, [1e-4, 1, 1e20], (50, 3))
    for source in (values, pd.DataFrame(values, columns=list("abc"))):
        _, preparation, x = prepare(source)
        np.testing.assert_allclose(x, StandardScaler().fit_transform(values), atol=1e-5)
        np.testing.assert_allclose(preparation.feature_units, values.std(axis=0))
        np.testing.assert_allclose(preparation.restore(x), values, rtol=1e-5)


def test_rows_that_are_held_out_give_no_statistics_or_categories():
    frame = pd.DataFrame({"a": [1.5, 3.5, 1000], "b": ["x", "x", "y"], "c": [None, None, "z"]})
    preparation = learn_preparation(read_dataset(frame).train.take([0, 1]))
    assert preparation.feature_names == ["a", "b=x"]
    np.testing.assert_array_equal(applied(preparation, frame)[0], [[-1, 1], [1, 1], [997.5, 0]])


def test_the_largest_floats_stay_finite(prepare):
    _, preparation, x = prepare(np.array([[1e308, 1e-300], [-1e308, 3e-300]]))
    np.testing.assert_allclose(x, [[1, -1], [-1, 1]])
    assert np.isfinite(applied(preparation, np.array([[0, 1e308]]))[0] ** 2).all()


def test_nearly_constant_columns_do_not_blow_up(prepare):
    rng = np.random.default_rng(1)
    pixels = rng.integers(0, 256, (500, 40))
    pixels[:, :2] = 0
    pixels[0, 1] = 3
    _, preparation, _ = prepare(pixels)
    np.testing.assert_allclose(applied(preparation, np.full((1, 40), 255))[0][0, :2], 4, atol=0.01)
    _, preparation, x = prepare(np.column_stack([rng.normal(size=500), np.full(500, 0.1)]))
    assert not x[:, 1].any()
    moved = applied(preparation, np.array([[0, 10.1], [0, -39.9], [0, 1000.1]]))[0][:, 1]
    np.testing.assert_allclose(moved, [10, -20, 100])


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "NaN", "#N/A", "null", "?"])
def test_gaps_are_filled_and_marked(gap, write, prepare):
    _, preparation, _ = prepare(write(f"a,b\n1,x\n3,x\n{gap},x\n{gap},None\n{gap},y\n"))
    assert preparation.feature_names == ["a", "b=None", "b=x", "b=y"]
    assert preparation.feature_units == [1, None, None, None]
    x, incomplete = applied(preparation, write(f"A,b\n3,X\n{gap},y\n1,{gap}\n1,new\n", "new.csv"))
    expected = [[1, 0, 1, 0], [0, 0, 0, 1], [-1, 0.2, 0.6, 0.2], [-1, 0, 0, 0]]
    np.testing.assert_allclose(x, expected)
    assert incomplete.tolist() == [False, True, True, True]


def test_columns_match_by_name_and_extra_ones_are_reported_once(cases, prepare, caplog):
    folder = cases / "column_order"
    _, preparation, _ = prepare(folder / "train.csv")
    x = [preparation.transform(c) for c in stream(folder / "reordered.csv", preparation, rows=5)]
    np.testing.assert_array_equal(np.concatenate(x), applied(preparation, folder / "test.csv")[0])
    assert caplog.text.count('"id"') == 1
    with pytest.raises(AezooError, match='no column "c"'):
        applied(preparation, folder / "missing.csv")
    with pytest.raises(AezooError, match="no column names"):
        applied(preparation, np.zeros((2, 6)))


def test_infinity_is_refused_by_row_and_column(cases, prepare):
    with pytest.raises(AezooError, match='row 3, column "b"'):
        prepare(cases / "nan_loss" / "nonfinite.csv")
    with pytest.raises(AezooError, match="row 2, column 1"):
        prepare(np.array([[1, 2], [np.inf, 3]]))


def test_a_stream_keeps_the_fitted_kinds_and_the_label_column(write, prepare):
    train = write("size,label,Species\n2,7.5,a\nbig,8.5,b\nhuge,9.5,a\n")
    _, preparation, _ = prepare(train, label_column="species")
    chunks = list(stream(write("SPECIES,size,label\nb,2,8.5\n,2,8.5\n"), preparation, rows=1))
    assert [(c.names, c.labels.tolist()) for c in chunks] == [(["1"], ["b"]), (["2"], [""])]
    np.testing.assert_array_equal(preparation.transform(chunks[1]), [[1, 0, 0, 0]])
    assert next(stream(write("size,label\n2,8.5\n"), preparation)).labels is None
    with pytest.raises(AezooError, match='row 2, column "label": "oops"'):
        applied(preparation, write("size,label\n2,1\n2,oops\n"))


FORMAT_1 = {
    "kind": "table",
    "columns": [
        {"kind": "number", "name": "a", "mean": 2.0, "scale": 1.0, "limit": 1e6, "unit": ""},
        {"kind": "category", "name": "b", "categories": ["x", "y"], "shares": [0.5, 0.5]},
    ],
    "left_out": {"id": "it is an id"},
    "label_column": "label",
    "named": True,
}


def test_the_stored_form_is_stable(write, prepare):
    train, preparation, _ = prepare(write("id,a,b,label\n1,1,x,p\n2,3,y,q\n"))
    number, category = FORMAT_1["columns"]
    later = {"symbol": "", "notation": "number", "whole": True, "knee": 1e6, "bounds": [2.0, 2.0]}
    later |= {"centre": None, "divisor": None, "blank_share": 0.0, "commonest_share": 0.5}
    columns = [number | later, category | {"typed": False, "blank_share": 0.0, "later": []}]
    expected = FORMAT_1 | {"columns": columns, "scaling": "columns"}
    assert json.loads(json.dumps(preparation.to_json())) == expected
    loaded = preparation_from_json(FORMAT_1)
    x = loaded.transform(train)
    np.testing.assert_array_equal(x, [[-1, 1, 0], [1, 0, 1]])
    assert loaded.restore(x).to_dict("list") == {"a": [1, 3], "b": ["x", "y"]}


NUMBER, CATEGORY = FORMAT_1["columns"]


@pytest.mark.parametrize(
    "change",
    [
        {"columns": []},
        {"columns": [NUMBER, NUMBER]},
        {"columns": [NUMBER | {"scale": 0}]},
        {"columns": [NUMBER | {"mean": float("nan")}]},
        {"columns": [CATEGORY | {"shares": [1]}]},
        {"named": False},
        {"surprise": 1},
    ],
)
def test_a_tampered_stored_form_is_refused(change):
    with pytest.raises(AezooError, match="stored preparation"):
        preparation_from_json(FORMAT_1 | change)


def test_a_stored_form_of_an_unknown_kind_is_refused():
    with pytest.raises(AezooError, match='no kind of data named "sound"'):
        preparation_from_json(FORMAT_1 | {"kind": "sound"})


@pytest.mark.parametrize("form", ["{} mm", "{}kg", "{} °C", "{} m/s2", "{}\u00a0µg"])
def test_numbers_with_a_unit_are_read_as_the_bare_numbers_are(prepare, form):
    bare = pd.DataFrame({"size": [39.1, 40.25, None, -3, 12]})
    dressed = bare.map(form.format, na_action="ignore")
    _, preparation, x = prepare(dressed)
    np.testing.assert_array_equal(x, prepare(bare)[2])
    np.testing.assert_array_equal(applied(preparation, bare)[0], x)
    with pytest.raises(AezooError, match=r'row 1, column "size": "4 ft" is not in "'):
        applied(preparation, pd.DataFrame({"size": ["4 ft"]}))


@pytest.mark.parametrize(
    "texts", [("36 months", "60 months"), ("1.5 mm", "1.5 cm"), ("1A", "2B"), ("0.5 mg", "placebo")]
)
def test_a_few_whole_numbers_or_mixed_units_stay_categories(prepare, texts):
    [column] = prepare(pd.DataFrame({"kind": texts * 5}))[1].columns
    assert set(column.categories) == set(texts)


def test_a_stray_word_among_measurements_is_named(prepare):
    texts = [*(f"{size}.5 mm" for size in range(20)), "broken"]
    with pytest.raises(AezooError, match='row 21, column "size": "broken" is not a number'):
        prepare(pd.DataFrame({"size": texts}))


def frame(*cells):
    return pd.DataFrame({"a": cells})


@pytest.mark.parametrize(
    ("fitted", "new", "sign"),
    [("{}%", "{}", '"%"'), ("{}", "{} %", '"%"'), ("${}", "€{}", '"\\$"'), ("{}%", "${}", '"%"')],
)
def test_a_sign_that_could_change_the_values_is_refused_in_new_data(fitted, new, sign, prepare):
    _, preparation, _ = prepare(frame(fitted.format(31.5), fitted.format(20)))
    with pytest.raises(AezooError, match=f'row 2, column "a".*sign {sign}'):
        applied(preparation, frame("0", new.format(31.5)))


@pytest.mark.parametrize(("fitted", "new"), [("${}", "{}"), ("{}", "{} €"), ("{}%", "{} %")])
def test_a_sign_that_cannot_change_the_values_may_differ(fitted, new, prepare):
    _, preparation, _ = prepare(frame(fitted.format(10), fitted.format(30)))
    np.testing.assert_allclose(applied(preparation, frame(new.format(40)))[0], [[2]])


def test_a_bare_zero_may_stand_among_percentages(prepare):
    assert prepare(frame("0", "50%"))[1].columns[0].mean == 0.25


def test_a_format_1_model_which_stored_no_sign_reads_percentages_as_fractions():
    new = pd.DataFrame({"a": ["300%", "3"], "b": ["x", "x"]})
    assert applied(preparation_from_json(FORMAT_1), new)[0][:, 0].tolist() == [1, 1]


def test_a_category_is_found_under_another_spelling_of_its_value(prepare):
    known = ["007", "1", "2.5", "2.50", "aa", "Aa", "True"]
    _, preparation, _ = prepare(frame(*known), category_column="a")
    x, new = applied(preparation, frame("1.0", "TRUE", "2.50", "Aa", "aa", "7", "2.500"))
    assert preparation.restore(x[:5])["a"].tolist() == ["1", "True", "2.50", "Aa", "aa"]
    assert new.tolist() == [False] * 5 + [True] * 2


def test_gaps_mark_all_the_features_of_an_empty_cell_or_a_new_category(write, prepare):
    train, preparation, _ = prepare(write("a,b\n1,x\n3,y\n"))
    assert preparation.gaps(train) is None
    [new] = stream(write("B,extra,A\nX,1,1.50\nNA,1,-\nz,1,$3\n"), preparation)
    x, gaps = preparation.transform_with_gaps(new)
    assert gaps.dtype == np.int8
    assert gaps.tolist() == preparation.gaps(new).tolist() == [[0, 0, 0], [1, 1, 1], [0, 2, 2]]
    assert x.tolist() == [[-0.5, 1, 0], [0, 0.5, 0.5], [1, 0, 0]]
    assert preparation.cells(new)[0].T.tolist() == [["1.50", "", "$3"], ["X", "", "z"]]
    assert preparation.source_names(new) == ["A", "B"]


def test_an_array_has_gaps_and_cells_too(prepare):
    train, preparation, _ = prepare(np.array([[0.1, 2], [np.nan, 3]], np.float32))
    assert preparation.gaps(train).dtype == np.int8
    assert preparation.gaps(train).tolist() == [[0, 0], [1, 0]]
    assert preparation.cells(train)[0].T.tolist() == [["0.1", ""], ["2.0", "3.0"]]
