import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as reference
from sklearn.manifold import trustworthiness

import aezoo
from aezoo.records import Store
from aezoo.runner import metrics

rng = np.random.default_rng(0)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_class_averages_match_scikit_learn_when_classes_are_missing_on_either_side():
    labels, predictions = rng.choice([0, 1, 2, 5], 300), rng.choice([0, 1, 3], 300)
    balanced = reference.balanced_accuracy_score(labels, predictions)
    assert metrics.balanced_accuracy(labels, predictions) == pytest.approx(balanced)
    f1 = reference.f1_score(labels, predictions, average="macro")
    assert metrics.macro_f1(labels, predictions) == pytest.approx(f1)


def test_always_saying_no_has_a_binary_accuracy_of_nine_tenths():
    assert metrics.binary_accuracy(np.zeros((4, 10)), np.arange(4)).tolist() == [0.9] * 4
    assert metrics.binary_accuracy(np.array([[0.9, 0.6, 0.1, 0.2]]), np.array([0])) == [0.75]


def test_auroc_matches_scikit_learn_with_ties():
    scores, positive = rng.integers(0, 9, 200), rng.random(200) < 0.3
    assert metrics.auroc(scores, positive) == pytest.approx(
        reference.roc_auc_score(positive, scores)
    )


def test_cross_entropy_matches_log_loss():
    clean, drawn = rng.integers(0, 2, (9, 4, 4, 1)), rng.uniform(0.01, 0.99, (9, 4, 4, 1))
    expected = reference.log_loss(clean.ravel(), drawn.ravel())
    assert metrics.cross_entropy(drawn, clean).mean() == pytest.approx(expected)


@pytest.mark.parametrize("features", [7, 300])
def test_trustworthiness_in_blocks_matches_scikit_learn(monkeypatch, features):
    monkeypatch.setattr(metrics, "_DISTANCES_PER_BLOCK", 5000)
    x = rng.normal(size=(333, features)).astype(np.float32)
    codes = x[:, :2] + rng.normal(size=(333, 2))
    assert metrics.trustworthiness(x, codes).mean() == pytest.approx(
        trustworthiness(x, codes), abs=1e-5
    )


def test_uniformity_is_the_entropy_of_a_ten_by_ten_histogram():
    positions = np.vstack([rng.beta(0.5, 2, (999, 2)), [[1, 1]]])
    counts = np.histogram2d(*positions.T, bins=10, range=[[0, 1], [0, 1]])[0]
    expected = stats.entropy(counts.ravel(), base=100)
    assert metrics.uniformity(metrics.cells(positions)) == pytest.approx(expected)


def test_a_stored_run_agrees_with_metrics_worked_out_from_its_model_file(digits, tmp_path):
    x, y = digits
    (tmp_path / "d").mkdir()
    np.savez("d/train.npz", x=x[:600], y=y[:600])
    np.savez("d/test.npz", x=x[600:900], y=y[600:900])
    (tmp_path / "registry.toml").write_text(
        '[combinations.all]\nencoder = "pca2"\ndecoder = "pca2"\nclassifier = "subspace-bank"'
    )
    aezoo.run("all", data="d")
    store = Store(tmp_path / "aezoo-runs")
    [record] = store.records()
    model = aezoo.load(store.model_file(record))
    known, codes, labels = model.embed(x[:600]), model.embed(x[600:900]), y[600:900]
    nearest = np.argsort(((codes[:, None] - known) ** 2).sum(axis=2), axis=1)[:, :5]
    error = np.mean((model.reconstruct(x[600:900]) - x[600:900]) ** 2)
    predicted = model.predict(x[600:900])
    areas = [reference.roc_auc_score(labels == c, predicted[f"score:{c}"]) for c in range(10)]
    clusters = store.samples(record)["clusters"]
    expected = {
        "accuracy": np.mean(predicted["prediction"].astype(int) == labels),
        "one_class_auroc": np.mean(areas),
        "reconstruction_mse": error,
        "psnr": 10 * np.log10(1 / error),
        "knn_accuracy": np.mean(stats.mode(y[nearest], axis=1).mode == labels),
        "cluster_ari": reference.adjusted_rand_score(labels, clusters),
        "parameters": 64 * 3 + 10 * 64 * 21,
    }
    assert {k: record.metrics[k].value for k in expected} == pytest.approx(expected, rel=1e-4)
    assert (record.test_size, len(set(clusters))) == (300, 10)


def test_k_means_finds_separate_clusters(blobs):
    assert reference.adjusted_rand_score(blobs[1], metrics.clusters(blobs[0], 3)) == 1
