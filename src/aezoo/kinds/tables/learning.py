"""Deciding what each column of a table is, and learning it from the training rows.

A column is of a plugin's type, or holds numbers, or holds categories. It is left out if it names,
counts or dates the rows, since then it measures nothing.
"""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from aezoo.data import limits
from aezoo.data.labels import tidy
from aezoo.data.samples import quoted
from aezoo.errors import AezooError
from aezoo.kinds.tables import cells
from aezoo.kinds.tables.cells import is_unnamed
from aezoo.kinds.tables.columns import (
    DATES,
    EMPTY,
    FREE_TEXT,
    ID,
    REASON_BY_ROLE,
    CategoryColumn,
    Column,
    NumberLearner,
    Offer,
    PluginColumn,
    ways_in,
)
from aezoo.kinds.tables.numbers import Numbers, read_numbers
from aezoo.kinds.tables.samples import TableSamples, empty_texts
from aezoo.kinds.tables.scaling import are_whole

_AS_CATEGORIES = ", or read the column as categories with --category-column"


def learn_columns(train: TableSamples, scaling: str) -> tuple[tuple[Any, ...], dict[str, str]]:
    """The columns that a model uses, and the reason for each that it leaves out.

    A column's type is judged on the whole table, so that no split can change it or hide a row
    count. Its statistics and categories come from the training rows alone.
    """
    whole, names = train.in_full, train.table.column_names
    numbers, columns, left_out = NumberLearner(train.groups, scaling), dict[str, Column](), {}
    for name in names:
        match found := examine(whole, name):
            case Numbers(unit=unit, notation=notation):
                own = found if whole is train else read_numbers(train, name, unit, notation)
                numbers.add(
                    own.values, name=name, unit=unit, symbol=found.symbol, notation=notation
                )
            case Counter() if len(found) > limits.CATEGORIES:
                raise AezooError(
                    f"{train.origin}, column {quoted(name)} has {len(found):,} categories; the "
                    f"limit is {limits.CATEGORIES:,}. Group them, or leave the column out with "
                    "--ignore-column."
                )
            case Counter() if counts := (
                found if whole is train else _category_counts(train, name)
            ):
                columns[name] = CategoryColumn.of(name, counts, len(train), typed=train.typed)
            case Offer():
                columns[name] = PluginColumn.learn(name, train.cells(name), found)
            case _:  # a reason, or categories that only other rows have
                reason = found if isinstance(found, str) else EMPTY
                if not (is_unnamed(name) and reason == EMPTY):
                    left_out[name] = reason
    columns |= {column.name: column for column in numbers.columns()}
    if not columns:
        reasons = "; ".join(f"{quoted(name)}: {why}" for name, why in list(left_out.items())[:10])
        advice = "".join(f" {way[0].upper()}{way[1:]}." for way in ways_in(left_out.values()))
        raise AezooError(f"{train.origin} has no column to learn from ({reasons}).{advice}")
    limits.check_size(train.origin, len(train), sum(column.width for column in columns.values()))
    return tuple(columns[name] for name in names if name in columns), left_out


def examine(table: TableSamples, name: str) -> Offer | Numbers | Counter[str] | str:
    """What a column is: a plugin's type, its numbers, or the rows in each of its categories.

    Otherwise, the reason to leave it out.
    """
    role = table.roles.get(name)
    if role in REASON_BY_ROLE:
        return REASON_BY_ROLE[role]
    if role == "category":
        return _category_counts(table, name) or EMPTY
    for offer in getattr(table.kind, "offers", ()):
        if offer.column_type.recognises(name, table.cells(name)):
            return offer
    numbers = read_numbers(table, name)
    if numbers.words.any() and (unit := cells.shared_unit(table.texts(name)[0])):
        numbers = read_numbers(table, name, unit)
    if not numbers.words.any():
        return _examine_numbers(numbers, keep=role == "keep")

    counts = _category_counts(table, name)
    all_differ = len(counts) == counts.total() >= 8
    is_free = all_differ or len(counts) > max(20, counts.total() / 2)
    if role == "keep":
        if times := _kept_times(table, name, counts):
            return times
    elif _is_id(name, len(counts), counts.total()):
        return FREE_TEXT if is_free and not has_id_name(name) else ID
    elif _mostly(counts, cells.is_date):
        return DATES
    if _is_mistyped(numbers):
        numbers.check_cells(_AS_CATEGORIES)
    if role != "keep" and is_free:
        return DATES if _mostly(counts, cells.seconds) else FREE_TEXT
    return counts or EMPTY


