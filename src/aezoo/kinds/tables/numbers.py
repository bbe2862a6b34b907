"""Reading a column as numbers, and refusing the cells that would be misread."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aezoo.data.samples import quoted
from aezoo.errors import AezooError
from aezoo.kinds.tables import cells
from aezoo.kinds.tables.samples import TableSamples

Notation = Literal["number", "time", "date"]

_HALFWAY = math.sqrt(1000)
"""A number this many times the usual size is nearer to it when read a thousand times smaller."""
_AS_FLOAT = pc.CastOptions(pa.float64())
_USUAL_GAPS = pa.array(["", "NA"])
_EXPECTED = {
    "number": "a number, but this is a column of numbers",
    "time": "a time such as 1:23.4 or 2:01:23, but this is a column of times",
    "date": "a date such as 2024-01-31, but this is a column of dates",
}


@dataclass(frozen=True)
class Numbers:
    """One column of `samples`, read as numbers."""

    samples: TableSamples
    name: str
    unit: str
    notation: Notation
    values: np.ndarray
    """float64, with NaN where a cell has no number."""
    words: np.ndarray
    """True where a cell is neither a number nor empty."""
    symbols: dict[str, int]
    """The first position of each percent or currency sign, with "" for a bare number.

    Zero is the same under every sign, and does not count.
    """

    @property
    def symbol(self) -> str | None:
        """The column's sign: "" if its numbers are bare, and None if they are all zero."""
        return max(self.symbols, default=None)

    def check_cells(self, way_out: str = "") -> None:
        """Refuse a word, an infinite number or a change of decimal mark.

        `way_out` is a further remedy to name for a word.
        """
        wrong = self.words | np.isinf(self.values)
        if not np.count_nonzero(wrong):
            if habits := self.samples.habits.get(self.name):
                habits.check(self.samples.origin, self.name)
            return
        position = int(wrong.argmax())
        fault = _EXPECTED[self.notation]
        if not self.words[position]:
            fault, way_out = "finite", ""
        elif self.unit and any(map(str.isdigit, self._cell(position))):
            fault = f"in {quoted(self.unit)}, the unit of this column"
        raise AezooError(
            f"{self.samples.place(position, self.name)}: {self._cell(position)} is not {fault}. "
            f"Correct or empty the cell{way_out}."
        )

    def check_symbols_agree(self) -> None:
        """Refuse a column in which "5%" stands beside "5", or one currency beside another."""
        for (one, first), (other, second) in combinations(self.symbols.items(), 2):
            if _disagree(one, other):
                rows = self.samples.rows
                raise AezooError(
                    f"{self.samples.origin}, column {quoted(self.name)}: {self._cell(first)} in "
                    f"data row {rows[first]} and {self._cell(second)} in data row {rows[second]} "
                    "may be in different units. Write every cell with the same sign, or leave the "
                    "column out with --ignore-column."
                )

    def check_symbol_is(self, fitted: str) -> None:
        """Refuse a cell whose sign disagrees with the one that the column had in fitting."""
        for symbol, position in self.symbols.items():
            if _disagree(symbol, fitted):
                had = f"the sign {quoted(fitted)}" if fitted else f"no sign {quoted(symbol)}"
                raise AezooError(
                    f"{self.samples.place(position, self.name)}: {self._cell(position)} may be in "
                    f"other units than this column was in fitting, where it had {had}. Write its "
                    "cells as the training data does."
                )

    def _cell(self, position: int) -> str:
        return quoted(str(self.samples.table[self.name][position].as_py()))


def _disagree(one: str, other: str) -> bool:
    """Beside 5%, a bare 5 may be 5% or 500%. Beside $5 it can only be $5."""
    return one != other and ("%" in (one, other) or "" not in (one, other))


