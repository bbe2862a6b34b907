"""Pictures at the size that a recipe asks for."""

import numpy as np
import pytest
from PIL import Image, ImageFile

from aezoo import AezooError, PictureSize, Unsuitable, files
from aezoo.data import (
    learn_preparation,
    limits,
    preparation_from_json,
    read_dataset,
    stream,
)
from aezoo.data.preparation import groups_of
from aezoo.data.rows import Rows
from aezoo.kinds.pictures.learning import are_photographs
from aezoo.lazy_rows import LazyRows
from aezoo.recipes import Needs

SMALL = PictureSize(28, 14)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def saved(folder, pictures, suffix="png", **options):
    folder.mkdir(exist_ok=True)
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / f"{number}.{suffix}", **options)
    return read_dataset(folder).train


@pytest.fixture
def decoded(monkeypatch):
    """The size of each picture that Pillow decodes."""
    sizes, load = [], ImageFile.ImageFile.load

    def counting(self):
        if self.tile:
            sizes.append(self.size)
        return load(self)

    monkeypatch.setattr(ImageFile.ImageFile, "load", counting)
    return sizes


@pytest.mark.parametrize("shape", [(3, 150, 140, 3), (3, 150, 140), (3, 9, 12)])
def test_files_and_arrays_get_pillows_bicubic_bytes_in_fitting_and_predicting(shape, tmp_path):
    pictures = noise(*shape)
    resized = [Image.fromarray(one).resize((28, 28), Image.Resampling.BICUBIC) for one in pictures]
    expected = np.stack([one.convert("RGB") for one in resized])
    for train in saved(tmp_path, pictures), read_dataset(pictures).train:
        prepared = Rows.of(train, Needs(SMALL))
        np.testing.assert_array_equal(np.asarray(prepared.data.x.raw), expected, strict=True)
        loaded = preparation_from_json(prepared.preparation.to_json())
        for source in tmp_path, pictures:
            np.testing.assert_array_equal(
                loaded.transform(next(stream(source, loaded))), np.asarray(prepared.data.x)
            )


def test_colour_becomes_grey_bytes_for_a_model_that_asks_for_grey(tmp_path):
    train = saved(tmp_path, np.full((1, 40, 40, 3), (200, 100, 50), np.uint8))
    x = learn_preparation(train, Needs(PictureSize(8, channels=1))).transform(train)
    np.testing.assert_array_equal(x, np.full((1, 8, 8, 1), np.float32(124) / 255))


