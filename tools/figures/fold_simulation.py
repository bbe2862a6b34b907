"""The scenarios with folds of tools/figures/ranking_simulation.py.

A trial draws a new dataset, cuts it as `aezoo run --folds` does, and refits a real learner on each
fold. The truth is the method's expected score at that training size: the mean over all trials.
The data has two views that are equally informative, so a learner on each makes two equal methods.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit

from aezoo.metrics import NON_NEGATIVE, Score, classification
from aezoo.ranking.folds import Fold, cross_validated
from aezoo.ranking.statistics import beats
from aezoo.splits import stratified_folds, stratified_subset

SETTINGS = [(folds, repeats) for folds in (2, 5, 10) for repeats in (1, 2, 3)]
SHARED = 0.7  # of the noise's variance, between the two views


def one_hot(y):
    return np.eye(y.max() + 1)[y]


def with_ones(x):
    return np.column_stack([x, np.ones(len(x))])


def nearest_mean(x, y, test, seed):
    means = one_hot(y).T @ x / np.bincount(y)[:, None]
    return test @ means.T - (means**2).sum(axis=1) / 2


def lda(x, y, test, seed):
    means = one_hot(y).T @ x / np.bincount(y)[:, None]
    weights = np.linalg.solve((x - means[y]).T @ (x - means[y]) / len(x), means.T)
    return test @ weights - (means.T * weights).sum(axis=0) / 2 + np.log(np.bincount(y))


def logistic(x, y, test, seed):
    x, weights = with_ones(x), np.zeros(x.shape[1] + 1)
    for _ in range(5):
        p = expit(x @ weights)
        hessian = (x.T * p * (1 - p)) @ x + np.eye(len(weights))
        weights -= np.linalg.solve(hessian, x.T @ (p - y) + weights)
    return (with_ones(test) @ weights)[:, None] * [0, 1]


def neighbours(x, y, test, seed, k=1):
    distances = (x**2).sum(axis=1) / 2 - test @ x.T
    near = distances.argmin(axis=1)[:, None] if k == 1 else distances.argpartition(k)[:, :k]
    return one_hot(y)[near].sum(axis=1)


def tree(x, y, test, seed, depth=None):
    from sklearn import config_context
    from sklearn.tree import DecisionTreeClassifier

    # On so few rows, the usual checks and seeding would take longer than the fit.
    state = np.random.RandomState(np.random.PCG64(seed))
    model = DecisionTreeClassifier(max_depth=depth, random_state=state)
    with config_context(skip_parameter_validation=True, assume_finite=True):
        return model.fit(x, y, check_input=False).predict_proba(test, check_input=False)


def random_features(x, y, test, seed, width=16):
    """Ridge regression on a random layer."""
    layer = np.random.default_rng(seed).normal(size=(x.shape[1], width)) / np.sqrt(x.shape[1])
    hidden, new = (with_ones(np.tanh(rows @ layer)) for rows in (x, test))
    return new @ np.linalg.solve(hidden.T @ hidden + np.eye(width + 1), hidden.T @ one_hot(y))


def pca(x, y, test, seed):
    mean = x.mean(axis=0)
    left_out = np.linalg.eigh((x - mean).T @ (x - mean))[1][:, :-2]
    return (((test - mean) @ left_out) ** 2).mean(axis=1)


METRICS = {
    "accuracy": lambda y, scores: classification.accuracy(y, scores.argmax(axis=1)),
    "macro_f1": lambda y, scores: classification.macro_f1(y, scores.argmax(axis=1)),
    "roc_auc": lambda y, scores: classification.auroc(y == 1, scores[:, 1] - scores[:, 0]),
    "reconstruction_mse": lambda y, errors: Score.mean(errors, False, NON_NEGATIVE),
}


@dataclass(frozen=True)
class Scenario:
    name: str
    learner: Callable
    rows: int
    columns: int
    separation: float
    """Between the classes' means, in standard deviations. At zero, the labels are noise."""
    shares: tuple[float, ...] = (0.5, 0.5)
    metric: str = "accuracy"
    labels: int | None = None
    subject_rows: int = 1

    def draw(self, rng):
        """Labels, groups and two views of the same rows."""
        groups = np.arange(self.rows) // self.subject_rows
        y = rng.choice(len(self.shares), self.rows, p=self.shares)[groups]
        shared, *own = rng.normal(size=(3, self.rows, self.columns))
        signal = self.separation / np.sqrt(2) * np.eye(self.columns)[y]
        views = signal + np.sqrt(SHARED) * shared[groups] + np.sqrt(1 - SHARED) * np.array(own)
        return y, groups if self.subject_rows > 1 else None, views.astype(np.float32)

    def repeat(self, y, groups, views, count, seed):
        """Each view's folds, under one partition."""
        fold_of, found = stratified_folds(y, len(y), count, seed, groups), [[] for _ in views]
        for fold in range(count):
            test, train = np.flatnonzero(fold_of == fold), np.flatnonzero(fold_of != fold)
            if self.labels:
                train = train[stratified_subset(y[train], len(train), self.labels, seed + fold)]
            for view, x in enumerate(views):
                outputs = self.learner(x[train], y[train], x[test], seed + 2 * fold + view)
                score = METRICS[self.metric](y[test], outputs)
                own_groups = None if groups is None else groups[test]
                found[view].append(Fold(score, len(test), test, own_groups))
        return found


