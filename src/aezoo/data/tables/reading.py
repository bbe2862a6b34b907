"""Tables from CSV, parquet and xlsx files and from DataFrames, as Arrow columns."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aezoo.data import limits
from aezoo.data.labels import label_texts
from aezoo.data.parts import ReadRequest
from aezoo.data.samples import ArraySamples, Samples, array_content, listed, quoted, reading
from aezoo.data.tables import cells
from aezoo.data.tables import rows as grids
from aezoo.errors import AezooError, suggestion
from aezoo.progress import printable
from aezoo.table_options import TableOptions

_TEXT = pa.string()
_TEXT_CHUNK_CELLS = 500_000
"""Python's strings cost about 60 bytes a cell until they are packed into Arrow's."""


@dataclass(frozen=True, eq=False, kw_only=True)
class TableSamples(Samples):
    table: pa.Table
    """Every column but the label's: numbers, or text without spaces round it."""
    label_column: str | None = None
    id_column: str | None = None
    decimal: str | None = None
    """The decimal mark of the file's numbers, where they show it."""
    plain_points: bool = True
    """Whether 1.234 may be taken for a fraction when nothing shows the decimal mark."""
    whole: "TableSamples | None" = None
    """The table that these rows were taken from. A row count is only seen whole."""

    def _values_at(self, indices: np.ndarray) -> dict[str, Any]:
        return {"table": self.table.take(indices), "whole": self.whole or self}

    def _content(self) -> Iterator[bytes | memoryview]:
        yield repr((self.table.column_names, self.label_column, self.decimal)).encode()
        for column in self.table.columns:
            if pa.types.is_string(column.type):
                encoded = column.combine_chunks().dictionary_encode()
                yield repr(encoded.dictionary.to_pylist()).encode()
                column = encoded.indices
            yield from array_content(column.to_numpy(zero_copy_only=False))

    def with_options(self, options: TableOptions) -> Self:
        if options.id_column is None:
            return self
        names = [*self.table.column_names, *filter(None, [self.label_column])]
        if not (name := match_columns([options.id_column], names).get(options.id_column)):
            hint = printable(suggestion(options.id_column, names))
            raise AezooError(f"{self.origin} has no column {quoted(options.id_column)}. {hint}")
        if name == self.label_column:
            return replace(self, ids=self.labels)
        texts, positions = self.texts(name)
        return replace(self, ids=np.array(texts, object)[positions], id_column=name)

    def place(self, position: int, column: str) -> str:
        return f"{self.origin}, data row {self.rows[position]}, column {quoted(column)}"

    def texts(self, column: str) -> tuple[list[str], np.ndarray]:
        """A column's distinct texts, and each row's position among them."""
        text = self.table[column].cast(pa.string()).fill_null("")
        encoded = text.combine_chunks().dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()

    def numbers(self, column: str, unit: str = "") -> tuple[np.ndarray, np.ndarray]:
        """A column as float64, NaN where it has no number, and which of its cells are words."""
        values = self._plain_numbers(self.table[column])
        if values is not None:
            return values, np.zeros(len(self), bool)
        texts, positions = self.texts(column)
        found = [cells.readings(text.removesuffix(unit).rstrip()) for text in texts]
        marks = {mark for options in found if len(options) == 1 for mark in options}
        mark = marks.pop() if len(marks) == 1 else None if marks else self.decimal
        words = np.array(
            [not options and cells.folded(text) not in cells.MISSING_NUMBER
             for text, options in zip(texts, found, strict=True)]
        )[positions]  # fmt: skip
        values = np.full(len(texts), np.nan)
        for index, (text, options) in enumerate(zip(texts, found, strict=True)):
            if len(set(options.values())) < 2:
                values[index] = next(iter(options.values()), math.nan)
            elif mark or (self.plain_points and "." in text) or words.mean() > 0.5:
                values[index] = options[mark or "."]
            else:
                low, high = sorted(options.values(), key=abs)
                raise AezooError(
                    f"{self.place(int(np.argmax(positions == index)), column)}: {quoted(text)} "
                    f"could be {low:g} or {high:g}. Save the file without thousands separators, "
                    "with decimal points and with commas between the columns."
                )
        return values[positions], words

    def _plain_numbers(self, column: pa.ChunkedArray) -> np.ndarray | None:
        """The column, if Arrow alone can read it: the usual case, and a hundred times as fast."""
        if not pa.types.is_string(column.type):
            return column.cast(pa.float64(), safe=False).to_numpy()
        points = self.decimal == "." or (self.decimal is None and self.plain_points)
        if not points and pc.any(pc.match_substring(column, ".")).as_py():
            return None
        if self.decimal == ",":
            column = pc.replace_substring(column, ",", ".")
        empty = pc.is_in(column, pa.array(["", "NA"]))
        if pc.any(empty).as_py():
            column = pc.if_else(empty, None, column)
        try:
            return column.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            return None


