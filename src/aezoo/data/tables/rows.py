"""Rows of text from CSV files and workbooks, and where the table in them begins."""

import csv
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import Path

from aezoo.data import limits
from aezoo.data.samples import counted, listed, quoted, reading
from aezoo.data.tables.cells import MISSING_NUMBER, decimal_mark, folded, readings
from aezoo.errors import AezooError

Line = tuple[int, list[str]]
"""A row's place in its file, from 1, and its cells."""

PADDING = "0e+0"
"""Put after a workbook's stored number, such as 1.234, to leave it only one reading."""

_SEPARATORS = "\t;|,"
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_REMARK = re.compile(r"[#*] |(source|notes?)\b.*:", re.IGNORECASE)
_HEAD_ROWS = 1000
_HEAD_CELLS = 100_000
_LONGEST_LINE = 1 << 24


@dataclass(frozen=True)
class Grid:
    header: list[str]
    rows: Iterator[list[str]]
    """Each as long as the header. Blank rows are left out."""
    decimal: str | None
    """The decimal mark that the first rows show."""
    plain_points: bool = True
    """Whether 1.234 may be taken for a fraction when nothing shows the decimal mark."""


def text_grid(path: Path, notes: list[str]) -> Grid:
    with closing(_text_lines(path)) as lines:
        start = list(islice((line for line in lines if line.strip()), 50))
    separator = max(_SEPARATORS, key=lambda candidate: _regular_rows(start, candidate))
    if not _regular_rows(start, separator):
        separator = "\t" if path.suffix.lower() == ".tsv" else ","
    header, rows, decimal = _table(str(path), _records(path, separator), notes, ragged=False)
    return Grid(header, rows, decimal, plain_points=separator != ";")


def _text_lines(path: Path) -> Generator[str, None, None]:
    with reading(path, "a table"), path.open(encoding="utf-8-sig", newline="") as handle:
        try:
            while line := handle.readline(_LONGEST_LINE):
                if len(line) == _LONGEST_LINE or "\0" in line:
                    raise AezooError(f"{path} is not a table in UTF-8 text. Save it as CSV UTF-8.")
                yield line
        except UnicodeDecodeError as error:
            raise AezooError(
                f"{path} is not UTF-8 text: it has another encoding, or is not a text file. "
                'Save it again as "CSV UTF-8".'
            ) from error


