"""A table's rows as Arrow columns, with what the file and the user say about those columns."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aezoo.data.labels import folded
from aezoo.data.samples import (
    IF_ALL_NORMAL,
    ArraySamples,
    Samples,
    array_content,
    as_frame,
    listed,
    quoted,
)
from aezoo.errors import AezooError
from aezoo.kinds.tables.cells import MISSING, MISSING_NUMBER, frame_name, is_number, named_column
from aezoo.table_options import TableOptions

Role = Literal["ignore", "group", "keep", "category", "index"]
"""The option that names a column, or "index" for the index of a saved DataFrame."""

_FEATURE_ROLES = ("keep", "category")
_GAP_OR_NAME = re.compile(r"(?i:na|n/a|n\.a\.|null)|Na[nt]|NA[NT]")
_CODE = re.compile(r"[A-Z]{2,5}")
_GAP_WORDS = pa.array(sorted(MISSING_NUMBER))
_ENOUGH_CELLS = 20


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
    habits: dict[str, Any] = field(default_factory=dict)
    """Each column's `numbers.Habits` so far. Reading its numbers adds to them."""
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
        options.require_no_series(self.origin)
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

    def why_no_labels(self) -> str:
        fault = 'has no column named "label"'
        if self.label_column:
            fault = f"has nothing in its column {quoted(self.label_column)}"
        return (
            f"{self.origin} {fault}. Name the column of classes with --label-column. "
            f"The columns are {listed(self.table.column_names, 60)}. {IF_ALL_NORMAL}"
        )

    def labels_are_text(self) -> bool:
        """They are if they are a Parquet column of strings."""
        if not self.origin.lower().endswith((".parquet", ".pq")):
            return False
        import pyarrow.parquet as pq

        labels = (each for each in pq.read_schema(self.origin) if "string" in str(each.type))
        return any(each.name.strip() == self.label_column for each in labels)

    def given_labels(self, source: Any) -> Any:
        frame = as_frame(source)
        columns = getattr(frame, "columns", ())
        return next((frame[c] for c in columns if frame_name(c).strip() == self.label_column), None)

    def sketch(self) -> np.ndarray:
        # Judging the columns on the whole table would cost more than the test of order does.
        return Samples.sketch(replace(self, whole=None))

    def dates(self) -> Iterator[tuple[str, np.ndarray]]:
        return self.kind.dates(self)

    def _values_with(self, test: Self) -> dict[str, Any]:
        return self.kind.pooled_values(self, test)

    @property
    def in_full(self) -> "TableSamples":
        """The table that these rows were taken from, as the user now wants it read."""
        return self if self.whole is None else replace(self.whole, roles=self.roles, kind=self.kind)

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

    def is_empty(self, name: str) -> np.ndarray:
        """(n,): which cells are empty, in a column of text."""
        texts, positions = self.texts(name)
        empty = set(empty_texts(self, name))
        return np.array([text in empty for text in texts], bool)[positions]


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
    values = np.asarray(samples.values)
    columns = {f"x{i}": column.astype(np.float64) for i, column in enumerate(values.T)}
    return TableSamples(origin=samples.origin, rows=samples.rows, table=pa.table(columns))


# Whether a word such as NA, in a column of text, is a category or stands for an empty cell.


def may_be_category(text: str) -> bool:
    """Whether people also use this word for an empty cell as a name. "#N/A" and "NaN" are none."""
    return _GAP_OR_NAME.fullmatch(text) is not None


def empty_texts(table: TableSamples, name: str) -> list[str]:
    """Which of the distinct texts in a column of categories stand for an empty cell.

    A source with types has its own nulls, so there every word is a category. So it is in a column
    that the user says holds categories. Otherwise the other cells of the whole file decide.
    """
    whole = table.whole or table
    texts = whole.texts(name)[0]
    gaps = [text for text in texts if folded(text) in MISSING]
    if table.typed or table.roles.get(name) == "category":
        return [text for text in gaps if not text.strip()]
    if not (doubtful := list(filter(may_be_category, gaps))):
        return gaps
    others, spellings = [text for text in texts if text not in gaps], set(map(folded, gaps))
    sure_gaps = _gaps_among_numbers(whole) | (spellings & {""})
    # A program writes all its gaps in one way. A file with several ways shows nothing.
    has_other_gaps = len(sure_gaps) == len(spellings - {""}) == 1
    names = {
        folded(word) for word in doubtful if has_other_gaps or _is_written_like(word, others)
    } - sure_gaps
    return [text for text in gaps if folded(text) not in names]


def _is_written_like(word: str, others: Sequence[str]) -> bool:
    """As NA is beside the codes EU and APAC, or Na beside K and Cl."""
    if _CODE.fullmatch(word):
        return len(others) > 1 and all(map(_CODE.fullmatch, others))
    return word.isalpha() and word.istitle() and all(text[0].isupper() for text in others)


def _gaps_among_numbers(table: TableSamples) -> set[str]:
    """How the columns of numbers, where no word is a category, write their empty cells."""
    found: set[str] = set()
    for column in table.table.columns:
        if pa.types.is_string(column.type):
            lower = pc.utf8_lower(column)
            is_gap = pc.is_in(lower, _GAP_WORDS)
            filled = column.filter(pc.invert(is_gap))[:_ENOUGH_CELLS].to_pylist()
            if filled and all(cell and is_number(cell) for cell in filled):
                found.update(lower.filter(is_gap).unique().to_pylist())
    return found
