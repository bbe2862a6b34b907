"""Copies of a file in its own format, which differ from it only in the filled cells."""

import re
import shutil
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from aezoo.data.arrays import StoredArray
from aezoo.data.filling.fills import Fill, FilledRun, as_read
from aezoo.data.filling.typed import filled_array, filled_table
from aezoo.data.samples import quoted, reading
from aezoo.data.tables.delimited import raw_records
from aezoo.data.tables.samples import TableSamples
from aezoo.data.tables.writing import text_cell, write_table
from aezoo.errors import AezooError
from aezoo.files import replacing


def copy_text(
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
        source = as_read(run.samples)
        lines: dict[int, dict[int, str]] = {}
        for fill in run.fills:
            for position, text in zip(fill.positions, fill.safe_texts, strict=True):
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


def copy_workbook(path: Path, source: Path, runs: Iterable[FilledRun], sheet: str) -> None:
    """The other sheets and the styles stay. Formulas become their saved results.

    openpyxl can keep one or the other, and no program but a spreadsheet can read a bare formula.
    """
    import openpyxl

    with reading(source, "an xlsx workbook"), warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(source, data_only=True)
    merged = {place: each for each in book[sheet].merged_cells.ranges for place in each.cells}
    for run in runs:
        read = as_read(run.samples)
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
    column = fill.column
    if column.kind == "number":
        as_numbers = column.notation == "number" and not column.unit
    else:
        as_numbers = not np.isnan(fill.samples.stored_numbers[fill.name].to_numpy()).all()
    for cell, number, text in zip(cells, fill.numbers.tolist(), fill.texts, strict=True):
        if as_numbers and not np.isnan(number):
            cell.value = number
            if text.endswith("%") and "%" not in cell.number_format:
                cell.number_format = "0.00%"
        else:
            text_cell(cell, text)


def copy_parquet(path: Path, source: Path, runs: Iterator[FilledRun]) -> None:
    """The columns' types stay, and so do pandas's notes on the index."""
    import pyarrow.parquet as pq

    schema = pq.read_schema(source)
    tables = (filled_table(run).rename_columns(schema.names) for run in runs)
    write_table(path, (table.replace_schema_metadata(schema.metadata) for table in tables))


def copy_arrays(path: Path, source: StoredArray, runs: Iterable[FilledRun]) -> None:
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
        handle.write(filled_array(run).astype(header.dtype).tobytes())
