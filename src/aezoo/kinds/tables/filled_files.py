"""A table given back with its empty cells filled, and nothing else changed.

It keeps the form of its source, in memory or in a file, unless the user names another format.
"""

import re
import shutil
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aezoo.data.arrays import ArrayPart, StoredArray
from aezoo.data.locating import find_parts
from aezoo.data.samples import ArraySamples, Samples, as_frame, quoted, reading
from aezoo.errors import AezooError
from aezoo.files import check_destination, replacing, spreadsheet_text
from aezoo.kinds.tables.cells import column_names, frame_name
from aezoo.kinds.tables.columns import NumberColumn
from aezoo.kinds.tables.delimited import raw_records
from aezoo.kinds.tables.imputation import Fill, FilledRun
from aezoo.kinds.tables.preparation import TablePreparation
from aezoo.kinds.tables.reading import FRAME, from_series
from aezoo.kinds.tables.samples import AsRead, TableSamples, array_table
from aezoo.kinds.tables.writing import SUFFIXES, text_cell, write_table

if TYPE_CHECKING:
    import pandas as pd

_TABBED = (".tsv", ".tab")
_MICROSECONDS = {"number": 1e6, "time": 1e6, "date": 86_400e6}


def write_filled(
    path: Path,
    source: Any,
    preparation: TablePreparation,
    runs: Iterator[FilledRun],
    *,
    encoding: str | None,
    inputs: Iterable[Path],
) -> None:
    """Write `runs` as a copy of their file, unless `path` names another format.

    `source` is the data that they were read from, and `encoding` is its own, if it is text. Nothing
    appears unless all of it does, and none of the files `inputs` is replaced.
    """
    first, suffix = next(runs), path.suffix.lower()
    runs, origin, read = chain([first], runs), Path(first.samples.origin), _as_read(first.samples)
    parts = find_parts(source, []) if isinstance(first.samples, ArraySamples) else None
    part = getattr(parts and (parts.test or parts.train), "part", None)
    array = part.x if isinstance(part, ArrayPart) else None
    # The source's own format is offered too, where that is not one of the usual ones.
    own = [".txt", ""] if read.separator else []
    if array:
        own = [".npz" if array.member else ".npy"]
    check_destination(path, [*SUFFIXES, *own], inputs)
    if array and suffix in own:
        _copy_arrays(path, array, runs)
    elif read.separator and _keeps_separator(suffix, origin, read.separator):
        _copy_text(path, origin, runs, read.separator, encoding or "UTF-8")
    elif read.sheet is not None and suffix == ".xlsx":
        _copy_workbook(path, origin, runs, read.sheet)
    elif suffix in (".parquet", ".pq") and origin.suffix.lower() in (".parquet", ".pq"):
        _copy_parquet(path, origin, runs)
    elif suffix in (".csv", *_TABBED):
        write_table(path, map(_filled_table, runs))
    else:
        write_table(path, (_with_numbers(preparation, run) for run in runs))


def _keeps_separator(suffix: str, source: Path, separator: str) -> bool:
    if suffix not in SUFFIXES or suffix == source.suffix.lower():
        return True
    return suffix in _TABBED if separator == "\t" else suffix == ".csv" and separator != " "


def filled_in_memory(
    source: Any, preparation: TablePreparation, runs: Iterator[FilledRun]
) -> "pd.DataFrame | np.ndarray":
    """An array for an array, and otherwise a DataFrame."""
    import pandas as pd

    x, first = as_frame(source[0] if isinstance(source, tuple) else source), next(runs)
    runs = chain([first], runs)
    if isinstance(first.samples, ArraySamples):
        return np.concatenate([_filled_array(run) for run in runs])
    if isinstance(x, pd.DataFrame):
        return _filled_frame(x, runs)
    if isinstance(x, np.ndarray | list):  # of objects or text
        return _filled_frame(pd.DataFrame(np.asarray(x)), runs).to_numpy()
    return pd.concat(
        (_with_numbers(preparation, run).to_pandas() for run in runs), ignore_index=True
    )


