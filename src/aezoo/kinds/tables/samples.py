"""A table's rows as Arrow columns, with what the file and the user say about those columns."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa

from aezoo.data.samples import ArraySamples, Samples, array_content, quoted
from aezoo.errors import AezooError
from aezoo.kinds.tables.decimals import Habits
from aezoo.kinds.tables.names import named_column
from aezoo.table_options import TableOptions

Role = Literal["ignore", "group", "keep", "category", "index"]
"""The option that names a column, or "index" for the index of a saved DataFrame."""

_FEATURE_ROLES = ("keep", "category")


@dataclass(frozen=True)
class AsRead:
    """A run of rows as their source holds them, with every column in its place."""

    names: Sequence[str]
    columns: Sequence[pa.Array]
    lines: Sequence[int] = ()
    """Where each row begins in a text file or a sheet, from 1."""
    separator: str | None = None
    """Of a text file."""
    sheet: str | None = None
    """Of a workbook."""

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}


@dataclass(frozen=True, eq=False, kw_only=True)
class TableSamples(Samples):
    table: pa.Table
    """Every column but the label's: numbers, or text without spaces round it."""
    label_column: str | None = None
    id_column: str | None = None
    roles: Mapping[str, Role] = field(default_factory=dict)
    """For the columns whose use is not judged from their cells."""
    unreadable: Mapping[str, str] = field(default_factory=dict)
    """The error for each column that cannot be read. It is raised only if the column is used."""
    typed: bool = False
    """Whether the source has nulls of its own, as a DataFrame has, and needs no word for them."""
    decimal: str | None = None
    """The decimal mark of the file's numbers, where they show it."""
    plain_points: bool = True
    """Whether 1.234 may be taken for a fraction when nothing shows the decimal mark."""
    habits: dict[str, Habits] = field(default_factory=dict)
    """How each column has written its numbers so far. Reading them adds to it."""
    stored_numbers: pa.Table | None = None
    """For a workbook, the value of each cell that is stored as a number, and NaN elsewhere."""
    whole: "TableSamples | None" = None
    """The table that these rows were taken from. A row count is only seen whole."""
    as_read: AsRead | None = None
    """Kept only while the rows are a run as it came from the reader."""

    @classmethod
    def of(
        cls,
        origin: str,
        names: Sequence[str],
        columns: Sequence[pa.Array],
        unreadable: Mapping[str, str],
    ) -> Self:
        """Rows numbered from 1. A name that several columns share cannot be read."""
        table = pa.table(dict(zip(names, columns, strict=True)))
        faults = dict(unreadable)
        for name, count in Counter(names).items():
            if count > 1:
                faults[name] = (
                    f"{origin} has more than one column named {quoted(name)}. Columns are matched "
                    "by name, so give each its own."
                )
        return cls(origin=origin, rows=np.arange(1, len(table) + 1), table=table, unreadable=faults)

    def _values_at(self, indices: np.ndarray) -> dict[str, Any]:
        stored = None if self.stored_numbers is None else self.stored_numbers.take(indices)
        whole = self if self.whole is None else self.whole
        return {
            "table": self.table.take(indices),
            "stored_numbers": stored,
            "whole": whole,
            "as_read": None,
        }

    def _content(self) -> Iterator[bytes | memoryview]:
        yield repr((self.table.column_names, self.label_column, self.decimal)).encode()
        if self.roles:
            yield repr(sorted(self.roles.items())).encode()
        for column in self.table.columns:
            if pa.types.is_string(column.type):
                encoded = column.combine_chunks().dictionary_encode()
                yield repr(encoded.dictionary.to_pylist()).encode()
                column = encoded.indices
            yield from array_content(column.to_numpy(zero_copy_only=False))

    def with_options(self, options: TableOptions) -> Self:
        names = [*self.table.column_names, *filter(None, [self.label_column])]
        samples = replace(self, roles={**self.roles, **self._given_roles(options, names)})
        if options.id_column is None:
            return samples
        name = named_column(self.origin, options.id_column, names, "--id-column")
        ids = self.labels if name == self.label_column else self.cells(name)
        return replace(samples, ids=ids, id_column=name)

    def _given_roles(self, options: TableOptions, names: list[str]) -> dict[str, Role]:
        # Where two options agree, the later one here says more.
        given: dict[Role, Sequence[str]] = {
            "ignore": options.ignore_column,
            "group": () if options.group_column is None else [options.group_column],
            "keep": options.keep_column,
            "category": options.category_column,
        }
        roles: dict[str, Role] = {}
        for role, columns in given.items():
            for wanted in columns:
                name = named_column(self.origin, wanted, names, f"--{role}-column")
                if name == self.label_column:
                    raise AezooError(
                        f"{self.origin}, column {quoted(name)} holds the labels, so "
                        f"--{role}-column cannot name it. Name other labels with --label-column."
                    )
                if (roles.get(name, role) in _FEATURE_ROLES) != (role in _FEATURE_ROLES):
                    raise AezooError(
                        f"{self.origin}, column {quoted(name)}: --{role}-column makes it a "
                        f"feature, and --{roles[name]}-column leaves it out. Give one of the two."
                    )
                roles[name] = role
        # Keeping a column does not undo the type that the caller gave it.
        return {name: role for name, role in roles.items()
                if (role, self.roles.get(name)) != ("keep", "category")}  # fmt: skip

    def place(self, position: int, column: str) -> str:
        return f"{self.origin}, data row {self.rows[position]}, column {quoted(column)}"

    def column(self, name: str) -> pa.ChunkedArray:
        if name in self.unreadable:
            raise AezooError(self.unreadable[name])
        return self.table[name]

    def texts(self, name: str) -> tuple[list[str], np.ndarray]:
        """A column's distinct texts, and each row's position among them."""
        text = self.column(name).cast(pa.string()).fill_null("")
        encoded = text.combine_chunks().dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()

    def cells(self, name: str) -> np.ndarray:
        """(n,): a column's cells as they were written."""
        texts, positions = self.texts(name)
        return np.array(texts, object)[positions]


def joined(pieces: Sequence[TableSamples]) -> TableSamples:
    """Consecutive runs of one table's rows, as one."""
    labels = [piece.labels for piece in pieces if piece.labels is not None]
    stored = [piece.stored_numbers for piece in pieces if piece.stored_numbers is not None]
    return replace(
        pieces[0],
        table=pa.concat_tables(piece.table for piece in pieces),
        rows=np.concatenate([piece.rows for piece in pieces]),
        labels=np.concatenate(labels) if labels else None,
        stored_numbers=pa.concat_tables(stored) if stored else None,
        unreadable={name: why for piece in pieces[::-1] for name, why in piece.unreadable.items()},
    )


def array_table(samples: ArraySamples) -> TableSamples:
    """An array's columns, named x0, x1 and so on."""
    columns = {f"x{i}": column.astype(np.float64) for i, column in enumerate(samples.values.T)}
    return TableSamples(origin=samples.origin, rows=samples.rows, table=pa.table(columns))
