"""Deciding what each column of a table is: numbers, categories, or something to leave out."""

import re
from collections import Counter

import numpy as np

from aezoo.data import cells, limits
from aezoo.data.samples import quoted
from aezoo.data.tables import TableSamples, is_unnamed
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


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+|#", spaced.lower()))


def _named_as_id(name: str, distinct: int, filled: int) -> bool:
    words = _words(name)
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
        return bool(np.mean(steps == 1) >= 0.9 and distinct > max(12, n / 10))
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


def check_numbers(samples: TableSamples, name: str, values: np.ndarray, words: np.ndarray) -> None:
    wrong = words | np.isinf(values)
    if wrong.any():
        position = int(wrong.argmax())
        cell = quoted(str(samples.table[name][position].as_py()))
        fault = "is not a number, but this is a column of numbers"
        raise AezooError(
            f"{samples.place(position, name)}: {cell} "
            f"{fault if words[position] else 'is not a finite number'}. Correct the cell, or empty it."
        )


def examine(samples: TableSamples, name: str) -> np.ndarray | dict[str, float] | str:
    """A column's numbers, or its categories with their shares, or the reason to leave it out."""
    values, words = samples.numbers(name)
    numbers = values[~np.isnan(values)]
    if not words.any():
        check_numbers(samples, name, values, words)
        if not len(numbers):
            return "it is empty"
        if (numbers == np.round(numbers)).all():
            everything = samples.whole.numbers(name)[0] if samples.whole else numbers
            everything = everything[np.isfinite(everything)]
            if _named_as_id(name, len(np.unique(everything)), len(everything)):
                return "it is an id"
            if np.abs(everything).max() < 2**53 and _counts_rows(everything):
                return "it numbers the rows"
        return values

    texts, positions = samples.texts(name)
    spellings: dict[str, Counter[str]] = {}
    for text, count in zip(texts, np.bincount(positions).tolist(), strict=True):
        if (key := cells.folded(text)) not in cells.MISSING:
            spellings.setdefault(key, Counter())[text] = count
    filled = sum(counts.total() for counts in spellings.values())
    if _named_as_id(name, len(spellings), filled):
        return "it is an id"
    if sum(counts.total() for key, counts in spellings.items() if cells.is_date(key)) > filled / 2:
        return "it holds dates or times"
    if len(numbers) and _is_mistyped(numbers, [texts[index] for index in positions[words]]):
        check_numbers(samples, name, values, words)
    if len(spellings) == filled >= 8 or len(spellings) > max(20, filled / 2):
        return "its text differs from row to row, as ids and remarks do"
    if len(spellings) > limits.CATEGORIES:
        raise AezooError(
            f"{samples.origin}, column {quoted(name)} has {len(spellings):,} categories; the limit "
            f"is {limits.CATEGORIES:,}. Group them, or remove the column."
        )
    return {
        max(sorted(counts), key=counts.__getitem__): counts.total() / filled
        for _, counts in sorted(spellings.items())
    }
