"""The odd samples of one dataset without labels, each scored by a model that has not seen it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from aezoo.data import read_dataset
from aezoo.data.order import with_order
from aezoo.data.rows import Rows, finite
from aezoo.datasets import Located, locate
from aezoo.errors import AezooError, counted
from aezoo.lazy_rows import stored
from aezoo.model.abilities import Watcher, kind_with
from aezoo.model.defaults import default_combination, resolve
from aezoo.model.description import say_what_was_read
from aezoo.model.episodes import refuse_by_row
from aezoo.model.results import answers_for
from aezoo.pipeline import Fitted, StageCache, fit_combination
from aezoo.pipeline.answers import in_runs, named_columns, without_values
from aezoo.pipeline.calibration import USUAL_RATE, check_rate, rows_needed
from aezoo.pipeline.fitting import check_seed
from aezoo.pipeline.watching import blame
from aezoo.progress import bar, log
from aezoo.registry import Combination, Registry
from aezoo.series import Windows
from aezoo.splits import partition, renumbered, row_identities
from aezoo.table_options import ColumnNames, TableOptions

if TYPE_CHECKING:
    import pandas as pd

_FOLDS = 5


def outliers(
    data: Any,
    combination: str | None = None,
    *,
    false_reject_rate: float = USUAL_RATE,
    id_column: str | None = None,
    episodes: bool = False,
    label_column: str | None = None,
    encoding: str | None = None,
    ignore_column: ColumnNames = None,
    keep_column: ColumnNames = None,
    category_column: ColumnNames = None,
    group_column: str | None = None,
    time_column: str | None = None,
    window: int | None = None,
    order: str | None = None,
    kind: str | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    registry: str | Path | None = None,
) -> "pd.DataFrame":
    """Find the odd samples of `data`: a row for each, with `anomaly_score` and `rejected`.

    The samples are cut into five folds, with copies, subjects and neighbours in time kept together.
    Each fold is scored by a detector that was fitted to the others. Labels are not used.

    Args:
        data: A path, a dataset's name, an array or a DataFrame, whose index is kept.
        combination: The detector. By default, the one that suits the kind of data.
        false_reject_rate: The share of the samples to reject, which are the strangest. Equal
            scores at the cut are all rejected, unless that makes more than twice this share.
        id_column: A column of `data` to carry into the answer, after `sample`.
        episodes: For a series, give a row for each odd stretch. See `Model.predict`.
        label_column: A table's column of classes, if it has one that is not "label".
        encoding, ignore_column, keep_column, category_column, group_column: See `aezoo.fit`.
        time_column, window, order, kind: See `aezoo.fit`.
        seed, settings, registry: See `aezoo.fit`.

    >>> rows = np.random.default_rng(0).normal(size=(100, 3))
    >>> rows[41] = [9, -9, 9]
    >>> int(outliers(rows)["anomaly_score"].argmax())
    41
    """
    names = Registry.load(registry)
    options = TableOptions.of(
        id_column=id_column,
        label_column=label_column,
        encoding=encoding,
        ignore_column=ignore_column,
        keep_column=keep_column,
        category_column=category_column,
        group_column=group_column,
        time_column=time_column,
        window=window,
        order=order,
        kind=kind,
    )
    located = locate(data, names, options)
    found = find_outliers(located, combination, names, settings, false_reject_rate, seed, episodes)
    return answers_for(None if episodes else data, [found], id_column)


def find_outliers(
    data: Located,
    combination: str | None,
    names: Registry,
    settings: Mapping[str, Any] | None,
    rate: float,
    seed: int,
    episodes: bool,
) -> dict[str, Any]:
    """The answer by column."""
    check_seed(seed)
    check_rate(rate)
    chosen = resolve(combination, names, settings) if combination else None
    if chosen and not (chosen.one_class or (chosen.decoder and not chosen.uses_labels)):
        raise AezooError(
            f"{chosen.name} is no detector. Name one, such as anomaly-local, or an autoencoder "
            "that needs no labels."
        )
    dataset = read_dataset(
        data.source, data.options, keep_unlabelled=True, pooled=True, kinds=data.kinds
    )
    dataset = with_order(dataset, data.options.order)
    samples = replace(dataset.train, labels=None)
    if dataset.train.labels is not None:
        dataset = replace(dataset, notes=(*dataset.notes, "the labels are not used."))

    detector = chosen or default_combination("outliers", samples, names, settings)
    rows = Rows.of(samples, detector.needs, suspect=True)
    if episodes:
        refuse_by_row(id_column=data.options.id_column)
        watcher = kind_with(Watcher, rows.preparation, names.plugins)
    say_what_was_read(dataset, rows)
    scores, fits = _cross_fitted_scores(detector, rows, samples.origin, seed, keep=episodes)
    scores, blank = finite(samples, scores), rows.gaps is not None and without_values(rows.gaps)
    rejected = _highest(scores, rate)
    log.info("rejected the strangest %s of %s", f"{rejected.sum():,}", f"{len(scores):,}")
    if more := int(np.sum(blank & ~rejected)):
        log.info("and %s with no value in any column", counted(more, "row"))
    if len(scores) * rate < 1:
        log.warning(
            "A false-reject rate of %g rejects none of fewer than %s samples. Sort them by "
            "anomaly_score, or ask for a higher rate.",
            *(rate, f"{rows_needed(rate) + 1:,}"),
        )
    if episodes:
        blamed = sum(blame(fitted, rows.x, rejected & held) for held, fitted in fits)
        return watcher.episodes(replace(rows, source=samples), scores, rejected, np.asarray(blamed))
    answers = {"anomaly_score": scores, "rejected": rejected | blank}
    return named_columns(samples, data.options.id_column, answers)


def _cross_fitted_scores(
    combination: Combination, rows: Rows, origin: str, seed: int, *, keep: bool
) -> tuple[np.ndarray, list[tuple[np.ndarray, Fitted]]]:
    """Each row's score; and, if they are to `keep`, each fold's mask and the fit that scored it."""
    count = len(rows.data.x)
    fold_of = partition(None, count, _FOLDS, seed, rows.groups)
    if len(np.unique(fold_of)) < _FOLDS:
        raise AezooError(
            f"{origin} has too few samples to find the odd ones among. It takes {_FOLDS} or more "
            "that are not copies of each other, or of one subject."
        )
    scores, cache = np.empty(count, np.float32), StageCache()
    fits: list[tuple[np.ndarray, Fitted]] = []
    log.info("fitting %s to each of %d folds", combination.name, _FOLDS)
    with bar("folds", _FOLDS) as advance:
        for fold in range(_FOLDS):
            held = rows.take(np.flatnonzero(fold_of == fold))
            rest = rows.take(np.flatnonzero(fold_of != fold))
            fitted = fit_combination(combination, rest, seed, cache)
            chain, fits = fitted.chain, fits + [(fold_of == fold, fitted)] * keep
            scores[fold_of == fold] = np.concatenate(
                [
                    chain.anomaly_scores(chain.model_input(run.x, run.gaps))
                    for run in in_runs(fitted, held)
                ]
            )
            advance()
    if isinstance(rows.x, Windows):
        return scores, fits
    # Equal rows in different folds get one score, and so one verdict.
    (same,) = row_identities(stored(rows.x))
    if rows.gaps is not None:
        same = renumbered(same * count + row_identities(rows.gaps)[0])
    return (np.bincount(same, scores) / np.bincount(same)).astype(np.float32)[same], fits


def _highest(scores: np.ndarray, share: float) -> np.ndarray:
    """(n,) a mask of the highest `share` of the scores. Equal scores are all in it, or all out.

    A tie at the cut is in, unless that would make more than twice the share.
    """
    if not (wanted := math.floor(share * len(scores) + 1e-9)):
        return np.zeros(len(scores), bool)
    cut = np.sort(scores)[-wanted]
    if (with_tie := scores >= cut).sum() <= 2 * share * len(scores) + 1e-9:
        return with_tie
    log.warning(
        "The next %s samples have equal scores. They were left, since rejecting them all would "
        "make more than twice the share that was asked for.",
        f"{np.sum(scores == cut):,}",
    )
    return scores > cut
