"""Workbooks give what their cells store, and never an empty cell for one that they lack."""

import datetime
import zipfile

import numpy as np
import openpyxl
import pytest

from aezoo.data import preparation_from_json, read_dataset, stream
from aezoo.errors import AezooError


def workbook(rows, name="t.xlsx", number_format=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell in book.active["A"] if number_format else ():
        cell.number_format = number_format
    book.save(name)
    return name


def edit_sheet(name, old, new):
    with zipfile.ZipFile(name) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    sheet = members["xl/worksheets/sheet1.xml"].replace(b"<v />", b"<v></v>")
    assert old in sheet
    members["xl/worksheets/sheet1.xml"] = sheet.replace(old, new)
    with zipfile.ZipFile(name, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, content)


def test_a_workbook_is_read_past_its_cover_sheet_and_keeps_stored_numbers(prepare):
    book = openpyxl.Workbook()
    book.active.append(["About this survey"])
    sheet = book.create_sheet("Data")
    day = datetime.date(2024, 1, 2)
    for row in [["Trees"], ["a", "b", "day"], [1.234, "1,5", day], ["2,5", "2,5", day]]:
        sheet.append(row)
    book.save("t.xlsx")
    _, preparation, x = prepare("t.xlsx")
    np.testing.assert_allclose(preparation.restore(x), [[1.234, 1.5], [2.5, 2.5]])
    assert '"Data"' in read_dataset("t.xlsx").notes[0]


@pytest.mark.parametrize("name", ["t.xlsx", "t.xlsm"])
def test_numbers_come_back_as_they_show_in_labels_headers_and_categories(name, prepare):
    rows = [["a", 1.125, "grade", "label"], [1, 2.5, 1.125, 1.125], [2, 3.5, 2.375, 2.5]]
    train, preparation, _ = prepare(workbook(rows, name), category_column="grade")
    assert train.labels.tolist() == ["1.125", "2.5"]
    assert preparation.feature_names == ["a", "1.125", "grade=1.125", "grade=2.375"]


@pytest.mark.parametrize(
    ("rows", "cell"),
    [
        ([["a", "label"], [1, "x"], ["=A2+1", "y"]], "A3"),
        ([["a", "label"], [1, "x"], [2, "=B2"]], "B3"),
        ([["a", "b"], [1, 2], ["=A2", "=B2"], [3, 4]], "A3"),
        ([["a", "=A1"], [1, 2], [3, 4]], "B1"),
    ],
)
def test_a_formula_without_its_result_is_refused_by_its_cell(rows, cell, prepare):
    with pytest.raises(AezooError, match=f'cell {cell}: the formula "=.*without its result'):
        prepare(workbook(rows))


def test_a_formula_with_its_result_is_read_even_if_that_is_empty_text(prepare):
    name = workbook([["a", "b"], [1, 5], ["=A2+2", 6], ["=T(1)", 7]])
    edit_sheet(name, b"A2+2</f><v></v>", b"A2+2</f><v>3</v>")
    edit_sheet(name, b'<c r="A4">', b'<c r="A4" t="str">')
    assert prepare(name)[2][:, 0].tolist() == [-1, 1, 0]


def test_formulas_in_an_unused_column_or_a_footer_do_not_block_reading(prepare):
    rows = [["site", "a", "twice"], ["n", 1, "=2*B2"], ["s", 3, "=2*B3"], ["Total", "=SUM(B2:B3)"]]
    _, preparation, x = prepare(workbook(rows), ignore_column="twice")
    assert x.tolist() == [[1, 0, -1], [0, 1, 1]]
    assert preparation.transform(next(stream("t.xlsx", preparation))).tolist() == x.tolist()


def test_a_cell_formatted_as_a_percentage_matches_one_written_so(write, prepare):
    _, preparation, _ = prepare(workbook([["a", "b"], [0.1, 1], [0.3, 2]], number_format="0%"))
    [new] = stream(write("a,b\n40%,1\n"), preparation)
    np.testing.assert_allclose(preparation.transform(new), [[2, -1]])


def test_a_format_1_model_finds_the_column_that_it_stored_under_a_padded_name():
    column = {"kind": "number", "name": "1.1250e+0", "mean": 1, "scale": 2, "limit": 9}
    preparation = preparation_from_json({"kind": "table", "columns": [column]})
    [new] = stream(workbook([["site", 1.125], ["n", 5]]), preparation)
    assert preparation.transform(new).tolist() == [[2]]
