"""What `fit` says of how well its model does, from rows that the scored model never saw."""

import math
from typing import Any

import numpy as np
from scipy.special import softmax

from aezoo.data import Dataset, Samples
from aezoo.data.rows import Rows
from aezoo.errors import counted
from aezoo.metrics import classification
from aezoo.model.evaluation import evaluation_of, outputs_of
from aezoo.model.tally import ClassReport
from aezoo.pipeline import Fitted, StageCache, fit_combination
from aezoo.pipeline.answers import in_chunks, temperature, with_equal_priors
from aezoo.pipeline.calibration import ROWS_FOR_A_THRESHOLD, HeldOutScores
from aezoo.progress import log
from aezoo.ranking.statistics import Estimate
from aezoo.ranking.tables import span
from aezoo.registry import Combination
from aezoo.splits import Splitter, taken
from aezoo.tasks import Anomaly, Embed, Reconstruct
from aezoo.tasks.bottleneck import Bottleneck, has_rate
from aezoo.tasks.evaluate import Measures, measure
from aezoo.tasks.experiment import Arrays, Experiment, Outputs

_MOST_TRIAL_ROWS, _MOST_HELD_OUT = 10_000, 2_000
_MOST_NAMED = 10
_COLLAPSE_ROWS = 1000
_TOO_FEW = "There are too few rows for a held-out score."


def say_score(
    fitted: Fitted,
    combination: Combination,
    data: Dataset,
    splitter: Splitter,
    cache: StageCache,
) -> None:
    """Log the score of a model that was fitted on `data`'s training part, through `cache`.

    A search for its settings has left out the `trial_rows`, which can therefore score it fairly.
    """
    if data.test is not None:
        _say_test_score(fitted, data.test, "the test part")
    elif fitted.held_out and len(fitted.classes) > 1:
        _say_cross_fitted(fitted, fitted.held_out, splitter.blocks())
    elif len(fitted.classes) == 1 and combination.head:
        log.info("There are no anomalies to measure it on. `aezoo evaluate` takes a file of some.")
    elif fitted.is_dictionary and len(data.train) > _MOST_TRIAL_ROWS:
        # A twin that was fitted on so few rows would say nothing of this dictionary.
        some = np.linspace(0, len(data.train) - 1, _MOST_TRIAL_ROWS).astype(int)
        _say_sparse_score(fitted, data.train.take(some), "its own training rows", held_out=False)
        log.info("  For a held-out score, give data with a test part, or use `aezoo evaluate`.")
    else:
        # The saved model has seen every row, so the score comes from a smaller twin.
        if not len(held := trial_rows(splitter, fitted.seed)):
            log.info(_TOO_FEW)
            return
        rows = data.train.take(
            splitter.subset(splitter.rest(held), _MOST_TRIAL_ROWS - _MOST_HELD_OUT, 0)
        )
        twin = fit_combination(combination, Rows.of(rows, combination.needs), fitted.seed, cache)
        twin = with_equal_priors(twin) if fitted.balanced else twin
        _say_test_score(twin, data.train.take(held), f"a trial fit to {len(rows):,} others")


def warn_of_collapse(fitted: Fitted, train: Rows) -> None:
    """Where a variational or quantised code says next to nothing of the training rows."""
    if not has_rate(fitted.chain):
        return
    x = train.filled[:: math.ceil(len(train) / _COLLAPSE_ROWS)]
    found = measure([Outputs(Experiment(fitted), x, x)], Measures({"own": Bottleneck()}, {}))
    if (rate := found.scores.get("rate")) and rate.warning:
        log.warning(
            "%s: %s, and its code holds %.2f nats. Give any weight on the code, such as beta, a "
            "lower value, or try another learning_rate.",
            *(fitted.combination, rate.warning, max(rate.value, 0)),
        )


def trial_rows(rows: Splitter, seed: int) -> np.ndarray:
    """The positions of the fifth that is held out from a trial; or of enough for a threshold."""
    count = len(rows.labelled)
    return rows.held_out(
        min(max(0.2, ROWS_FOR_A_THRESHOLD / count), 0.5, _MOST_HELD_OUT / count), seed
    )


def _say_cross_fitted(fitted: Fitted, held: HeldOutScores, groups: np.ndarray | None) -> None:
    groups = taken(groups, held.rows)
    report = ClassReport(fitted.classes, held.labels, held.scores.argmax(axis=1), groups)
    probabilities = softmax(held.scores.astype(float) / temperature(fitted), axis=1)
    weights = held.weights(np.array(fitted.class_counts))
    _say_classes(fitted, report, probabilities, weights, counted(len(held.rows), "training row"))


