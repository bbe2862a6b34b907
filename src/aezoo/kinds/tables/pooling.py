"""A table's training and test parts as one table."""

from typing import Any

import numpy as np
import pyarrow as pa

from aezoo.data.samples import cannot_pool, listed
from aezoo.errors import AezooError
from aezoo.kinds.tables.cells import match_columns
from aezoo.kinds.tables.columns import EMPTY
from aezoo.kinds.tables.learning import examine, has_id_name
from aezoo.kinds.tables.samples import TableSamples


def pooled_values(first: TableSamples, second: TableSamples) -> dict[str, Any]:
    """The fields of a table with `first`'s columns, and the rows of both."""
    names = first.table.column_names
    found = match_columns(names, second.table.column_names)
    reasons = {name: _reason(first, name) for name in names}
    needed = [name for name in names if first.roles.get(name) == "group" or not reasons[name]]
    if missing := [name for name in needed if name not in found]:
        raise cannot_pool(first, second, f"the second has no column {listed(missing, 5)}")
    marks = {first.decimal, second.decimal} - {None}
    columns = {}
    for name in names:
        one = first.table[name]
        empty = pa.chunked_array([pa.nulls(len(second), one.type)])
        other = second.table[found[name]] if name in found else empty
        typed_beside_text = pa.types.is_string(one.type) != pa.types.is_string(other.type)
        if len(marks) > 1 or (typed_beside_text and "," in marks):
            raise cannot_pool(first, second, "only one of them writes decimals with a comma")
        columns[name] = _pooled_column(one, other)
    stored = None
    if first.stored_numbers is not None or second.stored_numbers is not None:
        stored = pa.table(
            {n: np.append(_stored(first, n), _stored(second, found.get(n))) for n in names}
        )
    faults = {n: second.unreadable[found[n]] for n in found if found[n] in second.unreadable}
    # A row count that starts again in the second part would no longer look like one.
    unused = [n for n in names if reasons[n] not in (None, EMPTY) and not has_id_name(n)]
    return {
        "table": pa.table(columns),
        "roles": dict.fromkeys(unused, "ignore") | dict(first.roles),
        "unreadable": faults | dict(first.unreadable),
        "decimal": marks.pop() if marks else None,
        "plain_points": first.plain_points and second.plain_points,
        "habits": {},
        "stored_numbers": stored,
        "whole": None,
        "as_read": None,
    }


def _reason(table: TableSamples, name: str) -> str | None:
    """Why a column is left out, if it is."""
    try:
        found = examine(table.in_full, name)
    except AezooError:  # a faulty column is refused when a model uses it
        return None
    return found if isinstance(found, str) else None


def _pooled_column(one: pa.ChunkedArray, other: pa.ChunkedArray) -> pa.ChunkedArray:
    kinds = {one.type, other.type}
    if len(kinds) > 1:
        whole = all(map(pa.types.is_integer, kinds))
        kind = pa.string() if pa.string() in kinds else pa.int64() if whole else pa.float64()
        one, other = one.cast(kind, safe=False), other.cast(kind, safe=False)
    return pa.chunked_array([*one.chunks, *other.chunks])


def _stored(table: TableSamples, name: str | None) -> np.ndarray:
    if table.stored_numbers is None or name is None:
        return np.full(len(table), np.nan)
    return table.stored_numbers[name].to_numpy()
