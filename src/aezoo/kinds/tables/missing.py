"""Whether a word such as NA, in a column of text, is a category or stands for an empty cell."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from aezoo.kinds.tables import cells
from aezoo.kinds.tables.samples import TableSamples

_NAME = re.compile(r"(?i:na|n/a|n\.a\.|null)|Na[nt]|NA[NT]")
_CODE = re.compile(r"[A-Z]{2,5}")
_GAP_WORDS = pa.array(sorted(cells.MISSING_NUMBER))
_ENOUGH_CELLS = 20


def may_be_category(text: str) -> bool:
    """Whether people also use this word for an empty cell as a name. "#N/A" and "NaN" are none."""
    return _NAME.fullmatch(text) is not None


def empty_texts(table: TableSamples, name: str) -> list[str]:
    """Which of the distinct texts in a column of categories stand for an empty cell.

    A source with types has its own nulls, so there every word is a category. So it is in a column
    that the user says holds categories. Otherwise the other cells of the whole file decide.
    """
    whole = table.whole or table
    texts = whole.texts(name)[0]
    gaps = [text for text in texts if cells.folded(text) in cells.MISSING]
    if table.typed or table.roles.get(name) == "category":
        return [text for text in gaps if not text.strip()]
    if not (doubtful := list(filter(may_be_category, gaps))):
        return gaps
    others, spellings = [text for text in texts if text not in gaps], set(map(cells.folded, gaps))
    sure_gaps = _gaps_among_numbers(whole) | (spellings & {""})
    # A program writes all its gaps in one way. A file with several ways shows nothing.
    has_other_gaps = len(sure_gaps) == len(spellings - {""}) == 1
    names = {
        cells.folded(word) for word in doubtful if has_other_gaps or _is_written_like(word, others)
    } - sure_gaps
    return [text for text in gaps if cells.folded(text) not in names]


def _is_written_like(word: str, others: Sequence[str]) -> bool:
    """As NA is beside the codes EU and APAC, or Na beside K and Cl."""
    if _CODE.fullmatch(word):
        return len(others) > 1 and all(map(_CODE.fullmatch, others))
    return word.isalpha() and word.istitle() and all(text[0].isupper() for text in others)


def _gaps_among_numbers(table: TableSamples) -> set[str]:
    """How the columns of numbers, where no word is a category, write their empty cells."""
    found: set[str] = set()
    for column in table.table.columns:
        if pa.types.is_string(column.type):
            lower = pc.utf8_lower(column)
            is_gap = pc.is_in(lower, _GAP_WORDS)
            filled = column.filter(pc.invert(is_gap))[:_ENOUGH_CELLS].to_pylist()
            if filled and all(cell and cells.readings(cells.without_unit(cell)) for cell in filled):
                found.update(lower.filter(is_gap).unique().to_pylist())
    return found