def read_numbers(
    samples: TableSamples, name: str, unit: str = "", notation: Notation = "number"
) -> Numbers:
    """The column `name`, whose cells may end in `unit`. Times become seconds, and dates days."""
    column = samples.column(name)
    values = None if notation == "date" else _plain_numbers(samples, column)
    if values is None:
        return _written_numbers(samples, name, unit, notation)
    # Plain numbers all have one mark, so only another run of the file's rows can differ.
    if samples.as_read and samples.stored_numbers is None and pa.types.is_string(column.type):
        habits, mark = Habits.of(samples, name), samples.decimal or "."
        if mark not in habits.fractions:
            habits.add_fractions(mark, np.floor(values) < values, values, samples, name)
    nonzero = np.abs(values) > 0
    symbols = {"": first} if len(values) and nonzero[first := int(nonzero.argmax())] else {}
    return Numbers(samples, name, unit, notation, values, np.zeros(len(values), bool), symbols)


def _written_numbers(samples: TableSamples, name: str, unit: str, notation: Notation) -> Numbers:
    """Cells with signs, units, separators or words. Each distinct text is read once."""
    texts, positions = samples.texts(name)
    found = [_readings(text.removesuffix(unit).rstrip(), notation) for text in texts]
    is_word = [
        not (options or cells.is_gap(text)) for text, options in zip(texts, found, strict=True)
    ]
    words = np.array(is_word)[positions]
    _, firsts = np.unique(positions, return_index=True)
    # The cells that can be read in only one way settle those, such as 1,500, that have two.
    marks = {mark for options in found if len(options) == 1 for mark in options}
    mark = next(iter(marks), samples.decimal)
    distinct, mostly_words = np.full(len(texts), np.nan), words.mean() > 0.5
    symbols: dict[str, int] = {}
    for index, (text, options) in enumerate(zip(texts, found, strict=True)):
        if len(set(options.values())) < 2:
            distinct[index] = next(iter(options.values()), math.nan)
        elif len(marks) > 1:  # which `check_cells` refuses, at the first cell of the later mark
            distinct[index] = min(options.values(), key=abs)
        elif mark or (samples.plain_points and "." in text) or mostly_words:
            distinct[index] = options[mark or "."]
        else:
            low, high = sorted(options.values(), key=abs)
            raise AezooError(
                f"{samples.place(firsts[index], name)}: {quoted(text)} could be {low:g} or "
                f"{high:g}. Save the file without thousands separators, with decimal points and "
                "with commas between the columns."
            )
        if abs(distinct[index]) > 0:
            symbols.setdefault(cells.symbol(text.removesuffix(unit)), int(firsts[index]))
    values = distinct[positions]
    if samples.stored_numbers is not None and notation != "date":
        stored = samples.stored_numbers[name].to_numpy()
        values = np.where(np.isnan(stored), values, stored)
    if notation == "number":
        bare = (text.removesuffix(unit) for text in texts)
        ways = np.array(list(map(_way, bare, found, distinct.tolist())))[positions]
        Habits.of(samples, name).add(ways, values, samples, name)
    return Numbers(samples, name, unit, notation, values, words, symbols)


def _way(text: str, options: dict[str, float], value: float) -> str:
    """How a cell that has these readings was taken for `value`.

    That is its decimal mark; "thousands" as for 1,234; "both" and the mark for 1,234.5; or "".
    """
    marks = [mark for mark, reading in options.items() if reading == value and mark in text]
    if marks:
        return "both" * ("." in text and "," in text) + marks[0]
    return "thousands" if len(set(options.values())) > 1 else ""


def _readings(text: str, notation: Notation) -> dict[str, float]:
    if notation != "number":
        value = cells.days(text) if notation == "date" else cells.seconds(text)
        if value is not None:
            return dict.fromkeys(".,", value)
    # Among times a bare number is seconds. Among dates it could count from any day.
    return {} if notation == "date" else cells.readings(text)


