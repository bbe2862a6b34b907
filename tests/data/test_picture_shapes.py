"""Pictures of other aspect ratios than the model's."""

import numpy as np
import pytest
from PIL import Image

from aezoo.data import preparation_from_json, read_dataset


def disc(height, width):
    y, x = np.ogrid[:height, :width]
    inside = np.hypot(y - (height - 1) / 2, x - (width - 1) / 2) < 0.4 * min(height, width)
    return np.where(inside, 255, 60).astype(np.uint8)


def extent(picture):
    bright = picture[..., 0] > 0.6
    return int(bright.any(axis=1).sum()), int(bright.any(axis=0).sum())


def test_a_disc_stays_round_in_files_of_any_aspect_ratio(tmp_path, prepare):
    for index, size in enumerate([(100, 300), (240, 80), (50, 50), (30, 45)]):
        Image.fromarray(disc(*size)).save(tmp_path / f"{index}.png")
    for picture in prepare(tmp_path)[2]:
        height, width = extent(picture)
        assert height > 10 and abs(height - width) <= 1


def test_a_disc_stays_round_in_an_array_of_another_size(prepare):
    _, preparation, _ = prepare(disc(40, 40)[None])
    [picture] = preparation.transform(read_dataset(disc(40, 80)[None]).train)
    assert extent(picture) == (16, 16)


def test_padding_leaves_no_trace_of_a_plain_pictures_aspect_ratio(tmp_path, prepare):
    for index, size in enumerate([(20, 60), (60, 20), (40, 40)]):
        Image.new("RGB", size, (51, 102, 204)).save(tmp_path / f"{index}.png")
    x = prepare(tmp_path)[2]
    np.testing.assert_allclose(x, np.broadcast_to([0.2, 0.4, 0.8], x.shape), atol=1e-6)


def test_a_model_of_format_1_stretches(prepare):
    stored = {"kind": "pictures", "height": 40, "width": 40, "channels": 1, "low": 0, "high": 255}
    preparation = preparation_from_json(stored | {"layout": "hw", "dtype": "uint8"})
    [picture] = preparation.transform(read_dataset(disc(40, 80)[None]).train)
    assert extent(picture) == pytest.approx((32, 16), abs=1)
