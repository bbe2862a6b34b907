"""Noticing that a column changes its decimal mark, as where two exports were joined."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from aezoo.data.samples import quoted
from aezoo.errors import AezooError

_HALFWAY = math.sqrt(1000)
"""A number this many times the usual size is nearer to it when read a thousand times smaller."""


class Cell(NamedTuple):
    row: int
    text: str


CellAt = Callable[[int], Cell]


@dataclass
class Habits:
    """The first cell that shows each way in which one column writes its numbers.

    All the runs of a file's rows share it, so that a change is seen however the file is cut up.
    """

    fractions: dict[str, Cell] = field(default_factory=dict)
    """By decimal mark."""
    usual_size: float = math.inf
    """Of the numbers that have a decimal mark, if most have."""
    thousands: tuple[Cell, float] | None = None
    """A cell such as 1,234 that was read as thousands, and the usual size of those."""
    groups_digits: bool = False
    """Whether a cell such as 1,234.5 leaves no doubt about those."""

    def add_fractions(self, mark: str, rows: np.ndarray, values: np.ndarray, at: CellAt) -> None:
        """`rows` is a mask of the `values` that were written with the decimal `mark`.

        Any that were read as thousands are NaN.
        """
        if mark not in self.fractions and rows.any():
            self.fractions[mark] = at(int(rows.argmax()))
            if 2 * np.count_nonzero(rows) > np.count_nonzero(np.abs(values) > 0):
                self.usual_size = _size(values[rows])

    def add_thousands(self, rows: np.ndarray, values: np.ndarray, at: CellAt) -> None:
        """`rows` is a mask of the `values` that could also have been read as fractions."""
        if not self.thousands and rows.any():
            self.thousands = at(int(rows.argmax())), _size(values[rows])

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