def _plain_numbers(samples: TableSamples, column: pa.ChunkedArray) -> np.ndarray | None:
    """The column, if Arrow alone can read it: the usual case, and a hundred times as fast."""
    if not pa.types.is_string(column.type):
        return column.cast(pa.float64(), safe=False).to_numpy()
    points = samples.decimal == "." or (samples.decimal is None and samples.plain_points)
    if not points and pc.any(pc.match_substring(column, ".")).as_py():
        return None
    if samples.decimal == ",":
        column = pc.replace_substring(column, ",", ".")
    # In a wide table the calls cost more than the cells, so the likeliest case is tried first.
    with suppress(pa.ArrowInvalid):
        return pc.call_function("cast", [column], _AS_FLOAT).to_numpy()
    with suppress(pa.ArrowInvalid):
        return pc.if_else(pc.is_in(column, _USUAL_GAPS), None, column).cast(pa.float64()).to_numpy()
    return None


class _Cell(NamedTuple):
    row: int
    text: str

    @classmethod
    def first(cls, rows: np.ndarray, samples: TableSamples, name: str) -> "_Cell":
        position = int(rows.argmax())
        return cls(int(samples.rows[position]), samples.table[name][position].as_py())


@dataclass
class Habits:
    """Notices that a column changes its decimal mark, as where two exports were joined.

    It holds the first cell that shows each way in which the column writes its numbers. All the
    runs of a file's rows share it, so that a change is seen however the file is cut up.
    """

    fractions: dict[str, _Cell] = field(default_factory=dict)
    """By decimal mark."""
    usual_size: float = math.inf
    """Of the numbers that have a decimal mark, if most have."""
    thousands: tuple[_Cell, float] | None = None
    """A cell such as 1,234 that was read as thousands, and the usual size of those."""
    groups_digits: bool = False
    """Whether a cell such as 1,234.5 leaves no doubt about those."""

    @classmethod
    def of(cls, samples: TableSamples, name: str) -> "Habits":
        return samples.habits.get(name) or samples.habits.setdefault(name, cls())

    def add(self, ways: np.ndarray, values: np.ndarray, samples: TableSamples, name: str) -> None:
        """Take note of the `values` in a run of rows, and of each one's `_way`."""
        if samples.stored_numbers is not None:  # where only text has a decimal mark
            ways = np.where(np.isnan(samples.stored_numbers[name].to_numpy()), ways, "")
        thousands = ways == "thousands"
        if not self.thousands and thousands.any():
            self.thousands = _Cell.first(thousands, samples, name), _size(values[thousands])
        others = np.where(thousands, np.nan, values)
        for mark in ".,":
            grouped = ways == f"both{mark}"
            self.groups_digits |= bool(grouped.any())
            if mark not in self.fractions:
                self.add_fractions(mark, grouped | (ways == mark), others, samples, name)

    def add_fractions(
        self, mark: str, rows: np.ndarray, values: np.ndarray, samples: TableSamples, name: str
    ) -> None:
        """`rows` is a mask of the `values` that were written with the decimal `mark`."""
        if count := np.count_nonzero(rows):
            self.fractions[mark] = _Cell.first(rows, samples, name)
            if 2 * count > np.count_nonzero(np.abs(values) > 0):
                self.usual_size = _size(values[rows])

    def check(self, origin: str, name: str) -> None:
        """Refuse two decimal marks, or thousands that would fit the other cells as fractions."""
        clash = list(self.fractions.values())
        if len(clash) == 1 and self.thousands and not self.groups_digits:
            cell, size = self.thousands
            if size > _HALFWAY * self.usual_size:
                clash.append(cell)
        if len(clash) > 1:
            before, after = sorted(clash)
            raise AezooError(
                f"{origin}, data row {after.row}, column {quoted(name)}: the decimal mark seems to "
                f"change at {quoted(after.text)}, since data row {before.row} has "
                f"{quoted(before.text)}. Write the whole column with one decimal mark, and without "
                "thousands separators."
            )


def _size(values: np.ndarray) -> float:
    """The median size of a few that are evenly spread."""
    sizes = np.sort(np.abs(values[:: 1 + len(values) // 100]))
    return float(sizes[len(sizes) // 2])
