"""The texts that mean one category, as regular expressions in RE2's syntax.

ONNX can match those, but can neither tidy a text nor fold its case the way `cells` does.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal

import numpy as np
import onnx_ir as ir

from aezoo.data.tables import cells
from aezoo.model.exporting.building import Builder

NEW, EMPTY, FIRST = 0, 1, 2
"""The codes of a new category, of an empty cell, and of the first category."""

_BLANK = r"[\t-\r\x1c-\x1f\x85\pZ]"
_BITS = 7
"""RE2 refuses a very long pattern, so the categories go in groups of under 2**_BITS."""
_MOST_ZEROS = 8


def category_codes(op: Builder, categories: Sequence[str], texts: ir.Value) -> ir.Value:
    """(rows, 1) the code of each of the (rows, 1) `texts`, as a float64."""
    patterns, weights = zip(*_weighted_patterns(categories), strict=True)
    digits = op("Concat", *(op("RegexFullMatch", texts, pattern=p) for p in patterns), axis=1)
    return op(
        "MatMul", op("Cast", digits, to=ir.DataType.DOUBLE), np.array(weights, float)[:, None]
    )


def _weighted_patterns(categories: Sequence[str]) -> Iterator[tuple[str, int]]:
    """A text's code is the sum of the weights of the patterns that it matches.

    Each pattern stands for one binary digit, so a few of them tell many categories apart.
    """
    meanings = Counter(map(cells.meaning, categories))
    empty = "|".join(_literal(text) for text in sorted(cells.MISSING) if text not in meanings)
    # Where two categories have one meaning, each must be spelled as it was.
    by_code = [f"(?i:{empty})"] + [
        _any_spelling(text) if meanings[cells.meaning(text)] == 1 else _literal(text)
        for text in categories
    ]
    for offset in range(0, len(by_code), 2**_BITS - 1):
        group = by_code[offset : offset + 2**_BITS - 1]
        for bit in range(len(group).bit_length()):
            yield _any_of([each for i, each in enumerate(group, 1) if i >> bit & 1]), 2**bit
        if offset:
            yield _any_of(group), offset


def _any_of(patterns: list[str]) -> str:
    return f"{_BLANK}*(?:{'|'.join(patterns)}){_BLANK}*"


def _any_spelling(text: str) -> str:
    meaning = cells.meaning(text)
    forms = [_number(meaning) if isinstance(meaning, Decimal) else _literal(meaning)]
    if text.lower() != meaning:  # as with "1e3", or with "ß", which is folded to "ss"
        forms.append(_literal(text))
    return f"(?i:{'|'.join(forms)})"


def _literal(text: str) -> str:
    """With any spacing between its words, and its accents stored in either way."""
    forms = dict.fromkeys([text, unicodedata.normalize("NFD", text)])
    return "|".join(f"{_BLANK}+".join(map(_escaped, form.split(" "))) for form in forms)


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
