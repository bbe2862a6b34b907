"""Excel workbooks: which sheet holds the table, and what its cells store."""

import math
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from aezoo.data import limits
from aezoo.data.parts import ReadRequest
from aezoo.data.samples import quoted, reading
from aezoo.errors import AezooError
from aezoo.kinds.tables.cells import Line
from aezoo.kinds.tables.layout import find_table
from aezoo.kinds.tables.samples import TableSamples

_FORM = "an xlsx workbook"
_FORMAT_LITERAL = re.compile(r'"[^"]*"|\\.')
_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")
_BLOCK, _LONGEST_TAG = 1 << 20, 100


class _Number(str):
    """The text of a cell that stores a number. Its point is never a thousands separator."""

    value: float


class _Formula(str):
    """The text of a formula that was saved without its result."""

    fault: str


def pieces(path: Path, request: ReadRequest, notes: list[str], rows: int) -> Iterator[TableSamples]:
    with reading(path, _FORM), path.open("rb") as handle:
        limits.check_bytes(str(path), sum(m.file_size for m in zipfile.ZipFile(handle).infolist()))
        sheets = _visible_sheets(handle, formulas=False)
        position = next((i for i, sheet in enumerate(sheets) if _holds_table(sheet)), 0)
        sheet = sheets[position]
        if len(sheets) > 1:
            notes.append(f"{path}: read the sheet {quoted(sheet.title)}, one of {len(sheets)}.")

        def formulas() -> Iterator[tuple[int, tuple]]:
            with path.open("rb") as again:
                twin = _visible_sheets(again, formulas=True)[position]
                yield from enumerate(twin.iter_rows(), start=1)

        def lines() -> Iterator[Line]:
            return _spread_down(_lines(path, sheet, formulas()), merged)

        merged = _merged_ranges(sheet)
        table = find_table(str(path), lines, notes, ragged=True)
        for name in table.header:
            if isinstance(name, _Formula):
                raise AezooError(name.fault)
        for run in table.runs(rows):
            yield _with_stored_values(table.samples(run, sheet=sheet.title), table.names, run)


def _visible_sheets(handle: IO[bytes], *, formulas: bool) -> list[Any]:
    """openpyxl gives a sheet's formulas or their results, but not both."""
    import openpyxl

    # Its warnings are about styles and extensions, which don't touch the values.
    with warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(handle, read_only=True, data_only=not formulas)
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    for sheet in sheets:
        # The size that a sheet states is often wrong.
        sheet.reset_dimensions()
    return sheets


def _holds_table(sheet: Any) -> bool:
    """Whether it has more than a column of notes."""
    rows = sheet.iter_rows(max_row=50, values_only=True)
    return any(sum(cell is not None for cell in row) > 1 for row in rows)


def _lines(path: Path, sheet: Any, formulas: Iterator[tuple[int, tuple]]) -> Iterator[Line]:
    """The sheet's rows. `formulas` is read only as far as a cell might be one without a result."""
    from openpyxl.cell.read_only import EMPTY_CELL

    for number, row in enumerate(sheet.iter_rows(), start=1):
        texts = [_cell_text(cell) for cell in row]
        # The type "str" marks a formula whose result is text, which may well be empty.
        if blank := [
            position
            for position, cell in enumerate(row)
            if cell.value is None and cell is not EMPTY_CELL and cell.data_type != "str"
        ]:
            written = next(cells for found, cells in formulas if found == number)
            for position in blank:
                if written[position].data_type == "f":
                    texts[position] = _formula_text(path, written[position])
        yield number, texts


def _cell_text(cell: Any) -> str:
    if cell.value is None:
        return ""
    if cell.data_type != "n":
        return str(cell.value)
    percent = cell.has_style and "%" in _FORMAT_LITERAL.sub("", cell.number_format)
    number = _Number(f"{Decimal(str(cell.value)).scaleb(2):f}%" if percent else cell.value)
    number.value = cell.value
    return number


def _formula_text(path: Path, cell: Any) -> _Formula:
    formula = _Formula(cell.value if isinstance(cell.value, str) else "=")
    formula.fault = (
        f"{path}, cell {cell.coordinate}: the formula {quoted(formula)} was saved without its "
        "result. Open the workbook in Excel or LibreOffice and save it again, or leave the column "
        "out with --ignore-column."
    )
    return formula


def _with_stored_values(piece: TableSamples, names: list[str], run: list[Line]) -> TableSamples:
    stored, unreadable = {}, dict(piece.unreadable)
    for name, column in zip(names, zip(*(row for _, row in run), strict=True), strict=True):
        values = [float(cell.value) if isinstance(cell, _Number) else math.nan for cell in column]
        stored[name] = pa.array(values, pa.float64())
        if formula := next((cell for cell in column if isinstance(cell, _Formula)), None):
            unreadable[name] = formula.fault
    return replace(piece, stored_numbers=pa.table(stored), unreadable=unreadable)


class _Span(NamedTuple):
    """The rows, from 1, that a merged cell covers in its first column, from 0."""

    first: int
    last: int
    place: int


def _merged_ranges(sheet: Any) -> list[_Span]:
    """Merged cells of several rows. openpyxl lists them only for a sheet that it holds whole."""
    from openpyxl.utils import range_boundaries

    references, text = set(), b""
    with sheet._get_source() as source:
        while block := source.read(_BLOCK):
            text = text[-_LONGEST_TAG:] + block
            if b"mergeCell" in text:
                references.update(_MERGE.findall(text))
    corners = (range_boundaries(reference.decode()) for reference in references)
    return [_Span(top, bottom, left - 1) for left, top, _, bottom in corners if bottom > top]


def _spread_down(lines: Iterable[Line], spans: Iterable[_Span]) -> Iterator[Line]:
    """`lines`, with each span's value in all its rows. A row with nothing else stays blank."""
    waiting, covering = sorted(spans, reverse=True), dict[_Span, str]()
    for number, row in lines:
        covering = {span: text for span, text in covering.items() if number <= span.last}
        if any(map(str.strip, row)):
            for span, text in covering.items():
                row += [""] * (span.place + 1 - len(row))
                row[span.place] = text
        while waiting and waiting[-1].first <= number:
            span = waiting.pop()
            if span.place < len(row):
                covering[span] = row[span.place]
        yield number, row
