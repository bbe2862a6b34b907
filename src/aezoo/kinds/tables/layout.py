"""Where the table lies among rows of text.

Its samples come below any titles, the header and any rows of units, and above the footer. Where
files were joined, that whole heading may come again among them.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aezoo.data.samples import listed
from aezoo.errors import AezooError, counted
from aezoo.kinds.tables.cells import (
    Line,
    column_names,
    decimal_mark,
    is_date,
    is_gap,
    is_number,
    readings,
)
from aezoo.kinds.tables.footers import without_footer
from aezoo.kinds.tables.samples import AsRead, TableSamples

_HEAD_ROWS = 1000
_HEAD_CELLS = 100_000
_LONGEST_TITLE = 50
_MOST_UNIT_ROWS = 3
_ENOUGH_ROWS = 200
_RATIO = re.compile(r"1(e-\d)?")
"""The unit of a pure number, as data servers write it."""
_RUN_CELLS = 500_000
"""Python's strings cost about 60 bytes a cell until they are packed into Arrow's."""


class Headings:
    """A table's rows above its first sample: any titles, the header, and any units."""

    def __init__(self, rows: Iterable[list[str]]) -> None:
        # A row of numbers alone, such as the header 0,1,2, may be a sample as well.
        self.rows = {
            row for row in map(_tidied, rows) if not all(map(is_number, filter(None, row)))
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


@dataclass(frozen=True)
class TextTable:
    origin: str
    header: list[str]
    """The header's cells, as the reader gave them."""
    names: list[str]
    rows: Iterator[Line]
    """Each as long as the header. Blank rows are left out."""
    decimal: str | None
    """The decimal mark that the first rows show."""
    headings: Headings

    def run_length(self, rows: int) -> int:
        return min(rows, max(64, _RUN_CELLS // len(self.names)))

    def runs(self, rows: int) -> Iterator[list[Line]]:
        """The rows in order, at most `rows` at a time. A run is emptied when the next is read."""
        while run := list(islice(self.rows, self.run_length(rows))):
            yield run
            run.clear()  # or two runs' strings would be held while the next is read

    def samples(
        self, run: list[Line], separator: str | None = None, sheet: str | None = None
    ) -> TableSamples:
        lines, rows = zip(*run, strict=True)
        by_row = pc.utf8_trim_whitespace(pa.array(list(chain.from_iterable(rows)), pa.string()))
        return self.of_cells(by_row, lines, separator, sheet)

    def of_cells(
        self,
        by_row: pa.Array,
        lines: Sequence[int],
        separator: str | None,
        sheet: str | None = None,
    ) -> TableSamples:
        """From the trimmed cells of the rows that begin on `lines`, one row after another."""
        count, width = len(lines), len(self.names)
        by_column = by_row.take(np.arange(count * width).reshape(count, width).T.ravel())
        columns = [by_column.slice(i * count, count) for i in range(width)]
        samples = TableSamples.of(self.origin, self.names, columns, {})
        as_read = AsRead(self.names, columns, lines, separator, sheet)
        return replace(samples, decimal=self.decimal, as_read=as_read)


def find_table(
    origin: str, read: Callable[[], Iterator[Line]], notes: list[str], *, ragged: bool
) -> TextTable:
    """The table among the lines that each call of `read` gives. `ragged` rows may end early."""

    def filled_lines() -> Iterator[Line]:
        return (line for line in read() if any(map(str.strip, line[1])))

    lines = filled_lines()
    head = _head(lines)
    if not head:
        raise AezooError(f"{origin} is empty.")
    if not ragged and _has_row_names(head):
        start, header = 0, ["", *head[0][1]]
        notes.append(f"{origin}: the header is one cell short, so each row begins with its name.")
    else:
        start = _header_position(head)
        header = list(head[start][1])
    if start:
        notes.append(f"{origin}: skipped {counted(start, 'row')} above the header.")
    body = head[start + 1 :]
    if units := _unit_rows(head[start][1], [row for _, row in body]):
        skipped = listed([cell for _, row in body[:units] for cell in row if cell.strip()], 3)
        notes.append(f"{origin}: skipped the units under the header: {skipped}.")
    body = body[units:]
    # The name of a lone column of text may also be one of its values.
    is_lone = len(header) == 1 and not any(_has_numbers(row) for _, row in body)
    headings = Headings([] if is_lone else [row for _, row in head[: start + 1 + units]])
    if body and _is_data([name.strip() for name in header], [row for _, row in body]):
        raise AezooError(
            f"{origin} has no header: line {head[start][0]} holds values ({listed(header, 3)}). "
            "Add a first row that names the columns."
        )
    if ragged:
        header += [""] * (max(len(row) for _, row in head) - len(header))
    fewest_cells = 0 if ragged else max(_filled(header)) + 1
    first_cells = islice((cell for _, row in body for cell in row), 2 * _HEAD_CELLS)
    decimal = decimal_mark(dict.fromkeys(first_cells))
    samples = without_footer(
        origin,
        headings.skipped_in(chain(body, lines), origin, notes),
        lambda: headings.skipped_in(islice(filled_lines(), start + 1 + units, None), origin, []),
        notes,
        decimal=decimal,
        fewest_cells=fewest_cells,
    )
    rows = ((line[0], _of_width(origin, line, len(header), fewest_cells)) for line in samples)
    return TextTable(origin, header, column_names(origin, header), rows, decimal, headings)


def _head(lines: Iterator[Line]) -> list[Line]:
    """Enough of the first lines to show the table's layout."""
    head, cells = [], 0
    for line in lines:
        head.append(line)
        cells += len(line[1])
        if len(head) >= _HEAD_ROWS or (cells >= _HEAD_CELLS and len(head) >= 20):
            break
    return head


def _of_width(origin: str, line: Line, width: int, fewest_cells: int) -> list[str]:
    number, row = line
    if len(row) == width:
        return row
    if any(map(str.strip, row[width:])) or len(row) < fewest_cells:
        raise AezooError(
            f"{origin}, line {number}: {counted(len(row), 'cell')} ({listed(row, 3)}), "
            f"but the header has {width}. Give the row one cell for each column, "
            "with quotation marks round any that holds the separator, or remove it."
        )
    return (row + [""] * width)[:width]


def _has_row_names(head: list[Line]) -> bool:
    """Whether each row begins with a name of its own that the header skips, as R writes them."""
    header, *body = (row for _, row in head)
    if not body or any(len(row) != len(header) + 1 for row in body):
        return False
    names = [row[0].strip() for row in body]
    if not all(names) or len(set(names)) < len(names) or not all(map(str.strip, header)):
        return False
    if not any(row[-1].strip() for row in body):
        return False  # Each row merely ends with a separator.
    if 2 * sum(map(str.isdigit, names)) > len(names):
        return True
    if all(map(readings, names)):
        return False  # These are measurements, so the header lacks a name.
    # The first line may yet be a title, above a header that has words over the numbers.
    apart = head[1][0] > head[0][0] + 1 or header[0].startswith("#") or len(header) == 1
    return not apart and (_has_numbers(body[0]) or not any(map(_has_numbers, body)))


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
    for position, row in enumerate(rows[:_LONGEST_TITLE]):
        filled = _filled(row)
        numbers = _has_numbers(row)
        if row[0].startswith("#") and len(row[0].strip()) > 1 and len(row) != len(rows[-1]):
            continue
        if _is_long_title(head[position:]):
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
    (number, first), (next_number, names), *body = lines
    _, values = body[_unit_rows(names, [row for _, row in body])]
    apart = next_number > number + 1 or len(first) != len(names) == len(values)
    named = _filled(values) <= _filled(names) and not _has_numbers(names)
    gaps = any(is_gap(name) for name in names if name.strip())
    return apart and named and not gaps and _has_numbers(values)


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


def _unit_rows(header: list[str], body: Sequence[list[str]]) -> int:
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
    return (is_number(cell) and not _RATIO.fullmatch(cell)) or is_date(cell)


def _describes(row: list[str], columns: Sequence[Sequence[str]]) -> bool:
    words = ratios = 0
    for cell, column in zip(map(str.strip, row), columns, strict=False):
        if is_gap(cell):
            continue
        filled = [each.strip() for each in column if not is_gap(each)]
        holds_numbers = sum(map(is_number, filled)) > 0.9 * len(filled)
        if holds_numbers and _RATIO.fullmatch(cell):
            ratios += 1
        elif _shape(cell) in map(_shape, filled):
            return False
        else:
            words += holds_numbers
    return words > 0 and words >= ratios


def _shape(cell: str) -> str:
    """What ids and readings of one kind share."""
    return re.sub(r"\d+", "0", cell)


def _tidied(row: list[str]) -> tuple[str, ...]:
    """A second file's byte-order mark also keeps csv from taking the quotes off its first cell."""
    texts = [cell.strip('\ufeff"').strip().lower() for cell in row]
    while texts and not texts[-1]:
        texts.pop()
    return tuple(texts)
