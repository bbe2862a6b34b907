"""Tables written as CSV, TSV, parquet or a workbook. Text stays text in each."""

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from aezoo.errors import AezooError
from aezoo.files import replacing, spreadsheet_text

SUFFIXES = (".csv", ".tsv", ".tab", ".parquet", ".pq", ".xlsx")
_XLSX_ROWS, _XLSX_COLUMNS = 1_048_575, 16_384


def write_table(path: Path, runs: Iterator[pa.Table]) -> None:
    """Write one or more runs of rows in the format that `path`'s suffix names."""
    first, suffix = next(runs), path.suffix.lower()
    writer = {".parquet": _parquet, ".pq": _parquet, ".xlsx": _workbook}.get(suffix, _text)
    try:
        writer(path, first.schema, chain([first], runs))
    except pa.ArrowException as error:
        raise AezooError(f"cannot write {path}: {error}. Name a file of another format.") from error


def _rows(
    schema: pa.Schema, runs: Iterator[pa.Table], text: Callable[[str], Any]
) -> Iterator[Sequence[Any]]:
    yield list(map(text, schema.names))
    for run in runs:
        yield from zip(*(_cells(column, text) for column in run.columns), strict=True)


def _cells(column: pa.ChunkedArray, text: Callable[[str], Any]) -> list[Any]:
    """Each a number, a boolean, None, or what `text` makes of any other cell."""
    if pa.types.is_float32(column.type):  # or 0.1 would become 0.10000000149011612
        column = column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_float64(column.type):
        numbers = (values := column.to_numpy()).astype(object)
        numbers[np.isnan(values)] = None
        return numbers.tolist()
    cells = (None if cell != cell else cell for cell in column.to_pylist())
    return [cell if isinstance(cell, int | float | None) else text(str(cell)) for cell in cells]


def _text(path: Path, schema: pa.Schema, runs: Iterator[pa.Table]) -> None:
    separator = "," if path.suffix.lower() == ".csv" else "\t"
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as handle:
        writer = csv.writer(handle, delimiter=separator, lineterminator="\n")
        writer.writerows(_rows(schema, runs, spreadsheet_text))


def _parquet(path: Path, schema: pa.Schema, runs: Iterator[pa.Table]) -> None:
    import pyarrow.parquet as pq

    with replacing(path) as scratch, pq.ParquetWriter(scratch, schema) as writer:
        for run in runs:
            writer.write_table(run.cast(schema))


def _workbook(path: Path, schema: pa.Schema, runs: Iterator[pa.Table]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import WriteOnlyCell

    if len(schema) > _XLSX_COLUMNS:
        raise AezooError(f"{path}: a sheet holds {_XLSX_COLUMNS:,} columns. Write a .csv file.")
    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        return text_cell(WriteOnlyCell(sheet), value) if isinstance(value, str) else value

    with replacing(path) as scratch:
        with closing(sheet):
            for number, row in enumerate(_rows(schema, runs, str)):
                if number > _XLSX_ROWS:
                    raise AezooError(
                        f"{path}: a sheet holds {_XLSX_ROWS:,} rows. Write a .csv file."
                    )
                sheet.append(list(map(cell, row)))
        book.save(scratch)


def text_cell(cell: Any, text: str) -> Any:
    """Put `text` in a workbook's cell. One typed as text is never run, so needs no apostrophe."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    cell.value = ILLEGAL_CHARACTERS_RE.sub(" ", text)
    cell.data_type, cell.quotePrefix = "s", spreadsheet_text(text) != text
    return cell
