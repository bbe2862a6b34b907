"""Rows below a header that are no samples: its units, and itself again where files were joined."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aezoo.errors import counted
from aezoo.kinds.tables import cells
from aezoo.kinds.tables.cells import Line

_MOST_UNIT_ROWS = 3
_ENOUGH_ROWS = 200
_RATIO = re.compile(r"1(e-\d)?")
"""The unit of a pure number, as data servers write it."""


def unit_rows(header: list[str], body: Sequence[list[str]]) -> int:
    """How many of the first rows of `body`, under the `header`, describe the columns.

    Such a row has words over the columns of numbers, and no cell like those below it.
    """
    count = 0
    # Any sample with numbers in its cells ends the search, which is the usual case.
    while count < min(_MOST_UNIT_ROWS, len(body) // 2) and not any(map(_is_value, body[count])):
        count += 1
    while count:
        heading = set(map(_tidied, [header, *body[:count]]))
        below = [row for row in body[count:_ENOUGH_ROWS] if _tidied(row) not in heading]
        columns = list(zip_longest(*below, fillvalue=""))
        if all(_describes(row, columns) for row in body[:count]):
            break
        count -= 1
    return count


def _is_value(cell: str) -> bool:
    cell = cell.strip()
    return (_is_number(cell) and not _RATIO.fullmatch(cell)) or cells.is_date(cell)


def _describes(row: list[str], columns: Sequence[Sequence[str]]) -> bool:
    words = ratios = 0
    for cell, column in zip(map(str.strip, row), columns, strict=False):
        if cells.folded(cell) in cells.MISSING_NUMBER:
            continue
        filled = [each.strip() for each in column if cells.folded(each) not in cells.MISSING_NUMBER]
        holds_numbers = sum(map(_is_number, filled)) > 0.9 * len(filled)
        if holds_numbers and _RATIO.fullmatch(cell):
            ratios += 1
        elif _shape(cell) in map(_shape, filled):
            return False
        else:
            words += holds_numbers
    return words > 0 and words >= ratios


def _is_number(cell: str) -> bool:
    return bool(cells.readings(cells.without_unit(cell)))


def _shape(cell: str) -> str:
    """What ids and readings of one kind share."""
    return re.sub(r"\d+", "0", cell)


def _tidied(row: list[str]) -> tuple[str, ...]:
    """A second file's byte-order mark also keeps csv from taking the quotes off its first cell."""
    texts = [cell.strip('\ufeff"').strip().lower() for cell in row]
    while texts and not texts[-1]:
        texts.pop()
    return tuple(texts)


class Headings:
    """A table's rows above its first sample: any titles, the header, and any units."""

    def __init__(self, rows: Iterable[list[str]]) -> None:
        # A row of numbers alone, such as the header 0,1,2, may be a sample as well.
        self.rows = {
            row for row in map(_tidied, rows) if not all(map(_is_number, filter(None, row)))
        }
        self.endings = {(len(row) - 1, row[-1]) for row in self.rows}

    def skipped_in(self, lines: Iterable[Line], origin: str, notes: list[str]) -> Iterator[Line]:
        """The `lines` that are none of these rows again."""
        first = count = 0
        for number, row in lines:
            if self._may_be(row) and _tidied(row) in self.rows:
                first, count = first or number, count + 1
            else:
                yield number, row
        if count:
            notes.append(
                f"{origin}: skipped {counted(count, 'row')} where the heading comes again, "
                f"first on line {first}."
            )

    def _may_be(self, row: list[str]) -> bool:
        """A quick test, of one cell for each heading."""
        return any(i < len(row) and text in row[i].lower() for i, text in self.endings)

    def may_be_among(self, by_row: pa.Array, width: int) -> bool:
        """Whether one may be among the rows whose trimmed cells these are, one after another."""
        for place, text in self.endings:
            if place < width:
                column = by_row.take(np.arange(place, len(by_row), width))
                column = pc.utf8_lower(pc.utf8_ltrim(column, "\ufeff"))
                if pc.any(pc.equal(column, pc.utf8_lower(text))).as_py():
                    return True
        return False
