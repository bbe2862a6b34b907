"""A table file or a DataFrame as one part of a dataset, read whole or in chunks.

Parquet files and DataFrames have typed columns, and are read here. Text files and workbooks hold
rows of text, in which the table has first to be found: see `delimited` and `workbooks`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aezoo.data import limits
from aezoo.data.labels import label_texts
from aezoo.data.parts import ReadRequest
from aezoo.data.samples import quoted, reading
from aezoo.errors import AezooError
from aezoo.kinds.tables import delimited, workbooks
from aezoo.kinds.tables.cells import column_names, find_column, frame_name, named_column
from aezoo.kinds.tables.samples import AsRead, Role, TableSamples, joined
from aezoo.progress import printable

FRAME = "the DataFrame"


@dataclass(frozen=True)
class TablePart:
    origin: str
    pieces: Callable[[ReadRequest, list[str], int], Iterator[TableSamples]]
    """Given a request, the notes and a number of rows: runs of rows, labels and all."""
    count_rows: Callable[[], int]
    """A quick count, so that a table past the limits is refused without being read."""

    def read(self, request: ReadRequest, notes: list[str]) -> TableSamples:
        expected, text, pieces = self.count_rows(), 0, []
        for piece in self.chunks(request, notes, limits.ROWS):
            rows = max(expected, int(piece.rows[-1]))
            limits.check_size(self.origin, rows, piece.table.num_columns)
            texts = (column for column in piece.table.columns if pa.types.is_string(column.type))
            text += sum(column.nbytes - 4 * len(column) for column in texts)
            limits.check_bytes(self.origin, text)
            pieces.append(replace(piece, as_read=None))
        return joined(pieces)

    def chunks(self, request: ReadRequest, notes: list[str], rows: int) -> Iterator[TableSamples]:
        done, habits = 0, dict[str, Any]()
        for piece in self.pieces(request, notes, rows):
            piece = replace(piece, rows=piece.rows + done, habits=habits)
            done += len(piece)
            if name := self._label_column(piece.table.column_names, request):
                piece = _with_labels(piece, name)
            if not piece.table.num_columns:
                raise AezooError(f"{self.origin} has no columns besides the label.")
            yield piece
        if not done:
            raise AezooError(f"{self.origin} has no rows of data.")

    def _label_column(self, names: list[str], request: ReadRequest) -> str | None:
        option = "--label-column"
        if request.options.label_column is not None:
            return named_column(self.origin, request.options.label_column, names, option)
        found = (find_column(self.origin, usual, names, option) for usual in request.usual_labels)
        return next(filter(None, found), None)


def _with_labels(piece: TableSamples, name: str) -> TableSamples:
    column = piece.column(name)
    # As a Python float, a float32 0.1 would be spelled 0.10000000149011612.
    values = column.to_numpy() if pa.types.is_floating(column.type) else column.to_pylist()
    return replace(
        piece,
        table=piece.table.drop_columns(name),
        labels=label_texts(values, piece.origin),
        label_column=name,
        roles={other: role for other, role in piece.roles.items() if other != name},
    )


def table_file(path: Path) -> TablePart:
    """A parquet file, a workbook, or else delimited text, which may be gzipped."""
    if path.suffix.lower() in (".parquet", ".pq"):
        pieces, count = partial(_parquet_pieces, path), partial(_parquet_rows, path)
        return TablePart(str(path), pieces, count)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        # A sheet has room for far fewer rows than the limit.
        return TablePart(str(path), partial(workbooks.pieces, path), lambda: 0)
    return TablePart(
        str(path), partial(delimited.pieces, path), partial(delimited.count_rows, path)
    )


def frame_part(frame: Any) -> TablePart:
    """A DataFrame. Its index is not data."""
    return TablePart(FRAME, partial(_frame_pieces, frame), lambda: len(frame))


def _parquet_rows(path: Path) -> int:
    import pyarrow.parquet as pq

    with reading(path, "a parquet file"), path.open("rb") as handle:
        return pq.read_metadata(handle).num_rows


def _parquet_pieces(
    path: Path, request: ReadRequest, notes: list[str], rows: int
) -> Iterator[TableSamples]:
    import pyarrow.parquet as pq

    with (
        reading(path, "a parquet file"),
        pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16) as file,
    ):
        schema = file.schema_arrow
        names = column_names(str(path), schema.names)
        roles = _parquet_roles(schema, names)
        for batch in file.iter_batches(limits.chunk_rows(rows, len(names))):
            yield _typed_piece(str(path), names, batch.columns, roles)


def _parquet_roles(schema: pa.Schema, names: list[str]) -> dict[str, Role]:
    """Which columns are categorical, and which were the index of the DataFrame that was saved."""
    pandas = schema.pandas_metadata or {}
    # Parquet keeps categories that are numbers as plain numbers, so only pandas's notes tell.
    categorical = {
        column.get("field_name")
        for column in pandas.get("columns", ())
        if column.get("pandas_type") == "categorical"
    }
    roles: dict[str, Role] = {}
    for name, stored in zip(names, schema, strict=True):
        if stored.name in pandas.get("index_columns", ()):
            roles[name] = "index"
        elif stored.name in categorical or pa.types.is_dictionary(stored.type):
            roles[name] = "category"
    return roles


def _frame_pieces(
    frame: Any, request: ReadRequest, notes: list[str], rows: int
) -> Iterator[TableSamples]:
    names = column_names(FRAME, map(frame_name, frame))
    if not names:
        return
    columns = [from_series(series) for _, series in frame.items()]
    roles: dict[str, Role] = {
        name: "category"
        for name, dtype in zip(names, frame.dtypes, strict=True)
        if dtype.name == "category"
    }
    rows = limits.chunk_rows(rows, len(names))
    for start in range(0, len(frame), rows):
        yield _typed_piece(FRAME, names, [column.slice(start, rows) for column in columns], roles)


def from_series(series: Any) -> pa.Array:
    if series.dtype.name == "category":
        codes, categories = series.cat.codes.to_numpy(), series.cat.categories.to_series()
        return from_series(categories).take(pa.array(codes, mask=codes < 0))
    try:
        column = pa.array(series, from_pandas=True)
        # Only pandas can spell its own types, such as intervals and periods.
        if not isinstance(column.type, pa.BaseExtensionType):
            return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    return pa.array(series.map(str).where(series.notna(), None), pa.string())


def _typed_piece(
    origin: str, names: list[str], columns: Sequence[pa.Array], roles: Mapping[str, Role]
) -> TableSamples:
    simple, unreadable = [], {}
    for name, column in zip(names, columns, strict=True):
        try:
            simple.append(_numbers_or_text(column))
        except pa.ArrowException:
            simple.append(pa.nulls(len(column), pa.string()))
            unreadable[name] = (
                f"{origin}, column {quoted(name)} holds values of type "
                f"{printable(str(column.type))}. A cell must be one number or text: spread the "
                "column over several, or leave it out with --ignore-column."
            )
    samples = TableSamples.of(origin, names, simple, unreadable)
    return replace(samples, typed=True, roles=roles, as_read=AsRead(names, columns))


def _numbers_or_text(column: pa.Array) -> pa.Array:
    """Decimals become text, which keeps the digits that a float would lose."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column
    if pa.types.is_duration(column.type):
        return pa.array(column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    if pa.types.is_boolean(column.type):
        return pc.if_else(column, "True", "False")
    return pc.utf8_trim_whitespace(column.cast(pa.string()))
