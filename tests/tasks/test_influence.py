from functools import partial

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn import metrics

from aezoo.metrics import (
    Score,
    classification,
    disentanglement,
    embedding,
    information,
    reconstruction,
)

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
        "probabilities": softmax(scores, axis=1),
        "errors": (errors := rng.gamma(4, 0.01, N)),
        "spreads": errors + rng.gamma(2, 0.05, N),
        "slots": rng.binomial(3, [0.2, 0.8], (N, 2)),
    }


def entropy(cells):
    shares = np.unique(cells, return_counts=True)[1] / len(cells)
    return -shares @ np.log(shares) / np.log(100)


def perplexity(slots):
    return stats.gmean([np.exp(stats.entropy(np.bincount(slot))) for slot in slots.T])


def gap(predictions, slots, labels):
    first, second = (metrics.mutual_info_score(labels, z) for z in (predictions, slots[:, 0] > 0))
    return (first - second) / stats.entropy(np.bincount(labels))


CLASSES = ("labels", "predictions")
METRICS = {  # ours, another implementation, and their arguments
    "mean": (Score.mean, np.mean, ["errors"]),
    "psnr": (reconstruction.psnr, lambda errors: -10 * np.log10(errors.mean()), ["errors"]),
    "balanced": (classification.balanced_accuracy, metrics.balanced_accuracy_score, CLASSES),
    "macro_f1": (classification.macro_f1, partial(metrics.f1_score, average="macro"), CLASSES),
    "uniformity": (embedding.uniformity, entropy, ["cells"]),
    "ari": (embedding.adjusted_rand_index, metrics.adjusted_rand_score, ["labels", "clusters"]),
    "auroc": (classification.auroc, metrics.roc_auc_score, ["novel", "novelty"]),
    "ap": (classification.average_precision, metrics.average_precision_score, ["novel", "novelty"]),
    "among": (
        lambda errors, used: Score.mean(errors[used]).among(used),
        lambda errors, used: errors[used].mean(),
        ["errors", "novel"],
    ),
    "macro_auroc": (
        classification.macro_auroc,
        lambda labels, scores: metrics.roc_auc_score(np.eye(4)[labels], scores),
        ["labels", "class_scores"],
    ),
    "roc_auc": (
        classification.roc_auc,
        partial(metrics.roc_auc_score, multi_class="ovr"),
        ["labels", "probabilities"],
    ),
    "explained_variance": (
        reconstruction.explained_variance,
        lambda errors, spreads: 1 - errors.sum() / spreads.sum(),
        ["errors", "spreads"],
    ),
    "perplexity": (
        lambda slots: information.codebook_perplexity(information.codebook_rate(slots), 2),
        perplexity,
        ["slots"],
    ),
    "mig": (
        lambda a, b, v: disentanglement.mutual_information_gap(np.c_[a, b[:, 0] > 0], v[:, None]),
        gap,
        ["predictions", "slots", "labels"],
    ),
    "log_loss": (classification.log_loss, metrics.log_loss, ["labels", "probabilities"]),
}


@pytest.mark.parametrize("metric", METRICS)
def test_a_score_is_right_and_its_influence_foretells_each_bootstrap_resample(samples, metric):
    ours, theirs, names = METRICS[metric]
    arguments = [samples[name] for name in names]
    score = ours(*arguments)
    assert score.value == pytest.approx(theirs(*arguments))
    draws = np.random.default_rng(1).integers(N, size=(40, N))
    resampled = [theirs(*(each[rows] for each in arguments)) for rows in draws]
    assert np.std(resampled - score.influence[draws].mean(axis=1)) < 0.25 * np.std(resampled)


def test_weighted_rows_count_as_in_scikit_learn(samples):
    labels, predictions, probabilities = (samples[name] for name in (*CLASSES, "probabilities"))
    weights = np.array([9.0, 3, 1, 1])[labels]
    area = metrics.roc_auc_score(labels, probabilities, multi_class="ovr", sample_weight=weights)
    assert classification.roc_auc(labels, probabilities, weights).value == pytest.approx(area)
    right = metrics.accuracy_score(labels, predictions, sample_weight=weights)
    assert classification.accuracy(labels, predictions, weights).value == pytest.approx(right)


@pytest.mark.parametrize("metric", ["balanced", "macro_f1", "ari", "uniformity"])
@pytest.mark.parametrize("labels", [[0], [2, 2, 2], [0, 3, 5]])
def test_one_row_one_class_and_absent_classes_stay_finite(metric, labels):
    ours, _, names = METRICS[metric]
    assert ours(*[np.array(labels)] * len(names)).influence == pytest.approx(0)
