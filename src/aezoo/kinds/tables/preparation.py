"""Tables as model input: numbers standardised, categories one-hot, columns found by name."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, chain, pairwise
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeGuard

import numpy as np
from pydantic import Field, model_validator

from aezoo.data import limits
from aezoo.data.labels import folded
from aezoo.data.preparation import EMPTY_CELL, Preparation
from aezoo.data.samples import ArraySamples, Samples, listed, quoted
from aezoo.errors import AezooError, Unsuitable, counted
from aezoo.kinds.tables.cells import is_unnamed, match_columns
from aezoo.kinds.tables.columns import (
    CategoryColumn,
    Column,
    NumberColumn,
    NumberLearner,
    PluginColumn,
    ways_in,
)
from aezoo.kinds.tables.scaling import FARTHEST, SCALINGS_IN_WORDS, standardised
from aezoo.progress import printable

if TYPE_CHECKING:
    import pandas as pd

    from aezoo.kinds.tables.samples import TableSamples

_StoredColumn = Annotated[NumberColumn | CategoryColumn | PluginColumn, Field(discriminator="kind")]


class TablePreparation(Preparation):
    """The columns that a model uses, each of which reads and encodes its own cells."""

    noun = "rows"

    kind: Literal["table"] = "table"
    columns: tuple[_StoredColumn, ...] = Field(min_length=1)
    left_out: dict[str, str] = Field(default_factory=dict)
    """The reason for each column that the training data had and the model does not use."""
    label_column: str | None = None
    named: bool = True
    """False for an array, whose columns x0, x1, ... are known by position alone."""
    scaling: Literal["columns", "shared", "none"] = "columns"
    """How its numbers were scaled. Each column holds what that came to."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len({column.name for column in self.columns}) < len(self.columns):
            raise ValueError("two columns have one name")
        if not self.named and not all(column.numeric for column in self.columns):
            raise ValueError("an array has only numbers")
        if self.shape[0] > limits.FEATURES:
            raise ValueError(f"there are more than {limits.FEATURES} features")
        return self

    @classmethod
    def learn(cls, train: Any, scaling: Any = "columns") -> Self:
        """From `TableSamples`; or from an array of rows, which needs no pyarrow."""
        if not isinstance(train, ArraySamples):
            from aezoo.kinds.tables.learning import learn_columns

            columns, left_out = learn_columns(train, scaling)
            label = train.label_column
            return cls(columns=columns, left_out=left_out, label_column=label, scaling=scaling)
        _refuse_infinite(train)
        numbers = NumberLearner(train.groups, scaling)
        numbers.add_array(np.asarray(train.values))
        return cls(columns=tuple(numbers.columns()), named=False, scaling=scaling)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self._slices[-1].stop,)

    @cached_property
    def _slices(self) -> list[slice]:
        """Each column's features."""
        edges = accumulate((column.width for column in self.columns), initial=0)
        return [slice(start, end) for start, end in pairwise(edges)]

    @cached_property
    def column_starts(self) -> list[int]:
        """Each column's first feature."""
        return [features.start for features in self._slices]

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self.columns for name in column.features]

    @property
    def feature_units(self) -> list[float | None]:
        return [column.feature_unit for column in self.columns for _ in range(column.width)]

    @property
    def column_widths(self) -> list[int]:
        """As a model sees them: only one-hot features belong together."""
        spans = ([c.width] if c.feature_unit is None else [1] * c.width for c in self.columns)
        return list(chain.from_iterable(spans))

    def built_in_columns(self, action: str) -> list[NumberColumn | CategoryColumn]:
        """The columns, for an `action` such as "export" that a plugin's type of column declines."""
        columns = []
        for column in self.columns:
            if isinstance(column, PluginColumn):
                raise column.refusal(action)
            columns.append(column)
        return columns

    def transform(self, samples: Samples) -> np.ndarray:
        return self.transform_with_gaps(samples)[0]

    def gaps(self, samples: Samples) -> np.ndarray | None:
        return self.transform_with_gaps(samples)[1]

    def transform_with_gaps(self, samples: Samples) -> tuple[np.ndarray, np.ndarray | None]:
        limits.check_size(samples.origin, len(samples), self.shape[0])
        x = np.zeros((len(samples), *self.shape), np.float32)
        gaps = np.zeros(x.shape, np.int8)  # which takes up memory only where it is written
        if self._is_plain_array(samples):
            array, scaling = self._array(samples), self._scaling()
            step = limits.chunk_rows(limits.ROWS, x.shape[1])
            for start in range(0, len(x), step):
                rows = slice(start, start + step)
                x[rows] = standardised(array[rows], *scaling)
                gaps[rows][np.isnan(array[rows])] = EMPTY_CELL
        else:
            # In a wide table, reading all before encoding any is a fifth faster than taking turns.
            read = list(self.read_columns(samples))
            for (column, values), features in zip(read, self._slices, strict=True):
                column.encode(values, x[:, features])
                if np.count_nonzero(found := column.gaps(values)):
                    gaps[:, features] = found[:, None]
        return x, gaps if gaps.any() else None

    def usual_labels(self) -> tuple[str, ...]:
        """The training data's label column; then "label", unless that is one of the features."""
        taken = map(folded, (*(column.name for column in self.columns), *self.left_out))
        remembered = (self.label_column,) if self.label_column else ()
        return remembered + (() if "label" in taken else ("label",))

    @property
    def offers_used(self) -> list[str]:
        return [self.kind, *(each.type for each in self.columns if each.kind == "plugin")]

    def subject_ids(self, samples: Samples) -> Samples | None:
        if not self.left_out:
            return None
        from aezoo.kinds.tables.groups import id_columns

        return id_columns(samples, self.left_out)

    def subjects(self, ids: Sequence[Any]) -> np.ndarray | None:
        from aezoo.kinds.tables.groups import subjects

        return subjects(ids)

    def source_names(self, samples: Samples) -> list[str]:
        """What `samples` calls each column that the model uses."""
        if self._is_plain_array(samples):
            return [column.name for column in self.columns]
        return self._present_names(self._as_table(samples))

    def cells(self, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
        """The used columns' cells as written, and their numbers, both (n, columns).

        An empty cell is "". Its number is NaN, and so is a category's.
        """
        if self._is_plain_array(samples):
            values = self._array(samples)
            texts = np.where(np.isnan(values), "", values.astype(str)).astype(object)
            return texts, values.astype(float)
        table = self._as_table(samples)
        texts = np.empty((len(samples), len(self.columns)), object)
        numbers = np.full(texts.shape, np.nan)
        read = zip(self.read_columns(table), self._present_names(table), strict=True)
        for position, ((column, values), name) in enumerate(read):
            texts[:, position] = np.where(column.gaps(values) == EMPTY_CELL, "", table.cells(name))
            if column.numeric:
                numbers[:, position] = values
        return texts, numbers

    def widened(self, samples: Samples) -> Self:
        """With the bounds and the categories of `samples` too, which are further training rows."""
        table = replace(self._as_table(samples), groups=samples.groups)
        named = zip(self.columns, self._present_names(table), strict=True)
        columns = (column.widened(table, name) for column, name in named)
        return self.model_copy(update={"columns": tuple(columns)})

    def empty_row(self) -> np.ndarray:
        """(features,) what a row of empty cells is filled with."""
        return np.fromiter(chain.from_iterable(each.filling for each in self.columns), np.float32)

    def _is_plain_array(self, samples: Samples) -> TypeGuard[ArraySamples]:
        return isinstance(samples, ArraySamples) and not self.named

    def _scaling(self) -> np.ndarray:
        numbers = (column for column in self.columns if isinstance(column, NumberColumn))
        return np.array([column.scaling for column in numbers]).T

    def _array(self, samples: ArraySamples) -> np.ndarray:
        if samples.values.shape[1:] != self.shape:
            raise AezooError(
                f"{samples.origin} has samples of shape {samples.values.shape[1:]}, but the model "
                f"was fitted on rows of {counted(self.shape[0], 'number')}."
            )
        _refuse_infinite(samples)
        return np.asarray(samples.values)

    def read_columns(self, samples: Samples) -> Iterator[tuple[Column, np.ndarray]]:
        """Each column with the values that it reads."""
        table = self._as_table(samples)
        for column, name in zip(self.columns, self._present_names(table), strict=True):
            yield column, column.read(table, name)

    def _as_table(self, samples: Samples) -> "TableSamples":
        from aezoo.kinds.tables.samples import TableSamples, array_table

        if isinstance(samples, TableSamples):
            return samples
        if not isinstance(samples, ArraySamples) or samples.values.ndim != 2:
            raise AezooError(
                f"{samples.origin} holds pictures, but the model was fitted on a table."
            )
        table, names = array_table(samples), [column.name for column in self.columns]
        if {*names, *self.left_out} != set(table.table.column_names):
            raise AezooError(
                f"{samples.origin} has no column names, but the model finds its columns by name. "
                f"Give a table with the columns {listed(names)}."
            )
        return table

    def _present_names(self, samples: "TableSamples") -> list[str]:
        """What `samples` calls each used column. Refuses a missing one, and warns of extra ones."""
        wanted, present = [column.name for column in self.columns], samples.table.column_names
        found = match_columns([*wanted, *self.left_out], present)
        spare = {name for name, role in samples.roles.items() if role == "index"}
        spare.update(filter(None, [samples.id_column]))
        if missing := [name for name in wanted if name not in found]:
            in_order = [name for name in present if name not in spare]
            in_order = in_order if len(in_order) == len(wanted) else present
            if not self.named and len(in_order) == len(wanted):
                self._warn_once(
                    f"{samples.origin}: the model was fitted on an array, so the columns are "
                    "taken in the order they have."
                )
                return in_order
            raise AezooError(
                f"{samples.origin} has no column{'s' * (len(missing) > 1)} {listed(missing)}, "
                "which the model was fitted on."
            )
        known = {*found.values(), *spare}
        if extra := [name for name in present if name not in known and not is_unnamed(name)]:
            self._warn_once(
                f"{samples.origin}: {counted(len(extra), 'extra column')} left unused: "
                f"{listed(extra)}."
            )
        return [found[name] for name in wanted]

    def restore(self, x: np.ndarray) -> "pd.DataFrame | np.ndarray":
        x = np.asarray(x, np.float64)
        if not self.named:
            centre, scale, *_ = self._scaling()
            return x * scale + centre
        import pandas as pd

        placed = zip(self.columns, self._slices, strict=True)
        return pd.DataFrame({column.name: column.decode(x[:, own]) for column, own in placed})

    def origin_and_units(self) -> tuple[np.ndarray, np.ndarray]:
        found = super().origin_and_units()
        for column in self.columns:
            if not isinstance(column, NumberColumn) or min(column.knee, column.limit) < FARTHEST:
                raise Unsuitable(
                    f"column {quoted(column.name)} is not scaled linearly. Try --scaling shared."
                )
        return found

    def describe(self) -> list[str]:
        scaling = f"scaling: {self.scaling} ({SCALINGS_IN_WORDS[self.scaling]})"
        if not self.named:
            return [f"rows of {counted(self.shape[0], 'number')}, without column names", scaling]
        lines = []
        if numbers := [column.name for column in self.columns if column.numeric]:
            lines += [f"{counted(len(numbers), 'number column')}: {listed(numbers, 100)}", scaling]
        lines += [line for column in self.columns for line in column.describe()]
        lines += [
            f"left out {quoted(name)}: {printable(why)}" for name, why in self.left_out.items()
        ]
        lines += ways_in(self.left_out.values())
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
