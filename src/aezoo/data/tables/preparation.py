"""Tables as model input: numbers standardised, categories one-hot, columns found by name."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from aezoo.data import limits
from aezoo.data.preparation import Preparation, Stored
from aezoo.data.samples import ArraySamples, Samples, counted, listed, quoted
from aezoo.data.tables import cells
from aezoo.data.tables.scaling import FARTHEST, learn_scaling, standardised
from aezoo.errors import AezooError
from aezoo.progress import printable

if TYPE_CHECKING:
    import pandas as pd

    from aezoo.data.tables.reading import TableSamples


class NumberColumn(Stored):
    kind: Literal["number"] = "number"
    name: str
    mean: float
    scale: float = Field(gt=0)
    limit: float = Field(gt=0, le=FARTHEST)
    """Standardised values are clipped to this size."""
    unit: str = ""
    """What its cells had after their numbers, as in "39.1 mm"."""

    @property
    def features(self) -> list[str]:
        return [self.name]


class CategoryColumn(Stored):
    kind: Literal["category"] = "category"
    name: str
    categories: tuple[str, ...] = Field(min_length=1, max_length=limits.CATEGORIES)
    shares: tuple[Annotated[float, Field(ge=0, le=1)], ...]
    """Of the training rows. They stand in for an empty cell, as the mean does for a number."""

    @model_validator(mode="after")
    def _one_share_each(self) -> Self:
        if len(self.shares) != len(self.categories):
            raise ValueError("each category needs one share")
        return self

    @property
    def features(self) -> list[str]:
        return [f"{self.name}={category}" for category in self.categories]

    @cached_property
    def _codes(self) -> dict[str, int]:
        known = {cells.folded(name): code for code, name in enumerate(self.categories)}
        return dict.fromkeys(cells.MISSING, _EMPTY) | known

    def codes(self, texts: list[str]) -> np.ndarray:
        return np.array([self._codes.get(cells.folded(text), _UNSEEN) for text in texts], int)


_EMPTY, _UNSEEN = -1, -2

Column = Annotated[NumberColumn | CategoryColumn, Field(discriminator="kind")]


class TablePreparation(Preparation):
    kind: Literal["table"] = "table"
    columns: tuple[Column, ...] = Field(min_length=1)
    left_out: dict[str, str] = Field(default_factory=dict)
    """The reason for each column that the training data had and the model does not use."""
    label_column: str | None = None
    named: bool = True
    """False for an array, whose columns x0, x1, ... are known by position alone."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len({column.name for column in self.columns}) < len(self.columns):
            raise ValueError("two columns have one name")
        if not self.named and any(column.kind != "number" for column in self.columns):
            raise ValueError("an array has only numbers")
        if self.shape[0] > limits.FEATURES:
            raise ValueError(f"there are more than {limits.FEATURES} features")
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return (self._starts[-1],)

    @cached_property
    def _starts(self) -> list[int]:
        return np.cumsum([0, *(len(column.features) for column in self.columns)]).tolist()

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self.columns for name in column.features]

    @property
    def feature_units(self) -> list[float | None]:
        return [
            column.scale if isinstance(column, NumberColumn) else None
            for column in self.columns
            for _ in column.features
        ]

    def transform(self, samples: Samples) -> np.ndarray:
        limits.check_size(samples.origin, len(samples), self.shape[0])
        x = np.zeros((len(samples), *self.shape), np.float32)
        if isinstance(samples, ArraySamples) and not self.named:
            values, step = self._array(samples), limits.chunk_rows(limits.ROWS, x.shape[1])
            scaling = self._scaling()
            for start in range(0, len(x), step):
                x[start : start + step] = standardised(values[start : start + step], *scaling)
            return x
        for start, (column, values) in zip(self._starts, self._read(samples), strict=False):
            if isinstance(column, NumberColumn):
                x[:, start] = standardised(values, column.mean, column.scale, column.limit)
            else:
                known = np.flatnonzero(values >= 0)
                x[known, start + values[known]] = 1
                x[values == _EMPTY, start : start + len(column.shares)] = column.shares
        return x

    def incomplete(self, samples: Samples) -> np.ndarray:
        if isinstance(samples, ArraySamples) and not self.named:
            return np.isnan(self._array(samples)).any(axis=1)
        gaps = np.zeros(len(samples), bool)
        for column, values in self._read(samples):
            gaps |= np.isnan(values) if isinstance(column, NumberColumn) else values < 0
        return gaps

    def _scaling(self) -> np.ndarray:
        numbers = (column for column in self.columns if isinstance(column, NumberColumn))
        return np.array([(column.mean, column.scale, column.limit) for column in numbers]).T

    def _array(self, samples: ArraySamples) -> np.ndarray:
        if samples.values.shape[1:] != self.shape:
            raise AezooError(
                f"{samples.origin} has samples of shape {samples.values.shape[1:]}, but the model "
                f"was fitted on rows of {counted(self.shape[0], 'number')}."
            )
        _refuse_infinite(samples)
        return samples.values

    def _read(self, samples: Samples) -> Iterator[tuple[Column, np.ndarray]]:
        """Each column with its numbers, or with the codes of its categories."""
        from aezoo.data.tables.columns import check_numbers

        table = self._as_table(samples)
        for column, name in zip(self.columns, self._present_names(table), strict=True):
            if isinstance(column, NumberColumn):
                values, words = table.numbers(name, column.unit)
                check_numbers(table, name, values, words, column.unit)
                yield column, values
            else:
                texts, positions = table.texts(name)
                yield column, column.codes(texts)[positions]

    def _as_table(self, samples: Samples) -> "TableSamples":
        from aezoo.data.tables.reading import TableSamples, array_table

        names = [column.name for column in self.columns]
        if isinstance(samples, TableSamples):
            return samples
        if not isinstance(samples, ArraySamples) or samples.values.ndim != 2:
            raise AezooError(
                f"{samples.origin} holds pictures, but the model was fitted on a table."
            )
        table = array_table(samples)
        if {*names, *self.left_out} != set(table.table.column_names):
            raise AezooError(
                f"{samples.origin} has no column names, but the model finds its columns by name. "
                f"Give a table with the columns {listed(names)}."
            )
        return table

    def _present_names(self, samples: "TableSamples") -> list[str]:
        from aezoo.data.tables.reading import is_unnamed, match_columns

        wanted, present = [column.name for column in self.columns], samples.table.column_names
        found = match_columns([*wanted, *self.left_out], present)
        if missing := [name for name in wanted if name not in found]:
            if not self.named and len(present) == len(wanted):
                self._warn_once(
                    f"{samples.origin}: the model was fitted on an array, so the columns are "
                    "taken in the order they have."
                )
                return present
            raise AezooError(
                f"{samples.origin} has no column{'s' * (len(missing) > 1)} {listed(missing)}, "
                "which the model was fitted on."
            )
        known = {*found.values(), samples.id_column}
        if extra := [name for name in present if name not in known and not is_unnamed(name)]:
            self._warn_once(
                f"{samples.origin}: {counted(len(extra), 'extra column')} left unused: "
                f"{listed(extra)}."
            )
        return [found[name] for name in wanted]

    def restore(self, x: np.ndarray) -> "pd.DataFrame | np.ndarray":
        x = np.asarray(x, np.float64)
        if not self.named:
            mean, scale, _ = self._scaling()
            return x * scale + mean
        import pandas as pd

        restored = {}
        for start, column in zip(self._starts, self.columns, strict=False):
            if isinstance(column, NumberColumn):
                restored[column.name] = x[:, start] * column.scale + column.mean
            else:
                best = x[:, start : start + len(column.categories)].argmax(axis=1)
                restored[column.name] = np.array(column.categories, object)[best]
        return pd.DataFrame(restored)

    def describe(self) -> list[str]:
        if not self.named:
            return [f"rows of {counted(self.shape[0], 'number')}, without column names"]
        lines = []
        if numbers := [column.name for column in self.columns if column.kind == "number"]:
            lines.append(f"{counted(len(numbers), 'number column')}: {listed(numbers, 100)}")
        lines += [
            f"category column {quoted(column.name)}: {listed(column.categories, 10)}"
            for column in self.columns
            if isinstance(column, CategoryColumn)
        ]
        lines += [
            f"left out {quoted(name)}: {printable(why)}" for name, why in self.left_out.items()
        ]
        if self.label_column is not None:
            lines.append(f"label column: {quoted(self.label_column)}")
        return lines


