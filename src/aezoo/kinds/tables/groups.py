"""How a table's rows are related: which come from one subject, and which dates could order them.

A subject's rows must stay on one side of every split.
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from aezoo.data.labels import folded
from aezoo.data.samples import Samples, quoted
from aezoo.errors import AezooError, counted
from aezoo.kinds.tables.columns import DATES, ID, REASON_BY_ROLE
from aezoo.kinds.tables.learning import counts_within_groups, examine, has_id_name
from aezoo.kinds.tables.numbers import read_numbers
from aezoo.kinds.tables.samples import TableSamples, joined

_FEWEST_GROUPS = 10
"""With fewer, folds cannot be made alike."""


def with_groups(table: TableSamples, notes: list[str]) -> TableSamples:
    """The rows, grouped by the column that the user named, or else by an id that repeats."""
    found = _named_groups(table) or _repeating_ids(table, notes)
    if not found:
        return table
    # Where ids nest, as visits do in patients, the one with the fewest groups holds the others.
    name = min(found, key=lambda name: found[name].max())
    notes.append(
        f"column {quoted(name)} puts the rows in {counted(int(found[name].max()) + 1, 'group')}. "
        "No group is split between training and held-out rows."
    )
    return replace(table, groups=found[name])


def _named_groups(table: TableSamples) -> dict[str, np.ndarray]:
    found = {name: _groups(table, name) for name, role in table.roles.items() if role == "group"}
    for name, groups in found.items():
        if not groups.max():
            raise AezooError(
                f"{table.origin}, column {quoted(name)} has the same value in every row, so no "
                "group can be held out. Give --group-column a column with at least 2 values."
            )
    return found


def _repeating_ids(table: TableSamples, notes: list[str]) -> dict[str, np.ndarray]:
    found = {}
    for name in filter(has_id_name, table.table.column_names):
        # A faulty column is refused when a model uses it, and not before.
        try:
            groups = _subject_groups(table, name)
        except AezooError:
            continue
        if groups is None:
            continue
        if reason := _why_no_folds(groups, table.labels):
            notes.append(
                f"column {quoted(name)} repeats, but {reason}, so it does not group the rows. "
                "To group by it, name it with --group-column."
            )
        else:
            found[name] = groups
    return found


def _subject_groups(table: TableSamples, name: str) -> np.ndarray | None:
    """The column's groups, if it is left out as an id, repeats, and is not a mere count."""
    if table.roles.get(name) != "index" and examine(table.whole or table, name) != ID:
        return None
    groups = _groups(table, name)
    repeats = groups.max() + 1 < len(groups)
    if repeats and not counts_within_groups(name, read_numbers(table, name).values):
        return groups
    return None


def _why_no_folds(groups: np.ndarray, labels: np.ndarray | None) -> str | None:
    sizes = np.bincount(groups)
    if len(sizes) < _FEWEST_GROUPS:
        return f"has too few values to make folds ({len(sizes)})"
    if sizes.max() > len(groups) / 2:
        return "one value covers most rows"
    if labels is not None:
        classes = np.unique(labels[labels != ""], return_inverse=True)[1]
        if len(np.unique(classes * len(sizes) + groups[labels != ""])) == classes.max() + 1:
            return "each class has only one of its values"
    return None


def _groups(table: TableSamples, name: str) -> np.ndarray:
    """(n,): each row's group, numbered from 0. A row with an empty cell is a group of its own."""
    texts, positions = table.texts(name)
    keys = np.where(table.is_empty(name), len(texts) + np.arange(len(table)), positions)
    return np.unique(keys, return_inverse=True)[1]


def id_columns(samples: Samples, left_out: Mapping[str, str]) -> TableSamples | None:
    """Later data, with only the columns that training left out as ids or groups, if it has any."""
    if not isinstance(samples, TableSamples):
        return None
    reasons = {folded(name): why for name, why in left_out.items()}
    ids = (ID, REASON_BY_ROLE["index"], REASON_BY_ROLE["group"])
    names = [name for name in samples.table.column_names if reasons.get(folded(name)) in ids]
    if not names:
        return None
    roles = {name: role for name, role in samples.roles.items() if name in names}
    roles |= {name: "group" for name in names if reasons[folded(name)] == REASON_BY_ROLE["group"]}
    table = samples.table.select(names)
    return replace(samples, table=table, roles=roles, stored_numbers=None, whole=None)


def subjects(pieces: Sequence[TableSamples]) -> np.ndarray | None:
    """(n,) the groups that consecutive `id_columns` make, by the rule for training rows."""
    try:
        return with_groups(joined(pieces), []).groups
    except AezooError:  # which says that all the rows have one subject
        return np.zeros(sum(map(len, pieces)), int)


def date_columns(samples: TableSamples) -> Iterator[tuple[str, np.ndarray]]:
    """Each date column as values that sort by time. Text is read both month and day first."""
    head = replace(samples.take(np.arange(min(len(samples), 100))), whole=None)
    for name in samples.table.column_names:
        with suppress(AezooError):
            if examine(head, name) != DATES:
                continue
            if not read_numbers(head, name).words.any():
                yield name, read_numbers(samples, name).values
                continue
            import pandas as pd

            texts, positions = samples.texts(name)
            for day_first in (False, True):
                with warnings.catch_warnings(action="ignore"):
                    moments = pd.to_datetime(texts, errors="coerce", dayfirst=day_first, utc=True)
                if moments.notna().mean() > 0.9:
                    yield name, moments.asi8[positions]