def _regular_rows(lines: list[str], separator: str) -> int:
    """How many of the lines this separator cuts into the same number of cells."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
            widths[len(row)] += 1
    rows = max((count for width, count in widths.items() if width > 1), default=0)
    # In a table of one column, a mark inside a few of the cells separates nothing.
    return rows if 4 * rows > widths[1] else 0


def _records(path: Path, separator: str) -> Iterator[Line]:
    ended = False

    def lines() -> Iterator[str]:
        nonlocal ended
        yield from _text_lines(path)
        ended = True

    # Strict mode would also refuse a space after a closing quote, which people type.
    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for row in reader:
            if ended:
                raise csv.Error("the file ends inside a cell")
            yield number, row
            number = reader.line_num + 1
    except csv.Error as error:
        raise AezooError(
            f"{path}, line {number}: {error}. Is a closing quotation mark missing?"
        ) from error


def workbook_grid(path: Path, notes: list[str]) -> Grid:
    return Grid(*_table(str(path), _sheet_rows(path, notes), notes, ragged=True))


def _sheet_rows(path: Path, notes: list[str]) -> Iterator[Line]:
    """The first visible sheet that holds more than a column of notes."""
    import openpyxl

    with reading(path, "an xlsx workbook"), path.open("rb") as handle:
        limits.check_bytes(str(path), sum(m.file_size for m in zipfile.ZipFile(handle).infolist()))
        # Its warnings are about styles and extensions, which don't touch the values.
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(handle, read_only=True, data_only=True)
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        for sheet in sheets:
            # The size that a sheet states is often wrong.
            sheet.reset_dimensions()
        tables = (
            sheet
            for sheet in sheets
            for row in sheet.iter_rows(max_row=50, values_only=True)
            if sum(cell is not None for cell in row) > 1
        )
        sheet = next(tables, sheets[0])
        if len(sheets) > 1:
            notes.append(f"{path}: read the sheet {quoted(sheet.title)}, one of {len(sheets)}.")
        for number, row in enumerate(sheet.iter_rows(values_only=True), start=1):
            yield number, [_cell_text(cell) for cell in row]


def _cell_text(cell: object) -> str:
    text = "" if cell is None else str(cell)
    # A stored number must never be taken for one with a thousands separator.
    ambiguous = isinstance(cell, float) and len(set(readings(text).values())) > 1
    return text + PADDING if ambiguous else text


def _table(
    origin: str, lines: Iterable[Line], notes: list[str], *, ragged: bool
) -> tuple[list[str], Iterator[list[str]], str | None]:
    """The header, the rows below it and their decimal mark. `ragged` rows may end early."""
    filled = (line for line in lines if any(map(str.strip, line[1])))
    head: list[Line] = []
    cells = 0
    for line in filled:
        head.append(line)
        cells += len(line[1])
        if len(head) >= _HEAD_ROWS or (cells >= _HEAD_CELLS and len(head) >= 20):
            break
    if not head:
        raise AezooError(f"{origin} is empty.")
    start = _header_position(head)
    if start:
        notes.append(f"{origin}: skipped {counted(start, 'row')} above the header.")
    (number, header), body = head[start], head[start + 1 :]
    header = [name.strip() for name in header]
    if body and _is_data(header, [row for _, row in body]):
        raise AezooError(
            f"{origin} has no header: line {number} holds values ({listed(header, 3)}). "
            "Add a first row that names the columns."
        )
    if ragged:
        header += [""] * (max(len(row) for _, row in head) - len(header))
    width, named = len(header), max(_filled(header)) + 1

    def rows() -> Iterator[list[str]]:
        for number, row in _without_footer(origin, chain(body, filled), notes):
            if len(row) != width:
                if any(map(str.strip, row[width:])) or (len(row) < named and not ragged):
                    raise AezooError(
                        f"{origin}, line {number}: {counted(len(row), 'cell')} ({listed(row, 3)}), "
                        f"but the header has {width}. Give the row one cell for each column, "
                        "with quotation marks round any that holds the separator, or remove it."
                    )
                row = (row + [""] * width)[:width]
            yield row

    return header, rows(), decimal_mark({cell for _, row in body for cell in row})


def _filled(row: list[str]) -> set[int]:
    return {position for position, cell in enumerate(row) if cell.strip()}


def _has_numbers(row: list[str]) -> bool:
    return any(readings(cell.strip()) for cell in row)


def _header_position(head: list[Line]) -> int:
    """Titles and remarks fill few of the columns that the data uses; the header fills them."""
    rows = [row for _, row in head]
    later = [_filled(row) for row in rows[len(rows) // 2 :]]
    uses = Counter(position for row in later for position in row)
    used = {position for position, count in uses.items() if 2 * count >= len(later)} or set(uses)
    # A column of row names often has no name of its own.
    needed = used - {min(used)} or used
    partial = None
    for position, row in enumerate(rows[:50]):
        filled = _filled(row)
        numbers = _has_numbers(row)
        if row[0].startswith("#") and len(row[0].strip()) > 1 and len(row) != len(rows[-1]):
            continue
        if _is_long_title(head[position : position + 3]):
            continue
        if needed <= filled:
            return partial if numbers and partial is not None else position
        if 2 * len(filled) >= len(used) and len(filled) > 1 and not numbers:
            partial = position
    return partial or 0


def _is_long_title(lines: list[Line]) -> bool:
    """Whether the first line, set apart by width or a blank row, lies over names and numbers."""
    if len(lines) < 3:
        return False
    (number, first), (next_number, names), (_, values) = lines
    apart = next_number > number + 1 or len(first) != len(names) == len(values)
    named = _filled(values) <= _filled(names) and not _has_numbers(names)
    gaps = any(folded(name) in MISSING_NUMBER for name in names if name.strip())
    return apart and named and not gaps and _has_numbers(values)


def _without_footer(origin: str, lines: Iterable[Line], notes: list[str]) -> Iterator[Line]:
    """All but a closing row of totals and closing remarks, which would pass for samples."""
    waiting: list[Line] = []
    ordinary = False
    for line in lines:
        first = line[1][0].strip()
        remark = _REMARK.match(first) and not any(map(str.strip, line[1][1:]))
        if not ordinary and len(waiting) < 10 and (remark or _TOTAL.fullmatch(first)):
            waiting.append(line)
            continue
        if waiting:
            # Data follows, so in this table such words are values.
            ordinary = True
            yield from waiting
            waiting = []
        yield line
    if waiting:
        skipped = listed([row[0] for _, row in waiting], 3)
        notes.append(f"{origin}: skipped {counted(len(waiting), 'row')} below the data: {skipped}.")


def _is_data(first: list[str], rows: list[list[str]]) -> bool:
    """Whether the first row is a sample. Names can be numbers too, such as years."""
    found = [readings(cell) for cell in first]
    below = zip(found, rows[0], strict=False)
    above_numbers = [bool(values) for values, cell in below if readings(cell.strip())]
    if not above_numbers or not all(above_numbers[1:] or above_numbers):
        return False
    numbers = [next(iter(values.values())) for values in found if values]
    rising = all(a < b for a, b in pairwise(numbers))
    words = [(i, cell) for i, cell in enumerate(first) if cell and not found[i]]
    recurs = any(row[i].strip() == word for i, word in words for row in rows if i < len(row))
    if words and not recurs:
        return False
    return recurs or not (rising and (len(numbers) >= 8 or all(n.is_integer() for n in numbers)))
