import logging
from pathlib import Path

import numpy as np
import pytest

import aezoo


@pytest.fixture
def folder(write_pictures):
    """folder(side, classes) writes six pictures of each class."""

    def write(side, classes):
        rng = np.random.default_rng(0)
        for shade, name in enumerate(classes, 1):
            write_pictures(f"in/{name}", rng.integers(0, 100 * shade, (6, side, side, 3), np.uint8))
        return "in"

    return write


@pytest.mark.parametrize(
    ("classes", "encoder", "chosen"),
    [(["dark", "light"], "dinov2", "residual-photos"), (["good"], "dinov2-patches", "defects")],
)
def test_photographs_get_the_pretrained_model_and_are_told_why(
    folder, tiny, caplog, classes, encoder, chosen
):
    with caplog.at_level(logging.INFO, "aezoo"):
        model = aezoo.fit(folder(128, classes), settings=tiny(encoder))
    assert model.fitted.combination == chosen
    assert "median shorter side is 128" in caplog.text


def test_smaller_pictures_ask_for_no_weights(folder, caplog):
    assert aezoo.fit(folder(127, ["dark", "light"])).fitted.combination == "residual-gradients"
    assert "weights" not in caplog.text


@pytest.mark.parametrize("classes", [["dark", "light"], ["good"]])
def test_without_weights_no_weaker_model_is_fitted_and_the_ways_out_are_named(folder, cli, classes):
    pictures = folder(128, classes)
    said = cli("fit", pictures, "-o", "m.aezoo", status=2).err
    assert "weights=FOLDER" in said
    assert not Path("m.aezoo").exists()
    weaker = "residual-gradients" if classes[1:] else "anomaly-gradients"
    assert f"--combination {weaker}" in said
    assert aezoo.fit(pictures, weaker).fitted.preparation.shape == (64, 64, 3)
