"""Text files whose cells are set apart by a separator: CSV, TSV and R's tables."""

import csv
import gzip
import re
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from io import TextIOWrapper
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import IO, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aezoo.data import limits
from aezoo.data.parts import ReadRequest
from aezoo.data.samples import quoted, reading
from aezoo.errors import AezooError
from aezoo.kinds.tables.cells import Line
from aezoo.kinds.tables.footers import may_be_footer
from aezoo.kinds.tables.layout import TextTable, find_table
from aezoo.kinds.tables.samples import TableSamples

_SEPARATORS = "\t;|,"
_R_HEADER = re.compile(r'"[^"]*"( "[^"]*")+')
_BYTE_ORDER_MARK = "\ufeff"
_LONGEST_LINE = 1 << 24


def pieces(path: Path, request: ReadRequest, notes: list[str], rows: int) -> Iterator[TableSamples]:
    encoding = request.options.encoding or "UTF-8"
    with closing(_text_lines(path, encoding)) as lines:
        separator = _separator(path, list(islice(filter(str.strip, lines), 50)))

    def records() -> Iterator[Line]:
        return _records(path, _text_lines(path, encoding), separator)

    table = find_table(str(path), records, notes, ragged=False)
    for samples in _runs(table, _text_lines(path, encoding), separator, rows):
        yield replace(samples, plain_points=separator != ";")


def _runs(
    table: TextTable, text: Generator[str, None, None], separator: str, rows: int
) -> Iterator[TableSamples]:
    """Arrow cuts up the lines of `text` while they are plain, at several times the speed of csv."""
    if not (first := next(table.rows, None)):
        return
    number = first[0]
    with closing(text):
        lines = islice(text, number - 1, None)
        while run := list(islice(lines, table.run_length(rows))):
            cells = _plain_cells(run, separator, len(table.names))
            if cells is None or table.headings.may_be_among(cells, len(table.names)):
                break
            yield table.of_cells(cells, range(number, number := number + len(run)), separator)
        else:
            return
    rest = replace(table, rows=dropwhile(lambda line: line[0] < number, chain([first], table.rows)))
    yield from (rest.samples(run, separator) for run in rest.runs(rows))


def _plain_cells(lines: list[str], separator: str, width: int) -> pa.Array | None:
    """The trimmed cells, if each line is a whole row without quotes, and the last is no footer."""
    if separator == " " or any('"' in line for line in lines):
        return None
    rows = pc.split_pattern(pa.array(lines, pa.string()), separator)
    if (np.asarray(pc.list_value_length(rows)) != width).any():
        return None
    cells = pc.utf8_trim_whitespace(rows.flatten())
    filled = np.asarray(pc.binary_length(cells)).reshape(-1, width).any(axis=1)
    return cells if filled.all() and not may_be_footer(lines[-1].split(separator)) else None


def raw_records(path: Path, encoding: str, separator: str) -> Iterator[tuple[int, str]]:
    """Each row's line number and exact text, which may span lines. Together they are the file."""
    taken: list[str] = []

    def lines() -> Iterator[str]:
        for line in _text_lines(path, encoding, keep_mark=True):
            taken.append(line)
            yield line.removeprefix(_BYTE_ORDER_MARK)

    for number, _ in _records(path, lines(), separator):
        yield number, "".join(taken)
        taken.clear()


def count_rows(path: Path) -> int:
    """Lines below the first. It refuses a file that is past the limit once unpacked."""
    size = lines = 0
    with reading(path, "a table"), _open(path) as handle:
        limits.check_bytes(str(path), path.stat().st_size)
        while lines <= limits.ROWS + 1 and (block := handle.read(1 << 20)):
            size, lines = size + len(block), lines + block.count(b"\n")
            limits.check_bytes(str(path), size)
    return lines - 1


def _open(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


def _text_lines(
    path: Path, encoding: str, *, keep_mark: bool = False
) -> Generator[str, None, None]:
    wrong_encoding = (
        f"{path} is not {encoding} text. Name its encoding with --encoding, such as cp1252 for "
        'Excel\'s "CSV" in western Europe or utf-16 for its "Unicode Text", or save it as '
        '"CSV UTF-8".'
    )
    with reading(path, "a table"), _open(path) as handle:
        try:
            text = TextIOWrapper(handle, encoding, newline="")
            line = text.readline(_LONGEST_LINE).removeprefix("" if keep_mark else _BYTE_ORDER_MARK)
            while line:
                if "\0" in line:
                    raise AezooError(wrong_encoding)
                if len(line) >= _LONGEST_LINE - 1:
                    raise AezooError(
                        f"{path} has a line of over {_LONGEST_LINE - 2:,} characters, the limit."
                    )
                yield line
                line = text.readline(_LONGEST_LINE)
        except LookupError as error:
            raise AezooError(
                f"there is no text encoding named {quoted(encoding)}. Give --encoding one of "
                "Python's names, such as cp1252, utf-16 or shift_jis."
            ) from error
        except UnicodeError as error:
            raise AezooError(wrong_encoding) from error


def _separator(path: Path, start: list[str]) -> str:
    """The separator that cuts most of the file's first lines alike."""
    if start and _R_HEADER.fullmatch(start[0].strip()):
        return " "
    regular = {candidate: _regular_rows(start, candidate) for candidate in _SEPARATORS}
    if any(regular.values()):
        return max(regular, key=regular.__getitem__)
    # Spaces also stand inside cells, so they must cut every line below the header alike.
    if ".txt" in path.name.lower() and _regular_rows(start[1:], " ") == len(start) - 1 > 0:
        return " " if " " in start[0].strip() else ","
    return "\t" if ".tsv" in path.name.lower() else ","


def _regular_rows(lines: list[str], separator: str) -> int:
    """How many of the lines this separator cuts into the same number of cells."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
            widths[len(row)] += 1
    rows = max((count for width, count in widths.items() if width > 1), default=0)
    # In a table of one column, a mark inside a few of the cells separates nothing.
    return rows if 4 * rows > widths[1] else 0


def _records(path: Path, text: Iterator[str], separator: str) -> Iterator[Line]:
    ended = False

    def lines() -> Iterator[str]:
        nonlocal ended
        yield from text
        ended = True

    # Strict mode would also refuse a space after a closing quote, which people type.
    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        while (row := _next_row(reader)) is not None:
            if ended:
                raise csv.Error("the file ends inside a cell")
            yield number, row
            number = reader.line_num + 1
    except csv.Error as error:
        raise AezooError(
            f"{path}, line {number}: {error}. Is a closing quotation mark missing?"
        ) from error


def _next_row(reader: Iterator[list[str]]) -> list[str] | None:
    """With room for a cell that holds a whole document. csv's limit is the whole program's."""
    usual = csv.field_size_limit(_LONGEST_LINE)
    try:
        return next(reader, None)
    finally:
        csv.field_size_limit(usual)
