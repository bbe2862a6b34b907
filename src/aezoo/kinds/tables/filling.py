"""What goes into each empty cell, as a number and as text in the manner of its column."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aezoo.data.samples import ArraySamples, Samples
from aezoo.files import spreadsheet_text
from aezoo.kinds.tables import cells
from aezoo.kinds.tables.features import CategoryColumn, Column
from aezoo.kinds.tables.missing import empty_texts, may_be_category
from aezoo.kinds.tables.names import column_names, frame_name
from aezoo.kinds.tables.preparation import TablePreparation
from aezoo.kinds.tables.samples import AsRead, TableSamples, array_table
from aezoo.kinds.tables.typed import FRAME, from_series

if TYPE_CHECKING:
    import pandas as pd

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


# JOINED: Filling columns that have types, which they keep: Arrow's, a DataFrame's and an array's.
_MICROSECONDS = {"number": 1e6, "time": 1e6, "date": 86_400e6}


def filled_array(run: FilledRun) -> np.ndarray:
    assert isinstance(run.samples, ArraySamples)
    values = run.samples.values.copy()
    for fill in run.fills:
        values[fill.positions, int(fill.name.removeprefix("x"))] = fill.numbers
    return values


def filled_table(run: FilledRun) -> pa.Table:
    source = as_read(run.samples)
    columns = list(source.columns)
    for fill in run.fills:
        place = source.places[fill.name]
        columns[place] = _filled_column(columns[place], fill)
    return pa.table(columns, list(source.names))


def filled_frame(frame: "pd.DataFrame", runs: Iterable[FilledRun]) -> "pd.DataFrame":
    places = {name: i for i, name in enumerate(column_names(FRAME, map(frame_name, frame)))}
    by_column: dict[int, list[Fill]] = {}
    for fill in (fill for run in runs for fill in run.fills):
        in_frame = replace(fill, positions=fill.samples.rows[fill.positions] - 1)
        by_column.setdefault(places[fill.name], []).append(in_frame)
    filled = frame.copy()
    for place, fills in by_column.items():
        filled.isetitem(place, _filled_series(frame.iloc[:, place], fills).array)
    return filled


def _filled_series(series: "pd.Series", fills: list[Fill]) -> "pd.Series":
    import pandas as pd

    kind = from_series(series).type
    arrays = [_stored_as(kind, fill) for fill in fills]
    values = [value for array in arrays for value in array.to_pylist()]
    if isinstance(series.dtype, pd.CategoricalDtype):
        new = pd.Index(values).unique().difference(series.cat.categories)
        series = series.cat.add_categories(new) if len(new) else series
    elif any(array.type != kind for array in arrays):
        series = series.astype(object)
    series = series.copy()
    series.iloc[np.concatenate([fill.positions for fill in fills])] = values
    return series


def _filled_column(column: pa.Array, fill: Fill) -> pa.Array:
    if pa.types.is_dictionary(kind := column.type):
        values = _filled_column(column.dictionary_decode(), fill)
        known = pa.concat_arrays([column.dictionary.cast(values.type), values.drop_null()]).unique()
        indices = pc.index_in(values, known).cast(kind.index_type)
        return pa.DictionaryArray.from_arrays(indices, known, ordered=kind.ordered)
    new, picks = _stored_as(kind, fill), np.arange(len(column))
    picks[fill.positions] = len(column) + np.arange(len(new))
    return pa.concat_arrays([column.cast(new.type), new]).take(picks)


def _stored_as(kind: pa.DataType, fill: Fill) -> pa.Array:
    """The fill's values in the type `kind`; or as text, if that cannot hold them."""
    numbers = fill.numbers
    if pa.types.is_null(kind):
        return pa.array(numbers if fill.column.kind == "number" else fill.texts)
    with suppress(pa.ArrowException):
        if np.isnan(numbers).any():
            return pa.array(fill.texts).cast(kind)
        if pa.types.is_temporal(kind):
            unit = _MICROSECONDS[getattr(fill.column, "notation", "number")]
            ticks = pa.array((numbers * unit).round().astype(np.int64))
            return ticks.cast(_in_microseconds(kind)).cast(kind, safe=False)
        if pa.types.is_integer(kind):
            bounds = np.iinfo(kind.to_pandas_dtype())
            return pa.array(numbers.round().clip(bounds.min, bounds.max)).cast(kind, safe=False)
        if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            return pa.array(numbers).cast(kind)
        return pa.array(fill.texts).cast(kind)
    return pa.array(fill.texts)


def _in_microseconds(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_duration(kind):
        return pa.duration("us")
    return pa.time64("us") if pa.types.is_time(kind) else pa.timestamp("us")
