"""Folders and files that are parts of a dataset, and classes that only sound like parts."""

from pathlib import Path

import pytest
from PIL import Image

from aezoo import AezooError
from aezoo.data import read_dataset


def lay(*folders):
    for folder in folders:
        Path("data", folder).mkdir(parents=True)
        Image.new("L", (4, 4)).save(Path("data", folder, "0.png"))
    return "data"


@pytest.mark.parametrize(
    ("train", "test", "others"),
    [
        ("training_set", "test_set", ["single_prediction"]),
        ("training_set/training_set", "test_set/test_set", []),
        ("Train Data", "Test Data", ["Validation Data/cat"]),
        ("seg_train/seg_train", "seg_test/seg_test", ["seg_pred/seg_pred"]),
        ("train_images", "test_images", []),
        ("TrainingSet", "testset", []),
        ("1-train", "2-test", []),
        ("asl_alphabet_train", "asl_alphabet_test", []),
        ("train", "test1", []),
        ("train", "test", ["train_small/cat", "test_small/cat"]),
    ],
)
def test_parts_with_longer_names_are_parts(train, test, others):
    dataset = read_dataset(lay(f"{train}/cat", f"{train}/dog", f"{test}/dog", *others))
    assert dataset.train.labels.tolist() == ["cat", "dog"]
    assert dataset.test.paths == [Path("data", test, "dog/0.png")]


def test_a_validation_part_is_no_class():
    dataset = read_dataset(lay("train_set/cat", "train_set/dog", "val_set/cat"))
    assert (dataset.train.labels.tolist(), dataset.test) == (["cat", "dog"], None)
    assert 'left "val_set" unread' in dataset.notes[0]


@pytest.mark.parametrize(
    "folders",
    [
        ["car", "train"],
        ["beaker/small", "test tube/small"],
        ["test tube", "train station"],
        ["car_images", "train_images"],
        ["doll/old", "train set/old"],
        ["race_track", "test_track", "train_track"],
        ["train_ticket", "valid_ticket"],
        ["contest/a", "trainers/a"],
    ],
)
def test_classes_that_sound_like_parts_stay_classes(folders):
    dataset = read_dataset(lay(*folders))
    assert dataset.train.labels.tolist() == [folder.partition("/")[0] for folder in folders]


@pytest.mark.parametrize("names", [("mnist_train", "mnist_test"), ("train", "Test Data")])
def test_tables_with_longer_names_are_parts(write, names):
    write("a,label\n1,x\n2,y\n", f"data/{names[0]}.csv")
    write("a,label\n3,y\n", f"data/{names[1]}.csv")
    dataset = read_dataset("data")
    assert (len(dataset.train), len(dataset.test)) == (2, 1)


def test_tables_beside_class_folders_are_no_parts(write):
    for name in "train_log", "test_log":
        write("epoch,loss\n1,0.5\n", f"data/{name}.csv")
    assert read_dataset(lay("cat", "dog")).train.labels.tolist() == ["cat", "dog"]


def test_two_training_parts_are_refused_by_name():
    with pytest.raises(AezooError, match='"train_1", "train_2", so its train part is unclear'):
        read_dataset(lay("train_1/cat", "train_2/cat", "test_1/cat"))
