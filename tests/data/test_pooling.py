from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import aezoo
from aezoo import AezooError
from aezoo.data import learn_preparation, read_dataset

X, Y = np.sin(np.arange(24.0)).reshape(12, 2), np.arange(12) % 2
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "label": Y})


def pooled(train, test):
    dataset = read_dataset({"train": train, "test": test}, pooled=True)
    assert dataset.test is None
    return dataset.train


@pytest.mark.parametrize(
    "data",
    [
        {"train": (X[:8], Y[:8]), "test": (X[8:], Y[8:])},
        ((X[:8], Y[:8]), (X[8:], Y[8:])),
        (FRAME[:8], FRAME[8:]),
        {"train": "train.csv", "test": FRAME[8:]},
    ],
)
def test_the_callers_own_parts_are_the_training_and_the_test_part(data):
    FRAME[:8].to_csv("train.csv", index=False)
    dataset = read_dataset(data)
    assert dataset.train.labels.tolist() == list("01010101")
    assert dataset.test.labels.tolist() == list("0101")


def test_a_frame_of_one_hot_labels_is_no_test_part():
    dataset = read_dataset((pd.DataFrame(X), pd.get_dummies(Y)))
    assert dataset.test is None
    assert dataset.train.labels.tolist() == list("01" * 6)


def test_a_dict_with_other_keys_is_refused():
    with pytest.raises(AezooError, match=r'"train" and "test", and this one has "x", "y"'):
        read_dataset({"x": X, "y": Y})


def test_a_model_of_given_parts_keeps_the_labels_type_and_predicts_the_test_part():
    frame = FRAME.assign(label=Y > 0)
    parts = frame[:8], frame[8:]
    answers = aezoo.fit(parts, "nearest-neighbour").predict(parts)
    assert answers.index.tolist() == [8, 9, 10, 11]
    assert answers["prediction"].dtype == bool


def test_pooled_arrays_are_the_training_rows_and_then_the_test_rows():
    samples = pooled((X[:8], Y[:8]), (X[8:], Y[8:]))
    assert np.array_equal(samples.values, X)
    assert samples.labels.tolist() == list("01" * 6)
    assert samples.rows.tolist() == list(range(1, 13))


def test_pooled_tables_are_matched_by_name_whatever_their_order_and_file_type():
    FRAME[8:][["label", "b", "a"]].rename(columns={"a": "A"}).to_csv("test.csv", index=False)
    samples = pooled(FRAME[:8], "test.csv")
    whole = read_dataset(FRAME).train
    np.testing.assert_allclose(*(learn_preparation(s).transform(s) for s in (samples, whole)))


def test_a_subject_in_both_parts_is_one_group():
    part = FRAME.assign(patient_id=np.arange(12) * 7)
    assert pooled(part, part.assign(a=-part.a)).groups.tolist() == list(range(12)) * 2


def test_a_row_count_that_starts_again_in_the_test_part_stays_left_out():
    part = FRAME.assign(n=np.arange(1, 13))
    assert learn_preparation(pooled(part, part[:5])).feature_names == ["a", "b"]


def test_pooled_picture_folders_keep_each_picture_with_its_class():
    for level, name in enumerate(["train/a", "train/b", "test/a", "test/b"]):
        Path("p", name).mkdir(parents=True)
        Image.new("L", (4, 4), level).save(f"p/{name}/1.png")
    samples = read_dataset("p", pooled=True).train
    assert samples.labels.tolist() == list("abab")
    assert [picture.values.max() for picture in samples.pictures()] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("train", "test", "reason"),
    [
        (FRAME, FRAME.drop(columns="b"), 'no column "b"'),
        (FRAME, (X, Y), "different kinds of data"),
        (X, X[:, :1], r"shapes \(2,\) and \(1,\)"),
        (np.zeros((2, 4, 4), np.uint8), np.zeros((2, 4, 4)), "uint8 and float64"),
    ],
)
def test_parts_that_cannot_be_pooled_are_refused_with_the_reason(train, test, reason):
    with pytest.raises(AezooError, match=f"cannot pool.*{reason}"):
        pooled(train, test)


def test_a_faulty_cell_of_a_pooled_test_part_can_be_found_from_the_message():
    FRAME.assign(b=[1, 2, "inf", *range(9)]).to_csv("test.csv", index=False)
    with pytest.raises(AezooError, match=r"after row 12, test.csv\), data row 15, column .b."):
        learn_preparation(pooled(FRAME, "test.csv"))
