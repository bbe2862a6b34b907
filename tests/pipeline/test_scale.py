"""The paths that large data and accelerators take give the answers of the plain path."""

import numpy as np
import pytest

import aezoo
from aezoo import files
from aezoo.data import read_dataset
from aezoo.data.rows import Rows
from aezoo.kinds.pictures import preparation
from aezoo.lazy_rows import Pixels
from aezoo.pipeline import classwise
from aezoo.training import steps

SMALL = {"class-autoencoder.sizes": [8, 2], "class-autoencoder.epochs": 5}


def scores(data, **settings):
    model = aezoo.fit(data, "residual-ae", settings=SMALL | settings)
    return model.predict(data[0]).filter(like="score:").to_numpy()


@pytest.fixture
def uneven():
    """Three classes of three or four batches of 16, and one far smaller."""
    y = np.repeat(np.arange(4), [40, 50, 60, 1])
    return np.random.default_rng(0).integers(0, 256, (len(y), 4, 4), dtype=np.uint8), y


@pytest.mark.parametrize("as_on_a_gpu", ["0", "1"])
def test_classes_of_any_size_and_all_seeds_share_one_compilation(as_on_a_gpu, monkeypatch):
    def compilations():
        return steps.train_steps._cache_size() + steps.train_stack._cache_size()

    monkeypatch.setenv("AEZOO_BATCH_CLASSES", as_on_a_gpu)
    y = np.repeat(np.arange(4), [6, 50, 700, 50_000])
    x = np.random.default_rng(0).normal(size=(len(y), 5))
    before = compilations()
    settings = {"class-autoencoder.sizes": [7, 3], "class-autoencoder.epochs": 1}
    aezoo.run("residual-ae", data=(x, y), settings=settings, repeats=2)
    assert compilations() == before + 1


def test_pictures_stay_bytes_in_a_mapped_file_and_train_alike(uneven, monkeypatch, shrink):
    in_memory = scores(uneven)
    shrink(files, _MOST_BYTES_IN_MEMORY=100)
    monkeypatch.setenv("AEZOO_DEVICE_BYTES", "100")
    x = Rows.of(read_dataset(uneven).train).data.x
    assert isinstance(x.raw.base, np.memmap)
    np.testing.assert_array_equal(x.raw[..., 0], uneven[0], strict=True)
    np.testing.assert_allclose(scores(uneven), in_memory, rtol=1e-5)


def test_pictures_that_bytes_cannot_hold_lose_nothing(uneven, shrink):
    shrink(preparation, _CHUNK_VALUES=160)
    x = uneven[0] / np.float32(255)
    x[99, 0, 0] = 0.123
    np.testing.assert_allclose(Rows.of(read_dataset(x).train).data.x[..., 0], x, rtol=1e-6)


def test_many_classes_are_calibrated_without_scoring_every_row_under_every_class(shrink):
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(6), [20, 20, 20, 20, 40, 1])
    data = rng.normal(size=(len(y), 6)) + 3 * np.eye(6)[y], y
    whole = aezoo.fit(data, "residual-svd").fitted.calibration
    shrink(classwise, _CLASSES_AT_ONCE=2)
    sparing = aezoo.fit(data, "residual-svd").fitted.calibration
    np.testing.assert_allclose(sparing.novelty, whole.novelty, atol=1e-4)
    assert np.bincount(sparing.labels).tolist() == [20, 20, 20, 20, 40]


@pytest.mark.parametrize(
    ("name", "most"), [("residual-gradients-svd", 1024), ("embed-direct", 2048)]
)
def test_an_encoder_never_holds_all_the_pictures_as_floats(name, most, digits, monkeypatch):
    x = np.rint(digits[0] * 255).astype(np.uint8)
    x, y = np.tile(x, (2, 1, 1)), np.tile(digits[1] % 2, 2)
    convert, sizes = Pixels.__array__, []
    monkeypatch.setattr(
        Pixels, "__array__", lambda self, *a, **k: sizes.append(len(self)) or convert(self, *a, **k)
    )
    aezoo.fit((x, y), name)
    assert 0 < max(sizes) <= most < len(x)
