"""Measure how often the leaderboard's intervals cover the truth, and how often equals are split.

    python tools/figures/ranking_simulation.py [--trials 1000] [--only folds|seeds]

fold_simulation.py has the scenarios with folds. In those without, a trial draws a new test
set and new fits. Rows differ in difficulty, which all fits share; fits differ in skill by `wobble`,
in standard errors of one run's score. The truth is the mean score over all trials.
"""

import argparse
from functools import partial

import fold_simulation
import numpy as np
from scipy.special import ndtri

from aezoo.metrics import NON_NEGATIVE, Score, classification, embedding, reconstruction
from aezoo.ranking.statistics import Estimate, beats, difference

SHARED = 0.7  # of a row's variance, between fits
SETTINGS = [
    (1, 0),
    (2, 0),
    (2, 3),
    (3, 0),
    (3, 1),
    (3, 3),
    (5, 0),
    (5, 1),
    (5, 3),
]  # (repeats, wobble)
CLASS_SHARES = np.array([0.4, 0.25, 0.2, 0.1, 0.05])


def classifier(labels, difficulty, skill, accuracy=0.9):
    wrong = difficulty - skill > ndtri(accuracy)
    predictions = (labels + wrong) % len(CLASS_SHARES)
    return {"labels": labels, "predictions": predictions}


def reconstructor(labels, difficulty, skill):
    return {"errors": 0.02 * np.exp(0.7 * (difficulty - skill))}


def embedder(labels, difficulty, skill):
    cells = np.clip(50 + 15 * difficulty * np.exp(skill), 0, 99).astype(int)
    clusters = classifier(labels, difficulty, skill, 0.8)["predictions"]
    return {"labels": labels, "clusters": clusters, "cells": cells}


def detector(labels, difficulty, skill):
    own = labels[:, None] == np.arange(len(CLASS_SHARES))
    scores = np.where(own, 2 + skill - difficulty[:, None], difficulty[:, None])
    return {"labels": labels, "class_scores": scores, "novel": own[:, 2], "novelty": scores[:, 2]}


SCORES = {
    "accuracy": lambda fit: classification.accuracy(fit["labels"], fit["predictions"]),
    "balanced_accuracy": lambda fit: classification.balanced_accuracy(
        fit["labels"], fit["predictions"]
    ),
    "macro_f1": lambda fit: classification.macro_f1(fit["labels"], fit["predictions"]),
    "reconstruction_mse": lambda fit: Score.mean(fit["errors"], False, NON_NEGATIVE),
    "psnr": lambda fit: reconstruction.psnr(fit["errors"]),
    "uniformity": lambda fit: embedding.uniformity(fit["cells"]),
    "cluster_ari": lambda fit: embedding.adjusted_rand_index(fit["labels"], fit["clusters"]),
    "one_class_auroc": lambda fit: classification.macro_auroc(fit["labels"], fit["class_scores"]),
    "open_set_auroc": lambda fit: classification.auroc(fit["novel"], fit["novelty"]),
}

CASES = [  # (what the table says, metric, model, test rows)
    ("accuracy 0.7", "accuracy", partial(classifier, accuracy=0.7), 50),
    ("accuracy 0.9", "accuracy", classifier, 400),
    ("accuracy 0.98", "accuracy", partial(classifier, accuracy=0.98), 2000),
    ("accuracy 0.98", "accuracy", partial(classifier, accuracy=0.98), 80),
    ("accuracy 0.999", "accuracy", partial(classifier, accuracy=0.999), 80),
    ("balanced_accuracy", "balanced_accuracy", classifier, 400),
    ("macro_f1", "macro_f1", classifier, 400),
    ("reconstruction_mse", "reconstruction_mse", reconstructor, 80),
    ("psnr", "psnr", reconstructor, 400),
    ("uniformity", "uniformity", embedder, 400),
    ("cluster_ari", "cluster_ari", embedder, 400),
    ("one_class_auroc", "one_class_auroc", detector, 400),
    ("open_set_auroc", "open_set_auroc", detector, 400),
]


