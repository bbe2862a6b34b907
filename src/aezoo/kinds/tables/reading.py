"""A table file or a DataFrame as one part of a dataset, read whole or in chunks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from aezoo.data import limits
from aezoo.data.labels import label_texts
from aezoo.data.parts import ReadRequest
from aezoo.errors import AezooError
from aezoo.kinds.tables import delimited, typed, workbooks
from aezoo.kinds.tables.decimals import Habits
from aezoo.kinds.tables.names import find_column, named_column
from aezoo.kinds.tables.samples import TableSamples, joined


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
        done, habits = 0, dict[str, Habits]()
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
        pieces, count = partial(typed.parquet_pieces, path), partial(typed.parquet_rows, path)
        return TablePart(str(path), pieces, count)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        # A sheet has room for far fewer rows than the limit.
        return TablePart(str(path), partial(workbooks.pieces, path), lambda: 0)
    return TablePart(
        str(path), partial(delimited.pieces, path), partial(delimited.count_rows, path)
    )


def frame_part(frame: Any) -> TablePart:
    """A DataFrame. Its index is not data."""
    return TablePart(typed.FRAME, partial(typed.frame_pieces, frame), lambda: len(frame))
