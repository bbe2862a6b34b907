import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import trustworthiness

import aezoo
from aezoo.metrics import classification, embedding, reconstruction
from aezoo.records import Store

rng = np.random.default_rng(0)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_class_averages_match_scikit_learn_when_classes_are_missing_on_either_side():
    labels, predictions = rng.choice([0, 1, 2, 5], 300), rng.choice([0, 1, 3], 300)
    balanced = reference.balanced_accuracy_score(labels, predictions)
    assert classification.balanced_accuracy(labels, predictions).value == pytest.approx(balanced)
    f1 = reference.f1_score(labels, predictions, average="macro")
    assert classification.macro_f1(labels, predictions).value == pytest.approx(f1)


def test_always_saying_no_has_a_binary_accuracy_of_nine_tenths():
    assert classification.outputs_right(np.arange(4), np.zeros((4, 10))).tolist() == [0.9] * 4
    assert classification.outputs_right(np.array([0]), np.array([[0.9, 0.6, 0.1, 0.2]])) == [0.75]


def test_cross_entropy_matches_log_loss():
    clean, drawn = rng.integers(0, 2, (9, 4, 4, 1)), rng.uniform(0.01, 0.99, (9, 4, 4, 1))
    expected = reference.log_loss(clean.ravel(), drawn.ravel())
    assert reconstruction.cross_entropy(drawn, clean).mean() == pytest.approx(expected)


@pytest.mark.parametrize("features", [7, 300])
def test_trustworthiness_in_blocks_matches_scikit_learn(shrink, features):
    shrink(embedding, _DISTANCES_PER_BLOCK=5000)
    x = rng.normal(size=(333, features)).astype(np.float32)
    codes = x[:, :2] + rng.normal(size=(333, 2))
    assert embedding.trustworthiness(x, codes).mean() == pytest.approx(
        trustworthiness(x, codes), abs=1e-5
    )


def test_uniformity_is_the_entropy_of_a_ten_by_ten_histogram():
    positions = np.vstack([rng.beta(0.5, 2, (999, 2)), [[1, 1]]])
    counts = np.histogram2d(*positions.T, bins=10, range=[[0, 1], [0, 1]])[0]
    expected = stats.entropy(counts.ravel(), base=100)
    assert embedding.uniformity(embedding.cells(positions)).value == pytest.approx(expected)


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
    clusters = embedding.clusters(codes, 10)
    mean, scale = known.mean(axis=0), known.std(axis=0)
    probe = LogisticRegression().fit((known - mean) / scale, y[:600])
    expected = {
        "accuracy": np.mean(predicted["prediction"].astype(int) == labels),
        "one_class_auroc": np.mean(areas),
        "reconstruction_mse": error,
        "psnr": 10 * np.log10(1 / error),
        "knn_accuracy": np.mean(stats.mode(y[nearest], axis=1).mode == labels),
        "linear_accuracy": probe.score((codes - mean) / scale, labels),
        "cluster_ari": reference.adjusted_rand_score(labels, clusters),
        "parameters": 64 * 3 + 10 * 64 * 21,
    }
    assert {k: record.metrics[k].value for k in expected} == pytest.approx(expected, rel=1e-4)
    assert (record.test_size, len(set(clusters))) == (300, 10)


def test_k_means_finds_separate_clusters(blobs):
    assert reference.adjusted_rand_score(blobs[1], embedding.clusters(blobs[0], 3)) == 1
