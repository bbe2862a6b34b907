"""Measuring a fitted combination on test rows, by whatever roles it has."""

import time
from dataclasses import dataclass, field

import numpy as np
from sklearn.metrics import adjusted_rand_score

from aezoo.errors import Diverged
from aezoo.pipeline import Chain, Fitted
from aezoo.pipeline.classwise import grows, supervised
from aezoo.progress import log
from aezoo.protocols import Batch, Probabilistic
from aezoo.records import Measurement, Task
from aezoo.registry import Metric, Outputs
from aezoo.runner import metrics
from aezoo.runner.examples import examples
from aezoo.runner.trials import Trial
from aezoo.training import apply


@dataclass
class Evaluation:
    tasks: list[Task] = field(default_factory=list)
    metrics: dict[str, Measurement] = field(default_factory=dict)
    samples: dict[str, np.ndarray] = field(default_factory=dict)

    def add(self, name: str, task: Task | None, value: object, higher: bool = True) -> None:
        """`value` is one number, or one for each row."""
        values = np.asarray(value, dtype=float)
        mean = float(values.mean())
        self.metrics[name] = Measurement(value=mean, task=task, higher_is_better=higher)
        if values.ndim:
            self.samples[f"row:{name}"] = values.astype(np.float32)


def with_noise(clean: np.ndarray, level: float, bounded: bool, seed: int) -> np.ndarray:
    """The same noise for every combination, so that their results can be paired."""
    if not level:
        return clean
    noise = np.random.default_rng((seed, 1)).standard_normal(clean.shape, dtype=np.float32)
    noisy = clean + np.float32(level) * noise
    return np.clip(noisy, 0, 1, out=noisy) if bounded else noisy


def evaluate(fitted: Fitted, trial: Trial, noise: float, extra: dict[str, Metric]) -> Evaluation:
    chain, train, test, found = fitted.chain, trial.train.data, trial.test, Evaluation()
    x = with_noise(test.x, noise, fitted.preparation.bounded, fitted.seed)
    outputs, seconds = _outputs(chain, x, test)
    if outputs.predictions is not None and test.y is not None:
        _classification(found, chain, x, test.y, outputs.predictions)
        _one_class(found, chain, outputs)
        if trial.novel is not None:
            novel = with_noise(trial.novel, noise, fitted.preparation.bounded, fitted.seed + 1)
            _open_set(found, chain, x, novel)
    if outputs.reconstructions is not None:
        _reconstruction(found, outputs.reconstructions, test.x, fitted.preparation.bounded)
    if outputs.codes is not None and (outputs.codes.shape[1] == 2 or not found.tasks):
        _embedding(found, chain, outputs.codes, train, test)
    for name, metric in extra.items():
        if metric.task in found.tasks:
            _plugin_metric(found, name, metric, outputs)
    found.add("fit_seconds", None, fitted.duration.seconds, higher=False)
    found.add("compile_seconds", None, fitted.duration.compile_seconds, higher=False)
    found.add("predict_seconds", None, seconds, higher=False)
    found.add("parameters", None, chain.parameters(), higher=False)
    found.samples |= examples(chain, x, outputs)
    if test.y is not None:
        found.samples["labels"] = test.y
    return found


def _outputs(chain: Chain, x: np.ndarray, test: Batch) -> tuple[Outputs, float]:
    """All that the chain makes of `x`, and the seconds that its final answer takes."""
    roles = (chain.classifier, chain.decoder, chain.encoders)
    calls = (chain.class_scores, chain.reconstruct, chain.encode)
    results: list[np.ndarray | None] = []
    seconds = []
    for role, call in zip(roles, calls, strict=True):
        if not role:
            results.append(None)
            continue
        call(x[:1024])  # compiling is no part of the time to predict
        started = time.perf_counter()
        result = call(x)
        seconds.append(time.perf_counter() - started)
        if not np.isfinite(result).all():
            raise Diverged("its output on the test rows is not finite.")
        results.append(result)
    scores, reconstructions, codes = results
    predictions = None if scores is None else scores.argmax(axis=1)
    codes = None if codes is None else codes.reshape(len(codes), -1)
    return Outputs(test.x, test.y, scores, predictions, reconstructions, codes), seconds[0]