def match_columns(wanted: Sequence[str], present: Sequence[str]) -> dict[str, str]:
    """The present name of each wanted column: the same, or else the only one that folds to it."""
    exact = set(wanted) & set(present)
    spare: dict[str, list[str]] = {}
    for name in present:
        if name not in exact:
            spare.setdefault(cells.folded(name), []).append(name)
    found = {name: name for name in exact}
    for name in wanted:
        if name not in exact and len(spare.get(cells.folded(name), ())) == 1:
            found[name] = spare[cells.folded(name)].pop()
    return found


def _label_column(origin: str, names: list[str], request: ReadRequest) -> str | None:
    named = request.options.label_column
    for wanted in request.usual_labels if named is None else [named.strip()]:
        if found := match_columns([wanted], names):
            return found[wanted]
        if alike := [name for name in names if cells.folded(name) == cells.folded(wanted)]:
            raise AezooError(
                f"{origin} has the columns {listed(alike)}. Choose one with --label-column."
            )
    if named is not None:
        hint = printable(suggestion(named, names))
        raise AezooError(f"{origin} has no column {quoted(named)}. {hint}")
    return None


def _column_names(origin: str, header: Iterable[str]) -> list[str]:
    # Blank names are spelled as pandas spells them, so that a file and its DataFrame match.
    names = [name.strip() or f"Unnamed: {position}" for position, name in enumerate(header)]
    limits.check_size(origin, 0, len(names))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise AezooError(
            f"{origin} has more than one column named {listed(repeated)}. Columns are matched by "
            "name, so give each its own."
        )
    return names


def is_unnamed(column: str) -> bool:
    return re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", column) is not None


@dataclass(frozen=True)
class TablePart:
    origin: str
    pieces: Callable[[list[str], int], Iterator[TableSamples]]
    """Given the notes and a number of rows: runs of rows, the label among their columns."""
    count_rows: Callable[[], int]
    """A quick count, so that a table past the limits is refused without being read."""

    def read(self, request: ReadRequest, notes: list[str]) -> TableSamples:
        expected, text, pieces = self.count_rows(), 0, []
        for piece in self.chunks(request, notes, limits.ROWS):
            rows = max(expected, int(piece.rows[-1]))
            limits.check_size(self.origin, rows, piece.table.num_columns)
            text += sum(c.nbytes - 4 * len(c) for c in piece.table.columns if c.type == _TEXT)
            limits.check_bytes(self.origin, text)
            pieces.append(piece)
        labels = [piece.labels for piece in pieces if piece.labels is not None]
        return replace(
            pieces[0],
            table=pa.concat_tables(piece.table for piece in pieces),
            rows=np.concatenate([piece.rows for piece in pieces]),
            labels=np.concatenate(labels) if labels else None,
        )

    def chunks(self, request: ReadRequest, notes: list[str], rows: int) -> Iterator[TableSamples]:
        done = 0
        for piece in self.pieces(notes, rows):
            piece = replace(piece, rows=piece.rows + done)
            done += len(piece)
            if name := _label_column(self.origin, piece.table.column_names, request):
                labels = label_texts(piece.table[name].to_pylist(), self.origin)
                if self.origin.lower().endswith(".xlsx"):
                    labels = np.array([label.removesuffix(grids.PADDING) for label in labels])
                table = piece.table.drop_columns(name)
                piece = replace(piece, table=table, labels=labels, label_column=name)
            if not piece.table.num_columns:
                raise AezooError(f"{self.origin} has no columns besides the label.")
            yield piece
        if not done:
            raise AezooError(f"{self.origin} has no rows of data.")


def _piece(origin: str, names: list[str], columns: list[pa.Array]) -> TableSamples:
    table = pa.Table.from_arrays(columns, names=names)
    return TableSamples(origin=origin, rows=np.arange(1, len(table) + 1), table=table)