SCENARIOS = [
    Scenario("nearest mean, noise labels", nearest_mean, 100, 10, 0),
    Scenario("1-NN, noise labels", neighbours, 100, 10, 0),
    Scenario("nearest mean", nearest_mean, 600, 3, 1.2),
    Scenario("LDA", lda, 100, 10, 1.5),
    Scenario("1-NN", neighbours, 400, 10, 3.5),
    Scenario("full tree", tree, 100, 10, 1.5),
    Scenario("logistic, classes 4 to 1", logistic, 1000, 8, 2, (0.8, 0.2)),
    Scenario("logistic, noise labels", logistic, 150, 25, 0),
    Scenario("logistic, roc_auc", logistic, 200, 15, 1.3, (0.6, 0.4), "roc_auc"),
    Scenario("5-NN, 3 classes", partial(neighbours, k=5), 210, 9, 2.2, (0.45, 0.35, 0.2)),
    Scenario("LDA, macro_f1", lda, 300, 12, 2.5, (0.45, 0.35, 0.2), "macro_f1"),
    Scenario("tree of depth 3", partial(tree, depth=3), 250, 4, 2),
    Scenario("random features", random_features, 300, 10, 2.5),
    Scenario("4 random features", partial(random_features, width=4), 300, 10, 2.5),
    Scenario("LDA, 60 subjects", lda, 300, 5, 2, subject_rows=5),
    Scenario("nearest mean, 20 labels", nearest_mean, 500, 10, 2, labels=20),
    Scenario("PCA, reconstruction_mse", pca, 150, 8, 3, metric="reconstruction_mse"),
]


def simulate(scenario, folds, trials, rng, repeats=(1, 2, 3)):
    """For each number of repeats, the shares of intervals that cover and of boards that split,
    and the variance of the scores over that which independent rows would give."""
    pairs = {count: [] for count in repeats}
    for _ in range(trials):
        data = scenario.draw(rng)
        runs = [
            scenario.repeat(*data, folds, int(s)) for s in rng.integers(2**30, size=max(repeats))
        ]
        for count, found in pairs.items():
            views = zip(*runs[:count], strict=True)
            found.append([cross_validated(one, subsampled=bool(scenario.labels)) for one in views])
    truth = np.mean([one.mean for pair in pairs[max(repeats)] for one in pair])
    return [
        (
            np.mean([covers(one.interval, truth) for pair in found for one in pair]),
            np.mean([beats(pair, higher_is_better=True).any() for pair in found]),
            inflation_needed([one for pair in found for one in pair]),
        )
        for found in pairs.values()
    ]


def inflation_needed(estimates):
    of_rows = np.mean([one.influence.var(ddof=1) / len(one.influence) for one in estimates])
    return np.var([one.mean for one in estimates]) / of_rows


def covers(interval, truth):
    return interval[0] <= truth <= interval[1]
