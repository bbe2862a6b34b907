"""One label in two spellings, in two files, is one class."""

import numpy as np
import pytest

from aezoo.data import check_classes, read_dataset, spelling_among, stream
from aezoo.errors import AezooError


def table(labels):
    return "a;label\n" + "".join(f"{row},5;{label}\n" for row, label in enumerate(labels))


@pytest.mark.parametrize(
    ("known", "text", "spelled"),
    [
        (["1", "2"], "1.0", "1"),
        (["1.0", "2.0"], "2", "2.0"),
        (["0.5"], "0,50", "0.5"),
        (["1000"], "1e+03", "1000"),
        (["True", "False"], "TRUE", "True"),
        (["True", "False"], "1", "1"),
        (["007"], "7", "7"),
        (["7"], "007", "007"),
        (["1.5"], "1,500", "1,500"),
        (["1.1", "1.10"], "1.10", "1.10"),
        (["1.1", "1.10"], "1.100", "1.100"),
        (["9007199254740992"], "9007199254740993", "9007199254740993"),
    ],
)
def test_a_text_takes_the_known_spelling_of_its_value(known, text, spelled):
    assert spelling_among(known)(text) == spelled


def test_streamed_labels_are_spelled_as_the_models_classes(write, prepare):
    _, preparation, _ = prepare(write(table("12")))
    new = write(table(["1.0", "TRUE", "", "01"]), "new.csv")
    [chunk] = stream(new, preparation, classes=["1", "True"])
    assert chunk.labels.tolist() == ["1", "True", "", "01"]


def test_a_test_parts_labels_are_spelled_as_the_training_parts(write, tmp_path):
    write(table(["1", "2"]), "train.csv")
    write(table(["2.0", "1.0"]), "test.csv")
    dataset = read_dataset(tmp_path)
    assert dataset.test.labels.tolist() == ["2", "1"]
    assert not dataset.notes


def test_spellings_that_occur_together_in_training_rows_stay_apart(write):
    train = read_dataset(write(table(["1", "1.0", "2.0"])), classes=["1", "2"]).train
    assert train.labels.tolist() == ["1", "1.0", "2"]


def test_whole_numbers_that_repeat_are_classes_however_scattered():
    codes = np.arange(60) ** 2 * 7 + 100
    check_classes(np.repeat(codes, 2).astype(str))
    with pytest.raises(AezooError, match="60 different labels in 60 rows"):
        check_classes(codes.astype(str))
    with pytest.raises(AezooError, match="like a measurement"):
        check_classes(np.repeat(codes + 0.5, 2).astype(str))
