"""Deciding what each column of a table is: numbers, categories, or something to leave out."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from aezoo.data import limits
from aezoo.data.samples import quoted
from aezoo.errors import AezooError
from aezoo.kinds.tables import cells, identifiers
from aezoo.kinds.tables.missing import empty_texts
from aezoo.kinds.tables.numbers import Numbers, read_numbers
from aezoo.kinds.tables.reasons import EMPTY, FREE_TEXT
from aezoo.kinds.tables.samples import TableSamples

ID = "it is an id"
DATES = "it holds dates or times"
REASON_BY_ROLE = {
    "ignore": "--ignore-column names it",
    "group": "it groups the rows",
    "index": "it is the saved DataFrame's index",
}
_AS_CATEGORIES = ", or read the column as categories with --category-column"


def examine(table: TableSamples, name: str) -> Numbers | Counter[str] | str:
    """A column's numbers, or the rows in each of its categories, or the reason to leave it out."""
    role = table.roles.get(name)
    if role in REASON_BY_ROLE:
        return REASON_BY_ROLE[role]
    if role == "category":
        return category_counts(table, name) or EMPTY
    numbers = read_numbers(table, name)
    if numbers.words.any() and (unit := cells.shared_unit(table.texts(name)[0])):
        numbers = read_numbers(table, name, unit)
    if not numbers.words.any():
        return _examine_numbers(numbers, keep=role == "keep")

    counts = category_counts(table, name)
    all_differ = len(counts) == counts.total() >= 8
    is_free = all_differ or len(counts) > max(20, counts.total() / 2)
    if role == "keep":
        if times := _kept_times(table, name, counts):
            return times
    elif identifiers.is_id(name, len(counts), counts.total()):
        return FREE_TEXT if is_free and not identifiers.has_id_name(name) else ID
    elif _mostly(counts, cells.is_date):
        return DATES
    if _is_mistyped(numbers):
        numbers.check_cells(_AS_CATEGORIES)
    if role != "keep" and is_free:
        return DATES if _mostly(counts, cells.seconds) else FREE_TEXT
    return counts or EMPTY


def category_counts(table: TableSamples, name: str) -> Counter[str]:
    texts, positions = table.texts(name)
    counts: Counter[str] = Counter()
    empty = empty_texts(table, name)
    for text, count in zip(texts, np.bincount(positions).tolist(), strict=True):
        if text not in empty:
            counts[cells.tidy(text)] += count
    return counts


def check_category_count(table: TableSamples, name: str, categories: int) -> None:
    if categories > limits.CATEGORIES:
        raise AezooError(
            f"{table.origin}, column {quoted(name)} has {categories:,} categories; the limit is "
            f"{limits.CATEGORIES:,}. Group them, or leave the column out with --ignore-column."
        )


def _examine_numbers(numbers: Numbers, *, keep: bool) -> Numbers | str:
    numbers.check_cells()
    values = numbers.values[~np.isnan(numbers.values)]
    if not len(values):
        return EMPTY
    # A unit or a sign, like a fraction, shows a measurement.
    if not (keep or numbers.unit or numbers.symbol):
        if identifiers.are_dates(numbers.name, values):
            return DATES
        if (values == np.round(values)).all():
            if identifiers.is_id(numbers.name, len(np.unique(values)), len(values)):
                return ID
            if identifiers.counts_rows(values):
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
    fractions = bool((values != np.round(values)).any())
    if len(np.unique(values)) <= 10 and not fractions and min(counts.values()) >= 3:
        return False
    if len(values) <= counts.total():
        return len(counts) <= 3 and len(np.unique(values)) > 10
    return fractions or len(counts) <= 3 or counts.total() <= 0.05 * len(values)