def trial(rng, metric, model, n, repeats, skills):
    """An estimate for each (mean, spread) of skill, all on one new test set."""
    labels = rng.choice(len(CLASS_SHARES), n, p=CLASS_SHARES)
    shared = np.sqrt(SHARED) * rng.normal(size=n)
    estimates = []
    for mean, spread in skills:
        fits = [
            model(labels, shared + np.sqrt(1 - SHARED) * rng.normal(size=n), skill)
            for skill in rng.normal(mean, spread, repeats)
        ]
        estimates.append(Estimate.of([SCORES[metric](fit) for fit in fits]))
    return estimates


def one_standard_error(rng, metric, model, n):
    """The change of skill that moves a score by its standard error, or 0.3 if that is less."""
    worse, better = (
        [trial(rng, metric, model, n, 1, [(skill, 0)])[0].mean for _ in range(200)]
        for skill in (-0.15, 0.15)
    )
    error = np.sqrt((np.var(worse) + np.var(better)) / 2)
    return 0.3 * min(1, error / abs(np.mean(better) - np.mean(worse)))


def coverage(rng, trials, case, unit, repeats, wobble):
    estimates = [trial(rng, *case, repeats, [(0, wobble * unit)])[0] for _ in range(trials)]
    truth = np.mean([one.mean for one in estimates])
    return np.mean([one.interval[0] <= truth <= one.interval[1] for one in estimates])


def splits(rng, trials, case, unit, repeats, wobble, *, models, lead=0):
    skills = [(lead * unit, wobble * unit)] + [(0, wobble * unit)] * (models - 1)
    boards = (trial(rng, *case, repeats, skills) for _ in range(trials))
    return np.mean([beats(board, higher_is_better=True).any() for board in boards])


def difference_coverage(rng, trials, case, unit, repeats, wobble):
    """One steady model against one that wobbles, which is the hard case for few repeats."""
    skills = [(unit, 0), (0, wobble * unit)]
    found = [difference(*trial(rng, *case, repeats, skills)) for _ in range(trials)]
    truth = np.mean([one.mean for one in found])
    return np.mean([one.interval[0] <= truth <= one.interval[1] for one in found])


def print_heading(title, size, settings):
    print(f"| {title} | {size} |", " | ".join(f"{a}, {b}" for a, b in settings), "|")
    print("|:--" + "|--:" * (len(settings) + 1) + "|")


def print_row(label, size, shares):
    print(f"| {label} | {size} |", " | ".join(f"{100 * s:.1f}" for s in shares), "|", flush=True)


def with_folds(trials, rng):
    rows, counts = [], dict.fromkeys(folds for folds, _ in fold_simulation.SETTINGS)
    print_heading("Covered, %", "Rows", fold_simulation.SETTINGS)
    for scenario in fold_simulation.SCENARIOS:
        found = np.concatenate([fold_simulation.simulate(scenario, k, trials, rng) for k in counts])
        print_row(scenario.name, scenario.rows, found[:, 0])
        rows.append((scenario, found))
    for column, title in enumerate(["Equal methods split, %", "Inflation needed, %"], start=1):
        print()
        print_heading(title, "Rows", fold_simulation.SETTINGS)
        for scenario, found in rows:
            print_row(scenario.name, scenario.rows, found[:, column])
    print()


def without_folds(trials, rng):
    def table(title, rows):
        print_heading(title, "Test rows", SETTINGS)
        for label, case, measure in rows:
            unit = one_standard_error(rng, *case)
            shares = [measure(rng, trials, case, unit, *setting) for setting in SETTINGS]
            print_row(label, case[2], shares)
        print()

    usual, errors = CASES[1][1:], CASES[7][1:]
    table(
        "Covered, %",
        [(label, case, coverage) for label, *case in CASES]
        + [("difference in accuracy", usual, difference_coverage)],
    )
    table(
        "Boards with a split, %",
        [
            ("2 equal classifiers", usual, partial(splits, models=2)),
            ("6 equal classifiers", usual, partial(splits, models=6)),
            ("2 equal reconstructors", errors, partial(splits, models=2)),
            ("2 classifiers 3 standard errors apart", usual, partial(splits, models=2, lead=-3)),
        ],
    )


def main():
    parts = {"folds": with_folds, "seeds": without_folds}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else parts:
        parts[name](arguments.trials, np.random.default_rng(1))


if __name__ == "__main__":
    main()
