"""The inputs of a table's ONNX file: one a column, with categories given as text.

The file finds a text's category by regular expressions in RE2's syntax. ONNX can match those, but
can neither tidy a text nor fold its case as `labels.folded` does. RE2's own folding is not
Python's, as with "İ" and "ß", so each letter's spellings are written out.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import jax.numpy as jnp
import numpy as np
import onnx_ir as ir
import pandas as pd

from aezoo.data import Samples, labels
from aezoo.data.preparation import EMPTY_CELL, LATER_CATEGORY, NEW_CATEGORY
from aezoo.export.graph import OUTPUTS, Builder
from aezoo.kinds.tables.cells import MISSING
from aezoo.kinds.tables.columns import CategoryColumn, NumberColumn
from aezoo.kinds.tables.preparation import TablePreparation
from aezoo.kinds.tables.samples import TableSamples
from aezoo.kinds.tables.scaling import FARTHEST, standardised

NEW, EMPTY, FIRST = 0, 1, 2
"""The codes of a new category, an empty cell and the first category. Later ones come last."""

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

    patterns, weights = zip(*_weighted_patterns(column.categories + column.later), strict=True)
    known = op("MatMul", matches(*patterns), np.array(weights, float)[:, None])
    # A word for an empty cell that is also a category keeps that code, which is the larger.
    return op("Max", known, matches(_any_of(map(_any_case, sorted(column.missing())))))


def _weighted_patterns(categories: Sequence[str]) -> Iterator[tuple[str, int]]:
    """A category's code is the sum of the weights of the patterns that it matches.

    Each pattern stands for one binary digit, so a few of them tell many categories apart.
    """
    meanings = Counter(map(labels.meaning, categories))
    # Where two categories have one meaning, each must be spelled as it was.
    by_position = [
        _any_spelling(text) if meanings[labels.meaning(text)] == 1 else _literal(text)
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
    meant = labels.meaning(text)
    if isinstance(meant, Decimal):
        return f"{_number(meant)}|{_any_case(labels.folded(text))}"  # for one such as "1e3"
    return _any_case(meant)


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
        if (plain := labels.folded(character)) not in ("", character):
            found[plain].append(character)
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


BuiltIn = NumberColumn | CategoryColumn

_USUAL_ROWS, _WIDE_ROWS, _GAPPY_ROWS, _MOST_TURNS = 32, 8, 8, 64
_UNITS = {"time": "seconds", "date": "days since 1970"}


@dataclass(frozen=True)
class TableInterface:
    """An `Interface` of one input a column. A sample has each column's number or category code."""

    preparation: TablePreparation

    @cached_property
    def inputs(self) -> dict[str, tuple[Any, tuple[int, ...]]]:
        """An input may not share its name with an output, and so gets "column:" in front."""
        taken = {*OUTPUTS, "", *(each.name for each in self._columns)}
        inputs: dict[str, tuple[Any, tuple[int, ...]]] = {}
        for column in self._columns:
            name = column.name
            if name in OUTPUTS or not name:
                while name in taken:
                    name = f"column:{name}"
            inputs[name] = np.dtype(float if column.numeric else object), (1,)
        return inputs

    @property
    def sample(self) -> tuple[Any, tuple[int, ...]]:
        return np.float64, (len(self._columns),)

    @property
    def metadata(self) -> dict[str, Any]:
        columns = dict(zip(self.inputs, map(_described, self._columns), strict=True))
        return {"columns": columns, "features": self.preparation.feature_names}

    def joined(self, op: Builder, inputs: list[ir.Value]) -> ir.Value:
        cells = (
            category_codes(op, column, values) if isinstance(column, CategoryColumn) else values
            for column, values in zip(self._columns, inputs, strict=True)
        )
        return op("Concat", *cells, axis=1)

    def incomplete(self, op: Builder, samples: ir.Value) -> ir.Value:
        """(rows,) whether each has an empty cell, or a category that has no feature."""
        least = [-np.inf if each.numeric else FIRST for each in self._columns]
        most = [np.inf if each.numeric else FIRST + each.width - 1 for each in self._columns]
        known = op("GreaterOrEqual", samples, np.array(least, float))  # false for NaN
        known = op("And", known, op("LessOrEqual", samples, np.array(most, float)))
        return op("Not", op("ReduceMin", known, [1], keepdims=0))

    def prepared(self, samples: Any) -> tuple[Any, Any]:
        widths = self.preparation.column_widths
        cells = samples[:, np.repeat(np.arange(len(widths)), widths)]
        is_number = np.repeat([each.numeric for each in self._columns], widths)[None]
        own_code = np.concatenate([FIRST + np.arange(width) for width in widths])[None]
        empty = jnp.isnan(cells) | (~is_number & (cells == EMPTY))
        one_hot = jnp.where(empty, self.preparation.empty_row()[None], cells == own_code)
        x = jnp.where(is_number, standardised(cells, *self._scaling).astype(np.float32), one_hot)
        new = ~is_number & (cells == NEW)
        later = ~is_number & (cells >= FIRST + np.repeat(widths, widths)[None])
        return x, empty * EMPTY_CELL + new * NEW_CATEGORY + later * LATER_CATEGORY

    def restored(self, x: Any) -> Any:
        centre, scale, *_ = self._scaling
        return x * scale + centre

    def made_up(self, rng: np.random.Generator) -> Any:
        kinds = _kinds_of_cell(self._columns, rng)
        pairs = zip(self._columns, kinds.T, strict=True)
        if not self.preparation.named:
            return np.column_stack([_made_up_numbers(each, own, rng) for each, own in pairs])
        return pd.DataFrame({each.name: _made_up_cells(each, own, rng) for each, own in pairs})

    def feeds(self, samples: Samples) -> list[np.ndarray]:
        numbers = self.preparation.cells(samples)[1]
        return [
            samples.cells(column.name)[:, None]
            if not column.numeric and isinstance(samples, TableSamples)
            else numbers[:, [position]]
            for position, column in enumerate(self._columns)
        ]

    @cached_property
    def _columns(self) -> list[BuiltIn]:
        return self.preparation.built_in_columns("export")

    @cached_property
    def _scaling(self) -> np.ndarray:
        """(5, 1, features) the arguments of `standardised`. They leave a category as it is."""
        by_column = [
            each.scaling if isinstance(each, NumberColumn) else (0.0, 1, 1, 1, 0)
            for each in self._columns
        ]
        return np.repeat(by_column, self.preparation.column_widths, axis=0).T[:, None]


