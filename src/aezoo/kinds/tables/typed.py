"""Tables whose columns have types: parquet files and DataFrames."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aezoo.data import limits
from aezoo.data.parts import ReadRequest
from aezoo.data.samples import quoted, reading
from aezoo.kinds.tables.names import column_names, frame_name
from aezoo.kinds.tables.samples import AsRead, Role, TableSamples
from aezoo.progress import printable

FRAME = "the DataFrame"


def parquet_rows(path: Path) -> int:
    import pyarrow.parquet as pq

    with reading(path, "a parquet file"), path.open("rb") as handle:
        return pq.read_metadata(handle).num_rows


def parquet_pieces(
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
            yield _piece(str(path), names, batch.columns, roles)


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


def frame_pieces(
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
        yield _piece(FRAME, names, [column.slice(start, rows) for column in columns], roles)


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


def _piece(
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
