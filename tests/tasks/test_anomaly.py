"""The anomaly task's metrics, and what the other tasks do on an anomaly problem."""

import tracemalloc
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import zoom
from sklearn import metrics

import aezoo
from aezoo.metrics import classification
from aezoo.records import Store


@pytest.mark.parametrize("scores", [[1, 1, 1, 1], [0, 1, 2, 3], [3, 2, 1, 0], [2, 2, 0, 0]])
def test_average_precision_breaks_ties_as_scikit_learn_does(scores):
    anomalous = np.array([False, True, False, True])
    found = classification.average_precision(anomalous, np.array(scores, np.float32))
    assert found.value == pytest.approx(metrics.average_precision_score(anomalous, scores))


def test_a_rows_influence_on_average_precision_is_the_derivative_in_its_weight():
    rng = np.random.default_rng(0)
    anomalous = rng.random(30) < 0.3
    scores = np.round(rng.normal(size=30) + anomalous, 1)
    found = classification.average_precision(anomalous, scores)
    moved = [
        metrics.average_precision_score(anomalous, scores, sample_weight=1 + 1e-6 * row)
        for row in np.eye(30)
    ]
    np.testing.assert_allclose(found.influence, 30e6 * (moved - np.array(found.value)), atol=1e-4)


def defects(count, side):
    """Maps of 8 by 6 that are higher about a square defect, and masks with an unknown margin."""
    rng = np.random.default_rng(0)
    maps = rng.normal(size=(count, 8, 6)) + rng.normal(0, 0.3, (count, 1, 1))
    cells = np.zeros(maps.shape, np.int8)
    for grid, (row, column) in zip(cells[::2], rng.integers(5, size=(count, 2)), strict=False):
        grid[row : row + 2, column : column + 2] = 1
    masks = cells.repeat(side, axis=1).repeat(side, axis=2)
    masks[:, -3:] = -1
    return (maps + cells).astype(np.float32), masks


def exact_pixel_auroc(maps, masks):
    scale = masks.shape[1] / maps.shape[1]
    pixels = np.stack([zoom(one, scale, order=1, mode="nearest", grid_mode=True) for one in maps])
    return metrics.roc_auc_score(masks[masks >= 0], pixels[masks >= 0])


@pytest.mark.parametrize(
    ("side", "change"),
    [(1, np.round), (2, np.array), (16, np.array), (16, np.exp), (16, lambda maps: maps - 5000)],
    ids=["ties", "few pixels", "many pixels", "skewed", "far from zero"],
)
def test_pixel_auroc_is_within_a_thousandth_of_scikit_learns(side, change):
    maps, masks = defects(8, side)
    found = classification.pixel_auroc(*classification.pixel_quantiles(change(maps), masks))
    assert found.value == pytest.approx(exact_pixel_auroc(change(maps), masks), abs=1e-3)


def test_a_pictures_influence_on_pixel_auroc_foretells_leaving_it_out():
    maps, masks = defects(40, 2)
    found = classification.pixel_auroc(*classification.pixel_quantiles(maps, masks))
    without = [exact_pixel_auroc(*(np.delete(a, i, 0) for a in (maps, masks))) for i in range(40)]
    jackknife = 39 * (found.value - np.array(without))
    assert np.std(found.influence - jackknife) < 0.1 * np.std(jackknife)


def test_pixel_auroc_never_holds_all_the_pixels():
    maps, masks = defects(20, 64)
    tracemalloc.start()
    classification.pixel_auroc(*classification.pixel_quantiles(maps, masks))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * masks.size / 3


def test_masks_without_a_defect_give_no_pixel_auroc():
    maps, masks = defects(4, 1)
    assert classification.pixel_auroc(*classification.pixel_quantiles(maps, 0 * masks)) is None


class Mean:
    """It rebuilds every row as the mean training row."""

    def __init__(self, mean):
        self.mean = mean

    def encode(self, x):
        return x.reshape(len(x), -1)[:, :2]

    def decode(self, z):
        return np.tile(self.mean, (len(z), *[1] * self.mean.ndim))


@dataclass(frozen=True)
class MeanRecipe:
    model = Mean

    def fit(self, data, ctx):
        return Mean(data.x.mean(axis=0))


