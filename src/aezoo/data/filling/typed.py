"""Filling columns that have types, which they keep: Arrow's, a DataFrame's and an array's."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aezoo.data.filling.fills import Fill, FilledRun, as_read
from aezoo.data.samples import ArraySamples
from aezoo.data.tables.names import column_names, frame_name
from aezoo.data.tables.typed import FRAME, from_series

if TYPE_CHECKING:
    import pandas as pd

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