def _refuse_infinite(samples: ArraySamples) -> None:
    if samples.values.dtype.kind == "f" and (infinite := np.isinf(samples.values)).any():
        row, column = np.unravel_index(infinite.argmax(), infinite.shape)
        raise AezooError(
            f"{samples.origin}, row {samples.rows[row]}, column {column + 1}: "
            f"{samples.values[row, column]} is not a finite number. Correct it, or make it NaN."
        )


def _number_columns(names: list[str], values: Iterable[np.ndarray]) -> dict[str, Column]:
    return {
        name: NumberColumn(name=name, mean=mean, scale=scale, limit=limit)
        for name, (mean, scale, limit) in zip(names, learn_scaling(values), strict=True)
    }


def learn_array(train: ArraySamples) -> TablePreparation:
    _refuse_infinite(train)
    names = [f"x{position}" for position in range(train.values.shape[1])]
    columns = _number_columns(names, train.values.T)
    return TablePreparation(columns=tuple(columns.values()), named=False)


def learn_table(train: "TableSamples") -> TablePreparation:
    from aezoo.data.tables.columns import EMPTY, Numbers, examine
    from aezoo.data.tables.reading import is_unnamed

    numbers: list[str] = []
    units: dict[str, str] = {}
    columns: dict[str, Column] = {}
    left_out: dict[str, str] = {}

    def number_values() -> Iterator[np.ndarray]:
        # One column at a time: all of them in float64 would be the largest thing in memory.
        for name in train.table.column_names:
            found = examine(train, name)
            if isinstance(found, Numbers):
                numbers.append(name)
                units[name] = found.unit
                yield found.values
            elif isinstance(found, dict):
                shares = tuple(found.values())
                columns[name] = CategoryColumn(name=name, categories=tuple(found), shares=shares)
            elif not (is_unnamed(name) and found == EMPTY):
                left_out[name] = found

    for name, column in _number_columns(numbers, number_values()).items():
        columns[name] = column.model_copy(update={"unit": units[name]})
    if not columns:
        reasons = "; ".join(f"{quoted(name)}: {why}" for name, why in list(left_out.items())[:10])
        raise AezooError(f"{train.origin} has no column to learn from ({reasons}).")
    limits.check_size(train.origin, len(train), sum(len(c.features) for c in columns.values()))
    return TablePreparation(
        columns=tuple(columns[name] for name in train.table.column_names if name in columns),
        left_out=left_out,
        label_column=train.label_column,
    )
