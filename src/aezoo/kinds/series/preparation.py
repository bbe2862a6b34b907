"""A series as model input: a table's columns, laid on even steps, with a window for each row."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from aezoo.data import limits
from aezoo.data.kinds import learn_preparation
from aezoo.data.preparation import CARRIED_FORWARD, EMPTY_CELL, Preparation
from aezoo.data.samples import ArraySamples, Samples, quoted
from aezoo.errors import AezooError, counted
from aezoo.kinds.series.clock import Clock, ticks
from aezoo.kinds.series.samples import SeriesSamples
from aezoo.kinds.tables.kind import Tables
from aezoo.kinds.tables.preparation import TablePreparation
from aezoo.recipes import Needs
from aezoo.series import Series, Windows
from aezoo.table_options import TableOptions

_FEWEST_STEPS = 16
"""Of a series, for a model that sets its own windows."""
_JUDGED_ROWS = 2000


class SeriesPreparation(Preparation):
    noun = "rows"

    kind: Literal["series"] = "series"
    table: TablePreparation
    """Turns the columns into channels."""
    steps: int = Field(ge=1, le=limits.FEATURES)
    """Of a window. It is 1 where the model sets its own."""
    clock: Clock | None = None
    """None for windows that the user cut."""
    time_column: str | None = None
    group_column: str | None = None
    whole_series: bool = False
    """Whether the model is a `SeriesDetector`."""
    live: bool = False
    """Whether windows end at their rows. A user asks for that when predicting."""

    @classmethod
    def learn(cls, train: Samples, needs: Needs) -> Self:
        whole = bool(needs.whole_series)
        if isinstance(train, ArraySamples):
            table = _columns(_steps_of(train), needs)
            return cls(table=table, steps=train.values.shape[1], whole_series=whole)
        assert isinstance(train, SeriesSamples)
        table, train = _columns(train.readings, needs), train.settled(None)
        own = {name: getattr(train, name) for name in ("time_column", "group_column")}
        learned = cls(
            table=table,
            steps=1 if whole else train.reach,
            clock=Clock.of(train),
            whole_series=whole,
            **own,
        )
        if train.time_column and not train.group_column:
            learned._check_one_machine(train)
        return learned

    @property
    def shape(self) -> tuple[int, ...]:
        return self.steps, *self.table.shape

    @property
    def scaling(self) -> str:
        return self.table.scaling

    @property
    def label_column(self) -> str | None:
        return self.table.label_column

    @property
    def options(self) -> TableOptions:
        own = {"time_column": self.time_column, "group_column": self.group_column}
        return replace(super().options, kind=self.kind, **own)  # type: ignore[arg-type]

    def usual_labels(self) -> tuple[str, ...]:
        return self.table.usual_labels()

    def transform(self, samples: Samples) -> np.ndarray:
        return np.asarray(self.transform_with_gaps(samples)[0])

    def transform_with_gaps(self, samples: Samples) -> tuple[Any, np.ndarray | None]:
        if self.clock is None:
            return self._ready_cut(samples)
        samples = self.settled(samples)
        self.clock.check(ticks(samples, self.clock.in_own_unit(samples)), samples.origin)
        values, gaps = self.channels(samples.readings)
        series, steps = self.clock.laid_out(samples, values)
        if series.lengths.max() < (needed := _FEWEST_STEPS if self.whole_series else self.steps):
            raise AezooError(
                f"{samples.origin} is shorter than a window: it has at most "
                f"{counted(int(series.lengths.max()), 'row')} of one machine without an outage, "
                f"and a window takes {needed}. Give a longer stretch. To score rows as they come, "
                "use Model.stream."
            )
        order = samples.order
        firsts = steps[order[np.diff(samples.machines[order], prepend=-1) != 0]]
        return Windows(series, steps, self.steps, self.live, False, tuple(firsts.tolist())), gaps

    def require_rows(self, wanted: str) -> None:
        if self.clock is None:
            raise AezooError(
                f"{wanted} is for the rows of a series, and this model is of ready-cut windows."
            )

    def settled(self, samples: Samples) -> SeriesSamples:
        """The rows of a series, with their dates read as the training rows' were."""
        if not (isinstance(samples, SeriesSamples) and self.clock):
            raise AezooError(
                f"{samples.origin} holds ready-cut windows, but the model was fitted on the rows "
                "of a series. Give it rows."
            )
        return samples.settled(self.clock.day_first)

    def channels(self, readings: Samples) -> tuple[np.ndarray, np.ndarray | None]:
        """(n, channels) with NaN for an empty cell; and the gaps of `Preparation.gaps`."""
        values, gaps = self.table.transform_with_gaps(readings)
        if gaps is not None:
            values[gaps == EMPTY_CELL], gaps[gaps == EMPTY_CELL] = np.nan, CARRIED_FORWARD
        return values, gaps

    def _ready_cut(self, samples: Samples) -> tuple[Any, np.ndarray | None]:
        if not (isinstance(samples, ArraySamples) and samples.values.shape[1:] == self.shape):
            raise AezooError(
                f"the model was fitted on ready-cut windows, so {samples.origin} must be an array "
                f"of shape (samples, {self.steps}, {self.shape[1]})."
            )
        values, gaps = self.channels(_steps_of(samples))
        starts = np.arange(0, len(values), self.steps)
        windows = Windows(Series.of(values, starts), starts, self.steps, ready_cut=True)
        gaps = gaps if gaps is None else gaps.reshape(windows.shape).max(axis=1)
        return windows, gaps

    def _check_one_machine(self, train: SeriesSamples) -> None:
        """Refuse a log in which machines take turns: as one series it would be a zigzag."""
        head = train.take(train.order[:_JUDGED_ROWS])
        table: Any = head.readings
        values, times = np.nan_to_num(self.channels(table)[0]), head.moments.values
        columns = zip(self.table.columns, self.table.column_starts, strict=True)
        numbers = {column.name: start for column, start in columns if column.numeric}
        values = values[:, list(numbers.values())]
        for name in set(table.table.column_names) - set(table.unreadable) - set(table.roles):
            texts, whose = table.texts(name)
            if not 2 <= len(texts) <= len(head) / 4 or np.mean(np.diff(whose) != 0) < 0.5:
                continue
            by_turn = np.argsort(whose, kind="stable")
            share_times = np.mean(np.diff(times) == 0) > 0.4 and np.diff(times[by_turn]).all()
            jumps = [np.abs(np.diff(v, axis=0)).sum() for v in (values[by_turn], values)]
            if share_times or (name not in numbers and jumps[0] < 0.7 * jumps[1]):
                raise AezooError(
                    f"{train.origin} seems to hold several series, one for each value in its "
                    f"column {quoted(name)}. If so, name that with --group-column. If it is a "
                    "reading, name it with --keep-column."
                )

    def describe(self) -> list[str]:
        if self.clock is None:
            return [
                f"ready-cut windows of {self.steps:,} steps and {counted(self.shape[1], 'channel')}"
            ]
        order = (
            f"by {quoted(self.time_column)}, with {self.clock.rate}"
            if self.time_column
            else "in the rows' own order"
        )
        each = f", one for each {quoted(self.group_column)}" if self.group_column else ""
        windows = (
            "the model sets its own windows"
            if self.whole_series
            else f"windows of {self.steps:,} steps"
        )
        own = self.time_column, self.group_column
        left_out = {name: why for name, why in self.table.left_out.items() if name not in own}
        columns = self.table.model_copy(update={"left_out": left_out}).describe()
        return [f"a series {order}{each}; {windows}", *columns]

    @property
    def channel_names(self) -> list[str]:
        """Each channel's column."""
        return [column.name for column in self.table.columns for _ in range(column.width)]


def _columns(readings: Samples, needs: Needs) -> Any:
    return learn_preparation(replace(readings, kind=Tables()), needs)


def _steps_of(windows: ArraySamples) -> ArraySamples:
    """Every step of ready-cut windows, as the rows of a table."""
    steps = windows.values.reshape(-1, windows.values.shape[2])
    rows = np.repeat(windows.rows, windows.values.shape[1])
    return ArraySamples(origin=windows.origin, rows=rows, values=steps)