def _described(column: BuiltIn) -> dict[str, Any]:
    if isinstance(column, CategoryColumn):
        return {"column": column.name, "categories": column.categories + column.later}
    sign = "fraction of 1" if column.symbol == "%" else column.symbol
    return {"column": column.name, "unit": _UNITS.get(column.notation, column.unit or sign or "")}


def _kinds_of_cell(columns: Sequence[BuiltIn], rng: np.random.Generator) -> np.ndarray:
    """(rows, columns) what to make up for each cell."""
    is_number = np.array([column.numeric for column in columns])
    categories = max(
        each.width + len(each.later) if isinstance(each, CategoryColumn) else 1 for each in columns
    )

    def rows(kind: str, count: int) -> np.ndarray:
        return np.full((count, len(columns)), kind, object)

    def in_turn(kind: str, chosen: np.ndarray) -> np.ndarray:
        """Each chosen column gets `kind` in a row of its own, unless they are very many."""
        block, places = rows("usual", min(chosen.sum(), _MOST_TURNS)), np.flatnonzero(chosen)
        block[np.arange(len(places)) % _MOST_TURNS, places] = kind
        return block

    gappy = rows("usual", _GAPPY_ROWS)
    gappy[rng.random(gappy.shape) < 0.25] = "new"
    gappy[rng.random(gappy.shape) < 0.5] = "empty"
    blocks = [
        *(rows("usual", max(_USUAL_ROWS, categories)), rows("wide", _WIDE_ROWS)),
        *(in_turn("empty", np.ones_like(is_number)), gappy, rows("empty", 1)),
        *(in_turn("huge", is_number), in_turn("new", ~is_number)),
    ]
    if not is_number.all():
        blocks += [rows("upper", categories), rows("lower", categories)]
        blocks += [rows("word for empty", len(MISSING)), rows("new", 1)]
    return np.concatenate(blocks)


def _made_up_numbers(column: Any, kinds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    spreads = np.select([kinds == "wide", kinds == "huge"], [2, FARTHEST], 0.5)
    values = rng.normal(size=kinds.shape) * spreads * column.scale + column.mean
    return np.where(kinds == "empty", np.nan, values)


def _made_up_cells(column: BuiltIn, kinds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if isinstance(column, NumberColumn):
        values = np.nan_to_num(_made_up_numbers(column, kinds, rng), nan=column.mean)
        texts = np.array(list(map(column.written, values.tolist())), object)
    else:
        # Any run of as many rows as there are categories holds them all.
        categories = np.array(column.categories + column.later, object)
        texts = np.resize(rng.permutation(categories), len(kinds))
        texts[kinds == "upper"] = [text.upper() for text in texts[kinds == "upper"]]
        texts[kinds == "lower"] = [f" {text.lower()} " for text in texts[kinds == "lower"]]
        texts[kinds == "word for empty"] = [word.upper() for word in sorted(MISSING)]
        texts[kinds == "new"] += " (new)"
    texts[kinds == "empty"] = ""
    return texts
