"""Parquet files and DataFrames keep what their types say."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from aezoo.data import read_dataset, stream
from aezoo.errors import AezooError
from aezoo.table_options import TableOptions


@pytest.fixture(params=["parquet", "DataFrame"])
def source(request):
    def make(**columns):
        if request.param == "DataFrame":
            return pd.DataFrame(columns)
        pd.DataFrame(columns).to_parquet("t.parquet")
        return "t.parquet"

    return make


@pytest.mark.parametrize("odd", [[[1, 2], [3]], [b"\xff", b"\xfe"], [{"k": 1}, {"k": 2}]])
def test_a_column_that_is_neither_numbers_nor_text_matters_only_if_used(odd, source, prepare):
    with pytest.raises(AezooError, match=r'column "odd" holds values of type.*--ignore-column'):
        prepare(source(a=[1.5, 3.5], odd=odd))
    _, preparation, _ = prepare(source(a=[1.5, 3.5], odd=odd), ignore_column="odd")
    [new] = stream(source(a=[1.5, 3.5], other=odd), preparation)
    assert preparation.transform(new).tolist() == [[-1], [1]]


@pytest.mark.parametrize("name", [None, "depth"])
def test_a_saved_index_is_no_feature(name, prepare, caplog):
    frame = pd.DataFrame({"a": [1.5, 3.5]}, pd.Index([0.25, 0.5], name=name))
    frame.to_parquet("t.parquet")
    assert prepare("t.parquet")[1].feature_names == ["a"]
    _, preparation, _ = prepare(frame)
    preparation.transform(next(stream("t.parquet", preparation)))
    assert not caplog.text


def test_a_saved_index_can_be_named_by_an_option(prepare):
    pd.DataFrame({"a": [1.5, 3.5]}, pd.Index([0.25, 0.5], name="depth")).to_parquet("t.parquet")
    assert prepare("t.parquet", keep_column="depth")[1].feature_names == ["a", "depth"]
    train = read_dataset("t.parquet", TableOptions(id_column="depth")).train
    assert train.ids.tolist() == ["0.25", "0.5"]


@pytest.mark.parametrize(
    ("labels", "texts"),
    [
        ([Decimal(10**20 + 1), Decimal(10**20 + 2)], [str(10**20 + 1), str(10**20 + 2)]),
        (np.array([0.1, 2], np.float32), ["0.1", "2"]),
        (pd.Categorical(np.array([0.1, 2], np.float32)), ["0.1", "2"]),
    ],
)
def test_labels_keep_their_digits(labels, texts, source):
    assert read_dataset(source(a=[1, 2], label=labels)).train.labels.tolist() == texts


def test_decimal_columns_are_numbers(source, prepare):
    assert prepare(source(a=[Decimal("1.125"), Decimal("3.125")]))[1].columns[0].mean == 2.125


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("zone", [10, 20, 30]),
        ("store_id", ["n", "s", "w"]),
        ("day", ["2024-01-01", "2024-01-02", "2024-01-03"]),
        ("tag", [f"T{number:02}" for number in range(30)]),
    ],
)
def test_a_column_typed_as_categorical_stays_so(name, values, source, prepare):
    _, preparation, x = prepare(source(**{name: pd.Categorical(values)}))
    assert preparation.feature_names == [f"{name}={value}" for value in values]
    np.testing.assert_array_equal(x, np.eye(len(values)))
