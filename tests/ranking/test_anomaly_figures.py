import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import aezoo
from aezoo.report.classes import roc_points

ANOMALOUS = np.arange(200) % 10 == 0


def detector(runs, name, scores, **arrays):
    arrays |= {"anomalous": ANOMALOUS, "anomaly_scores": scores, "labels": ANOMALOUS.astype(int)}
    marks = {"classes": ["good"], "unseen_classes": ["$bad$"]}
    runs.add(name, {"reconstruction_mse": np.ones(200)}, arrays=arrays, **marks)


@pytest.mark.parametrize("digits", [0, 6])
def test_a_roc_curve_has_scikit_learns_area_however_it_is_thinned(digits):
    rng = np.random.default_rng(0)
    anomalous = rng.random(5000) < 0.02
    scores = np.round(rng.normal(size=5000) + anomalous, digits)
    false, true = roc_points(anomalous, scores)

    assert len(false) <= 401 and (false[0], true[0], false[-1], true[-1]) == (0, 0, 1, 1)
    assert np.trapezoid(true, false) == pytest.approx(roc_auc_score(anomalous, scores), abs=1e-3)


def test_all_detectors_share_a_roc_figure_and_each_histogram_holds_every_row(runs):
    noise = np.random.default_rng(0).normal(size=200)
    kinds = {"_plain": noise + ANOMALOUS, "skewed": np.exp(5 * noise), "flat": 0 * noise}
    for name, scores in kinds.items():
        detector(runs, name, scores)
    figures = aezoo.figures(runs.store, folder="figures", format="pdf")

    [roc] = figures["toy-roc"].axes
    assert {text.get_text() for text in roc.get_legend().get_texts()} == set(kinds)
    bars = [patch for axes in figures["toy-anomaly-scores"].axes for patch in axes.patches]
    assert [patch.get_data().values.sum() for patch in bars] == pytest.approx([1] * 6)


def test_a_heat_map_reddens_the_picture_where_the_map_is_high(runs):
    maps = np.zeros((1, 4, 4), np.float32)
    maps[0, 0, 3] = 1
    shown = {"strangest_rows": np.array([10]), "strangest_input": np.ones((1, 32, 32, 1)) / 2}
    detector(runs, "one", np.arange(200.0), strangest_maps=maps, **shown)
    [axes] = aezoo.figures(runs.store)["toy-strangest"].axes

    pixels = np.asarray(axes.images[0].get_array()).astype(int)
    down, across = (
        np.argwhere(pixels[..., 0] - pixels[..., 2] > 100).mean(axis=0) / pixels.shape[:2]
    )
    assert 0.5 < down < 0.65 and across > 0.7
    assert axes.texts[0].get_text() == "\\$bad\\$\n10"
