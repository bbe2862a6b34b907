"""Deciding what each column of a table is: numbers, categories, or something to leave out."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from aezoo.data import limits
from aezoo.data.samples import quoted
from aezoo.data.tables import cells
from aezoo.data.tables.reading import TableSamples, is_unnamed
from aezoo.errors import AezooError

_THING = (
    "row|line|sample|record|case|obs|observation|entry|item|serial|s|sl|sr|seq|sequence|subject|"
    "patient|participant|specimen|customer|user|account|order|invoice|ticket|passenger|student|"
    "employee|respondent|image|file"
)
_ID_NAME = re.compile(
    r"(.* )?(id|uuid|guid|identifier)( (number|no|nr|num|code|\d+))?|id .*"
    rf"|({_THING})( ?(id|number|no|nr|num|index|idx|key|#)| code( number)?)"
    r"|row ?names?|file ?name"
)
# These are also the names of real measurements, so their values must mostly differ too.
_COUNT_NAME = re.compile(rf"index|idx|level 0|no|nr|#|key|{_THING.replace('|s|', '|')}")
_DATE_NAME = re.compile(r"^date\b|\b(date|date ?time|time ?stamp)$")

EMPTY = "it is empty"
_ID = "it is an id"
_DATES = "it holds dates or times"


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+|#", spaced.lower()))


def _named_as_id(name: str, distinct: int, filled: int) -> bool:
    words = _words(name)
    if words == "unnamed 0" or words.startswith("index level "):
        return True
    if is_unnamed(name) or _COUNT_NAME.fullmatch(words):
        return distinct > 0.9 * filled
    return _ID_NAME.fullmatch(words) is not None


def _counts_rows(values: np.ndarray) -> bool:
    """Whether whole numbers, in the file's order, number the rows and measure nothing."""
    n, distinct = len(values), len(np.unique(values))
    if n < 5:
        return False
    steps = np.diff(values)
    if distinct < n:
        # A count that starts again for each group. Hours, days and weeks recur far more often.
        return bool(np.mean(steps == 1) >= 0.9 and distinct > max(31, n / 10))
    gap = np.ptp(values) / (n - 1)
    if gap == 1 and (n >= 10 or abs(steps.sum()) == n - 1):
        return True
    if n >= 20 and ((steps > 0).all() or (steps < 0).all()):
        return bool(gap <= 10 or (steps == steps[0]).all())
    # Measurements packed this closely would avoid a repeat less than once in e ** 8 tables.
    return bool(gap <= 4 and n / (2 * gap) >= 8)


def _is_mistyped(values: np.ndarray, words: list[str]) -> bool:
    """Whether the words among these numbers are slips, and not categories such as 2, 4, "more"."""
    counts = Counter(words)
    fractions = bool((values != np.round(values)).any())
    if len(np.unique(values)) <= 10 and not fractions and min(counts.values()) >= 3:
        return False
    if len(values) <= len(words):
        return len(counts) <= 3 and len(np.unique(values)) > 10
    return fractions or len(counts) <= 3 or len(words) <= 0.05 * len(values)


def check_numbers(
    samples: TableSamples, name: str, values: np.ndarray, words: np.ndarray, unit: str = ""
) -> None:
    wrong = words | np.isinf(values)
    if wrong.any():
        position = int(wrong.argmax())
        cell = quoted(str(samples.table[name][position].as_py()))
        fault = "a number, but this is a column of numbers" if words[position] else "finite"
        if unit and words[position]:
            fault = f"in {quoted(unit)}, as this column was in fitting"
        raise AezooError(
            f"{samples.place(position, name)}: {cell} is not {fault}. Correct or empty the cell."
        )


def _categories(samples: TableSamples, name: str) -> dict[str, int]:
    """How many rows each category has, under its commonest spelling."""
    texts, positions = samples.texts(name)
    spellings: dict[str, Counter[str]] = {}
    for text, count in zip(texts, np.bincount(positions).tolist(), strict=True):
        if (key := cells.folded(text)) not in cells.MISSING:
            spellings.setdefault(key, Counter())[text] = count
    return {
        max(sorted(counts), key=counts.__getitem__): counts.total()
        for _, counts in sorted(spellings.items())
    }


def _why_not_numbers(name: str, numbers: np.ndarray) -> str | None:
    if not len(numbers):
        return EMPTY
    # Spreadsheets count days from 1900, and computers seconds from 1970.
    if _DATE_NAME.search(_words(name)) and numbers.min() > 10_000:
        return _DATES
    if (numbers != np.round(numbers)).any():
        return None
    if _named_as_id(name, len(np.unique(numbers)), len(numbers)):
        return _ID
    return (
        "it numbers the rows" if np.abs(numbers).max() < 2**53 and _counts_rows(numbers) else None
    )


class Numbers(NamedTuple):
    values: np.ndarray
    unit: str


def examine(train: TableSamples, name: str) -> Numbers | dict[str, float] | str:
    """A column's numbers, or its categories with their shares, or the reason to leave it out.

    Its kind is judged on the whole table, so that no split can change it or hide a row count.
    Its values come from the training rows alone.
    """
    whole = train.whole or train
    values, words = whole.numbers(name)
    if unit := cells.shared_unit(whole.texts(name)[0]) if words.any() else "":
        values, words = whole.numbers(name, unit)
    numbers = values[~np.isnan(values)]
    if not words.any():
        check_numbers(whole, name, values, words)
        return _why_not_numbers(name, numbers) or Numbers(
            values if whole is train else train.numbers(name, unit)[0], unit
        )

    counts = _categories(whole, name)
    filled = sum(counts.values())
    if _named_as_id(name, len(counts), filled):
        return _ID
    if sum(count for text, count in counts.items() if cells.is_date(text)) > filled / 2:
        return _DATES
    if len(numbers):
        texts, positions = whole.texts(name)
        if _is_mistyped(numbers, [texts[index] for index in positions[words]]):
            check_numbers(whole, name, values, words)
    if len(counts) == filled >= 8 or len(counts) > max(20, filled / 2):
        return "its text differs from row to row, as ids and remarks do"
    if len(counts) > limits.CATEGORIES:
        raise AezooError(
            f"{train.origin}, column {quoted(name)} has {len(counts):,} categories; the limit is "
            f"{limits.CATEGORIES:,}. Group them, or remove the column."
        )
    counts = counts if whole is train else _categories(train, name)
    filled = sum(counts.values())
    return {text: count / filled for text, count in counts.items()} or EMPTY
