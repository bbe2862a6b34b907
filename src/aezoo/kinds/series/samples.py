"""A table's rows, each with its time and its machine, and their order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from aezoo.data.labels import folded
from aezoo.data.samples import ArraySamples, Samples, array_content, quoted
from aezoo.errors import AezooError
from aezoo.kinds.series.times import DAY, Times, read_times
from aezoo.kinds.tables.cells import named_column
from aezoo.kinds.tables.samples import TableSamples
from aezoo.table_options import TableOptions

_SHORTEST_WINDOW, _LONGEST_WINDOW, _WINDOWS_A_MACHINE = 4, 64, 16
_HOUR = 3600
_OWN_OPTIONS: dict[str, Any] = dict.fromkeys(["time_column", "window", "group_column"])


@dataclass(frozen=True, eq=False, kw_only=True)
class SeriesSamples(Samples):
    """The rows stay in the order in which they were read. `places` says how they follow on."""

    readings: TableSamples | ArraySamples
    moments: Times
    """Without a column of times, each row's number among its machine's rows."""
    machines: np.ndarray
    """(n,) each row's machine, numbered from 0."""
    carried: dict[str, Any]
    """The column of times and that of machines, as they were given, for the output."""
    time_column: str | None = None
    group_column: str | None = None
    window: int | None = None
    """The steps in a window, if the user said."""

    @classmethod
    def of(cls, readings: Any, options: TableOptions, day_first: bool | None = None) -> Self:
        """From a table, or from an array of rows."""
        time, group = _own_columns(readings, options)
        machines, carried = np.zeros(len(readings), int), {}
        if isinstance(readings, TableSamples):  # or each `take` would join its pieces anew
            readings = replace(readings, table=readings.table.combine_chunks())
        if time:
            moments = read_times(readings, time, day_first)
            carried[time] = _as_written(readings, time)
        if group:
            carried[group] = readings.cells(group)
            machines = _machines(readings, group)
        if not time:
            moments = Times(_number_within(machines, np.argsort(machines, kind="stable")) * 1.0)
        moments, order = _in_order(moments, machines, readings)
        # A block of time takes the same part of each machine's log.
        progress = (_number_within(machines, order) + 0.5) / np.bincount(machines)[machines]
        return cls(
            origin=readings.origin,
            rows=readings.rows,
            labels=readings.labels,
            times=np.argsort(np.argsort(progress, kind="stable")),
            places=np.argsort(order) + machines * len(order),
            readings=readings,
            moments=moments,
            machines=machines,
            carried=carried,
            time_column=time,
            group_column=group,
            window=options.window,
        )

    def settled(self, day_first: bool | None) -> Self:
        """With dates that do not prove whether the day comes first read as `day_first` says."""
        if self.moments.doubt and day_first is None:
            raise AezooError(self.moments.doubt)
        if day_first is None or not self.moments.unproven:
            return self
        again = self.of(self.readings, self._options, day_first)
        return replace(self, moments=again.moments, places=again.places)

    @property
    def _options(self) -> TableOptions:
        return TableOptions(**{name: getattr(self, name) for name in _OWN_OPTIONS})

    @property
    def order(self) -> np.ndarray:
        """The rows' positions, by machine and then by time."""
        return np.argsort(np.asarray(self.places))

    @property
    def reach(self) -> int:
        """Short logs get short windows, so that each block of time holds several."""
        usual = int(np.median(np.bincount(self.machines)[self.machines])) // _WINDOWS_A_MACHINE
        return self.window or min(max(usual, _SHORTEST_WINDOW), _LONGEST_WINDOW)

    def carried_columns(self) -> dict[str, Any]:
        return self.carried

    def with_options(self, options: TableOptions) -> Self:
        if options.order == "none":
            raise AezooError("a series is always held out in blocks of time, so leave out --order.")
        own = tuple(filter(None, [self.time_column, self.group_column]))
        aside = replace(options, ignore_column=options.ignore_column + own, **_OWN_OPTIONS)
        readings = self.readings.with_options(aside)
        return replace(self, readings=readings, ids=readings.ids)

    def why_no_labels(self) -> str:
        return self.readings.why_no_labels().replace("anomaly.", "anomaly-series.")

    def labels_are_text(self) -> bool:
        return self.readings.labels_are_text()

    def given_labels(self, source: Any) -> Any:
        return self.readings.given_labels(source)

    def _values_at(self, indices: np.ndarray) -> dict[str, Any]:
        return {
            "readings": self.readings.take(indices),
            "moments": self.moments._replace(values=self.moments.values[indices]),
            "machines": self.machines[indices],
            "carried": {name: column[indices] for name, column in self.carried.items()},
        }

    def _values_with(self, test: Self) -> dict[str, Any]:
        readings = self.readings.pooled_with(test.readings)  # type: ignore[arg-type]
        both = self.of(readings, self._options)
        # A test part whose times start again is another recording.
        if self.time_column and test.moments.values.min() <= self.moments.values.min():
            again = np.arange(len(both)) >= len(self)
            machines = both.machines + again * (both.machines.max() + 1)
            places = np.asarray(both.places) + again * len(both) ** 2
            both = replace(both, machines=machines, places=places)
        names = "readings", "moments", "machines", "carried", "times", "places"
        return {name: getattr(both, name) for name in names}

    def _content(self) -> Iterator[bytes | memoryview]:
        yield repr((self.readings.digest(), self._options)).encode()
        yield from array_content(self.machines)


