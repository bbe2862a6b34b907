"""The file's regular expressions, in onnxruntime, against the way that `predict` reads a text."""

import unicodedata

import numpy as np
import onnx_ir as ir
import pandas as pd
import pytest

from aezoo.data import stream
from aezoo.export.graph import IR_VERSION, Builder
from aezoo.export.graph import typed as graph_input
from aezoo.export.writing import session_of
from aezoo.kinds.tables.columns import CategoryColumn
from aezoo.kinds.tables.exporting import EMPTY, FIRST, NEW, category_codes
from aezoo.kinds.tables.preparation import TablePreparation


def column_of(categories, typed):
    return CategoryColumn(
        name="c", categories=categories, shares=[0] * len(categories), typed=typed
    )


def codes_in_file(categories, texts, typed=False):
    op = Builder(cells := graph_input(object, ("rows", 1), "texts"))
    op.graph.outputs.append(category_codes(op, column_of(categories, typed), cells))
    file = ir.to_proto(ir.Model(op.graph, ir_version=IR_VERSION)).SerializeToString()
    (codes,) = session_of(file).run(None, {"texts": np.array(texts, object)[:, None]})
    return codes[:, 0].tolist()


def codes_in_predict(categories, texts, typed=False):
    column = column_of(categories, typed)
    parts = stream(pd.DataFrame({"c": texts, "other": 1.0}), TablePreparation(columns=[column]))
    codes = np.concatenate([column.read(part, "c") for part in parts]).tolist()
    return [{-1: EMPTY, -2: NEW}.get(code, code + FIRST) for code in codes]


WORDS = [
    "Red",
    "dark red",
    "Crème",
    "Straße",
    "ΟΔΟΣ",
    "東京",
    "a.b",
    "a|b",
    "(x)",
    "c\\d",
    "[",
    "<=50K",
]
FOLDED = [
    "İstanbul",
    "FİLİZ",
    "Isparta",
    "\u0131spanak",
    "Maßstab",
    "gross",
    "o\ufb03ce",
    "ᾠδή",
    "a-b",
]
FOLDED_OTHERS = [
    "istanbul",
    "Massstab",
    "groß",
    "GROẞ",
    "office",
    "o\ufb00ice",
    "a\u2212b",
    "filiz",
]
NUMBERS = ["0", "1", "-1", "10", "0.5", "2.50", "1,500", "1,000", "007", "1e3", "-0.25"]
OTHERS = [
    *["", " ", "NA", "n/a", "?", "None", "\\N", "axb", "a", "darkred", "1.", "+1", "1.0"],
    *["1,0", "1,00", "1.000", "01", ".5", "0,5", "0,500", "2.5", "2,5", "1.5", "1000", "7", "-0"],
    *["\u22121", "-.25", "0.0", ".", "100", "10.01", "1 0", "2.500", "1,0000", "red wine"],
]  # fmt: skip


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize(
    "categories",
    [WORDS, FOLDED, NUMBERS, ["Red", "RED", "1", "1.0", "blue"], ["NA", "EU"], ["NA", "Na"], ["a"]],
)
def test_a_text_gets_the_category_that_predict_gives_it(categories, typed):
    texts = [
        spelled
        for text in [*WORDS, *NUMBERS, *OTHERS, *FOLDED_OTHERS, *categories]
        for cased in (text, text.upper(), text.lower(), text.title())
        for spelled in (
            cased,
            unicodedata.normalize("NFD", cased),
            "\t" + cased.replace(" ", " \u00a0") + "\u3000\n",
        )
    ]
    found, expected = (
        codes(categories, texts, typed) for codes in (codes_in_file, codes_in_predict)
    )
    assert dict(zip(texts, found, strict=True)) == dict(zip(texts, expected, strict=True))


def test_every_letter_that_has_a_case_is_folded_as_predict_folds_it():
    letters = [each for each in map(chr, range(0x20000)) if each.swapcase() != each]
    categories = [unicodedata.normalize("NFC", f"f{each}s {i}") for i, each in enumerate(letters)]
    assert codes_in_file(categories, categories) == list(range(FIRST, FIRST + len(categories)))
    cased = (case(text) for case in (str.upper, str.lower, str.casefold) for text in categories)
    texts = [unicodedata.normalize("NFC", text) for text in cased]
    assert codes_in_file(categories, texts) == codes_in_predict(categories, texts)


def test_a_long_run_of_letters_that_fold_together_gives_a_pattern_that_runs():
    assert codes_in_file(["s" * 60], ["ß" * 30, "s" + "ß" * 29 + "S", "ß" * 29]) == [
        FIRST,
        FIRST,
        NEW,
    ]


def test_each_of_a_thousand_categories_has_a_code_of_its_own():
    categories = [f"Town number {index}" for index in range(1000)]
    texts = ["town number 1000", "", *map(str.upper, categories)]
    assert codes_in_file(categories, texts) == [NEW, EMPTY, *range(FIRST, FIRST + 1000)]


def test_long_categories_are_told_apart_without_a_complaint_from_re2(capfd):
    categories = [f"Ward {index} of the first business district " * 20 + "x" for index in range(70)]
    assert codes_in_file(categories, categories) == list(range(FIRST, FIRST + 70))
    assert not capfd.readouterr().err
