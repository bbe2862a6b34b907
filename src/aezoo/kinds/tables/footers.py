"""Telling the totals and remarks below a table from its last samples."""

import math
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile

from aezoo.data.labels import folded
from aezoo.data.samples import listed
from aezoo.errors import counted
from aezoo.kinds.tables import cells
from aezoo.kinds.tables.cells import Line

_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_REMARK = re.compile(r"[#*] |(source|notes?)\b.*:", re.IGNORECASE)
_LONGEST_FOOTER = 10


def without_footer(
    origin: str,
    lines: Iterable[Line],
    again: Callable[[], Iterable[Line]],
    notes: list[str],
    *,
    decimal: str | None,
    fewest_cells: int,
) -> Iterator[Line]:
    """The `lines` below a header, but for the totals and remarks that close them.

    `again` gives the same lines once more. It is called only if a closing row begins with "Total",
    to add up the columns. `fewest_cells` is how many cells a sample's row must have.
    """
    closing: deque[Line] = deque()
    for line in lines:
        if may_be_footer(line[1]):
            closing.append(line)
            if len(closing) > _LONGEST_FOOTER:
                yield closing.popleft()
        else:
            yield from closing
            closing.clear()
            yield line
    if not all(_is_remark(row) for _, row in closing):
        above = _Columns(decimal or ".", fewest_cells)
        above.words.update(folded(_first_text(row)) for _, row in closing)
        for _, row in takewhile(lambda line: line[0] < closing[0][0], again()):
            above.add(row)
        while not all(_is_remark(row) or above.are_totalled_by(row) for _, row in closing):
            above.add(closing[0][1])
            yield closing.popleft()
    if closing:
        skipped = listed([_first_text(row) for _, row in closing], 3)
        notes.append(f"{origin}: skipped {counted(len(closing), 'row')} below the data: {skipped}.")


def may_be_footer(row: list[str]) -> bool:
    return _is_remark(row) or _TOTAL.fullmatch(_first_text(row)) is not None


def _first_text(row: list[str]) -> str:
    return row[0].strip() or next(filter(None, map(str.strip, row)))


def _is_remark(row: list[str]) -> bool:
    return bool(_REMARK.match(row[0].strip())) and not any(map(str.strip, row[1:]))


@dataclass
class _Column:
    total: float = 0
    largest: float = 0
    numbers: int = 0
    words: int = 0
    terms: int = 0
    """The filled cells that are not zero."""

    def has_total(self, value: float) -> bool:
        """Whether this is the sum of its numbers, or for a column of text the count."""
        if not self.numbers:
            return value == self.words
        return _rounds_to(self.total, value)

    def has_mean(self, value: float) -> bool:
        return self.numbers > 0 and _rounds_to(self.total / self.numbers, value)


@dataclass
class _Columns:
    """What the rows above a possible footer add up to."""

    decimal: str
    fewest_cells: int
    columns: dict[int, _Column] = field(default_factory=lambda: defaultdict(_Column))
    words: Counter[str] = field(default_factory=Counter)
    """How many rows begin with each spelling of "Total"."""

    def add(self, row: list[str]) -> None:
        if _TOTAL.fullmatch(first := _first_text(row)):
            self.words[folded(first)] += 1
        for position, value in self._values(row).items():
            column = self.columns[position]
            if value is None:
                column.words += 1
            else:
                column.total += value
                column.largest = max(column.largest, value)
                column.numbers += 1
            column.terms += value != 0

    def are_totalled_by(self, row: list[str]) -> bool:
        """Whether a row that begins with "Total" sums the columns, or else cannot be a sample."""
        values = self._values(row)
        numbers = [(self.columns[i], value) for i, value in values.items() if value is not None]
        is_value = self.words[folded(_first_text(row))] > 1
        # A sum of few terms can match by chance, which is likelier if other rows begin so too.
        fewest_terms = 5 if is_value else 2
        summed = any(c.has_total(value) and c.terms >= fewest_terms for c, value in numbers)
        summaries = sum(c.has_total(value) or c.has_mean(value) for c, value in numbers)
        if len(row) < self.fewest_cells or (summed and 2 * summaries > len(numbers)):
            return True
        if is_value:
            return False
        first = self.columns[min(values)]
        among_numbers = first.numbers > 0 and not first.words
        alone = len(values) == 1 < len(self.columns)
        # Totals go stale when rows are deleted, but stay large, and leave the text columns empty.
        large = any(value > 2 * column.largest > 0 for column, value in numbers)
        textless = any(not c.numbers and i not in values for i, c in self.columns.items())
        return among_numbers or alone or (large and textless)

    def _values(self, row: list[str]) -> dict[int, float | None]:
        """The number in each filled cell, or None where it holds a word."""
        values = ((position, _value(cell, self.decimal)) for position, cell in enumerate(row))
        return {
            position: value for position, value in values if value is None or not math.isnan(value)
        }


@lru_cache(4096)
def _value(cell: str, decimal: str) -> float | None:
    """NaN for an empty cell or a formula without its result, and None for a word."""
    if cells.is_gap(cell) or cell.startswith("="):
        return math.nan
    found = cells.readings(cells.without_unit(cell.strip()))
    return found.get(decimal, next(iter(found.values()), None))


def _rounds_to(exact: float, shown: float) -> bool:
    # The cells above may be rounded too, so that their sum is a little off.
    return math.isclose(exact, shown, rel_tol=1e-3) or any(
        round(exact, decimals) == shown for decimals in range(4)
    )