def _category_counts(table: TableSamples, name: str) -> Counter[str]:
    texts, positions = table.texts(name)
    counts: Counter[str] = Counter()
    empty = empty_texts(table, name)
    for text, count in zip(texts, np.bincount(positions).tolist(), strict=True):
        if text not in empty:
            counts[tidy(text)] += count
    return counts


def _examine_numbers(numbers: Numbers, *, keep: bool) -> Numbers | str:
    numbers.check_cells()
    values = numbers.values[~np.isnan(numbers.values)]
    if not len(values):
        return EMPTY
    # A unit or a sign, like a fraction, shows a measurement.
    if not (keep or numbers.unit or numbers.symbol):
        if _are_dates(numbers.name, values):
            return DATES
        if are_whole(values):
            if _is_id(numbers.name, len(np.unique(values)), len(values)):
                return ID
            if _counts_rows(values):
                return "it numbers the rows"
    numbers.check_symbols_agree()
    return numbers


def _kept_times(table: TableSamples, name: str, counts: Counter[str]) -> Numbers | None:
    """A column of times in seconds, or of dates in days."""
    if _mostly(counts, lambda text: cells.seconds(text) is not None):
        numbers = read_numbers(table, name, notation="time")
    elif _mostly(counts, lambda text: cells.is_date(text) or ("-" in text and cells.days(text))):
        numbers = read_numbers(table, name, notation="date")
    else:
        return None
    numbers.check_cells(_AS_CATEGORIES)
    return numbers


def _mostly(counts: Counter[str], holds: Callable[[str], object]) -> bool:
    return sum(count for text, count in counts.items() if holds(text)) > counts.total() / 2


def _is_mistyped(numbers: Numbers) -> bool:
    """Whether the words among these numbers are slips, and not categories such as 2, 4, "more"."""
    values = numbers.values[~np.isnan(numbers.values)]
    if not len(values):
        return False
    counts = Counter(numbers.samples.cells(numbers.name)[numbers.words])
    fractions = not are_whole(values)
    if len(np.unique(values)) <= 10 and not fractions and min(counts.values()) >= 3:
        return False
    if len(values) <= counts.total():
        return len(counts) <= 3 and len(np.unique(values)) > 10
    return fractions or len(counts) <= 3 or counts.total() <= 0.05 * len(values)


# Columns that name, count or date the rows. The patterns match a name's words, in lower case.

_SUBJECT = "subject|patient|participant|customer|user|account|passenger|student|employee|respondent"
_THING = (
    "row|line|sample|record|case|obs|observation|entry|item|serial|sl|sr|seq|sequence|specimen|"
    f"order|invoice|ticket|image|file|{_SUBJECT}"
)
_ID_NAME = re.compile(
    r"(.* )?(id|uuid|guid|identifier)( (number|no|nr|num|code|\d+))?"
    rf"|(s|{_THING})( ?(id|number|no|nr|num|index|idx|key|#)| code( number)?)"
    rf"|id ({_THING})|row ?names?|file ?name"
)
# These are also the names of real measurements, so their values must mostly differ too.
_COUNT_NAME = re.compile(rf"index|idx|level 0|no|nr|#|key|id .*|{_THING}")
_SUBJECT_NAME = re.compile(rf"id\b|identifier|{_SUBJECT}")
_UNIT = re.compile(r"[(\[][^\d]+[)\]]$")
_DATE_NAME = re.compile(r"^date\b|(?<!\bto )\b(date|date ?time|time ?stamp)$")
_CLOCK_NAME = re.compile(
    r"^(t|ts)\b|\w at$|\b((unix)?time|epoch|utc|clock|elapsed|created|updated)\b"
    r"|^(ms|millis|(milli)?sec(ond)?s?|min(ute)?s|hours|days)$"
)


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+|#", spaced.lower()))


