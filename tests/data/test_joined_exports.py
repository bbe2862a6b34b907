"""Units, repeated headers, changes of decimal mark and merged cells, read whole and streamed."""

import numpy as np
import openpyxl
import pytest

from aezoo.data import read_dataset, stream
from aezoo.errors import AezooError

HEADER = "time,heat,salt,label"
ROWS = [f"2025-03-01 {i:02}:00,{i * 7 % 11}.5,{i * 5 % 13}.25,{'ab'[i % 2]}" for i in range(12)]
LAYOUTS = {
    "units": [HEADER, "UTC,degree_C,PSU,", *ROWS],
    "units in brackets": [HEADER, ",[°C],(g/kg),-", *ROWS],
    "one unit": [HEADER, ",°C,,", *ROWS],
    "a ratio": [HEADER, "UTC,m2,1e-3,", *ROWS],
    "a short row of units": [HEADER, "UTC,K,%", *ROWS],
    "two rows of units": [HEADER, "TS,Deg C,PSU,", ",Avg,Avg,", *ROWS],
    "a logger's title": [
        "TOA5,Buoy,CR1000,6843,Std.22,prog",
        HEADER,
        "TS,K,PSU,",
        ",Avg,Avg,",
        *ROWS,
    ],
    "the header twice": [HEADER, HEADER, *ROWS],
    "the header again": [HEADER, *ROWS[:5], HEADER, *ROWS[5:], HEADER],
    "a byte-order mark": [HEADER, *ROWS[:9], '\ufeff"Time","Heat","Salt","Label"', *ROWS[9:]],
    "units again": [HEADER, "UTC,K,PSU,", *ROWS[:7], HEADER, "UTC,K,PSU,", *ROWS[7:]],
    "titles again": ["Buoy 7", HEADER, *ROWS[:7], "", "Buoy 7", HEADER, *ROWS[7:]],
}


def workbook(rows, *merged):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for span in merged:
        book.active.merge_cells(span)
    book.save("t.xlsx")
    return "t.xlsx"


def streamed(path, preparation, rows):
    return np.concatenate([preparation.transform(c) for c in stream(path, preparation, rows=rows)])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_units_and_repeated_headings_are_no_samples(layout, write, prepare):
    clean, preparation, x = prepare(write("\n".join([HEADER, *ROWS]), "clean.csv"))
    lines = LAYOUTS[layout]
    for path in write("\n".join(lines)), workbook(line.split(",") for line in lines):
        train, _, found = prepare(path)
        np.testing.assert_array_equal(found, x)
        assert (train.names, train.labels.tolist()) == (clean.names, clean.labels.tolist())
        assert any("skipped" in note for note in read_dataset(path).notes)
        for rows in 1, 4:
            np.testing.assert_array_equal(streamed(path, preparation, rows), x)


def test_one_new_sample_may_have_units_above_it(write, prepare):
    _, preparation, x = prepare(write("\n".join([HEADER, *ROWS])))
    new = write("\n".join([HEADER, "UTC,K,PSU,", ROWS[0]]))
    np.testing.assert_array_equal(streamed(new, preparation, 9), x[:1])


@pytest.mark.parametrize("first", ["2025-02-28 23:00,err,err,", ",err,err,a", ",err,3.5,"])
def test_a_first_sample_with_words_for_numbers_is_still_refused(first, write, prepare):
    with pytest.raises(AezooError, match='row 1, column "heat": "err" is not a number'):
        prepare(write("\n".join([HEADER, first, *ROWS])))


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2\n5,3,1\n0,1,2\n4,4,0\n",
        "a,b\nNA,-\n1,2\n3,4\n",
        "a,b\n1,1\n2,5\n3,4\n",
        "spam\nham\nspam\nham\n",
    ],
)
def test_samples_that_resemble_headings_are_kept(text, write):
    assert len(read_dataset(write(text)).train) == 3


def sizes(count, decimals, low):
    values = np.random.default_rng(count).uniform(low, 90, count)
    return [f"{value:.{decimals}f}" for value in values]


@pytest.mark.parametrize(("decimals", "low"), [(3, 1), (3, 0), (2, 1)])
@pytest.mark.parametrize("marks", [",.", ".,"])
@pytest.mark.parametrize(("before", "after"), [(2000, 2500), (30, 30), (1500, 1)])
def test_a_change_of_decimal_mark_is_refused_at_its_row(
    before, after, marks, decimals, low, write, prepare
):
    old = [cell.replace(".", marks[0]) for cell in ["0.125", *sizes(before - 1, decimals, low)]]
    new = [cell.replace(".", marks[1]) for cell in sizes(after, decimals, low)]
    _, preparation, _ = prepare(write("a;b\n" + "".join(f"{cell};x\n" for cell in old)))
    path = write("a;b\n" + "".join(f"{cell};x\n" for cell in old + new))
    refusal = f'data row {before + 1}, column "a": the decimal mark seems to change'
    with pytest.raises(AezooError, match=refusal):
        prepare(path)
    for rows in 500, 4096:
        with pytest.raises(AezooError, match=refusal):
            streamed(path, preparation, rows)
    assert prepare(path, ignore_column="a")[1].feature_names == ["b=x"]


@pytest.mark.parametrize(
    "cells",
    [
        {"950,5": 950.5, "870,25": 870.25, "1.200": 1200},
        {"0,5": 0.5, "2,5": 2.5, "1.200,5": 1200.5, "3.000": 3000},
        {"0,5": 0.5, "12": 12, "40": 40, "3.000": 3000},
    ],
)
def test_thousands_beside_fractions_are_no_change_of_mark(cells, write, prepare):
    _, preparation, x = prepare(write("a;b\n" + "".join(f"{cell};x\n" for cell in cells)))
    np.testing.assert_allclose(preparation.restore(x)["a"], list(cells.values()), atol=1e-3)


def test_each_column_may_have_its_own_decimal_mark(write, prepare):
    _, preparation, x = prepare(write("a;b\n1,5;52.25\n2,5;48.75\n"))
    np.testing.assert_allclose(preparation.restore(x), [[1.5, 52.25], [2.5, 48.75]])


def test_a_merged_cell_gives_its_value_to_each_of_its_rows(prepare):
    rows = [
        ["Survey of the plots"],
        ["site", "depth", "mass", "label"],
        [None, "m", "g"],
        ["north", 1.125, 5.5, "ash"],
        [None, None, 6.5],
        [None, 2.5, 7.5, "oak"],
        [],
        ["south", 3.5, None, "oak"],
    ]
    path = workbook(rows, "A1:D1", "A2:A3", "D2:D3", "A4:A7", "B4:B5", "D4:D5", "B8:C8")
    train, preparation, x = prepare(path)
    assert train.labels.tolist() == ["ash", "ash", "oak", "oak"]
    found = preparation.restore(x)
    assert found["site"].tolist() == ["north"] * 3 + ["south"]
    np.testing.assert_allclose(found["depth"], [1.125, 1.125, 2.5, 3.5], rtol=1e-6)
    assert preparation.gaps(train).any(axis=1).tolist() == [False] * 3 + [True]
    np.testing.assert_array_equal(streamed(path, preparation, 1), x)
