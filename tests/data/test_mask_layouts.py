"""Masks in the layouts of public datasets are found, and are never pictures."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from aezoo.data import learn_preparation, read_dataset, stream


def defect(number):
    mask = np.zeros((16, 16), np.uint8)
    mask[number : number + 4, 4:10] = 1
    return mask


def put(name, picture=None):
    path = Path("data", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if picture is None:
        picture = np.random.default_rng([*name.encode()]).integers(40, 200, (16, 16), np.uint8)
    Image.fromarray(picture).save(path)


def masks_of(samples):
    return learn_preparation(samples).masks(samples)


LAYOUTS = {
    "beside the classes": ("{c}/{n}.png", "mask/{c}/{n}.png"),
    "one flat folder": ("{c}/{n}.png", "Masks/{n}.png"),
    "a folder for each class": ("{c}/{n}.png", "{c}_masks/{n}_mask.png"),
    "within the class": ("{c}/rgb/{n}.png", "{c}/gt/{n}.png"),
    "beside each JPEG": ("{c}/Imgs/exp{n}.jpg", "{c}/Imgs/exp{n}.png"),
    "marked beside each picture": ("{c}/Part{n}.png", "{c}/Part{n}_label.bmp"),
    "marked in front": ("{c}/img_{n}.png", "{c}/mask_{n}.png"),
    "beside the images": ("Images/{c}/{n}.JPG", "Masks/{c}/{n}.png"),
    "a folder for each picture": ("test/{c}/{n}.png", "ground_truth/{c}/{n}/0.png"),
    "beside the test part": ("test/{c}/{n}.png", "masks/{c}/{n}_GT.png"),
    "with the part's folder": ("test/{c}/{n}.png", "masks/test/{c}/{n}.png"),
    "with the part's name": ("test/{c}/{n}.png", "test_masks/{c}/{n}.png"),
    "compressed": ("{c}/{n}.png", "annotations/{n}.jpg"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_picture_gets_its_mask_and_no_mask_is_a_picture(layout):
    picture, mask = LAYOUTS[layout]
    for n in range(3):
        put(picture.format(c="crack", n=n))
        put(picture.format(c="good", n=n))
        put(mask.format(c="crack", n=n), defect(n) * 255)
    dataset = read_dataset("data")
    assert dataset.train.labels.tolist() == ["crack"] * 3 + ["good"] * 3
    expected = [*map(defect, range(3)), *[0 * defect(0)] * 3]
    np.testing.assert_array_equal(masks_of(dataset.train), expected)
    assert not [note for note in dataset.notes if "no mask" in note or "unread" in note]
    chunks = stream("data", learn_preparation(dataset.train), rows=4)
    assert [path for chunk in chunks for path in chunk.paths] == list(dataset.train.paths)


@pytest.mark.parametrize(
    "names", [("gt/cut/7/0.png", "gt/cut/7/1.png"), ("cut/7_mask.png", "cut/7_mask_1.png")]
)
def test_the_masks_of_one_picture_are_joined(names):
    put("cut/7.png")
    put(names[0], defect(0) * 255)
    put(names[1], defect(9) * 100)
    np.testing.assert_array_equal(masks_of(read_dataset("data").train), [defect(0) | defect(9)])


def test_the_only_class_without_masks_has_no_defects_whatever_it_is_called():
    put("healthy/0.png")
    put("spotted/0.png")
    put("mask/spotted/0.png", defect(0))
    np.testing.assert_array_equal(masks_of(read_dataset("data").train), [0 * defect(0), defect(0)])


@pytest.mark.parametrize("tested", [False, True])
def test_each_part_has_only_its_own_masks(tested):
    for part in "train", "test":
        put(f"{part}_images/crack/0.png")
    put("train_masks/crack/0.png", defect(0) * 255)
    if tested:
        put("test_masks/crack/0.png", defect(5) * 255)
    dataset = read_dataset("data")
    np.testing.assert_array_equal(masks_of(dataset.train), [defect(0)])
    np.testing.assert_array_equal(masks_of(dataset.test), [defect(5)] if tested else None)


def test_pictures_that_a_table_labels_have_their_masks():
    for n in range(2):
        put(f"images/p{n}.jpg")
    put("masks/p0.png", defect(0) * 255)
    Path("data/labels.csv").write_text("id,label\np0,crack\np1,good\n")
    for source in "data", "data/labels.csv":
        train = read_dataset(source).train
        assert train.labels.tolist() == ["crack", "good"]
        np.testing.assert_array_equal(masks_of(train), [defect(0), 0 * defect(0)])


@pytest.mark.parametrize(
    "names",
    [
        "mask/0.png no_mask/0.png",
        "mask/men/0.png plain/men/0.png",
        "with_mask/with_mask/0.png bare/bare/0.png",
        "faces/0.png faces/0_mask.png",
        "cats/0.jpg cats/0.png",
    ],
)
def test_photographs_that_are_merely_named_like_masks_stay_pictures(names):
    for name in names.split():
        put(name)
    train = read_dataset("data").train
    assert (len(train), train.masks) == (2, None)


def test_black_and_white_pictures_that_belong_to_no_other_stay_a_class():
    put("boxes/a.png")
    put("labels/b.png", defect(0) * 255)
    assert read_dataset("data").train.labels.tolist() == ["boxes", "labels"]


@pytest.mark.parametrize("name", ["0", "other"])
def test_a_mask_whose_picture_is_unclear_is_no_picture_either(name):
    put("crack/0.png")
    put("dent/0.png")
    put(f"masks/{name}.png", defect(0) * 255)
    dataset = read_dataset("data")
    assert dataset.train.labels.tolist() == ["crack", "dent"]
    assert "no mask for 2 defective pictures" in dataset.notes[1]


def test_masks_beside_the_classes_are_not_scored_as_defective_parts(cli, cases):
    parts = cases / "mask_folder_beside_classes/parts"
    assert "took 8 files as masks" in cli("fit", parts, "--normal", "good", "-o", "m.aezoo").err
    said = cli("evaluate", "m.aezoo", parts).out
    assert "40 samples" in said
    assert re.search(r"anomalies caught +\d of 8 ", said)


def test_a_folder_of_masks_for_each_picture_gives_all_its_defects(cases):
    part = cases / "mask_folder_per_picture/part"
    dataset = read_dataset(part)
    expected = [
        np.any([np.asarray(Image.open(file)) > 0 for file in folder.iterdir()], axis=0)
        for folder in sorted((part / "ground_truth/dents").iterdir())
    ]
    found = [mask.values(*expected[0].shape) for mask in dataset.test.masks[:6]]
    np.testing.assert_array_equal(found, expected)
    assert not [note for note in dataset.notes if "no mask" in note]
