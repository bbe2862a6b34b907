"""What `fit` says of how well its model does, from rows that the scored model never saw."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from aezoo.data import Dataset, Samples
from aezoo.metrics import classification
from aezoo.model.class_report import ClassReport
from aezoo.model.evaluation import measure
from aezoo.model.priors import temperature, with_equal_priors
from aezoo.model.rows import Chunk
from aezoo.pipeline import Fitted, Prepared, fit_combination
from aezoo.pipeline.calibration import HeldOutScores
from aezoo.progress import log
from aezoo.ranking.statistics import Estimate
from aezoo.ranking.tables import span
from aezoo.registry import Combination
from aezoo.splits import stratified_split, stratified_subset
from aezoo.tasks import aezoo_tasks
from aezoo.wording import counted

_MOST_TRIAL_ROWS = 10_000
_MOST_NAMED = 10
_TOO_FEW = "There are too few rows for a held-out score."


def say_score(
    fitted: Fitted, combination: Combination, dataset: Dataset, groups: np.ndarray | None
) -> None:
    """Log the score. `groups` are those of the training rows."""
    if dataset.test is not None:
        _say_test_score(fitted, dataset.test, "the test part")
    elif fitted.held_out and len(fitted.classes) > 1:
        _say_cross_fitted(fitted, fitted.held_out, groups)
    elif len(fitted.classes) != 1 or not combination.classifier:
        # The saved model has seen every row, so the score comes from a smaller twin.
        pool = replace(dataset.train, groups=groups)
        pool = pool.take(stratified_subset(pool.labels, len(pool), _MOST_TRIAL_ROWS, 0, groups))
        kept, held_out = stratified_split(pool.labels, len(pool), 0.2, fitted.seed, pool.groups)
        if not len(held_out):
            log.info(_TOO_FEW)
            return
        twin = fit_combination(combination, Prepared.of(pool.take(kept)), fitted.seed)
        twin = with_equal_priors(twin) if fitted.balanced else twin
        _say_test_score(twin, pool.take(held_out), f"a trial fit to {len(kept):,} others")


def _say_cross_fitted(fitted: Fitted, held: HeldOutScores, groups: np.ndarray | None) -> None:
    counts, groups = np.array(fitted.class_counts), None if groups is None else groups[held.rows]
    weights, predictions = held.weights(counts), held.scores.argmax(axis=1)
    probabilities = softmax(held.scores.astype(float) / temperature(fitted), axis=1)
    accuracy = Estimate.of([classification.accuracy(held.labels, predictions, weights)], groups)
    group_count = None if groups is None else len(np.unique(groups))
    _say("accuracy", accuracy, counted(len(held.rows), "training row"), group_count)
    area = classification.roc_auc(held.labels, probabilities, weights)
    report = ClassReport(fitted.classes, held.labels, predictions, groups)
    majority = np.bincount(held.labels, weights).max() / weights.sum()
    _say_classes(fitted, report, accuracy, area.value if area else None, majority)


def _say_test_score(fitted: Fitted, test: Samples, where: str) -> None:
    chain = fitted.chain
    name = "classify" if chain.classifier else "reconstruct" if chain.decoder else "embed"
    if name == "embed":
        test = test.take(np.arange(min(len(test), _MOST_TRIAL_ROWS)))
    task, (x, gaps) = aezoo_tasks()[name], fitted.preparation.transform_with_gaps(test)
    found = measure(fitted, [Chunk(test, x, gaps, x)], {name: task}, {})
    if not (metric := next(filter(found.metrics.__contains__, task.ranked_by), None)):
        log.info(_TOO_FEW)
        return
    rows = f"{counted(found.samples, 'sample')} ({where})"
    _say(metric, found.metrics[metric], rows, found.groups)
    if report := found.by_class:
        area = found.metrics["roc_auc"].mean if "roc_auc" in found.metrics else None
        _say_classes(fitted, report, found.metrics[metric], area, report.majority_share)


def _say(metric: str, estimate: Estimate, rows: str, groups: int | None) -> None:
    interval = f", 95% interval {span(estimate.interval, '.4f')}" if estimate.interval else ""
    rows += "" if groups is None else f" in {counted(groups, 'group')}"
    log.info("held-out %s %.4f%s, on %s", metric, estimate.mean, interval, rows)


def _say_classes(
    fitted: Fitted, report: ClassReport, accuracy: Estimate, area: float | None, majority: float
) -> None:
    recalls = {label: recall.mean for label, recall in report.recalls().items()}
    worst = sorted(recalls, key=recalls.__getitem__)[:_MOST_NAMED]
    part = f" (the lowest {len(worst)} of {len(recalls):,})" * (len(worst) < len(recalls))
    log.info("  majority share %.4f%s", majority, "" if area is None else f", ROC AUC {area:.4f}")
    each = (f"{report.classes[label]} {recalls[label]:.4f}" for label in sorted(worst))
    log.info("  recall%s: %s", part, ", ".join(each))
    if len(fitted.classes) < 2:
        return
    # Equal priors give up accuracy on purpose.
    low = accuracy.interval[0] if accuracy.interval else accuracy.mean
    if low <= majority and accuracy.mean < 1 and not fitted.balanced:
        log.warning(
            "The model is %s than always naming the commonest class, which scores %.4f.",
            *("no better" if accuracy.mean <= majority else "not clearly better", majority),
        )
    if missed := [report.classes[c] for c in worst if not recalls[c] and c < len(fitted.classes)]:
        way_out = "" if fitted.balanced else " If rare classes matter, try --balanced."
        log.warning("The model found no held-out row of %s.%s", ", ".join(missed), way_out)
