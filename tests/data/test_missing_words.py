"""A word such as NA is a category or an empty cell, as the source and its other cells show."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from aezoo.data import stream
from aezoo.data.preparation import EMPTY_CELL, NEW_CATEGORY


def table(texts, gap):
    """A column of `texts`, beside numbers of which one is written as `gap`."""
    numbers = [gap, "2.5", "1.5", "7.5", "3.5"]
    return "kind,size\n" + "".join(f"{t},{n}\n" for t, n in zip(texts, numbers, strict=False))


@pytest.mark.parametrize(
    ("texts", "gap", "categories"),
    [
        (["red", "NA", "blue"], "", ["blue", "NA", "red"]),
        (["red", "NA", "blue"], "NA", ["blue", "red"]),
        (["red", "NA", "blue"], "4", ["blue", "red"]),
        (["red", "NA", "blue", ""], "4", ["blue", "NA", "red"]),
        (["red", "n/a", "blue"], "NA", ["blue", "n/a", "red"]),
        (["red", "NULL", "blue"], "", ["blue", "NULL", "red"]),
        (["red", "NULL", "blue"], "null", ["blue", "red"]),
        (["red", "NA", "null", "blue"], "", ["blue", "red"]),
        (["red", "NaN", "blue"], "", ["blue", "red"]),
        (["red", "#N/A", "blue"], "", ["blue", "red"]),
        (["EU", "NA", "APAC"], "4", ["APAC", "EU", "NA"]),
        (["EU", "NA", "APAC", "N/A"], "4", ["APAC", "EU", "NA"]),
        (["EU", "NA", "APAC"], "NA", ["APAC", "EU"]),
        (["MALE", "NA", "FEMALE"], "4", ["FEMALE", "MALE"]),
        (["K", "Na", "Cl"], "4", ["Cl", "K", "Na"]),
        (["Tak", "Nan", "Loei"], "4", ["Loei", "Nan", "Tak"]),
    ],
)
def test_a_text_files_other_cells_show_what_the_word_means(texts, gap, categories, write, prepare):
    assert list(prepare(write(table(texts, gap)))[1].columns[0].categories) == categories


@pytest.mark.parametrize("word", ["NA", "null", "N/A", "?"])
def test_the_option_keeps_the_word_whatever_the_file_shows(word, write, prepare):
    _, preparation, _ = prepare(write(table(["x", word, ""], word)), category_column="kind")
    assert set(preparation.columns[0].categories) == {"x", word}
    assert f'in "kind", "{word}" is a category, not an empty cell' in preparation.describe()


def parquet(frame):
    frame.to_parquet("t.parquet")
    return "t.parquet"


TYPED = [pd.DataFrame, parquet, pa.Table.from_pandas, lambda frame: frame.to_dict("records")]


@pytest.mark.parametrize("source", TYPED)
def test_in_a_source_with_types_only_its_nulls_are_empty(source, prepare):
    words = ["n/a", "NA", "None", "NULL", "red"]
    train, preparation, x = prepare(source(pd.DataFrame({"kind": [*words, None]})))
    np.testing.assert_array_equal(x[:5], np.eye(5))
    assert preparation.gaps(train).any(axis=1).tolist() == [False] * 5 + [True]


def gaps(preparation, source):
    return preparation.gaps(next(stream(source, preparation)))[:, 0].tolist()


def test_new_data_that_shows_nothing_is_read_as_the_training_data_was(write, prepare):
    new = table(["NA", ""], "1")
    as_category = prepare(write(table(["red", "NA", "blue"], "")))[1]
    as_gap = prepare(write(table(["red", "NA", "blue"], "NA")))[1]
    for source in write(new), pd.read_csv(write(new), keep_default_na=False):
        assert gaps(as_category, source) == [0, EMPTY_CELL]
        assert gaps(as_gap, source) == [EMPTY_CELL, EMPTY_CELL]


def test_a_word_that_typed_training_data_lacked_is_new_in_a_frame_and_empty_in_text(write, prepare):
    _, preparation, _ = prepare(pd.DataFrame({"kind": ["EU", "APAC"]}))
    assert gaps(preparation, pd.DataFrame({"kind": ["NA"]})) == [NEW_CATEGORY]
    assert gaps(preparation, write("kind\nNA\n")) == [EMPTY_CELL]