def table_file(path: Path) -> TablePart:
    if path.suffix.lower() in (".parquet", ".pq"):
        import pyarrow.parquet as pq

        with reading(path, "a parquet file"), path.open("rb") as handle:
            metadata = pq.read_metadata(handle)
        return TablePart(str(path), partial(_parquet_pieces, path), lambda: metadata.num_rows)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        # A sheet has room for far fewer rows than the limit.
        return TablePart(str(path), partial(_grid_pieces, grids.workbook_grid, path), lambda: 0)
    pieces = partial(_grid_pieces, grids.text_grid, path)
    return TablePart(str(path), pieces, partial(_count_lines, path))


def _count_lines(path: Path) -> int:
    """Lines below the first."""
    with reading(path, "a table"), path.open("rb") as handle:
        limits.check_bytes(str(path), path.stat().st_size)
        return sum(block.count(b"\n") for block in iter(partial(handle.read, 1 << 20), b"")) - 1


def _grid_pieces(
    read: Callable[[Path, list[str]], grids.Grid], path: Path, notes: list[str], rows: int
) -> Iterator[TableSamples]:
    grid = read(path, notes)
    names = _column_names(str(path), grid.header)
    width = len(names)
    rows = min(rows, max(64, _TEXT_CHUNK_CELLS // width))
    while texts := list(chain.from_iterable(islice(grid.rows, rows))):
        count = len(texts) // width
        by_row = pc.utf8_trim_whitespace(pa.array(texts, pa.string()))
        by_column = by_row.take(np.arange(len(texts)).reshape(count, width).T.ravel())
        piece = _piece(str(path), names, [by_column.slice(i * count, count) for i in range(width)])
        yield replace(piece, decimal=grid.decimal, plain_points=grid.plain_points)


def _parquet_pieces(path: Path, notes: list[str], rows: int) -> Iterator[TableSamples]:
    import pyarrow.parquet as pq

    with (
        reading(path, "a parquet file"),
        pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16) as file,
    ):
        names = _column_names(str(path), file.schema_arrow.names)
        for batch in file.iter_batches(limits.chunk_rows(rows, len(names))):
            columns = zip(names, batch.columns, strict=True)
            yield _piece(str(path), names, [_simple(str(path), *column) for column in columns])


def _simple(origin: str, name: str, column: pa.Array) -> pa.Array:
    """A typed column as numbers or as text."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return column
    if pa.types.is_decimal(kind) or pa.types.is_duration(kind):
        if pa.types.is_duration(kind):
            return pa.array(column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
        return column.cast(pa.float64())
    if pa.types.is_boolean(kind):
        return pc.if_else(column, "True", "False")
    try:
        return pc.utf8_trim_whitespace(column.cast(pa.string()))
    except pa.ArrowException as error:
        raise AezooError(
            f"{origin}, column {quoted(name)} holds values of type {printable(str(kind))}. "
            "A cell must be one number or text: spread the column over several, or remove it."
        ) from error


def frame_part(frame: Any) -> TablePart:
    """A DataFrame. Its index is not data. Numbered columns are called as an array's are."""
    origin = "the DataFrame"
    header = [f"x{name}" if isinstance(name, int | np.integer) else str(name) for name in frame]
    names = _column_names(origin, header)

    def arrow(series: Any) -> pa.Array:
        if series.dtype == "category":
            # Its values may be things that only pandas can spell, such as intervals.
            series = series.astype(object)
        try:
            column = pa.array(series, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            column = pa.array(series.map(str).where(series.notna(), None), pa.string())
        return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column

    def pieces(notes: list[str], rows: int) -> Iterator[TableSamples]:
        if len(frame) and names:
            columns = [_simple(origin, n, arrow(frame.iloc[:, i])) for i, n in enumerate(names)]
            for start in range(0, len(frame), rows):
                yield _piece(origin, names, [column.slice(start, rows) for column in columns])

    return TablePart(origin, pieces, lambda: len(frame))


def array_table(samples: ArraySamples) -> TableSamples:
    columns = {f"x{i}": column.astype(np.float64) for i, column in enumerate(samples.values.T)}
    return TableSamples(origin=samples.origin, rows=samples.rows, table=pa.table(columns))
