"""Recognising the columns that name, count or date the rows, and so measure nothing."""

import re

import numpy as np

from aezoo.kinds.tables.names import is_unnamed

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


def is_id(name: str, distinct: int, filled: int) -> bool:
    """Whether a column of text or whole numbers, with this many different cells, is an id."""
    words = _words(name)
    if has_id_name(name) or words == "unnamed 0" or words.startswith("index level "):
        return True
    may_count = is_unnamed(name) or (_COUNT_NAME.fullmatch(words) and not _UNIT.search(name))
    return bool(may_count) and distinct > 0.9 * filled


def counts_rows(values: np.ndarray) -> bool:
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


def are_dates(name: str, values: np.ndarray) -> bool:
    """Whether the name says that these numbers are dates or times, and they read as such."""
    is_date = _DATE_NAME.search(words := _words(name))
    if not (is_date or _CLOCK_NAME.search(words)):
        return False
    low, high = values.min(), values.max()
    whole = is_date and (values == np.round(values)).all()
    # Spreadsheets count days from 1900: these are ten years or less, between 1982 and 2050.
    if whole and low >= 30_000 and high <= 55_000:
        return bool(high - low <= 3653)
    if whole and low >= 1900_01_01 and high <= 2100_12_31:
        return bool((values // 100 % 100 <= 12).all() and (values % 100 <= 31).all())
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
