"""Fitting one model to a user's data, and saying what was read and how well it does."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from aezoo.data import Dataset, read_dataset, sorted_classes
from aezoo.data.labels import normal_class, normal_rows
from aezoo.data.order import with_order
from aezoo.data.rows import NORMAL, Rows, splitter_of
from aezoo.datasets import locate
from aezoo.errors import AezooError, counted, explain
from aezoo.model.defaults import default_combination, resolve
from aezoo.model.description import disclosures, say_what_was_read
from aezoo.model.held_out import say_score, trial_rows, warn_of_collapse
from aezoo.model.label_values import label_values
from aezoo.model.model import Model
from aezoo.observers import Event, Observer, Watch, flat_settings, open_observers
from aezoo.pipeline import Fitted, StageCache, fit_combination
from aezoo.pipeline.answers import warn_of_rare_classes, with_equal_priors
from aezoo.pipeline.calibration import USUAL_RATE
from aezoo.pipeline.fitting import check_seed
from aezoo.pipeline.sampling import with_code_mixtures
from aezoo.progress import log
from aezoo.recipes import NO_NEEDS, Needs, RecipeOptions
from aezoo.records.record import curves_before
from aezoo.registry import Combination, Registry
from aezoo.registry.search import check_tuning
from aezoo.splits import Splitter
from aezoo.table_options import ColumnNames, TableOptions

FOR_FEW_LABELS = "residual-propagated"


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
    time_column: str | None = None,
    window: int | None = None,
    order: str | None = None,
    kind: str | None = None,
    unlabelled: object = None,
    scaling: str | None = None,
    normal: object = None,
    tune: int | None = None,
    tune_metric: str | None = None,
    search: Mapping[str, Any] | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    registry: str | Path | None = None,
    score: bool = False,
    balanced: bool = False,
    callback: Observer | None = None,
) -> Model:
    """Fit a combination: by default, the residual classifier that suits the kind of data.

    For samples of one class, the default is a detector of samples that are unlike them.

    Args:
        data: A path, a dataset's name, an array, a pair `(x, y)` or a DataFrame. If it has a test
            part, only its training part is fitted.
        combination: The name of what to fit.
        label_column: A table's column of classes, if it is not "label".
        encoding: Of a text table that is not UTF-8.
        ignore_column: Columns to leave out.
        keep_column: Columns to use even if they look like ids.
        category_column: Columns to read as categories.
        group_column: Rows that share a value in this column are held out together. In a series,
            they are one machine's.
        time_column: Makes the rows a series, in this column's order.
        window: The steps in a series' windows, for a model that does not set its own.
        order: "time" holds out neighbouring rows in blocks, and "none" never does. By default they
            are if neighbours are alike.
        kind: Which kind of data it is, such as "table" or "pictures", in place of what it seems.
        unlabelled: The label that means none, such as -1. "none" makes every label a class.
        scaling: How a table's numbers are scaled: "columns", each by itself; "shared", all centred
            and divided by one number; or "none". By default, as the recipe asks, or by column.
        normal: Fit on this class alone, and take samples without a label to be of it.
        tune: Choose the settings by this many trials on validation rows, and fit the winner.
        tune_metric: What `tune` optimises, of any task. By default, what ranks the first board.
        search: What `tune` tries, in place of the defaults. See `aezoo.run`.
        seed: The random seed.
        settings: Changes like those of `--set`, as in `{"mlp.epochs": 5}`.
        registry: A file to read in place of ./registry.toml.
        score: Log a held-out score.
        balanced: Give every class the same prior, in place of its share of the training rows.
        callback: Called with an `aezoo.Event` at the start, for each epoch, and at the end.

    >>> import numpy as np
    >>> rows = np.array([[0.0], [0.1], [5.0], [5.1]])
    >>> fit((rows, ["a", "a", "b", "b"]), "nearest-neighbour").classes
    ('a', 'b')
    """
    check_seed(seed)
    check_tuning(tune, search or {}, tune_metric)
    needs = Needs(scaling=scaling)
    names = Registry.load(registry)
    chosen = resolve(combination, names, settings) if combination else None
    options = TableOptions.of(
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
        unlabelled=unlabelled,
    )
    located = locate(data, names, options)
    if located.name in names.entries["datasets"]:
        entry = names.dataset(str(located.name))
        normal = entry.normal if normal is None else normal
        needs = needs.over(Needs(scaling=entry.scaling))
    need_labels = normal is None and (chosen is None or chosen.uses_labels)
    dataset = read_dataset(
        located.source,
        located.options,
        need_labels=need_labels,
        by_default=chosen is None,
        keep_unlabelled=True,
        kinds=located.kinds,
    )
    fitted = fit_dataset(
        dataset if normal is None else _of_one_class(dataset, normal),
        chosen,
        names,
        settings,
        seed=seed,
        score=score,
        balanced=balanced,
        callback=callback,
        needs=needs,
        tune=tune,
        tune_metric=tune_metric,
        search=search,
        order=located.options.order,
    )
    values = label_values(located.source, dataset.train, fitted.classes)
    return Model(replace(fitted, label_values=values), names)


def _of_one_class(dataset: Dataset, name: object) -> Dataset:
    train = normal_rows(dataset.train, normal_class(name, dataset.train, dataset.test))
    notes = dataset.notes
    if others := len(dataset.train) - len(train):
        notes += (f"left out {counted(others, 'sample')} of other classes.",)
    return replace(dataset, train=train, notes=notes)


def fit_dataset(
    dataset: Dataset,
    chosen: Combination | None,
    names: Registry,
    settings: Mapping[str, Any] | None,
    *,
    seed: int,
    score: bool = False,
    balanced: bool = False,
    callback: Observer | None = None,
    needs: Needs = NO_NEEDS,
    tune: int | None = None,
    tune_metric: str | None = None,
    search: Mapping[str, Any] | None = None,
    order: str | None = None,
) -> Fitted:
    """Fit `chosen`, or else the default for this kind of data with these `settings`."""
    dataset = with_order(dataset, order)
    samples = dataset.train
    one_class = samples.labels is None or len(sorted_classes(samples.labels)) == 1
    job: Any = "unlabelled" if samples.labels is None else "detector" if one_class else "classifier"
    chosen = (chosen or default_combination(job, samples, names, settings)).asking(needs)
    if balanced and not chosen.classifier:
        raise AezooError(f"{chosen.name} has no classifier, so leave out --balanced.")
    if samples.reach and samples.labels is None and chosen.decoder:  # a log is watched for faults
        samples = normal_rows(samples, NORMAL)
    # A detector keeps the name of the class that it knows as normal.
    if not (chosen.uses_labels or chosen.one_class or (chosen.decoder and one_class)):
        samples = replace(samples, labels=None)
    train = Rows.of(samples, chosen.needs)
    say_what_was_read(replace(dataset, train=samples), train)
    _suggest_propagation(train, chosen)
    # Blocks of time are too large to sample by, so their copies are looked for again.
    copies = train.groups if train.groups.max() + 1 < len(train) else None
    known = Splitter(len(train), samples.labels, copies)
    # That takes a pass over the samples, and only a search or a score cuts them.
    splitter = splitter_of(samples) if train.ordered and (tune or score) else known
    cache = StageCache()  # which also remembers each picture's code, for the score

    untouched = None
    if tune:
        from aezoo.tuning.search import tuned_combination

        # The search leaves out the rows that the score and the calibration will come from.
        held = trial_rows(splitter, seed)
        # A metric may need the labels that the combination itself is not given.
        tried = (dataset.train if tune_metric else samples).take(splitter.rest(held))
        asked = tune, search or {}, tune_metric
        if tuned := tuned_combination(chosen, tried, names, *asked, seed, cache):
            chosen, untouched = tuned, held

    log.info("fitting %s", chosen.name)
    start = Event("start", "", chosen.name, dataset.name, flat_settings(chosen) | {"seed": seed})
    watch = Watch(open_observers(names, callback), start)
    try:
        fitted = fit_combination(
            chosen, train, seed, cache, calibrate=True, untouched=untouched, on_epoch=watch.epoch
        )
    except Exception as error:
        watch.end("failed", curves_before(error), reason=explain(error))
        raise
    watch.end("finished", fitted.curves, values={"fit_seconds": fitted.duration.seconds})

    fitted = with_code_mixtures(fitted, train)
    fitted = with_equal_priors(fitted) if balanced else fitted
    if fitted.calibration:
        warn_of_rare_classes(fitted, USUAL_RATE)
    for sentence in disclosures(fitted):
        log.warning("%s", sentence)
    warn_of_collapse(fitted, train)
    if score:
        say_score(fitted, chosen, replace(dataset, train=samples), splitter, cache)
    return replace(fitted, chain=replace(fitted.chain, codes=None))


def _suggest_propagation(train: Rows, chosen: Combination) -> None:
    """Where most labels are empty, and the last stage learns nothing from those rows."""
    labelled, rows = int(train.labelled.sum()), len(train)
    asks = (RecipeOptions.of(recipe).uses_unlabelled for recipe in chosen.recipes.values())
    if 2 * labelled < rows and len(train.classes) > 1 and not any(asks):
        log.warning(
            "Only %s of the %s samples have a label. To learn the classes from the others too, "
            "try --combination %s.",
            *(f"{labelled:,}", f"{rows:,}", FOR_FEW_LABELS),
        )
