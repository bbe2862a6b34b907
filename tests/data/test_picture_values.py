"""Depths, scales and profiles: what a picture's values become."""

import struct
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageCms

from aezoo.data import learn_preparation, preparation_from_json, read_dataset
from aezoo.errors import AezooError

RAMP = np.linspace(0, 1, 48).reshape(6, 8)
DIM = np.random.default_rng(0).integers(0, 700, (6, 8, 3)).astype(np.uint16)
OPAQUE = np.full((6, 8, 1), 65535, np.uint16)
FORMAT_1 = {"kind": "pictures", "height": 6, "width": 8, "channels": 1, "low": 0, "high": 255}
FORMAT_1 |= {"layout": "hw", "dtype": "uint8"}


def png(values, profile=None):
    """Pillow cannot write 16-bit colour."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    height, width, channels = values.shape
    kind = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = [b"IHDR" + struct.pack(">2I5B", width, height, 16, kind, 0, 0, 0)]
    chunks += [b"iCCPp\0\0" + zlib.compress(profile)] if profile else []
    chunks += [b"IDAT" + zlib.compress(rows), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


def tiff(values, order="<", deflate=False, photometric=None):
    height, width, channels = np.atleast_3d(values).shape
    data = values.astype(values.dtype.newbyteorder(order)).tobytes()
    data = zlib.compress(data) if deflate else data
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 259: 8 if deflate else 1}
    tags |= {262: photometric or (2 if channels > 1 else 1), 273: 512, 277: channels}
    tags |= {278: height, 279: len(data), 339: "uif".index(values.dtype.kind) + 1}
    head = (b"II" if order == "<" else b"MM") + struct.pack(order + "HIH", 42, 8, len(tags))
    head += b"".join(struct.pack(order + "HHIHH", tag, 3, 1, v, 0) for tag, v in tags.items())
    return head.ljust(512, b"\0") + data


def linear_grey_profile():
    white = struct.pack(">3i", 63190, 65536, 54061)
    tags = {b"wtpt": b"XYZ \0\0\0\0" + white, b"kTRC": b"curv".ljust(20, b"\0")}
    table = b"".join(name + struct.pack(">2I", 156 + 20 * i, 20) for i, name in enumerate(tags))
    header = struct.pack(">I4xI", 196, 0x02100000) + b"mntrGRAYXYZ " + bytes(12) + b"acsp"
    header = (header.ljust(68, b"\0") + white).ljust(128, b"\0")
    return header + struct.pack(">I", 2) + table + b"".join(tags.values())


def srgb(light):
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def transformed(preparation, path):
    return preparation_from_json(preparation.to_json()).transform(read_dataset(path).train)


WHOLE = {
    "colour.png": (png(DIM), DIM),
    "alpha.png": (png(np.dstack([DIM, OPAQUE])), DIM),
    "grey.png": (png(DIM[..., :1]), DIM[..., 0]),
    "grey and alpha.png": (png(np.dstack([DIM[..., :1], OPAQUE])), DIM[..., 0]),
    "little.tif": (tiff(DIM), DIM),
    "big.tif": (tiff(DIM, ">"), DIM),
    "packed.tif": (tiff(DIM, ">", deflate=True), DIM),
    "binary.ppm": (b"P6 8 6 65535\n" + DIM.astype(">u2").tobytes(), DIM),
    "ten bits.ppm": (b"P6 8 6 1023\n" + DIM.astype(">u2").tobytes(), DIM),
    "plain.ppm": (b"P3 8 6 65535\n# a remark\n" + " ".join(map(str, DIM.flat)).encode(), DIM),
    "twelve bits.pgm": (b"P5 8 6 4095\n" + DIM[..., 0].astype(">u2").tobytes(), DIM[..., 0]),
}
for name, values in {
    "float": (RAMP * 40 - 15).astype("f4"),
    "int8": (RAMP * 200 - 100).astype("i1"),
    "int16": (RAMP * 4000 - 1000).astype("i2"),
    "int32": (RAMP * 1e6).astype("i4"),
}.items():
    WHOLE[f"{name}.tif"] = tiff(values), values
    WHOLE[f"{name} packed.tif"] = tiff(values, ">", deflate=True), values
WHOLE["uint32.tif"] = tiff((RAMP * 4e9).astype("u4")), RAMP * 4e9


@pytest.mark.parametrize("name", WHOLE)
def test_a_deep_file_is_read_whole_and_comes_back_in_its_units(name, write, prepare):
    content, values = WHOLE[name]
    _, preparation, x = prepare(write(content, name))
    assert x.max() > 0.6
    np.testing.assert_allclose(preparation.restore(x)[0], values, rtol=1e-6, atol=1e-3)


def test_transparent_parts_of_a_deep_file_lie_on_white(write, prepare):
    ink = np.dstack([0 * DIM, np.rint(65535 * (1 - RAMP))])
    np.testing.assert_allclose(prepare(write(png(ink), "a.png"))[2][0, ..., 0], RAMP, atol=1e-4)


def test_a_file_that_cannot_be_read_whole_is_refused_by_name(write, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jp2")
    jp2 = bytearray((tmp_path / "a.jp2").read_bytes())
    jp2[jp2.index(b"\xff\x4f\xff\x51") + 42] = 15  # the first channel's bits, less one
    cmyk = tiff(np.dstack([DIM, OPAQUE]), photometric=5)
    for name, content in {"deep.jp2": jp2, "cmyk.tif": cmyk}.items():
        with pytest.raises(AezooError, match=f"{name}.*only part of each value"):
            read_dataset(write(content, name))


def test_a_float_that_is_no_number_is_refused_by_name(write):
    with pytest.raises(AezooError, match=r"gap\.tif.*not a finite number"):
        read_dataset(write(tiff(np.where(RAMP > 0.5, np.nan, RAMP).astype("f4")), "gap.tif"))


@pytest.mark.parametrize("peaks", [(0.85, 2.8), (1.5, 200), (200, 300), (1e-3, 3e-3), (6e4, 1e7)])
def test_one_scale_holds_for_all_float_files(peaks, write, prepare, tmp_path):
    paths = [write(tiff((RAMP * peak).astype("f4")), f"{i}.tif") for i, peak in enumerate(peaks)]
    _, preparation, x = prepare(tmp_path)
    assert x[1].max() / x[0].max() == pytest.approx(peaks[1] / peaks[0], rel=1e-4)
    np.testing.assert_array_equal(transformed(preparation, paths[0]), x[:1])


def test_depth_pictures_are_reconstructed_in_their_own_units(cli, cases):
    data = cases / "float_tiff_scale/data"
    cli("fit", data, "-o", "m.aezoo", "--combination", "residual-svd")
    cli("reconstruct", "m.aezoo", data, "-o", "r.npz")
    true = [np.asarray(Image.open(path)).mean() for path in sorted(data.glob("test/*/*.tif"))]
    np.testing.assert_allclose(np.load("r.npz")["x"].mean(axis=(1, 2)), true, rtol=0.15)


def test_eight_and_sixteen_bits_in_one_folder_share_their_white(write, prepare, tmp_path):
    levels = np.rint(RAMP * 50).astype(np.uint8)
    Image.fromarray(levels).save(tmp_path / "8.png")
    write(png(levels[..., None].astype(int) * 257), "16.png")
    _, preparation, x = prepare(tmp_path)
    np.testing.assert_allclose(preparation.restore(x), [levels * 257.0] * 2, atol=0.01)


def test_a_model_of_sixteen_bit_files_takes_an_array_of_bytes(write, prepare):
    levels = np.rint(RAMP * 50).astype(np.uint8)
    _, preparation, x = prepare(write(png(levels[..., None].astype(int) * 257), "16.png"))
    np.testing.assert_allclose(transformed(preparation, levels[None]), x, atol=1e-6)


def test_floats_among_files_with_a_white_are_refused_naming_both(write, prepare, tmp_path):
    write(png(DIM), "photo.png")
    write(tiff((RAMP * 3).astype("f4")), "depth.tif")
    with pytest.raises(AezooError, match=r"depth\.tif holds values from 0 to 3 .*photo\.png"):
        prepare(tmp_path)


@pytest.mark.parametrize(
    ("fitted", "later"),
    [
        ((RAMP * 3).astype("f4"), (RAMP * 3000).astype("f4")),
        (DIM, DIM * 90),
        (DIM, (RAMP * 255).astype("u1")),
        ((RAMP * 255).astype("u1"), RAMP.astype("f4")),
    ],
)
def test_a_later_file_in_other_units_is_refused_by_name(fitted, later, write, prepare):
    _, preparation, _ = prepare(write(tiff(fitted), "fitted.tif"))
    with pytest.raises(AezooError, match=r"later\.tif has values from"):
        transformed(preparation, write(tiff(later), "later.tif"))


def test_a_glint_in_a_later_file_is_clipped_with_a_warning(write, prepare, caplog):
    _, preparation, _ = prepare(write(tiff((RAMP * 3).astype("f4")), "fitted.tif"))
    later = write(tiff(np.where(RAMP == 1, 500, RAMP * 3).astype("f4")), "later.tif")
    np.testing.assert_allclose(transformed(preparation, later)[0, ..., 0], RAMP, atol=1e-6)
    assert "clipped" in caplog.text


@pytest.mark.parametrize("values", [DIM[..., 0], DIM[..., 0] // 4, (RAMP * 3).astype("f4")])
def test_a_model_of_arrays_reads_deep_files_in_the_same_units(values, write, prepare):
    _, preparation, x = prepare(values[None])
    np.testing.assert_allclose(transformed(preparation, write(tiff(values), "a.tif")), x, atol=1e-6)


@pytest.mark.parametrize("mode", ["L", "LA", "16 bits"])
def test_a_grey_profile_is_applied(mode, write, prepare, tmp_path):
    levels = np.rint(5 + RAMP * 250).astype(np.uint8)
    if mode == "16 bits":
        write(png(levels[..., None].astype(int) * 257, linear_grey_profile()), "a.png")
    else:
        Image.fromarray(levels).convert(mode).save("a.png", icc_profile=linear_grey_profile())
    np.testing.assert_allclose(prepare(tmp_path)[2][0, ..., 0], srgb(levels / 255), atol=0.01)


def test_a_colour_profile_costs_a_deep_file_no_bits(write, prepare):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    _, preparation, x = prepare(write(png(DIM, profile), "a.png"))
    np.testing.assert_allclose(preparation.restore(x)[0], DIM, atol=0.01)


@pytest.mark.parametrize(
    ("values", "white"),
    [
        ((RAMP * 0.85).astype("f4"), 1),
        ((RAMP * 2.8).astype("f4"), 255),
        ((RAMP * 900).astype("f4"), 65535),
        ((RAMP * 200).astype("i4"), 65535),
        (DIM[..., 0], 65535),
    ],
)
def test_a_model_of_format_1_keeps_the_scales_it_was_fitted_with(values, white, write):
    x = transformed(preparation_from_json(FORMAT_1), write(tiff(values), "a.tif"))
    np.testing.assert_allclose(x[0, ..., 0], values / white, atol=1e-6)


def test_a_model_of_format_1_gets_grey_values_without_their_profile():
    levels = np.rint(RAMP * 255).astype(np.uint8)
    Image.fromarray(levels).save("a.png", icc_profile=linear_grey_profile())
    x = transformed(preparation_from_json(FORMAT_1), "a.png")
    np.testing.assert_allclose(x[0, ..., 0], levels / 255, atol=1e-6)


def test_reading_pictures_in_threads_leaves_the_warning_filters_alone(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (200, 200), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.png")
    before = list(warnings.filters)

    def read(_):
        read_dataset(tmp_path / "a.png")
        return list(warnings.filters)

    with ThreadPoolExecutor(4) as pool:
        assert all(seen == before for seen in pool.map(read, range(60)))


def test_bytes_that_are_all_0_or_1_become_black_and_white():
    pictures = np.uint8(RAMP > 0.5)[None].repeat(3, axis=0)
    samples = read_dataset(pictures).train
    np.testing.assert_array_equal(learn_preparation(samples).transform(samples)[..., 0], pictures)