def _own_columns(readings: Any, options: TableOptions) -> tuple[str | None, str | None]:
    """The names of the columns of times and of machines. A saved index of dates is the first."""
    if not isinstance(readings, TableSamples):
        readings.with_options(replace(options, window=None))  # which refuses any such option
        return None, None
    names = readings.table.column_names
    time, group = (
        wanted if wanted is None else named_column(readings.origin, wanted, names, option)
        for wanted, option in (
            (options.time_column, "--time-column"),
            (options.group_column, "--group-column"),
        )
    )
    if time and time == group:
        raise AezooError(f"--time-column and --group-column both name {quoted(time)}.")
    if not time:
        dates = (name for name, _ in readings.dates() if readings.roles.get(name) == "index")
        time = next(dates, None) if "index" in readings.roles.values() else None
    return time, group


def _as_written(table: TableSamples, name: str) -> np.ndarray:
    """Text, unless every cell is a whole number."""
    try:
        return table.column(name).cast("int64").to_numpy()
    except ValueError:
        return table.cells(name)


def _machines(table: TableSamples, name: str) -> np.ndarray:
    if (empty := table.cells(name) == "").any():
        raise AezooError(
            f"{table.place(int(empty.argmax()), name)} is empty, so that row is in no series. Fill "
            "it in, or remove the row."
        )
    texts, positions = table.texts(name)
    return np.unique(list(map(folded, texts)), return_inverse=True)[1][positions]


def _number_within(machines: np.ndarray, order: np.ndarray) -> np.ndarray:
    """(n,) how many of its machine's rows come before each, in an `order` that is by machine."""
    return np.argsort(order) - np.searchsorted(machines[order], machines)


def _in_order(moments: Times, machines: np.ndarray, readings: Any) -> tuple[Times, np.ndarray]:
    """The times, with any hour added back that a clock was set back by; and the rows' order.

    Rows with equal times stay as they were written, or the other way round if the newest is first.
    """
    written = np.argsort(machines, kind="stable")
    ticks = np.diff(moments.values[written])[np.diff(machines[written]) == 0]
    if np.sum(ticks < 0) > np.sum(ticks > 0):
        written = np.lexsort((-np.arange(len(machines)), machines))
    times = moments.values[written]
    starts = np.flatnonzero(np.diff(machines[written], prepend=-1))
    for start, own in zip(starts, np.split(times, starts[1:]), strict=True):
        for row in _set_back(own, moments.in_seconds):
            # Exports that overlap by an hour repeat the readings too.
            twin = np.abs(own[:row] - own[row]).argmin()
            again, before = (readings.take(written[start + at :][:3]) for at in (row, twin))
            if not again.table.equals(before.table):
                own[row:] += _hour(moments.in_seconds)
    order = written[np.lexsort((times, machines[written]))]
    return moments._replace(values=times[np.argsort(written)]), order


def _set_back(times: np.ndarray, in_seconds: bool) -> list[int]:
    """The rows at which a log that is otherwise in order goes through its last hour again."""
    ticks = np.diff(times)
    if not (ticks < 0).any() or np.mean(ticks < 0) > 0.1:
        return []
    step = np.median(ticks)
    rows = np.flatnonzero(is_set_back(ticks, step, in_seconds)) + 1
    return [row for row in rows.tolist() if np.abs(times[:row] - times[row]).min() < 0.75 * step]


def is_set_back(ticks: Any, step: float, in_seconds: bool) -> Any:
    """Whether an interval is an hour short, as when summer time ends."""
    hour = _hour(in_seconds)
    return (ticks < 0) & (step < hour) & (np.abs(ticks + hour - step) < 0.9 * step)


def _hour(in_seconds: bool) -> float:
    return _HOUR if in_seconds else _HOUR / DAY  # as a spreadsheet counts
