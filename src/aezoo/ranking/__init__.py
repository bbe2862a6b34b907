"""Ranking stored runs: statistics, boards and head-to-head comparisons.

`runs` reads the stores, `entries` pools each configuration's repeats into the `Estimate`s of
`statistics` and `folds`, and `boards` puts those in order. `standings`, `summaries` and
`comparison` print them, through `tables` and `naming`. A run's record holds all that is needed, so
nothing here knows a task by name.
"""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, overload

from aezoo.errors import AezooError
from aezoo.ranking.comparison import Comparison, head_to_heads
from aezoo.ranking.runs import stored_runs
from aezoo.ranking.standings import Leaderboard
from aezoo.records import DEFAULT_STORE, Store

if TYPE_CHECKING:
    import pandas as pd

Names = str | Iterable[str] | None
Stores = str | Path | Store | Sequence[str | Path | Store]

__all__ = ["Comparison", "Leaderboard", "compare", "leaderboard"]


@overload
def leaderboard(
    store: Stores = ...,
    *,
    metric: Names = ...,
    against: str | None = ...,
    dataset: Names = ...,
    combination: Names = ...,
    summary: bool = ...,
    format: None = ...,
) -> "pd.DataFrame": ...


@overload
def leaderboard(
    store: Stores = ...,
    *,
    metric: Names = ...,
    against: str | None = ...,
    dataset: Names = ...,
    combination: Names = ...,
    summary: bool = ...,
    format: str,
) -> str: ...


def leaderboard(
    store: Stores = DEFAULT_STORE,
    *,
    metric: Names = None,
    against: str | None = None,
    dataset: Names = None,
    combination: Names = None,
    summary: bool = False,
    format: str | None = None,
) -> "pd.DataFrame | str":
    """The stored runs, ranked: a row for each combination, dataset and condition.

    Each metric has a column of means, with its 95% interval in `<metric>_low` and `<metric>_high`.

    Args:
        store: The folder that holds the runs, or a list of such folders to rank as one.
        metric: The metric to rank by, in place of each task's usual one. A list of several gives
            the methods-by-metrics table.
        against: A second metric to trade the first against. The column `on_frontier` then marks
            the rows that no other betters on both.
        dataset: Keep only the dataset, or datasets, of this name.
        combination: Keep only the combination, or combinations, of this name.
        summary: Give the methods-by-datasets table: a row for each method, and such columns for
            each dataset.
        format: Return text in place of a DataFrame: "table", "markdown", "csv", "json", or "latex",
            which for one metric is the methods-by-datasets table.

    >>> import aezoo
    >>> _ = aezoo.run("nearest-neighbour", data="digits", store="digit-runs")
    >>> aezoo.leaderboard("digit-runs")[["combination", "rank"]].values.tolist()
    [['nearest-neighbour', 1]]
    >>> "toprule" in aezoo.leaderboard("digit-runs", format="latex")
    True
    """
    ranked = ranked_runs(store, metric, against, dataset, combination)
    return ranked.frame(summary) if format is None else ranked.render(format, summary=summary)


def compare(
    store: Stores = DEFAULT_STORE,
    a: str | None = None,
    b: str | None = None,
    *,
    metric: str | None = None,
    dataset: Names = None,
    test_noise: float | None = None,
) -> Comparison:
    """`a` against `b`, wherever both ran: `compare("mlp", "pca")`, or with a store first.

    Print the result, or take its `objects()`.

    Args:
        store: The folder that holds the runs, or a list of such folders.
        a: A combination, followed by enough of its variant to pick one.
        b: The one to subtract from it.
        metric: The metric that decides the verdict, in place of their first shared task's.
        dataset: Keep only the dataset, or datasets, of this name.
        test_noise: Keep only this level of test noise.
    """
    if b is None and a is not None and isinstance(store, str):
        a, b = store, a
        store = DEFAULT_STORE
    if a is None or b is None:
        raise AezooError('compare needs two names, as in compare("mlp", "residual-svd").')
    return head_to_heads(stored_runs(_open(store)), a, b, metric, _listed(dataset), test_noise)


def ranked_runs(
    store: Stores, metric: Names, against: str | None, dataset: Names, combination: Names
) -> Leaderboard:
    return Leaderboard.of(
        _open(store),
        metrics=_listed(metric),
        against=against,
        datasets=_listed(dataset),
        combinations=_listed(combination),
    )


def _open(store: Stores) -> list[Store]:
    given = [store] if isinstance(store, str | os.PathLike | Store) else list(store)
    if not given:
        raise AezooError("the list of stores is empty. Name at least one.")
    return [each if isinstance(each, Store) else Store(Path(each)) for each in given]


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
