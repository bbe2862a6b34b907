"""Codes that are too many to hold lie in a file, and the model does not depend on that."""

import numpy as np
import pytest

import aezoo
from aezoo import files, lazy_rows
from aezoo.lazy_rows import LazyRows
from aezoo.pipeline import fitting

ROWS = 256


@pytest.fixture
def pictures():
    rng, labels = np.random.default_rng(0), np.arange(ROWS) % 4
    return rng.integers(0, 60, (ROWS, 6, 6), np.uint8) * np.uint8(1 + labels)[:, None, None], labels


def in_a_file(shrink):
    shrink(files, _MOST_BYTES_IN_MEMORY=2**12)
    shrink(fitting, _ENCODED_ROWS=ROWS // 2)
    shrink(lazy_rows, _BYTES_AT_ONCE=2**20)


def fit(pictures, combination=None):
    return aezoo.fit(pictures, combination, settings={"gradients.grid": 2})


@pytest.mark.parametrize("combination", [None, "residual-gradients-svd", "anomaly-gradients"])
def test_codes_in_a_file_give_the_same_model(pictures, shrink, combination):
    data = pictures[0] if combination == "anomaly-gradients" else pictures
    expected = fit(data, combination)
    in_a_file(shrink)
    found = fit(data, combination)
    scores = (model.class_scores(pictures[0]) for model in (found, expected))
    np.testing.assert_allclose(*scores, rtol=1e-3, atol=1e-3)
    novelties = (model.fitted.calibration.novelty for model in (found, expected))
    np.testing.assert_allclose(*novelties, rtol=1e-3, atol=1e-3)


def test_the_picture_default_reads_one_class_at_a_time_beside_its_tuning_sample(
    shrink, pictures, monkeypatch
):
    sizes, read = [], LazyRows.__array__
    in_a_file(shrink)
    monkeypatch.setattr("aezoo_plugins.mixture.tuning._MOST_ROWS", ROWS // 4)
    monkeypatch.setattr(
        LazyRows, "__array__", lambda rows, *a, **k: sizes.append(len(rows)) or read(rows, *a, **k)
    )
    fit(pictures)
    assert max(sizes) == ROWS // 4