def has_id_name(name: str) -> bool:
    """Whether the name alone says that the column is an id, as "PatientID" does."""
    return _ID_NAME.fullmatch(_words(name)) is not None


def _is_id(name: str, distinct: int, filled: int) -> bool:
    """Whether a column of text or whole numbers, with this many different cells, is an id."""
    words = _words(name)
    if has_id_name(name) or words == "unnamed 0" or words.startswith("index level "):
        return True
    may_count = is_unnamed(name) or (_COUNT_NAME.fullmatch(words) and not _UNIT.search(name))
    return bool(may_count) and distinct > 0.9 * filled


def _counts_rows(values: np.ndarray) -> bool:
    """Whether whole numbers, in the file's order, number the rows.

    Order alone shows nothing, because people sort files by their measurements.
    """
    n, distinct = len(values), len(np.unique(values))
    if n < 5 or np.abs(values).max() >= 2**53:
        return False
    steps = np.diff(values)
    if distinct < n:
        # A count that starts again for each group. Hours, days and weeks recur far more often.
        return bool(np.mean(steps == 1) >= 0.9 and distinct > max(31, n / 10))
    gap = np.ptp(values) / (n - 1)
    if (gap == 1 and n >= 10) or ((steps == steps[0]).all() and (gap == 1 or n >= 20)):
        return True
    # A count from 1 that has lost rows. Measurements packed as closely would avoid a repeat less
    # than once in e ** 8 tables.
    return bool(0 <= values.min() <= 4 * gap and gap <= 4 and n / (2 * gap) >= 8)


def counts_within_groups(name: str, values: np.ndarray) -> bool:
    """Whether an id that repeats is a count that starts again, as "Sample Number" may be.

    Subjects are numbered in the same way in a table that lists them once for each visit, so only
    the name tells the two apart.
    """
    return not _SUBJECT_NAME.search(_words(name)) and bool(np.mean(np.diff(values) == 1) > 0.5)


def _are_dates(name: str, values: np.ndarray) -> bool:
    """Whether the name says that these numbers are dates or times, and they read as such."""
    is_date = _DATE_NAME.search(words := _words(name))
    if not (is_date or _CLOCK_NAME.search(words)):
        return False
    low, high = values.min(), values.max()
    whole = is_date and are_whole(values)
    # Spreadsheets count days from 1900: these are ten years or less, between 1982 and 2050.
    if whole and low >= 30_000 and high <= 55_000:
        return bool(high - low <= 3653)
    # Year, month and day run together, perhaps with the hour, minute and second after them.
    for days in (values // 100**after for after in range(4)) if are_whole(values) else ():
        in_calendar = ((days // 100 % 100 <= 12) & (days % 100 <= 31)).all()
        if in_calendar and days.min() >= 1900_01_01 and days.max() <= 2100_12_31:
            return True
    # Computers count seconds, or thousandths and less of them, from 1970.
    is_unix = any(low >= 1e9 * ticks and high <= 2.5e9 * ticks for ticks in (1, 1e3, 1e6, 1e9))
    return is_unix or _ticks_evenly(values)


def _ticks_evenly(values: np.ndarray) -> bool:
    """Whether nearly all steps are equal, as a logger's are, but for rounding and a few pauses."""
    if len(values) < 20:
        return False
    steps = np.diff(values)
    usual = np.median(steps)
    one_way = (steps >= 0).all() or (steps <= 0).all()
    return bool(one_way and np.mean(np.abs(steps - usual) < abs(usual) / 3) >= 0.95)