def test_sixteen_bits_keep_their_depth_and_a_narrow_range_is_spread(tmp_path):
    ramp = np.tile(np.arange(1000, 1560, dtype=np.uint16), (140, 1))[None]
    for train in saved(tmp_path, ramp), read_dataset(ramp).train:
        row = Rows.of(train, Needs(PictureSize(280, channels=1))).data.x[0, 0, :, 0]
        assert len(np.unique(row)) == 280
        np.testing.assert_allclose(row, np.linspace(0, 1, 280), atol=0.002)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_fine_stripes_turn_grey_and_do_not_alias(suffix, tmp_path):
    stripes = np.tile(np.uint8([0, 0, 255]), (1, 960, 320))
    train = saved(tmp_path, stripes, suffix, quality=100)
    x = learn_preparation(train, Needs(SMALL)).transform(train)
    np.testing.assert_allclose(x, 1 / 3, atol=0.03)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_the_usual_shape_is_that_of_the_upright_pictures(suffix, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = np.zeros((3, 520, 130), np.uint8)
    stored[:, :260] = 255
    train = saved(tmp_path, stored, suffix, exif=exif)
    preparation = learn_preparation(train, Needs(PictureSize(56, 14, keeps_shape=True)))
    assert preparation.shape == (28, 112, 3)
    x = preparation.transform(train)
    assert x[:, :, :50].max() < 0.05 and x[:, :, 62:].min() > 0.95
    assert next(preparation.originals(train)).shape[:2] == (130, 520)


@pytest.mark.parametrize(
    ("sizes", "shape"),
    [
        ([(30, 40), (60, 80), (90, 10)], (392, 518)),
        ([(2, 900)], (224, 896)),
        ([(900, 2)], (896, 224)),
    ],
)
def test_the_median_aspect_ratio_is_kept_up_to_four_to_one(sizes, shape, tmp_path):
    train = saved(tmp_path, [noise(*size) for size in sizes])
    needs = Needs(PictureSize(448, 14, keeps_shape=True))
    assert learn_preparation(train, needs).shape == (*shape, 3)


def test_folds_of_pictures_of_mixed_shapes_get_one_size(tmp_path):
    train = saved(tmp_path, [noise(40, width) for width in range(46, 126, 4)])
    folds = (train.take(np.flatnonzero(np.arange(20) // 4 != fold)) for fold in range(5))
    size = PictureSize(448, 14, keeps_shape=True)
    assert {learn_preparation(fold, Needs(size)).shape for fold in folds} == {(322, 630, 3)}


def test_a_photograph_is_decoded_at_a_fraction_of_its_size_to_find_copies_and_once_more(
    tmp_path, decoded
):
    pictures = [noise(400, 480, seed=seed) for seed in [*range(10), 0]]
    train = saved(tmp_path, pictures, "jpg")
    assert are_photographs(train) and train.digest()
    assert decoded == [(480, 400)] * 11
    decoded.clear()
    assert Rows.of(train, Needs(SMALL)).groups.tolist() == [*range(10), 0]
    assert decoded == [(60, 50)] * 11


def test_a_photograph_with_other_metadata_is_still_a_copy(tmp_path):
    train = saved(tmp_path, [noise(140, 140, seed=seed) for seed in [*range(10), 0]], "jpg")
    original = train.paths[-1].read_bytes()
    train.paths[-1].write_bytes(original[:2] + b"\xff\xfe\x00\x04hi" + original[2:])  # a comment
    assert groups_of(train).tolist() == [*range(10), 0]


def test_a_model_without_a_size_decodes_each_photograph_once_too(tmp_path, decoded):
    train = saved(tmp_path, noise(3, 130, 130))
    assert Rows.of(train).preparation.shape == (64, 64, 1)
    Rows.of(train.take([0, 2]))
    assert len(decoded) == 3


def test_a_change_that_no_thumbnail_shows_changes_the_digest(tmp_path):
    pictures = np.zeros((1, 100, 100), np.uint8)
    before = saved(tmp_path, pictures).digest()
    pictures[0, 50, 50] = 1
    assert saved(tmp_path, pictures).digest() != before


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_photograph_that_is_cut_short_is_refused_when_the_data_is_read(suffix, tmp_path):
    path = saved(tmp_path, noise(2, 200, 200), suffix).paths[1]
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(AezooError, match=rf"1\.{suffix}"):
        read_dataset(tmp_path)


def test_photographs_have_a_median_shorter_side_of_128_pixels(tmp_path):
    def verdict(name, *sides):
        return are_photographs(saved(tmp_path / name, [noise(side, 300) for side in sides]))

    assert verdict("a", 8, 128, 224) == "their median shorter side is 128 pixels"
    assert verdict("b", 8, 127, 224) is None


@pytest.mark.parametrize(
    ("shape", "dtype", "expected"),
    [
        ((128, 130), np.uint8, True),
        ((3, 128, 130), np.float32, True),
        ((127, 130, 3), np.uint8, False),
        ((128, 130), np.float32, False),
        ((128, 130, 5), np.uint8, False),
        ((20_000,), np.uint8, False),
    ],
)
def test_large_arrays_are_photographs_if_in_colour_or_grey_bytes(shape, dtype, expected):
    assert bool(are_photographs(read_dataset(np.zeros((1, *shape), dtype)).train)) == expected


def test_an_array_too_large_for_other_models_can_be_brought_to_a_size():
    train = read_dataset(np.zeros((1, 500, 500, 3), np.uint8)).train
    assert Rows.of(train, Needs(PictureSize(448))).data.x.shape == (1, 448, 448, 3)
    with pytest.raises(AezooError, match="750,000 values in each sample; the limit is 200,000"):
        learn_preparation(train)


def test_too_many_or_too_large_pictures_are_refused_undecoded(tmp_path, decoded, monkeypatch):
    train = saved(tmp_path, noise(3, 130, 130))
    with pytest.raises(AezooError, match=r"2,000x2,000 pixels.*Set a smaller size"):
        Rows.of(train, Needs(PictureSize(2000)))
    monkeypatch.setattr(limits, "SIZED_VALUES", 2 * 28 * 28 * 3)
    with pytest.raises(AezooError, match="3 pictures, and at 28x28 pixels the limit is 2"):
        Rows.of(train, Needs(SMALL))
    assert decoded == []


def test_pictures_of_other_channels_are_declined():
    with pytest.raises(Unsuitable, match="have 5 channels"):
        learn_preparation(read_dataset(noise(1, 9, 9, 5)).train, Needs(SMALL))


def test_originals_are_the_pictures_themselves_up_to_a_size(tmp_path):
    pictures = noise(2, 150, 200, 3)
    for train in saved(tmp_path, pictures), read_dataset(pictures).train:
        preparation = learn_preparation(train, Needs(SMALL))
        np.testing.assert_array_equal(list(preparation.originals(train)), pictures)
        assert next(preparation.originals(train, 7500)).shape == (75, 100, 3)


def test_rows_picked_from_a_mapped_file_are_read_only_when_asked(shrink):
    shrink(files, _MOST_BYTES_IN_MEMORY=10)
    values, source = noise(9, 5), files.allocate((9, 5), np.uint8)
    source[:] = 0
    picked = LazyRows(source)[np.arange(9) % 2 == 0][[3, 1]]
    source[:] = values
    files.release(source)
    np.testing.assert_array_equal(np.asarray(picked), values[[6, 2]], strict=True)
    assert np.shares_memory(np.asarray(LazyRows(source)[:]), source)
