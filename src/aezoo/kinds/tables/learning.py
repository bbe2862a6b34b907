"""Learning a table's preparation from its training rows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from aezoo.data import limits
from aezoo.data.samples import quoted
from aezoo.errors import AezooError
from aezoo.kinds.tables import cells
from aezoo.kinds.tables.bounds import bounds_of
from aezoo.kinds.tables.columns import EMPTY, category_counts, check_category_count, examine
from aezoo.kinds.tables.features import CategoryColumn, Column, NumberColumn
from aezoo.kinds.tables.names import is_unnamed
from aezoo.kinds.tables.numbers import Numbers, read_numbers
from aezoo.kinds.tables.preparation import TablePreparation
from aezoo.kinds.tables.reasons import ways_in
from aezoo.kinds.tables.samples import TableSamples
from aezoo.kinds.tables.scaling import are_whole, learn_scaling


def learn_table(train: TableSamples) -> TablePreparation:
    """A column's kind is judged on the whole table, so that no split can change it or hide a row
    count. Its statistics and categories come from the training rows alone.
    """
    whole = train if train.whole is None else replace(train.whole, roles=train.roles)
    names = train.table.column_names
    numbers: dict[str, dict[str, Any]] = {}
    columns: dict[str, Column] = {}
    left_out: dict[str, str] = {}

    def number_values() -> Iterator[np.ndarray]:
        # One column at a time: all of them in float64 would be the largest thing in memory.
        for name in names:
            found = examine(whole, name)
            if isinstance(found, Counter):
                check_category_count(train, name, len(found))
                found = found if whole is train else category_counts(train, name) or EMPTY
            if isinstance(found, Numbers):
                unit, notation = found.unit, found.notation
                numbers[name] = {"unit": unit, "symbol": found.symbol, "notation": notation}
                own = found if whole is train else read_numbers(train, name, unit, notation)
                numbers[name]["whole"] = are_whole(own.values, percent=found.symbol == "%")
                # New dates lie beyond the old.
                if notation != "date":
                    numbers[name]["bounds"] = bounds_of(own.values, train.groups)
                yield own.values
            elif isinstance(found, Counter):
                columns[name] = _category_column(name, found, typed=train.typed)
            elif not (is_unnamed(name) and found == EMPTY):
                left_out[name] = found

    scaling = learn_scaling(number_values())
    for (name, written), (mean, scale, knee) in zip(numbers.items(), scaling, strict=True):
        columns[name] = NumberColumn(name=name, mean=mean, scale=scale, knee=knee, **written)
    if not columns:
        reasons = "; ".join(f"{quoted(name)}: {why}" for name, why in list(left_out.items())[:10])
        advice = "".join(f" {way[0].upper()}{way[1:]}." for way in ways_in(left_out.values()))
        raise AezooError(f"{train.origin} has no column to learn from ({reasons}).{advice}")
    limits.check_size(train.origin, len(train), sum(len(c.features) for c in columns.values()))
    return TablePreparation(
        columns=tuple(columns[name] for name in names if name in columns),
        left_out=left_out,
        label_column=train.label_column,
    )


def _category_column(name: str, counts: Counter[str], *, typed: bool) -> CategoryColumn:
    categories, rows = sorted(counts, key=lambda text: (cells.folded(text), text)), counts.total()
    shares = tuple(counts[category] / rows for category in categories)
    return CategoryColumn(name=name, categories=tuple(categories), shares=shares, typed=typed)
