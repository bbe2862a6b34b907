"""The MVTec layout, and its masks."""

import shutil

import numpy as np
import pytest
from PIL import Image

from aezoo import AezooError, PictureSize
from aezoo.data import learn_preparation, read_dataset, stream
from aezoo.recipes import Needs

DEFECT = np.zeros((8, 16), np.uint8)
DEFECT[2:4, 4:10] = 1


def put(path, picture, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    image.save(path, **options)


@pytest.fixture
def part(tmp_path):
    """Two good training pictures; then a cracked, a good and another cracked test picture."""
    for name in "train/good/0", "train/good/1", "test/crack/a", "test/good/a", "test/hole/B":
        put(tmp_path / f"part/{name}.png", DEFECT * 200 * ("good" not in name))
    put(tmp_path / "part/ground_truth/crack/a_mask.png", DEFECT * 255)
    return tmp_path / "part"


def masks(source, size=None, **options):
    dataset = read_dataset(source, **options)
    return learn_preparation(dataset.train, Needs(size)).masks(dataset.test or dataset.train)


def test_the_layout_gives_a_mask_for_each_test_picture_and_no_other_samples(cases):
    dataset = read_dataset(cases / "mvtec_layout/part")
    assert dataset.train.labels.tolist() == ["good"] * 40
    assert dataset.test.labels.tolist() == ["good"] * 6 + ["scratch"] * 6
    assert dataset.notes == ('labels that only the test part has: "scratch".',)
    files = sorted((cases / "mvtec_layout/part/ground_truth/scratch").iterdir())
    expected = np.stack([np.asarray(Image.open(file)) > 0 for file in files])
    preparation = learn_preparation(dataset.train)
    np.testing.assert_array_equal(preparation.masks(dataset.test), [*0 * expected, *expected])
    assert preparation.masks(dataset.train) is None


def test_a_good_picture_is_clear_and_one_without_its_mask_is_unknown_and_named(part):
    found = masks(part)
    assert found.dtype == np.int8
    np.testing.assert_array_equal(found, [DEFECT, 0 * DEFECT, np.full((8, 16), -1)])
    assert "no mask for 1 defective picture" in read_dataset(part).notes[0]


LAYERS = np.dstack([np.full((8, 16, 3), 255, np.uint8), DEFECT * 255])
FORMS = {
    "hole/B.png": DEFECT,
    "hole/b_MASK.PNG": DEFECT * 255,
    "Hole/B_mask.bmp": DEFECT > 0,
    "hole/B.jpg": DEFECT * 255,
    "hole/B_mask.tif": DEFECT.astype(np.float32),
    "hole/B.PNG": DEFECT.astype(np.uint16) * 65535,
    "hole/B.webp": LAYERS,
    "hole/B.gif": np.dstack([DEFECT * 128, 0 * DEFECT, 0 * DEFECT]),
    "hole/B.pgm": DEFECT * np.arange(16, dtype=np.uint8),
    "hole/B.tiff": np.kron(DEFECT * 255, np.ones((3, 3), np.uint8)),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_mask_is_found_and_read_in_any_usual_form(name, part):
    put(part / "ground_truth" / name, FORMS[name], lossless=True)
    np.testing.assert_array_equal(masks(part)[2], DEFECT)


@pytest.mark.parametrize("size", [None, PictureSize(32), PictureSize(32, keeps_shape=True)])
def test_a_mask_lies_where_the_prepared_picture_shows_the_defect(size, part):
    for name in "0", "1":
        put(part / f"train/good/{name}.png", np.zeros((32, 32), np.uint8))
    dataset = read_dataset(part)
    preparation = learn_preparation(dataset.train, Needs(size))
    mask, x = preparation.masks(dataset.test), preparation.transform(dataset.test)
    assert np.mean((mask[0] == 1) != (x[0, ..., 0] > 100 / 255)) < 0.005 < np.mean(mask[0] == 1)
    padding = np.zeros((32, 32), bool)
    padding[:8] = padding[24:] = size is None
    np.testing.assert_array_equal(mask[:2] == -1, [padding, padding])


def test_masks_follow_their_pictures_when_taken_streamed_or_pooled(part):
    dataset, whole = read_dataset(part), masks(part)
    preparation = learn_preparation(dataset.train)
    np.testing.assert_array_equal(preparation.masks(dataset.test.take([2, 0])), whole[[2, 0]])
    for source in part, part / "test":
        chunks = [preparation.masks(chunk) for chunk in stream(source, preparation, rows=2)]
        np.testing.assert_array_equal(np.concatenate(chunks), whole)
    np.testing.assert_array_equal(masks(part, pooled=True), [0 * DEFECT, 0 * DEFECT, *whole])


def test_the_good_class_may_have_any_name_that_the_training_part_gives_it(part):
    for half in "train", "test":
        (part / half / "good").rename(part / half / "ok")
    assert not masks(part)[2].any()


def test_a_changed_mask_changes_the_test_parts_digest(part):
    before = read_dataset(part).test.digest()
    put(part / "ground_truth/crack/a_mask.png", DEFECT[::-1] * 255)
    assert read_dataset(part).test.digest() != before


def test_masks_among_the_class_folders_are_no_class(part):
    shutil.move(part / "ground_truth", part / "test")
    assert read_dataset(part / "test").train.labels.tolist() == ["crack", "good", "hole"]
    np.testing.assert_array_equal(masks(part)[0], DEFECT)


def test_a_class_that_is_merely_called_ground_truth_stays_one(tmp_path):
    for name in "generated", "ground_truth":
        put(tmp_path / name / "0.png", DEFECT)
    assert read_dataset(tmp_path).train.labels.tolist() == ["generated", "ground_truth"]


def test_a_damaged_mask_is_named(part):
    (part / "ground_truth/crack/a_mask.png").write_bytes(b"nothing")
    with pytest.raises(AezooError, match=r"a_mask\.png as a mask"):
        masks(part)
