"""The shortcuts that large text tables take give what the long way gives."""

import numpy as np
import pytest

from aezoo.data.parts import ReadRequest
from aezoo.errors import AezooError
from aezoo.kinds.tables import cells, delimited
from aezoo.table_options import TableOptions

ODD_LINES = ["", " , ,", '1,"a, b",2', '1,"a\nb",2', "1,a,2,", "1,a", "Total,,", "# checked,,"]


def read(path):
    """Each row with its line number, and the notes; or else the error."""
    notes, rows = [], []
    try:
        for piece in delimited.pieces(path, ReadRequest(TableOptions()), notes, 4):
            rows += zip(piece.as_read.lines, piece.table.to_pylist(), strict=True)
    except AezooError as error:
        return str(error)
    return rows, notes


@pytest.mark.parametrize("odd", ODD_LINES)
@pytest.mark.parametrize(("separator", "ending"), [(",", "\n"), ("\t", "\r\n"), (";", "\r")])
def test_arrow_reads_what_csv_reads(tmp_path, monkeypatch, odd, separator, ending):
    paths = []
    for place in (3, 4, 9, 12):
        body = [f"{row}.5, é{row % 3} ,{row or ''}" for row in range(12)]
        lines = ["A title", "", "x,kind,y", *body[:place], odd, *body[place:]]
        paths.append(tmp_path / f"{place}.csv")
        paths[-1].write_bytes(ending.join(lines).replace(",", separator).encode())
    found = list(map(read, paths))
    monkeypatch.setattr(delimited, "_plain_cells", lambda *_: None)
    assert found == list(map(read, paths))


def test_plain_lines_take_the_shortcut():
    found = delimited._plain_cells(["1, a ,\n", "2,b,3\r\n"], ",", 3)
    assert found.to_pylist() == ["1", "a", "", "2", "b", "3"]


def test_the_decimal_mark_is_settled_by_a_hundred_cells_only_if_they_agree():
    texts = iter(np.char.mod("%d,5", range(1000)).tolist())
    assert cells.decimal_mark(texts) == ","
    assert len(list(texts)) == 900
    assert cells.decimal_mark(["1.5", *["2,5"] * 150, *["3.5"] * 200]) == "."