def _classification(
    found: Evaluation, chain: Chain, x: np.ndarray, labels: np.ndarray, predictions: np.ndarray
) -> None:
    found.tasks.append("classify")
    found.samples["predictions"] = predictions.astype(np.int32)
    found.add("accuracy", "classify", predictions == labels)
    found.add("balanced_accuracy", "classify", metrics.balanced_accuracy(labels, predictions))
    found.add("macro_f1", "classify", metrics.macro_f1(labels, predictions))
    model = chain.stages[str(chain.classifier)].model
    if isinstance(model, Probabilistic):
        probabilities = apply(model.class_probabilities, chain.through(chain.to_classifier, x))
        found.add("binary_accuracy", "classify", metrics.binary_accuracy(probabilities, labels))


def _one_class(found: Evaluation, chain: Chain, outputs: Outputs) -> None:
    """Only where each class's score is the work of a model that never saw the other classes."""
    *earlier, last = (stage.recipe for stage in chain.stages.values())
    scores, labels = outputs.class_scores, outputs.labels
    assert scores is not None and labels is not None
    if grows(last) and not any(map(supervised, earlier)) and len(np.unique(labels)) > 1:
        present = [label for label in np.unique(labels) if label < scores.shape[1]]
        areas = [metrics.auroc(scores[:, label], labels == label) for label in present]
        found.add("one_class_auroc", "classify", np.mean(areas))
        found.samples["class_scores"] = scores


def _open_set(found: Evaluation, chain: Chain, known: np.ndarray, unknown: np.ndarray) -> None:
    novelty = np.concatenate([chain.novelty(known), chain.novelty(unknown)])
    novel = np.arange(len(novelty)) >= len(known)
    found.add("open_set_auroc", "classify", metrics.auroc(novelty, novel))
    found.samples |= {"novelty": novelty, "novel": novel}


def _reconstruction(
    found: Evaluation, reconstructions: np.ndarray, clean: np.ndarray, bounded: bool
) -> None:
    found.tasks.append("reconstruct")
    errors = metrics.squared_error(reconstructions, clean)
    found.add("reconstruction_mse", "reconstruct", errors, higher=False)
    if bounded:  # both presume a range of 0 to 1
        losses = metrics.cross_entropy(reconstructions, clean)
        found.add("reconstruction_bce", "reconstruct", losses, higher=False)
        found.add("psnr", "reconstruct", metrics.psnr(errors.mean()))


def _embedding(
    found: Evaluation, chain: Chain, codes: np.ndarray, train: Batch, test: Batch
) -> None:
    found.tasks.append("embed")
    if len(codes) > 2 * metrics.NEIGHBOURS:
        found.add("trustworthiness", "embed", metrics.trustworthiness(test.x, codes))
    if codes.shape[1] == 2:
        found.samples |= {"positions": codes, "cells": metrics.cells(codes)}
        found.add("uniformity", "embed", metrics.uniformity(found.samples["cells"]))
    if train.y is not None and test.y is not None:
        known = chain.encode(train.x).reshape(len(train.x), -1)
        found.add("knn_accuracy", "embed", metrics.knn_correct(known, train.y, codes, test.y))
        found.samples["clusters"] = metrics.clusters(codes, len(np.unique(test.y)))
        found.add("cluster_ari", "embed", adjusted_rand_score(test.y, found.samples["clusters"]))


def _plugin_metric(found: Evaluation, name: str, metric: Metric, outputs: Outputs) -> None:
    try:
        values = np.asarray(metric.compute(outputs), dtype=float)
        if values.shape not in ((), (len(outputs.clean),)) or not np.isfinite(values).all():
            raise ValueError("it must give one finite number, or one for each test row")
    except Exception as error:
        log.warning('metric "%s" is left out: %s: %s', name, type(error).__name__, error)
    else:
        found.add(name, metric.task, values, metric.higher_is_better)
