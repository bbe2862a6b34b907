"""The file's regular expressions, in onnxruntime, against the way that `predict` reads a text."""

import unicodedata

import numpy as np
import onnx_ir as ir
import pytest

from aezoo.data.tables.features import CategoryColumn
from aezoo.model.exporting.building import IR_VERSION, Builder, typed
from aezoo.model.exporting.spellings import EMPTY, FIRST, NEW, category_codes
from aezoo.model.exporting.verification import answers_of


def codes_in_file(categories, texts):
    op = Builder(column := typed(object, ("rows", 1), "texts"))
    op.graph.outputs.append(category_codes(op, categories, column))
    file = ir.to_proto(ir.Model(op.graph, ir_version=IR_VERSION)).SerializeToString()
    (codes,) = answers_of(file, {"texts": np.array(texts, object)[:, None]}).values()
    return codes[:, 0].tolist()


def codes_in_predict(categories, texts):
    column = CategoryColumn(name="c", categories=categories, shares=[0] * len(categories))
    return [{-1: EMPTY, -2: NEW}.get(code, code + FIRST) for code in map(column._code, texts)]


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
NUMBERS = ["0", "1", "-1", "10", "0.5", "2.50", "1,500", "1,000", "007", "1e3", "-0.25"]
OTHERS = [
    *["", " ", "NA", "n/a", "?", "None", "\\N", "axb", "a", "darkred", "1.", "+1", "1.0"],
    *["1,0", "1,00", "1.000", "01", ".5", "0,5", "0,500", "2.5", "2,5", "1.5", "1000", "7", "-0"],
    *["\u22121", "-.25", "0.0", ".", "100", "10.01", "1 0", "2.500", "1,0000", "red wine"],
]  # fmt: skip


@pytest.mark.parametrize(
    "categories", [WORDS, NUMBERS, ["Red", "RED", "1", "1.0", "blue"], ["NA", "EU"], ["only"]]
)
def test_a_text_gets_the_category_that_predict_gives_it(categories):
    texts = [
        spelled
        for text in [*WORDS, *NUMBERS, *OTHERS, *categories]
        for cased in (text, text.upper(), text.lower(), text.title())
        for spelled in (
            cased,
            unicodedata.normalize("NFD", cased),
            "\t" + cased.replace(" ", " \u00a0") + "\u3000\n",
        )
    ]
    found, expected = codes_in_file(categories, texts), codes_in_predict(categories, texts)
    assert dict(zip(texts, found, strict=True)) == dict(zip(texts, expected, strict=True))


def test_each_of_a_thousand_categories_has_a_code_of_its_own():
    categories = [f"Town number {index}" for index in range(1000)]
    texts = ["town number 1000", "", *map(str.upper, categories)]
    assert codes_in_file(categories, texts) == [NEW, EMPTY, *range(FIRST, FIRST + 1000)]
