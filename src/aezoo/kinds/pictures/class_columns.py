"""Labels that a table gives as a column of 0 and 1 for each class."""

import re
from collections.abc import Sequence

import numpy as np

from aezoo.data.samples import listed, quoted
from aezoo.errors import AezooError
from aezoo.kinds.tables.samples import TableSamples

_FLAG = re.compile(r"((?P<one>1)|0)([.,]0*)?(e[-+]?0+)?|(?P<true>true)|false|nan|", re.I)
_JUDGED_CELLS = 20


class NotOneClass(AezooError):
    """A row of such a table does not say which one class its picture has."""


def are_flags(cells: Sequence[str]) -> bool:
    """Whether nearly all of the first filled cells are 0 or 1. Reading them names any other."""
    filled = list(filter(None, cells))[:_JUDGED_CELLS]
    return sum(bool(_FLAG.fullmatch(cell)) for cell in filled) > 0.8 * len(filled)


def labels_in(table: TableSamples, columns: Sequence[str]) -> np.ndarray:
    """(n,) the name of the column in which each row has its 1, or "" where it has none."""
    ones = np.stack([_ones(table, name) for name in columns], axis=1)
    if len(several := np.flatnonzero(ones.sum(axis=1) > 1)):
        named = [name for name, one in zip(columns, ones[several[0]], strict=True) if one]
        raise NotOneClass(
            f"{table.origin}, data row {table.rows[several[0]]} has a 1 in each of "
            f"{listed(named, 5)}, and a picture can have only one class ({len(several):,} of "
            f"{len(table):,} rows have several). Learn one column with --label-column, or leave "
            "out those that are no classes with --ignore-column."
        )
    return np.where(ones.any(axis=1), np.array(columns)[ones.argmax(axis=1)], "")


def _ones(table: TableSamples, column: str) -> np.ndarray:
    texts, positions = table.texts(column)
    ones = []
    for position, text in enumerate(texts):
        if not (flag := _FLAG.fullmatch(text)):
            raise NotOneClass(
                f"{table.place(int(np.argmax(positions == position)), column)}: {quoted(text)} is "
                "neither 0 nor 1. Correct it, or leave the column out with --ignore-column."
            )
        ones.append(bool(flag["one"] or flag["true"]))
    return np.array(ones)[positions]
