"""The runs of one store or of several: the names that their rows go by, and their repeats.

A run is one stored fit. A repeat is what one seed gave: one run, or one for each fold.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from aezoo.errors import AezooError, suggestion
from aezoo.metrics import Score
from aezoo.ranking.folds import Fold
from aezoo.records import Record, Store, latest, outdated

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)

FORMAT_1_ORIGIN = "0.1.0"

Samples = Mapping[str, np.ndarray]
"""A run's stored arrays. See `aezoo.records.record`."""


@dataclass(frozen=True)
class Run:
    store: Store
    record: Record
    outdated: bool = False
    """Whether its combination has since been run with other code or settings."""
    origin: str = ""
    """Tells its row from others of the same name, where there are any: a store, or a release."""

    @property
    def name(self) -> str:
        return f"{self.record.name} [{self.origin}]" if self.origin else self.record.name

    def samples(self, wanted: Callable[[str], bool]) -> dict[str, np.ndarray]:
        return self.store.samples(self.record, wanted) if "samples.npz" in self.record.files else {}


@dataclass(frozen=True)
class Repeat:
    """What one seed of one configuration gave."""

    runs: tuple[Run, ...]
    """By fold."""

    @property
    def records(self) -> list[Record]:
        return [run.record for run in self.runs]

    @property
    def whole(self) -> Record:
        """The first fold's record, with the rows counted over all the folds."""
        records = self.records
        if len(records) == 1:
            return records[0]
        counts = {
            "train_size": round(sum(record.train_size for record in records) / len(records)),
            "test_size": sum(record.test_size for record in records),
            "test_rows_in_train": sum(record.test_rows_in_train or 0 for record in records),
        }
        return records[0].model_copy(update=counts)

    def has(self, metric: str) -> bool:
        return all(metric in record.metrics for record in self.records)

    def samples(self, wanted: Callable[[str], bool]) -> list[Samples]:
        """Each run's arrays whose names are `wanted`, and its rows' groups and positions."""
        return [
            run.samples(lambda name: wanted(name) or name in ("groups", "test_rows"))
            for run in self.runs
        ]

    def folds(self, metric: str, samples: Sequence[Samples]) -> list[Fold]:
        return [
            Fold(
                Score.stored(metric, record.metrics[metric].value, arrays),
                record.test_size,
                _positions(record, arrays),
                arrays.get("groups"),
            )
            for record, arrays in zip(self.records, samples, strict=True)
        ]

    def by_row(self, samples: Sequence[Samples], classes: Sequence[str]) -> dict[str, np.ndarray]:
        """The `test_rows` of all the folds in order, and what each fold stored of their classes.

        Labels and predictions become indices into `classes`, since each fold numbers its own.
        """
        parts = []
        same_classes = all(record.classes == self.runs[0].record.classes for record in self.records)
        for record, arrays in zip(self.records, samples, strict=True):
            own = class_numbers(record, classes)
            part = {name: own[arrays[name]] for name in ("labels", "predictions") if name in arrays}
            if same_classes and "class_residuals" in arrays:
                part["class_residuals"] = arrays["class_residuals"]
            parts.append(part | {"test_rows": _positions(record, arrays)[: record.test_size]})
        names = set.intersection(*map(set, parts))
        joined = {name: np.concatenate([part[name] for part in parts]) for name in names}
        order = np.argsort(joined["test_rows"]) if len(parts) > 1 else slice(None)
        return {name: rows[order] for name, rows in joined.items()}


def stored_runs(stores: Store | Sequence[Store]) -> list[Run]:
    """The runs of each store that no other run there has replaced."""
    runs = []
    for store in [stores] if isinstance(stores, Store) else stores:
        if not store.root.is_dir():
            raise AezooError(
                f"there is no run store at {store.root}. "
                "Make one with `aezoo run`, or give --store."
            )
        if not (records := store.records()):
            raise AezooError(f"{store.root} holds no runs. Make some with `aezoo run`.")
        runs += runs_of(store, latest(records))
    return _with_origins(runs)


def runs_of(store: Store, records: Collection[Record]) -> list[Run]:
    stale = outdated(records)
    return [Run(store, record, record.id in stale) for record in records]


def _with_origins(runs: Sequence[Run]) -> list[Run]:
    """Runs that may differ in more than data, condition and seed must not share a name."""
    ranked = [run for run in runs if not run.outdated]
    rerun = {run.record.combination for run in ranked if run.record.definition}
    named = [run for run in runs if run.outdated]
    for namesakes in grouped(ranked, lambda run: run.record.name).values():
        stores = _first_stores(namesakes)
        for run, store in zip(namesakes, stores, strict=True):
            origin = [str(store.root)] if len(set(stores)) > 1 else []
            if not run.record.definition and run.record.combination in rerun:
                origin.append(FORMAT_1_ORIGIN)
            named.append(replace(run, origin=", ".join(origin)))
    return named


def _first_stores(namesakes: Sequence[Run]) -> list[Store]:
    """For each run, the first store that holds a run with which it can share a row."""
    on_one_board = grouped(namesakes, lambda run: (run.record.version, run.record.subject))
    # The same code and settings give other configurations under other libraries or devices.
    clash = any(
        len({run.record.configuration for run in runs}) > 1 for runs in on_one_board.values()
    )
    first: dict[str, Store] = {}
    return [
        first.setdefault(run.record.configuration if clash else run.record.version, run.store)
        for run in namesakes
    ]


def select(
    runs: Sequence[Run], datasets: Collection[str], combinations: Collection[str]
) -> list[Run]:
    """The runs that pass the filters. An empty filter passes all."""
    require("dataset", datasets, {run.record.dataset for run in runs})
    require("combination", combinations, {run.record.combination for run in runs})
    chosen = [
        run
        for run in runs
        if (not datasets or run.record.dataset in datasets)
        and (not combinations or run.record.combination in combinations)
    ]
    if runs and not chosen:
        raise AezooError(
            f"{', '.join(combinations)} never ran on {', '.join(datasets)}. Drop one filter."
        )
    return chosen


def require(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise AezooError(f'no run has a {kind} named "{name}". {suggestion(name, known)}')


def class_names(records: Sequence[Record]) -> list[str]:
    """The classes of all these runs. The first run's stored labels are indices into them."""
    names = (name for record in records for name in (*record.classes, *record.unseen_classes))
    return list(dict.fromkeys(names))


def class_numbers(record: Record, classes: Sequence[str]) -> np.ndarray:
    """For each label that the run stored, its index in `classes`."""
    index = {name: number for number, name in enumerate(classes)}
    return np.array([index[name] for name in (*record.classes, *record.unseen_classes)], int)


def _positions(record: Record, arrays: Samples) -> np.ndarray:
    return arrays["test_rows"] if "test_rows" in arrays else np.arange(record.test_size)


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
