"""A table's column of times, as people write them, as numbers to sort and subtract."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from aezoo.data.samples import quoted
from aezoo.errors import AezooError
from aezoo.kinds.tables import cells
from aezoo.kinds.tables.numbers import read_numbers
from aezoo.kinds.tables.samples import TableSamples

DAY = 86_400
_HEAD = 50
"""A column's form is judged on this many rows."""
_UNIX = 1e8, 1e10
"""Seconds from 1970 to 1973, and to 2286. Numbers of this size are times, and no step counts."""
_YEAR_LAST = r"^(?:[A-Za-z]+,? )?(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)\b,?"
_RUN_TOGETHER = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


class Times(NamedTuple):
    values: np.ndarray
    """(n,) float64."""
    in_seconds: bool = False
    """Otherwise they count steps, days, or whatever else the user's numbers do."""
    day_first: bool | None = None
    """Which comes first in a date such as 03/04/2024, if the column has such dates and shows it."""
    unproven: bool = False
    """Whether it has such dates, and no day past the 12th. A fitted model may know better."""
    doubt: str = ""
    """The error, if nothing else shows it either."""


def read_times(table: TableSamples, name: str, day_first: bool | None = None) -> Times:
    """The column `name`. `day_first` settles its dates where they leave that open."""
    head = table.take(np.arange(min(len(table), _HEAD)))
    if not read_numbers(head, name).words.any():
        times = _numbered(read_numbers(table, name).values)
    elif (texts := _with_other_half(table, head, name)) is None:
        # Times of day start again at midnight.
        seconds = read_numbers(table, name, notation="time").values
        wraps = np.isfinite(seconds).all() and seconds.max() <= DAY
        times = Times(np.unwrap(seconds, period=DAY) if wraps else seconds, in_seconds=True)
    else:
        times = _dated(pd.Series(texts, dtype="string[pyarrow]"), day_first)
    if not (known := np.isfinite(times.values)).all():
        row = int(known.argmin())
        cell = table.take([row]).cells(name)[0]
        fault = "is empty" if cells.is_gap(cell) else f"holds {quoted(cell)}, which is no time"
        raise AezooError(
            f"{table.place(row, name)} {fault}. Every row of a series needs a time, such as "
            "2024-01-31 14:05, or a number."
        )
    if times.doubt:
        return times._replace(doubt=f"{table.origin}, column {quoted(name)}: {times.doubt}")
    return times


def _numbered(values: np.ndarray) -> Times:
    """Dates that are written as 20240131, Unix times in any usual unit, or plain numbers."""
    if not np.isfinite(values).all():
        return Times(values)
    first = f"{values[0]:.0f}"
    if first[:2] in ("19", "20") and len(first) in _RUN_TOGETHER and not (values % 1).any():
        seconds = _seconds(
            pd.Series(values.astype(np.int64).astype(str)), _RUN_TOGETHER[len(first)]
        )
        if np.isfinite(seconds).all():
            return Times(seconds, in_seconds=True)
    for ticks in (1, 1e3, 1e6, 1e9):
        if _UNIX[0] <= values.min() / ticks and values.max() / ticks <= _UNIX[1]:
            return Times(values / ticks, in_seconds=True)
    return Times(values)


def _with_other_half(table: TableSamples, head: TableSamples, name: str) -> np.ndarray | None:
    """Each row's date and time, which may be in two columns. None for times of day alone."""

    def holds(column: str) -> str:
        texts = [] if column in table.unreadable else head.texts(column)[0]
        if texts and all(cells.seconds(text) is not None for text in texts):
            return "time"
        return "date" if texts and all(cells.is_date(t) and ":" not in t for t in texts) else ""

    own, lacking = holds(name), {"time": "date", "date": "time"}
    others = [each for each in table.table.column_names if own and holds(each) == lacking[own]]
    # Beside dates that never repeat, a column of times is a measurement, such as the sunrise.
    if len(others) == 1 and (own == "time" or len(head.texts(name)[0]) < len(head)):
        date, time = (name, others[0]) if own == "date" else (others[0], name)
        return table.cells(date) + " " + table.cells(time)
    return None if own == "time" else table.cells(name)


def _dated(texts: pd.Series, day_first: bool | None) -> Times:
    texts = texts.str.replace(r" [A-Z]{1,3}T$", "", regex=True)  # CET and the like are ambiguous
    if not (year_last := texts.str.match(_YEAR_LAST)).any():
        return Times(_seconds(texts), in_seconds=True)

    def read(day_first: bool) -> np.ndarray:
        iso = texts.str.replace(_YEAR_LAST, r"\3-\2-\1" if day_first else r"\3-\1-\2", regex=True)
        iso = iso.str.replace(r"^([7-9]\d-)", r"19\1", regex=True)
        return _seconds(iso.str.replace(r"^(\d\d-)", r"20\1", regex=True))

    past_12 = r"(?:1[3-9]|[23]\d)[-/.]"
    for order, shown in (True, past_12), (False, r"\d\d?[-/.] ?" + past_12):
        if (year_last & texts.str.match(r"(?:[A-Za-z]+,? )?" + shown)).any():
            return Times(read(order), True, order)
    if day_first is not None:
        return Times(read(day_first), True, day_first)
    # Read the wrong way, an even log leaps a month at each midnight.
    readings = {order: read(order) for order in (True, False)}
    gaps = {order: np.diff(np.unique(values)) for order, values in readings.items()}
    if np.array_equal(gaps[True], gaps[False]) and np.ptp(readings[True]) < DAY:
        return Times(readings[True], True, None, unproven=True)
    even = [order for order, gap in gaps.items() if gap.max() <= 5 * np.median(gap)]
    if len(even) == 1:
        return Times(readings[even[0]], True, even[0], unproven=True)
    doubt = (
        f"a date such as {quoted(texts[year_last].iloc[0])} may have its day or its month first, "
        "and no other row shows which. Write the dates as 2024-01-31."
    )
    return Times(readings[True], True, None, unproven=True, doubt=doubt)


def _seconds(texts: pd.Series, *forms: str | None) -> np.ndarray:
    """Since 1970; NaN where no form fits. Without a zone, a time is taken as UTC."""
    seconds = np.full(len(texts), np.nan)
    # Past ISO, pandas would find a date in any number, and swap a 13th month for the day.
    is_sound = ~texts.str.match(r"[\d.,]+$|\d{4}-(1[3-9]|[23]\d)-").to_numpy(bool)
    # None is the form of the first cell, and "mixed" is that of each cell, which is slow.
    for form in forms or ("ISO8601", None, "mixed"):
        if not (left := np.isnan(seconds) & (is_sound | bool(forms))).any():
            break
        with warnings.catch_warnings(action="ignore"):
            moments = pd.to_datetime(texts[left], format=form, errors="coerce", utc=True)
        seconds[left] = (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return seconds