def _with_numbers(preparation: TablePreparation, run: FilledRun) -> pa.Table:
    """The filled table, in which the model's columns of bare numbers are no longer text."""
    table, samples = _filled_table(run), run.samples
    if not isinstance(samples, TableSamples):
        return table
    columns, places = table.columns, _as_read(samples).places
    fills = {fill.name: fill for fill in run.fills}
    for column, name in zip(preparation.columns, preparation.source_names(samples), strict=True):
        bare = isinstance(column, NumberColumn) and column.plain and not column.symbol
        if bare and pa.types.is_string(columns[places[name]].type):
            values = column.read(samples, name).copy()
            if name in fills:
                values[fills[name].positions] = fills[name].numbers
            columns[places[name]] = pa.array(values)
    return pa.table(columns, table.column_names)


def _as_read(samples: Samples) -> AsRead:
    """Every column of `samples`. Labels that came apart from the rest are the last."""
    table = array_table(samples) if isinstance(samples, ArraySamples) else samples
    assert isinstance(table, TableSamples)
    if table.as_read:
        return table.as_read
    names, columns = table.table.column_names, [c.combine_chunks() for c in table.table.columns]
    if samples.labels is None:
        return AsRead(names, columns)
    return AsRead([*names, "label"], [*columns, pa.array(samples.labels, pa.string())])


# Copies of a file in its own format, which differ from it only in the filled cells.


def _copy_text(
    path: Path, source: Path, runs: Iterable[FilledRun], separator: str, encoding: str
) -> None:
    """Titles, blank lines, quotation marks, line ends and the encoding all stay."""
    records = raw_records(source, encoding, separator)
    with replacing(path) as scratch, scratch.open("a", encoding=encoding, newline="") as copy:
        try:
            for line, texts in _by_line(runs):
                for number, record in records:
                    copy.write(_with_cells(record, texts, separator) if number == line else record)
                    if number == line:
                        break
        except UnicodeEncodeError as error:
            raise AezooError(
                f"cannot write {path}: {encoding} has no {quoted(error.object[error.start])}, "
                f'which a filled cell needs. Save {source} as "CSV UTF-8" first.'
            ) from error
        copy.writelines(record for _, record in records)


def _by_line(runs: Iterable[FilledRun]) -> Iterator[tuple[int, dict[int, str]]]:
    """In order, each line that has fills, and their texts by their places in it."""
    for run in runs:
        source = _as_read(run.samples)
        lines: dict[int, dict[int, str]] = {}
        for fill in run.fills:
            # A spreadsheet may open the file, and a category may be anybody's text.
            texts = fill.texts if fill.column.numeric else map(spreadsheet_text, fill.texts)
            for position, text in zip(fill.positions, texts, strict=True):
                lines.setdefault(source.lines[position], {})[source.places[fill.name]] = text
        yield from sorted(lines.items())


def _with_cells(record: str, texts: dict[int, str], separator: str) -> str:
    """Python's csv would write the other cells in its own manner, so they are cut out by hand."""
    mark = re.escape(separator)
    body = record.rstrip("\r\n")
    cells = re.findall(rf'( *(?:"(?:[^"]|"")*+")?[^{mark}]*){mark}', body + separator)
    for place, text in texts.items():
        if re.search(rf'[{mark}"]', text) or cells[place].lstrip().startswith('"'):
            text = '"' + text.replace('"', '""') + '"'
        indent = len(cells[place]) - len(cells[place].lstrip(" "))
        cells[place] = " " * indent + text
    return separator.join(cells) + record[len(body) :]


