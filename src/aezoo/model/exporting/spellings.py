"""The texts that mean one category, as regular expressions in RE2's syntax.

ONNX can match those, but can neither tidy a text nor fold its case the way `cells` does. RE2's
own folding is not Python's, as with "İ" and "ß", so each letter's spellings are written out.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import cache
from itertools import pairwise

import numpy as np
import onnx_ir as ir

from aezoo.data.tables import cells
from aezoo.data.tables.features import CategoryColumn
from aezoo.model.exporting.building import Builder

NEW, EMPTY, FIRST = 0, 1, 2
"""The codes of a new category, of an empty cell, and of the first category."""

_BLANK = r"[\t-\r\x1c-\x1f\x85\pZ]"
_GROUP_LENGTH = 10_000
"""RE2 complains of a long pattern and refuses a longer, so the categories go in groups."""
_MOST_ZEROS = 8
_LAST_FOLDED = 0x2FFFF
"""No later character has a case or a second form."""


def category_codes(op: Builder, column: CategoryColumn, texts: ir.Value) -> ir.Value:
    """(rows, 1) the code of each of the (rows, 1) `texts`, as a float64."""

    def matches(*patterns: str) -> ir.Value:
        found = op("Concat", *(op("RegexFullMatch", texts, pattern=p) for p in patterns), axis=1)
        return op("Cast", found, to=ir.DataType.DOUBLE)

    patterns, weights = zip(*_weighted_patterns(column.categories), strict=True)
    known = op("MatMul", matches(*patterns), np.array(weights, float)[:, None])
    # A word for an empty cell that is also a category keeps that code, which is the larger.
    return op("Max", known, matches(_any_of(map(_any_case, sorted(column.missing())))))


def _weighted_patterns(categories: Sequence[str]) -> Iterator[tuple[str, int]]:
    """A category's code is the sum of the weights of the patterns that it matches.

    Each pattern stands for one binary digit, so a few of them tell many categories apart.
    """
    meanings = Counter(map(cells.meaning, categories))
    # Where two categories have one meaning, each must be spelled as it was.
    by_position = [
        _any_spelling(text) if meanings[cells.meaning(text)] == 1 else _literal(text)
        for text in categories
    ]
    groups = np.cumsum(list(map(len, by_position))) // _GROUP_LENGTH
    for start, stop in pairwise([*np.unique(groups, return_index=True)[1].tolist(), len(groups)]):
        group = by_position[start:stop]
        yield _any_of(group), FIRST + start
        for bit in range((len(group) - 1).bit_length()):
            yield _any_of(each for i, each in enumerate(group) if i >> bit & 1), 2**bit


def _any_of(patterns: Iterable[str]) -> str:
    return f"{_BLANK}*(?:{'|'.join(patterns)}){_BLANK}*"


def _any_spelling(text: str) -> str:
    meaning = cells.meaning(text)
    if isinstance(meaning, Decimal):
        return f"{_number(meaning)}|{_any_case(cells.folded(text))}"  # for one such as "1e3"
    return _any_case(meaning)


def _literal(text: str) -> str:
    """With any spacing between its words, and its accents stored in either way."""
    forms = dict.fromkeys([text, unicodedata.normalize("NFD", text)])
    return "|".join(f"{_BLANK}+".join(map(_escaped, form.split(" "))) for form in forms)


def _any_case(folded: str) -> str:
    """The texts that fold to this one."""
    return f"{_BLANK}+".join(map(_word_in_any_case, folded.split(" ")))


def _word_in_any_case(word: str) -> str:
    """One character may fold to two or three, as "ß" does to "ss", and such runs may overlap.

    Halving the word where the fewest runs cross keeps the pattern short.
    """
    if len(word) < 2:
        return _one_character(word)
    crossing: dict[int, list[slice]] = {cut: [] for cut in range(1, len(word))}
    for size in (2, 3):
        for start in range(len(word) - size + 1):
            if word[run := slice(start, start + size)] in _unfolded():
                for cut in range(start + 1, start + size):
                    crossing[cut].append(run)
    cut = min(crossing, key=lambda cut: (len(crossing[cut]), abs(2 * cut - len(word))))
    spell = _word_in_any_case
    ways = [spell(word[:cut]) + spell(word[cut:])] + [
        spell(word[: run.start]) + _one_character(word[run]) + spell(word[run.stop :])
        for run in crossing[cut]
    ]
    return _either(ways)


@cache
def _one_character(folded: str) -> str:
    """Any character that folds to this, with its accents stored in either way."""
    characters = [folded] * (len(folded) < 2) + _unfolded().get(folded, [])
    apart = [unicodedata.normalize("NFD", each) for each in characters]
    return _either(list(map(_escaped, dict.fromkeys(characters + apart))))


@cache
def _unfolded() -> dict[str, list[str]]:
    """For each text that other characters fold to, those characters."""
    found = defaultdict(list, {"-": ["\u2212"]})
    for character in map(chr, range(_LAST_FOLDED + 1)):
        if (folded := cells.folded(character)) not in ("", character):
            found[folded].append(character)
    return dict(found)


def _either(patterns: list[str]) -> str:
    return patterns[0] if len(patterns) == 1 else f"(?:{'|'.join(patterns)})"


def _escaped(word: str) -> str:
    return re.sub(r"[\x00-/:-@\[-`{-\x7f]", lambda found: rf"\x{ord(found[0]):02x}", word)


def _number(value: Decimal) -> str:
    """With any zeros at its end. A comma before three digits may not be a decimal mark."""
    sign = "[-\u2212]" if value < 0 else r"\+?" if value else "[-+\u2212]?"
    whole, _, fraction = f"{value.copy_abs():f}".partition(".")
    fraction = fraction.rstrip("0")
    after_commas = (fraction + "0" * zeros for zeros in range(_MOST_ZEROS))
    endings = [
        rf"\.{fraction}0*",
        *(f",{each}" for each in after_commas if len(each) not in (0, 3)),
    ]
    pattern = f"{whole}(?:{'|'.join(endings)}){'' if fraction else '?'}"
    if whole == "0":
        pattern += rf"|\.{fraction or 0}0*"
    return f"{sign}(?:{pattern})"
