"""What goes into each empty cell, as a number and as text in the manner of its column."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from aezoo.data.samples import ArraySamples, Samples
from aezoo.data.tables import cells
from aezoo.data.tables.features import CategoryColumn, Column
from aezoo.data.tables.missing import empty_texts, may_be_category
from aezoo.data.tables.preparation import TablePreparation
from aezoo.data.tables.samples import AsRead, TableSamples, array_table
from aezoo.files import spreadsheet_text

_FIGURES = 4
"""Significant figures of a column's standard deviation, to which its fills are rounded."""


@dataclass(frozen=True)
class Fill:
    """The values for one column's empty cells in `samples`."""

    samples: Samples
    column: Column
    name: str
    """What `samples` calls the column."""
    positions: np.ndarray
    values: np.ndarray
    """Numbers, or the names of categories."""

    @cached_property
    def texts(self) -> list[str]:
        like, decimal = [], "."
        if isinstance(self.samples, TableSamples):
            like = self.samples.texts(self.name)[0]
            decimal = self.samples.decimal or decimal
            if self.column.kind == "number":
                decimal = cells.decimal_mark(map(cells.without_unit, like)) or decimal
        values = self.values.tolist()
        written = {value: self.column.written(value, like, decimal) for value in set(values)}
        return [written[value] for value in values]

    @property
    def doubtful_words(self) -> list[str]:
        """Each of the filled cells that held a word, such as NA, which could be a category."""
        if self.column.kind == "number" or not isinstance(self.samples, TableSamples):
            return []
        return list(filter(may_be_category, self.samples.cells(self.name)[self.positions]))

    @property
    def safe_texts(self) -> list[str]:
        """For a file that a spreadsheet may open. A category may be anybody's text."""
        is_text = isinstance(self.column, CategoryColumn)
        return list(map(spreadsheet_text, self.texts)) if is_text else self.texts

    @cached_property
    def numbers(self) -> np.ndarray:
        """With NaN for a category whose name is no number."""
        if not isinstance(self.column, CategoryColumn):
            return self.values
        meanings = map(cells.meaning, self.values)
        return np.array([math.nan if isinstance(each, str) else float(each) for each in meanings])


@dataclass(frozen=True)
class FilledRun:
    samples: Samples
    fills: Sequence[Fill]


def fills_of(
    preparation: TablePreparation, samples: Samples, empty: np.ndarray, estimates: np.ndarray
) -> FilledRun:
    """`empty` marks the features of empty cells, and `estimates` holds their prepared values."""
    names, starts, fills = preparation.source_names(samples), preparation.column_starts, []
    for index in np.flatnonzero(empty[:, starts].any(axis=0)):
        column, start = preparation.columns[index], starts[index]
        positions = np.flatnonzero(empty[:, start])
        if column.kind == "category" and isinstance(samples, TableSamples) and samples.typed:
            # The model may take a word such as NA for an empty cell, but this source has nulls.
            positions = positions[samples.cells(names[index])[positions] == ""]
            if not len(positions):
                continue
        values = column.decode(estimates[positions, start : start + column.width], _FIGURES)
        if column.kind == "number" and column.bounds:
            values = values.clip(*column.bounds)
        if column.kind == "number" and column.whole:
            values = values.round(2 if column.symbol == "%" else 0) + 0.0
        fills.append(Fill(samples, column, names[index], positions, values))
    return FilledRun(samples, fills)


def as_read(samples: Samples) -> AsRead:
    """Every column of `samples`. Labels that came apart from the rest are the last."""
    table = array_table(samples) if isinstance(samples, ArraySamples) else samples
    assert isinstance(table, TableSamples)
    if table.as_read:
        return table.as_read
    names, columns = table.table.column_names, [c.combine_chunks() for c in table.table.columns]
    if samples.labels is None:
        return AsRead(names, columns)
    return AsRead([*names, "label"], [*columns, pa.array(samples.labels, pa.string())])


def empty_cells(preparation: TablePreparation, samples: Samples) -> dict[str, int]:
    """How many cells are empty in each column that the model does not use."""
    if not isinstance(samples, TableSamples):
        return {}
    counts, skipped = {}, {*preparation.source_names(samples), *samples.unreadable}
    for name in samples.table.column_names:
        if name not in skipped:
            texts, positions = samples.texts(name)
            empty = set(empty_texts(samples, name))
            counts[name] = int(np.array([text in empty for text in texts])[positions].sum())
    if samples.label_column and samples.labels is not None:
        counts[samples.label_column] = int((samples.labels == "").sum())
    return counts