@pytest.fixture
def mean():
    wiring = {"encoder": "mean", "decoder": "mean"}
    aezoo.register(recipes={"mean": MeanRecipe}, combinations={"mean": wiring})


@pytest.fixture
def parts():
    x = np.random.default_rng(0).normal(size=(100, 4))
    labels = np.array(["ok"] * 85 + ["dent"] * 10 + ["tear"] * 5)
    x[85:] *= 2
    return {"train": (x[:50], labels[:50]), "test": (x[50:], labels[50:])}


def test_a_decoder_detects_by_its_error_and_is_scored_on_rebuilding_normal_rows(mean, parts):
    (train, _), (test, labels) = parts.values()
    errors = np.mean(((test - train.mean(axis=0)) / train.std(axis=0)) ** 2, axis=1)
    [row] = aezoo.run("mean", data=parts).to_dict("records")

    assert (row["task"], row["ranked_by"], row["normal"]) == ("anomaly", "anomaly_auroc", "ok")
    assert row["anomaly_auroc"] == pytest.approx(metrics.roc_auc_score(labels != "ok", errors))
    assert row["anomaly_ap"] == pytest.approx(
        metrics.average_precision_score(labels != "ok", errors)
    )
    assert row["anomaly_ap_low"] < row["anomaly_ap"] < row["anomaly_ap_high"]
    assert row["reconstruction_mse"] == pytest.approx(errors[labels == "ok"].mean(), rel=1e-4)
    assert "trustworthiness" in row and "knn_accuracy" not in row


def test_a_classifier_of_one_class_gets_no_accuracy_and_is_told_why(parts, caplog):
    board = aezoo.run("nearest-neighbour", data=parts)
    [record] = Store(Path("aezoo-runs")).records()

    assert record.tasks == ["anomaly"] and "accuracy" not in board
    assert "one class" in record.not_measured["classify"]
    assert "mistakes" not in caplog.text


@pytest.mark.parametrize(("name", "warned"), [("pca", True), ("pca-2d", False)])
def test_a_decoder_that_copies_its_rows_is_said_to_score_by_rounding(parts, caplog, name, warned):
    aezoo.run(name, data=parts)
    assert ("only rounding errors" in caplog.text) == warned


def test_the_one_class_that_unknown_leaves_keeps_its_open_set_auroc(blobs):
    board = aezoo.run("nearest-neighbour", data=blobs, unknown=[1, 2])
    assert board["open_set_auroc"][0] == board["anomaly_auroc"][0] == 1 and "accuracy" not in board


def test_a_decoders_error_map_is_scored_against_the_masks(mean, cases, cli):
    from PIL import Image

    def read(pattern):
        paths = sorted((cases / "mvtec_layout/part").glob(pattern))
        return np.stack([np.asarray(Image.open(path).convert("L")) / 255 for path in paths])

    errors = (read("test/*/*.png") - read("train/*/*.png").mean(axis=0)) ** 2
    masks = np.concatenate([0 * errors[:6], read("ground_truth/*/*.png")]) > 0
    out = cli("run", "mean", "--data", cases / "mvtec_layout/part").out

    expected = metrics.roc_auc_score(masks.ravel(), errors.ravel())
    assert aezoo.leaderboard()["pixel_auroc"][0] == pytest.approx(expected, abs=1e-3)
    assert out.index("part: anomaly") < out.index("pixel_auroc") < out.index("part: reconstruct")


class Own:
    ranked_by = "anomaly_auroc"

    def per_row(self, outputs):
        return {}

    def scores(self, experiment, rows):
        return {"anomaly_auroc": aezoo.Score(7.0)}


@pytest.mark.parametrize(
    "offer",
    [
        {"tasks": {"anomaly": Own()}},
        {"tasks": {"oddness": Own()}},
        {"metrics": {"anomaly_auroc": aezoo.Metric("reconstruct", lambda outputs: 7)}},
    ],
)
def test_a_plugins_task_or_metric_wins_over_the_anomaly_tasks(mean, parts, offer):
    aezoo.register(**offer)
    assert aezoo.run("mean", data=parts)["anomaly_auroc"].tolist() == [7]
