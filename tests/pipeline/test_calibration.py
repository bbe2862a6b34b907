import numpy as np
import pytest
from scipy.special import softmax

from aezoo import AezooError
from aezoo.pipeline.calibration import Calibration, HeldOutScores, as_if_new


def calibration(*novelties, **others):
    labels = np.repeat(np.arange(len(novelties)), [len(each) for each in novelties])
    return Calibration(labels, np.concatenate(novelties), **others)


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
    labels = (softmax(logits, axis=1).cumsum(axis=1) < rng.random((8000, 1))).sum(axis=1)
    rows = HeldOutScores(np.arange(8000), labels, 37 * logits)
    assert rows.temperature(np.bincount(labels)) == pytest.approx(37, rel=0.1)


def test_dropping_a_class_keeps_the_others_thresholds():
    rows = calibration(np.arange(40.0), np.arange(40.0) * 2, np.arange(40.0) * 3)
    assert rows.without(1).thresholds(0.05, 2).tolist() == [38, 114]


def test_new_categories_reject_only_where_good_rows_seldom_bring_them():
    columns = {
        "category_features": np.array([0, 3, 9]),
        "new_category_rates": np.array([0.02, 0.3, 0]),
    }
    rejection = calibration(np.arange(1.0, 100), **columns).rejection(0.05, 1)
    assert sorted(rejection.closed_features) == [0, 9]
    assert rejection.thresholds.tolist() == [97]  # 2% go to new categories, so 3% to novelty


def test_a_category_that_one_subject_has_to_itself_counts_as_new():
    one_hot = np.eye(4)[[0, 0, 0, 0, 0, 1, 1, 2, 2, 3]]
    assert as_if_new(one_hot, [slice(0, 4)], None)[1] == 0.1
    asked, rates = as_if_new(one_hot, [slice(0, 4)], np.array([0, 1, 2, 3, 4, 5, 5, 6, 7, 7]))
    assert rates == 0.3 and np.flatnonzero(np.isnan(asked).all(axis=1)).tolist() == [5, 6, 9]