def _say_test_score(fitted: Fitted, test: Samples, where: str) -> None:
    chain = fitted.chain
    if fitted.is_dictionary:
        _say_sparse_score(fitted, test, where, held_out=True)
        return
    if not (chain.head or chain.decoder):
        test = test.take(np.arange(min(len(test), _MOST_TRIAL_ROWS)))
    rows, detects = f"{counted(len(test), 'sample')} ({where})", len(fitted.classes) == 1
    if chain.head and test.labels is None:
        log.info("The test part has no labels to measure it by.")
    elif chain.classifier and not detects:
        _say_test_classes(fitted, test, rows)
    else:
        tasks: dict[str, Any] = {"anomaly": Anomaly()} if detects else {}
        if not chain.head:
            tasks["own"] = Reconstruct() if chain.decoder else Embed()
        found = evaluation_of(fitted, in_chunks(fitted, test), Measures(tasks, {}))
        wanted = [metric for task in tasks.values() for metric in task.ranked_by]
        if metric := next(filter(found.metrics.__contains__, wanted), None):
            _say(metric, found.metrics[metric], rows, found.groups)
        if alarms := found.alarms:
            log.info("  at a false-reject rate of %g it %s", alarms.rate, alarms.sentence())
        elif not metric:
            log.info(_TOO_FEW)


def _say_sparse_score(fitted: Fitted, samples: Samples, where: str, *, held_out: bool) -> None:
    tasks: dict[str, Any] = {"reconstruct": Reconstruct(), "bottleneck": Bottleneck()}
    found = evaluation_of(fitted, in_chunks(fitted, samples), Measures(tasks, {}))
    first, *others = (m for m in ("explained_variance", "l0", "dead_share") if m in found.metrics)
    rows = f"{counted(len(samples), 'sample')} ({where})"
    groups = found.groups if found.groups != len(samples) else None
    _say(first, found.metrics[first], rows, groups, "held-out" if held_out else "training")
    log.info("  %s", ", ".join(f"{name} {found.metrics[name].mean:.4g}" for name in others))


def _say_test_classes(fitted: Fitted, test: Samples, rows: str) -> None:
    batches = outputs_of(fitted, in_chunks(fitted, test))
    found = measure(batches, Measures({"classify": _Verdicts()}, {}))
    kept = found.rows["classify"]
    report = ClassReport(found.classes, kept["labels"], kept["predictions"], found.groups)
    _say_classes(fitted, report, kept["probabilities"], np.ones(found.count), rows)


class _Verdicts:
    """Less than the task "classify", whose other metrics take another pass through the model."""

    ranked_by = ()

    def per_row(self, outputs: Outputs) -> Arrays:
        if (chances := outputs.probabilities) is None:
            chances = softmax(outputs.class_scores.astype(float), axis=1)
        return {
            "labels": outputs.labels,
            "predictions": outputs.predictions,
            "probabilities": chances,
        }

    def scores(self, experiment: Experiment, rows: Arrays) -> dict[str, Any]:
        return {}


def _say(
    metric: str, estimate: Estimate, rows: str, groups: int | None, part: str = "held-out"
) -> None:
    interval = f", 95% interval {span(estimate.interval, '.4f')}" if estimate.interval else ""
    rows += f" in {counted(groups, 'group')}" if groups else ""
    log.info("%s %s %.4f%s, on %s", part, metric, estimate.mean, interval, rows)


def _least(estimate: Estimate) -> float:
    return estimate.interval[0] if estimate.interval else estimate.mean


def _say_classes(
    fitted: Fitted, report: ClassReport, probabilities: np.ndarray, weights: np.ndarray, rows: str
) -> None:
    labels, groups = report.labels, report.groups
    accuracy = Estimate.of([classification.accuracy(labels, report.predictions, weights)], groups)
    _say("accuracy", accuracy, rows, None if groups is None else len(np.unique(groups)))
    area = classification.roc_auc(labels, probabilities, weights)
    majority = np.bincount(labels, weights).max() / weights.sum()
    recalls = {label: recall.mean for label, recall in report.recalls().items()}
    worst = sorted(recalls, key=recalls.__getitem__)[:_MOST_NAMED]
    part = f" (the lowest {len(worst)} of {len(recalls):,})" * (len(worst) < len(recalls))
    log.info("  majority share %.4f%s", majority, f", ROC AUC {area.value:.4f}" if area else "")
    each = (f"{report.classes[label]} {recalls[label]:.4f}" for label in sorted(worst))
    log.info("  recall%s: %s", part, ", ".join(each))
    # Equal priors give up accuracy on purpose.
    if _least(accuracy) <= majority and accuracy.mean < 1 and not fitted.balanced:
        # With a rare class, a model can rank the rows well and still seldom make it the likeliest.
        if area and _least(Estimate.of([area], groups)) > 0.5:
            log.info(
                "  It tells the classes apart, as the ROC AUC shows, though its accuracy is near "
                "the majority share. Use its probabilities, or try --balanced."
            )
        else:
            log.warning(
                "The model is %s than always naming the commonest class, which scores %.4f.",
                *("no better" if accuracy.mean <= majority else "not clearly better", majority),
            )
    if missed := [report.classes[c] for c in worst if not recalls[c] and c < len(fitted.classes)]:
        way_out = "" if fitted.balanced else " If rare classes matter, try --balanced."
        log.warning("The model found no held-out row of %s.%s", ", ".join(missed), way_out)
