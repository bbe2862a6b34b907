import numpy as np
import pytest

from aezoo import AezooError
from aezoo.pipeline.calibration import Calibration, softmax


def calibration(*novelties):
    labels = np.repeat(np.arange(len(novelties)), [len(each) for each in novelties])
    scores = np.eye(len(novelties))[labels]
    return Calibration.of(labels, scores, np.concatenate(novelties), np.bincount(labels))


def test_a_threshold_is_the_conformal_order_statistic():
    rows = calibration(np.arange(1.0, 100), np.arange(1.0, 20))
    assert rows.thresholds(0.05, 2).tolist() == [95, 19]


def test_a_rare_class_borrows_the_pooled_threshold_but_clears_its_own_rows():
    rows = calibration(np.arange(1.0, 96), np.array([0.0, 0.5]), np.array([200.0, 300.0]))
    assert rows.thresholds(0.05, 4).tolist() == [92, 93, 300, 93]
    assert rows.too_rare(0.05, 4).tolist() == [1, 2, 3]


def test_too_few_rows_for_a_rate_is_said_plainly():
    with pytest.raises(AezooError, match=r"needs 99 calibration rows.* has 30.*0\.033"):
        calibration(np.arange(30.0)).thresholds(0.01, 1)


@pytest.mark.parametrize("rate", [0, 1, -0.1, 5, float("nan")])
def test_a_rate_must_be_a_share(rate):
    with pytest.raises(AezooError, match="between 0 and 1"):
        calibration(np.arange(30.0)).thresholds(rate, 1)


def test_the_temperature_undoes_a_known_sharpening():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(8000, 4))
    labels = (softmax(logits).cumsum(axis=1) < rng.random((8000, 1))).sum(axis=1)
    rows = Calibration.of(labels, 37 * logits, np.zeros(8000), np.bincount(labels))
    assert rows.temperature() == pytest.approx(37, rel=0.1)
    assert rows.accuracy == pytest.approx(np.mean(logits.argmax(axis=1) == labels))


def test_dropping_a_class_keeps_the_others_thresholds():
    rows = calibration(np.arange(40.0), np.arange(40.0) * 2, np.arange(40.0) * 3)
    assert rows.without(1).thresholds(0.05, 2).tolist() == [38, 114]
