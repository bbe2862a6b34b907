"""`aezoo run`, from Python."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aezoo.errors import AezooError
from aezoo.observers import Observer
from aezoo.progress import log
from aezoo.ranking import Leaderboard
from aezoo.records import DEFAULT_STORE, Record, Store
from aezoo.registry import Registry
from aezoo.runner import Request, execute
from aezoo.runner.saved import names_a_model_file
from aezoo.table_options import ColumnNames, TableOptions

if TYPE_CHECKING:
    import pandas as pd


def run(
    *names: str | Path,
    data: Any = None,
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
    seed: int = 0,
    repeats: int | None = None,
    folds: int | None = None,
    tune: int | None = None,
    tune_metric: str | None = None,
    search: Mapping[str, Any] | None = None,
    test_noise: float | Sequence[float] = (),
    train_size: int | Sequence[int] = (),
    labels: int | Sequence[int] = (),
    unknown: Sequence[object] = (),
    normal: object = None,
    tasks: str | Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    store: str | Path = DEFAULT_STORE,
    registry: str | Path | None = None,
    force: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    observe: str | Sequence[str] = (),
    callback: Observer | None = None,
) -> "pd.DataFrame":
    """Run combinations or suites, as `aezoo run` does, and return their leaderboard.

    A run that fails is logged and left off the board.

    Args:
        *names: Combinations or suites; the default is the suite "quick". The path of a model file
            is measured beside them, without being refitted.
        data: A path, a dataset's name, an array, a pair `(x, y)` or a DataFrame; or your own
            parts, as `{"train": ..., "test": ...}`.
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
        scaling: "columns", "shared" or "none": see `aezoo.fit`.
        seed: The first seed.
        repeats: How many seeds to fit with.
        folds: Test every row once, in this many folds. Any test part is pooled with the rest.
        tune: Choose each combination's settings by this many trials on validation rows.
        tune_metric: What `tune` optimises, of any task. By default, what ranks the first board.
        search: What `tune` tries, in place of the defaults: a list or a range for each setting, as
            in `{"mlp.dropout": [0.0, 0.5], "mlp.learning_rate": "1e-4..1e-2"}`.
        test_noise: Levels of Gaussian noise on the test samples.
        train_size: Numbers of training rows to use.
        labels: Numbers of training rows that keep their labels. The others are given unlabelled.
        unknown: Classes to leave out of the fit, to test rejection.
        normal: The class to train on alone. Test rows of all others count as anomalies.
        tasks: Costly tasks to measure as well, such as "generate" and "likelihood".
        settings: Changes like those of `--set`, as in `{"mlp.epochs": 5}`.
        store: The folder that holds the runs.
        registry: A file to read in place of ./registry.toml.
        force: Refit what is already stored.
        workers: Run the jobs in this many local processes.
        scheduler: Run the jobs on the Dask cluster at this address.
        observe: Observers to tell, each as NAME or NAME=PLACE: "tensorboard", "mlflow=logs".
        callback: Called with an `aezoo.Event` at each run's start, epochs and end.

    >>> board = run("nearest-neighbour", data="digits")
    >>> bool(board["accuracy"][0] > 0.95)
    True
    """
    request = Request(
        names=[name for each in names for name in _listed(each)],
        data=[] if data is None else [data],
        options=TableOptions.of(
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
        ),
        seed=seed,
        repeats=repeats,
        folds=folds,
        scaling=scaling,
        tune=tune,
        tune_metric=tune_metric,
        search=search or {},
        labels=_listed(labels),
        test_noise=_listed(test_noise),
        train_size=_listed(train_size),
        unknown=[str(label) for label in _listed(unknown)],
        normal=None if normal is None else str(normal),
        settings=settings or {},
        workers=workers,
        scheduler=scheduler,
        observe=_listed(observe or ()),
        callback=callback,
        tasks=_listed(tasks or ()),
    )
    runs = Store(Path(store))
    outcome = execute(request, loaded := Registry.load(registry), runs, force=force)
    if not outcome.with_status("finished"):
        raise AezooError(f"no run finished: {outcome.records[0].reason}")
    return leaderboard_of(outcome.records, runs, request.names, loaded).frame()


def leaderboard_of(
    records: Sequence[Record], store: Store, named: Sequence[str | Path], registry: Registry
) -> Leaderboard:
    """What a request's runs show. A suite that is run alone may choose the metrics."""
    names = [str(name) for name in named if not names_a_model_file(name, registry)]
    if len(names) == 1 and names[0] in registry.entries["suites"]:
        suite = registry.suite(names[0])
        try:
            return Leaderboard.of(store, records, metrics=suite.metric, against=suite.against)
        except AezooError as error:
            log.warning("%s cannot have its own board: %s", names[0], error)
    return Leaderboard.of(store, records)


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple | range) else [values]
