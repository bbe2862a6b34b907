"""Fitting one model to a user's data, and saying what was read and how well it does."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from aezoo.data import Dataset, Samples, read_dataset
from aezoo.datasets import locate
from aezoo.model.description import disclosures
from aezoo.model.label_values import label_values
from aezoo.model.model import Model
from aezoo.model.predictions import warn_of_rare_classes
from aezoo.pipeline import Fitted, Prepared, fit_combination
from aezoo.pipeline.fitting import check_seed
from aezoo.progress import log
from aezoo.registry import Combination, Registry
from aezoo.splits import stratified_split, stratified_subset
from aezoo.table_options import ColumnNames, TableOptions

DEFAULTS = {"table": "residual-mixture", "pictures": "residual-gradients"}

_USUAL_RATE = 0.05
_FEW_ROWS = 5
_MOST_TRIAL_ROWS = 10_000


def fit(
    data: Any,
    combination: str | None = None,
    *,
    label_column: str | None = None,
    encoding: str | None = None,
    ignore_column: ColumnNames = None,
    keep_column: ColumnNames = None,
    category_column: ColumnNames = None,
    group_column: str | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    registry: str | Path | None = None,
    score: bool = False,
) -> Model:
    """Fit a combination: by default, the residual classifier that suits the kind of data.

    `data` is a path, a dataset's name, an array, a pair `(x, y)` or a DataFrame. If it has a test
    part, only its training part is fitted. With `score`, a held-out score is logged.

    >>> aezoo.fit("train.csv").save("model.aezoo")  # doctest: +SKIP
    """
    check_seed(seed)
    names = Registry.load(registry)
    chosen = resolve(combination, names, settings) if combination else None
    options = TableOptions.of(
        label_column=label_column,
        encoding=encoding,
        ignore_column=ignore_column,
        keep_column=keep_column,
        category_column=category_column,
        group_column=group_column,
    )
    located = locate(data, names, options)
    need_labels = chosen is None or chosen.uses_labels
    dataset = read_dataset(located.source, located.options, need_labels=need_labels)
    fitted = fit_dataset(dataset, chosen, names, settings, seed=seed, score=score)
    values = label_values(located.source, dataset.train, fitted.classes)
    return Model(replace(fitted, label_values=values), names)


def resolve(name: str, names: Registry, settings: Mapping[str, Any] | None) -> Combination:
    return names.variants([name], settings or {})[0][0]


def fit_dataset(
    dataset: Dataset,
    chosen: Combination | None,
    names: Registry,
    settings: Mapping[str, Any] | None,
    *,
    seed: int,
    score: bool = False,
) -> Fitted:
    """Fit `chosen`, or else the default for this kind of data with these `settings`."""
    if chosen and not chosen.uses_labels:
        dataset = replace(dataset, train=replace(dataset.train, labels=None))
    train = Prepared.of(dataset.train)
    chosen = chosen or resolve(DEFAULTS[train.preparation.kind], names, settings)
    _say_what_was_read(dataset, train)
    log.info("fitting %s", chosen.name)
    fitted = fit_combination(chosen, train, seed, calibrate=True)
    if fitted.calibration:
        warn_of_rare_classes(fitted, _USUAL_RATE)
    for sentence in disclosures(fitted):
        log.warning("%s", sentence)
    if score:
        _say_score(fitted, chosen, dataset)
    return fitted


def _say_what_was_read(dataset: Dataset, train: Prepared) -> None:
    noun = "pictures" if train.preparation.kind == "pictures" else "rows"
    log.info("read %s %s from %s", f"{len(dataset.train):,}", noun, dataset.train.origin)
    for line in (*dataset.notes, *train.preparation.describe()):
        log.info("  %s", line)
    if train.gaps is not None:
        log.info("  %s rows have empty cells", f"{train.gaps.any(axis=1).sum():,}")
    if train.classes:
        counts = dict(zip(train.classes, np.bincount(train.data.y).tolist(), strict=True))
        listed = ", ".join(f"{name} ({count:,})" for name, count in list(counts.items())[:30])
        log.info("  %d classes: %s%s", len(counts), listed, ", ..." * (len(counts) > 30))
        if few := [name for name, count in counts.items() if count < _FEW_ROWS]:
            log.warning(
                "There are fewer than %d %s of %s%s. A class's own model is capped at the "
                "dimensions that its rows span, and will be crude.",
                *(_FEW_ROWS, noun, ", ".join(few[:10]), ", ..." * (len(few) > 10)),
            )


def _say_score(fitted: Fitted, combination: Combination, dataset: Dataset) -> None:
    if dataset.test is not None:
        _say_test_score(fitted, dataset.test, "the test part")
    elif (held := fitted.held_out) and len(fitted.classes) > 1:
        right = held.scores.argmax(axis=1) == held.labels
        accuracy = np.average(right, weights=held.weights(np.array(fitted.class_counts)))
        log.info("held-out accuracy %.4f, on %d training rows", accuracy, len(right))
    elif len(fitted.classes) != 1 or not combination.classifier:
        # The saved model has seen every row, so the score comes from a smaller twin.
        pool = dataset.train
        if len(pool) > _MOST_TRIAL_ROWS:
            pool = pool.take(stratified_subset(pool.labels, len(pool), _MOST_TRIAL_ROWS, 0))
        kept, held_out = stratified_split(pool.labels, len(pool), 0.2, fitted.seed)
        if not len(held_out):
            log.info("There are too few rows for a held-out score.")
            return
        twin = Prepared.of(pool.take(kept))
        trial = fit_combination(combination, twin, fitted.seed)
        _say_test_score(trial, pool.take(held_out), f"a trial fit to {len(kept):,} others")


def _say_test_score(fitted: Fitted, test: Samples, where: str) -> None:
    chain, x = fitted.chain, fitted.preparation.transform(test)
    if chain.classifier:
        predicted = np.array(fitted.classes, object)[chain.class_scores(x).argmax(axis=1)]
        name, value = "accuracy", np.mean(predicted == test.labels)
    elif chain.decoder:
        name, value = "reconstruction_mse", np.mean((chain.reconstruct(x) - x) ** 2)
    else:
        from aezoo.runner import metrics

        x = x[:_MOST_TRIAL_ROWS]
        if len(x) <= 2 * metrics.NEIGHBOURS:
            log.info("There are too few rows for a held-out score.")
            return
        codes = chain.encode(x).reshape(len(x), -1)
        name, value = "trustworthiness", metrics.trustworthiness(x, codes).mean()
    log.info("held-out %s %.4f, on %s samples (%s)", name, value, f"{len(x):,}", where)
