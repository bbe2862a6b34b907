import logging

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


def test_without_weights_the_default_falls_back_and_a_named_combination_does_not(folder, caplog):
    pictures = folder(128, ["dark", "light"])
    with pytest.raises(aezoo.Unavailable):
        aezoo.fit(pictures, "residual-photos")
    model = aezoo.fit(pictures)
    assert model.fitted.combination == "residual-gradients"
    assert model.fitted.preparation.shape == (64, 64, 3)
    assert "Fitting residual-gradients in its place" in caplog.text