def _copy_workbook(path: Path, source: Path, runs: Iterable[FilledRun], sheet: str) -> None:
    """The other sheets and the styles stay. Formulas become their saved results.

    openpyxl can keep one or the other, and no program but a spreadsheet can read a bare formula.
    """
    import openpyxl

    with reading(source, "an xlsx workbook"), warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(source, data_only=True)
    merged = {place: each for each in book[sheet].merged_cells.ranges for place in each.cells}
    for run in runs:
        read = _as_read(run.samples)
        for fill in run.fills:
            rows, column = [read.lines[i] for i in fill.positions], read.places[fill.name] + 1
            for row in rows:
                if (row, column) in merged:
                    _unmerge(book[sheet], merged[row, column], merged)
            _fill_sheet_cells([book[sheet].cell(row, column) for row in rows], fill)
    with replacing(path) as scratch:
        book.save(scratch)


def _unmerge(sheet: Any, span: Any, merged: dict[tuple[int, int], Any]) -> None:
    """So that each of its cells can have a value of its own. Its rows keep the one they had."""
    sheet.unmerge_cells(span.coord)
    for place in span.cells:
        merged.pop(place, None)
    for place in span.left:
        sheet.cell(*place).value = sheet.cell(span.min_row, span.min_col).value


def _fill_sheet_cells(cells: list[Any], fill: Fill) -> None:
    assert isinstance(fill.samples, TableSamples) and fill.samples.stored_numbers is not None
    if isinstance(fill.column, NumberColumn):
        as_numbers = fill.column.plain
    else:
        as_numbers = not np.isnan(fill.samples.stored_numbers[fill.name].to_numpy()).all()
    for cell, number, text in zip(cells, fill.numbers.tolist(), fill.texts, strict=True):
        if as_numbers and not np.isnan(number):
            cell.value = number
            if text.endswith("%") and "%" not in cell.number_format:
                cell.number_format = "0.00%"
        else:
            text_cell(cell, text)


def _copy_parquet(path: Path, source: Path, runs: Iterator[FilledRun]) -> None:
    """The columns' types stay, and so do pandas's notes on the index."""
    import pyarrow.parquet as pq

    schema = pq.read_schema(source)
    tables = (_filled_table(run).rename_columns(schema.names) for run in runs)
    write_table(path, (table.replace_schema_metadata(schema.metadata) for table in tables))


def _copy_arrays(path: Path, source: StoredArray, runs: Iterable[FilledRun]) -> None:
    """An npy file; or an npz file, whose other arrays stay."""
    with replacing(path) as scratch:
        if source.member is None:
            with scratch.open("wb") as handle:
                _write_array(handle, source, runs)
            return
        with zipfile.ZipFile(source.path) as archive, zipfile.ZipFile(scratch, "w") as copy:
            for name in archive.namelist():
                with archive.open(name) as old, copy.open(name, "w", force_zip64=True) as new:
                    if name == source.member:
                        _write_array(new, source, runs)
                    else:
                        shutil.copyfileobj(old, new)


def _write_array(handle: IO[bytes], source: StoredArray, runs: Iterable[FilledRun]) -> None:
    header = source.header()
    fields = {"descr": header.dtype.str, "fortran_order": False, "shape": header.shape}
    np.lib.format.write_array_header_1_0(handle, fields)
    for run in runs:
        handle.write(_filled_array(run).astype(header.dtype).tobytes())


# Columns that have types keep them: an array's, Arrow's and a DataFrame's.


def _filled_array(run: FilledRun) -> np.ndarray:
    assert isinstance(run.samples, ArraySamples)
    values = run.samples.values.copy()
    for fill in run.fills:
        values[fill.positions, int(fill.name.removeprefix("x"))] = fill.numbers
    return values


def _filled_table(run: FilledRun) -> pa.Table:
    source = _as_read(run.samples)
    columns = list(source.columns)
    for fill in run.fills:
        place = source.places[fill.name]
        columns[place] = _filled_column(columns[place], fill)
    return pa.table(columns, list(source.names))


def _filled_frame(frame: "pd.DataFrame", runs: Iterable[FilledRun]) -> "pd.DataFrame":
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
        return pa.array(numbers if fill.column.numeric else fill.texts)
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
