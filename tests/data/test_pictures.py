import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from aezoo import PictureSize
from aezoo.data import learn_preparation, preparation_from_json, read_dataset, stream
from aezoo.errors import AezooError
from aezoo.recipes import Needs

# Four flat blocks: no turn or mirror leaves it the same, and JPEG keeps it well.
SEEN = np.kron([[0, 85], [170, 255]], np.ones((16, 24))).astype(np.uint8)
GREY = Image.fromarray(SEEN)
DEEP = SEEN.astype(np.uint16) * 257
INK = Image.merge("LA", [Image.new("L", GREY.size), ImageOps.invert(GREY)])
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()

SAVED = {
    "rgb.PNG": (GREY.convert("RGB"), {}),
    "profile.png": (GREY.convert("RGB"), {"icc_profile": SRGB}),
    "broken profile.png": (GREY.convert("RGB"), {"icc_profile": b"nonsense"}),
    "palette.png": (GREY.convert("RGB").quantize(4), {}),
    "palette.gif": (GREY, {}),
    "keyed.png": (Image.fromarray(np.where(SEEN == 255, 7, SEEN)), {"transparency": 7}),
    "alpha.png": (INK, {}),
    "alpha.webp": (INK.convert("RGBA"), {"lossless": True}),
    "16.png": (Image.fromarray(DEEP), {}),
    "16.pgm": (Image.fromarray(DEEP), {}),
    "big-endian.tif": (Image.fromarray(DEEP.astype(">u2")), {}),
    "float.tif": (Image.fromarray(SEEN / np.float32(255)), {}),
    "cmyk.jpg": (GREY.convert("RGB").convert("CMYK"), {"quality": 100}),
    "plain.bmp": (GREY, {}),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_mode_and_depth_gives_the_picture_a_person_sees(name, tmp_path, prepare):
    picture, options = SAVED[name]
    picture.save(tmp_path / name, **options)
    train, _, x = prepare(tmp_path / name)
    np.testing.assert_allclose(x, SEEN[None, ..., None] / 255, atol=0.005)
    doubled = learn_preparation(train, Needs(PictureSize(64))).transform(train)[0, 16::32, 16::32]
    np.testing.assert_allclose(doubled, np.dstack([SEEN[::16, ::24] / 255] * 3), atol=0.005)


STORED_AS = {
    2: np.fliplr(SEEN),
    3: np.rot90(SEEN, 2),
    4: np.flipud(SEEN),
    5: SEEN.T,
    6: np.rot90(SEEN),
    7: np.rot90(SEEN, 2).T,
    8: np.rot90(SEEN, -1),
}


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_a_turned_camera_gives_an_upright_picture(orientation, suffix, tmp_path, prepare):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(STORED_AS[orientation]).save(tmp_path / f"a.{suffix}", exif=exif)
    np.testing.assert_allclose(prepare(tmp_path)[2], SEEN[None, ..., None] / 255, atol=0.02)


def test_photos_shrink_to_one_size_and_colour_is_kept(tmp_path, prepare):
    Image.new("RGB", (2000, 1500), (255, 0, 0)).save(tmp_path / "1.jpg")
    Image.new("L", (800, 600), 51).save(tmp_path / "2.png")
    Image.new("L", (30, 90), 102).save(tmp_path / "10.png")
    train, preparation, x = prepare(tmp_path)
    assert preparation.shape == (55, 73, 3)
    assert "73x55" in preparation.describe()[0]
    assert train.labels is None
    np.testing.assert_allclose(x.mean((1, 2)), [[1, 0, 0], [0.2] * 3, [0.4] * 3], atol=0.01)
    np.testing.assert_array_equal(preparation.transform(next(stream(tmp_path, preparation))), x)


def test_sixteen_and_eight_bits_of_one_picture_are_the_same(cases, prepare):
    _, preparation, _ = prepare(cases / "png_16bit" / "train")
    deep, shallow = preparation.transform(next(stream(cases / "png_16bit/predict", preparation)))
    np.testing.assert_array_equal(deep, shallow)


def test_hidden_and_stray_files_are_skipped_and_counted(cases):
    dataset = read_dataset(cases / "hidden_files" / "train")
    assert dataset.train.labels.tolist() == ["across"] * 6 + ["down"] * 6
    assert "skipped 3 " in dataset.notes[0]


def test_an_unreadable_picture_is_named(tmp_path, write):
    GREY.save(tmp_path / "whole.png")
    write((tmp_path / "whole.png").read_bytes()[:60], "cut.png")
    with pytest.raises(AezooError, match=r"cut\.png"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("side", [12_000, 100_000])
def test_a_huge_picture_is_refused_from_its_header(side, write):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">2I5B", side, side, 8, 0, 0, 0, 0))
    with pytest.raises(AezooError, match=r"huge\.png has more than 120,000,000 pixels"):
        read_dataset(write(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"), "huge.png"))


ARRAYS = {
    "bytes": SEEN[None],
    "integers": SEEN[None].astype(int),
    "unit": SEEN[None] / 255,
    "signed": SEEN[None] / 127.5 - 1,
    "channels last": SEEN[None, ..., None],
    "channels first": SEEN[None, None],
    "deep": DEEP[None],
}


@pytest.mark.parametrize("form", ARRAYS)
def test_a_model_of_arrays_takes_files_and_restores_its_own_form(form, tmp_path, prepare):
    _, preparation, x = prepare(ARRAYS[form])
    np.testing.assert_allclose(x, SEEN[None, ..., None] / 255, atol=1e-6)
    np.testing.assert_allclose(preparation.restore(x), ARRAYS[form], rtol=1e-6, atol=1e-6)
    GREY.save(tmp_path / "a.png")
    loaded = preparation_from_json(preparation.to_json())
    np.testing.assert_allclose(loaded.transform(next(stream(tmp_path, loaded))), x, atol=1e-6)


def test_a_model_of_large_arrays_gets_files_in_full_detail(tmp_path, prepare):
    noise = np.random.default_rng(0).integers(0, 256, (1, 90, 100), dtype=np.uint8)
    _, preparation, x = prepare(noise)
    Image.fromarray(noise[0]).save(tmp_path / "a.png")
    np.testing.assert_array_equal(preparation.transform(read_dataset(tmp_path).train), x)


def test_a_model_of_files_takes_arrays_and_refuses_other_units(tmp_path, prepare):
    GREY.save(tmp_path / "a.png")
    _, preparation, x = prepare(tmp_path)
    for same in (SEEN[None], SEEN.reshape(1, -1), np.dstack([SEEN] * 3)[None]):
        np.testing.assert_allclose(preparation.transform(read_dataset(same).train), x, atol=1e-6)
    for other in ("unit", "signed", "deep"):
        with pytest.raises(AezooError, match="fitted on pictures from 0 to 255"):
            preparation.transform(read_dataset(ARRAYS[other]).train)


def test_a_pixel_that_is_not_a_number_is_refused(prepare):
    pictures = np.zeros((3, 4, 4))
    pictures[1, 2, 2] = np.nan
    with pytest.raises(AezooError, match="picture 2"):
        prepare(pictures)


@pytest.mark.parametrize("change", [{"height": 10**9}, {"high": 0}, {"channels": 3}, {"width": 0}])
def test_a_tampered_stored_form_is_refused(change):
    stored = {"kind": "pictures", "height": 2, "width": 3, "channels": 1, "low": 0, "high": 255}
    stored |= {"layout": "hw", "dtype": "uint8"}
    assert preparation_from_json(stored).shape == (2, 3, 1)
    with pytest.raises(AezooError, match="stored preparation"):
        preparation_from_json(stored | change)
