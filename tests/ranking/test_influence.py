import numpy as np
import pytest
from sklearn import metrics

from aezoo.ranking.influence import influence, is_needed

N = 300


@pytest.fixture(scope="module")
def samples():
    rng = np.random.default_rng(0)
    labels = rng.choice(4, N, p=[0.4, 0.3, 0.2, 0.1])
    # Rounded, so that scores tie.
    scores = np.round(rng.normal(size=(N, 4)) + 1.5 * (labels[:, None] == np.arange(4)), 1)
    return {
        "labels": labels,
        "predictions": scores.argmax(axis=1),
        "clusters": (scores.argmax(axis=1) + 1) % 4,
        "cells": rng.binomial(9, 0.3, N),
        "class_scores": scores,
        "novel": labels == 3,
        "novelty": scores[:, 3],
        "row:reconstruction_mse": rng.gamma(4, 0.01, N),
    }


def entropy(cells):
    shares = np.unique(cells, return_counts=True)[1] / len(cells)
    return -shares @ np.log(shares) / np.log(100)


DEFINITIONS = {
    "reconstruction_mse": lambda s: s["row:reconstruction_mse"].mean(),
    "psnr": lambda s: -10 * np.log10(s["row:reconstruction_mse"].mean()),
    "balanced_accuracy": lambda s: metrics.balanced_accuracy_score(s["labels"], s["predictions"]),
    "macro_f1": lambda s: metrics.f1_score(s["labels"], s["predictions"], average="macro"),
    "uniformity": lambda s: entropy(s["cells"]),
    "cluster_ari": lambda s: metrics.adjusted_rand_score(s["labels"], s["clusters"]),
    "open_set_auroc": lambda s: metrics.roc_auc_score(s["novel"], s["novelty"]),
    "one_class_auroc": lambda s: metrics.roc_auc_score(np.eye(4)[s["labels"]], s["class_scores"]),
}


@pytest.mark.parametrize("metric", DEFINITIONS)
def test_influence_foretells_the_score_of_each_bootstrap_resample(samples, metric):
    draws = np.random.default_rng(1).integers(N, size=(40, N))
    scores = [DEFINITIONS[metric]({k: v[rows] for k, v in samples.items()}) for rows in draws]
    foretold = influence(metric, samples).rows[draws].mean(axis=1)
    assert np.std(scores - foretold) < 0.25 * np.std(scores)


def test_every_array_that_influence_reads_is_loaded(samples):
    assert all(map(is_needed, samples))
    assert not is_needed("example_clean")


def test_a_metric_without_its_arrays_has_no_influence(samples):
    assert influence("my_metric", samples) is None
    assert influence("macro_f1", {"labels": samples["labels"]}) is None


@pytest.mark.parametrize("metric", ["balanced_accuracy", "macro_f1", "cluster_ari", "uniformity"])
@pytest.mark.parametrize("labels", [[0], [2, 2, 2], [0, 3, 5]])
def test_one_row_one_class_and_absent_classes_stay_finite(metric, labels):
    arrays = dict.fromkeys(["labels", "predictions", "clusters", "cells"], np.array(labels))
    assert influence(metric, arrays).rows == pytest.approx(0)
