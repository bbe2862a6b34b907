from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import aezoo
from aezoo import AezooError
from aezoo.data import read_dataset
from aezoo.table_options import TableOptions

X = np.arange(20.0).reshape(10, 2)
MOSTLY_MINUS_ONE = [0, 1, 0, 1, -1, -1, -1, -1, -1, -1]


def labels(data, unlabelled=None, **arguments):
    options = TableOptions.of(unlabelled=unlabelled)
    return read_dataset(data, options, need_labels=True, **arguments).train.labels.tolist()


def test_training_rows_without_a_label_are_kept_only_when_asked_and_test_rows_never():
    part = X[:3], ["a", None, "b"]
    dataset = read_dataset({"train": part, "test": part}, keep_unlabelled=True)
    assert dataset.train.labels.tolist() == ["a", "", "b"]
    assert dataset.test.labels.tolist() == labels(part) == ["a", "b"]


@pytest.mark.parametrize("mark", [-1, "-1", -1.0])
@pytest.mark.parametrize("written", [-1, "-1", -1.0, "-1.0", "\u22121"])
def test_every_spelling_of_a_number_is_one_mark(mark, written):
    assert labels((X[:3], ["a", written, "b"]), mark, keep_unlabelled=True) == ["a", "", "b"]


def test_zero_can_be_the_mark():
    assert labels((X[:3], [0, 1, 2]), 0) == ["1", "2"]


def test_a_word_marks_only_itself_where_it_is_written_in_two_ways():
    assert labels((X[:3], ["x", "X", "b"]), "x") == ["X", "b"]


def test_the_mark_applies_to_both_parts_of_an_npz_file():
    np.savez("d.npz", x_train=X[:3], y_train=[0, 9, 1], x_test=X[:2], y_test=[9, 1])
    dataset = read_dataset("d.npz", TableOptions(unlabelled="9"), keep_unlabelled=True)
    assert (dataset.train.labels.tolist(), dataset.test.labels.tolist()) == (["0", "", "1"], ["1"])


def test_a_folder_of_pictures_can_be_the_mark():
    for name in ("cat", "dog", "todo"):
        Path("p", name).mkdir(parents=True)
        Image.new("L", (4, 4)).save(f"p/{name}/1.png")
    assert labels("p", "todo", keep_unlabelled=True) == ["cat", "dog", ""]


def test_a_mark_that_no_row_has_is_noted():
    notes = read_dataset((X[:2], ["a", "b"]), TableOptions(unlabelled="c")).notes
    assert notes == ('no training label is "c", which --unlabelled names.',)


def test_minus_one_on_most_rows_is_refused_until_the_user_says_what_it_means():
    with pytest.raises(AezooError, match=r"6 of 10 rows.*--unlabelled -1.*--unlabelled none"):
        labels((X, MOSTLY_MINUS_ONE))
    assert set(labels((X, MOSTLY_MINUS_ONE), "none")) == {"-1", "0", "1"}
    assert labels((X, MOSTLY_MINUS_ONE), -1) == ["0", "1", "0", "1"]


@pytest.mark.parametrize("y", [[1, 1] + [-1] * 8, [0, 1, 0, 1, 0] + [-1] * 5])
def test_minus_one_is_a_class_beside_one_other_or_on_half_the_rows(y):
    assert labels((X, y)) == list(map(str, y))


def test_subjects_are_grouped_over_rows_with_and_without_labels():
    patients = np.repeat(np.arange(12) * 7, 2)
    frame = pd.DataFrame({"patient_id": patients, "x": np.sin(np.arange(24))})
    frame["label"] = ["a", None, "b", None] * 6
    groups = read_dataset(frame, keep_unlabelled=True).train.groups
    assert groups.tolist() == np.repeat(np.arange(12), 2).tolist()


def test_a_saved_model_remembers_the_mark_and_does_not_score_marked_rows():
    data = np.array([[0.0], [5.0], [0.1], [5.1], [0.2]]), [0, 1, -1, -1, -1]
    aezoo.fit(data, "nearest-neighbour", unlabelled=-1).save("m.aezoo")
    model = aezoo.load("m.aezoo")
    assert model.predict(data)["prediction"].tolist() == [0, 1, 0, 1, 0]
    assert model.evaluate(data).metrics["accuracy"].mean == 1
