"""From stored runs to entries: one configuration's repeats, pooled."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from aezoo.errors import AezooError, suggestion
from aezoo.progress import log
from aezoo.ranking.influence import influence, is_needed
from aezoo.ranking.statistics import Estimate
from aezoo.records import DamagedRun, Record, Store, current

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)


@dataclass(frozen=True)
class Arena:
    """A dataset under one condition. Only entries of one arena are ranked or paired."""

    dataset: str
    data_hash: str
    train_limit: int | None
    unknown: tuple[str, ...]
    test_noise: float
    origin: str = ""
    """Tells this dataset from another of the same name, where there is one."""

    @property
    def data(self) -> str:
        return f"{self.dataset} ({self.origin})" if self.origin else self.dataset

    @property
    def condition(self) -> list[str]:
        phrases = [
            self.train_limit is not None and f"train size {self.train_limit:,}",
            self.unknown and f"unknown {', '.join(self.unknown)}",
            self.test_noise and f"test noise {self.test_noise:g}",
        ]
        return [phrase for phrase in phrases if isinstance(phrase, str)]

    @property
    def title(self) -> str:
        return ", ".join([self.data, *self.condition])

    @property
    def order(self) -> tuple:
        return (self.data, self.unknown, self.train_limit or 0, self.test_noise, self.data_hash)


@dataclass(frozen=True, eq=False)
class Entry:
    arena: Arena
    records: tuple[Record, ...]
    """The finished repeats, by seed."""
    failures: int
    estimates: dict[str, Estimate]

    @property
    def record(self) -> Record:
        """The first repeat, which speaks for all in what they share."""
        return self.records[0]

    @property
    def name(self) -> str:
        return full_name(self.record)

    @property
    def classes(self) -> list[str]:
        """The names behind the stored labels and predictions."""
        return [*self.record.classes, *self.record.unseen_classes]

    def mean(self, metric: str) -> float | None:
        return self.estimates[metric].mean if metric in self.estimates else None

    @property
    def net_fit_seconds(self) -> float | None:
        """The mean fit time less compiling, which falls on whichever run happens to come first."""
        if (seconds := self.mean("fit_seconds")) is None:
            return None
        return seconds - (self.mean("compile_seconds") or 0.0)


@dataclass(frozen=True)
class Absence:
    """Runs that are not ranked, and why."""

    arena: Arena
    name: str
    status: str
    reason: str
    seeds: tuple[int, ...] = ()


def full_name(record: Record) -> str:
    return f"{record.combination} {record.variant}".strip()


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def stored(store: Store) -> list[Record]:
    """The store's current records."""
    if not store.root.is_dir():
        raise AezooError(
            f"there is no run store at {store.root}. Make one with `aezoo run`, or give --store."
        )
    if not (records := current(store.records())):
        raise AezooError(f"{store.root} holds no runs. Make some with `aezoo run`.")
    return records


def require(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise AezooError(f'no run has a {kind} named "{name}". {suggestion(name, known)}')


def select(
    records: Sequence[Record], datasets: Collection[str], combinations: Collection[str]
) -> list[Record]:
    """The records that pass the filters. An empty filter passes all."""
    require("dataset", datasets, {record.dataset for record in records})
    require("combination", combinations, {record.combination for record in records})
    chosen = [
        record
        for record in records
        if (not datasets or record.dataset in datasets)
        and (not combinations or record.combination in combinations)
    ]
    if records and not chosen:
        raise AezooError(
            f"{', '.join(combinations)} never ran on {', '.join(datasets)}. Drop one filter."
        )
    return chosen


def pool(store: Store, records: Sequence[Record]) -> tuple[list[Entry], list[Absence]]:
    """An entry for each configuration with a finished repeat, and an account of the other runs."""
    origins = _origins(records)

    def identity(record: Record) -> tuple[Arena, str, str]:
        data = (record.dataset, record.data_hash)
        unknown = tuple(sorted(record.unknown))
        arena = Arena(*data, record.train_limit, unknown, record.test_noise, origins[data])
        return arena, full_name(record), record.configuration

    entries, absences = [], []
    groups = grouped(sorted(records, key=lambda one: (one.seed, one.requested_at)), identity)
    for key in sorted(groups, key=lambda key: (key[0].order, *key[1:])):
        arena, name, _ = key
        readable, lost = [], defaultdict(list)
        for record in {record.seed: record for record in groups[key]}.values():
            if record.status != "finished":
                lost[str(record.status), record.reason].append(record.seed)
                continue
            try:
                has_samples = "samples.npz" in record.files
                readable.append((record, store.samples(record, is_needed) if has_samples else {}))
            except DamagedRun as error:
                log.warning("%s", error)
                lost["damaged", "its samples cannot be read; run it again"].append(record.seed)
        absences += [Absence(arena, name, *why, tuple(seeds)) for why, seeds in lost.items()]
        if not readable:
            continue
        finished = tuple(record for record, _ in readable)
        estimates = {
            metric: Estimate.of(
                [record.metrics[metric].value for record in finished],
                [influence(metric, samples) for _, samples in readable],
            )
            for metric in finished[0].metrics
            if all(metric in record.metrics for record in finished)
        }
        failures = sum(len(seeds) for (status, _), seeds in lost.items() if status == "failed")
        entries.append(Entry(arena, finished, failures, estimates))
    return entries, absences


def _origins(records: Sequence[Record]) -> dict[tuple[str, str], str]:
    """For each (dataset, data hash), the least that tells it from its namesakes."""
    origins = {}
    for dataset, runs in grouped(records, lambda record: record.dataset).items():
        versions = grouped(runs, lambda record: record.data_hash)
        sources = {data: min(run.source for run in group) for data, group in versions.items()}
        by_source = all(sources.values()) and len(set(sources.values())) == len(sources)
        for data, source in sources.items():
            origin = source if by_source else f"data {data:.8}"
            origins[dataset, data] = origin if len(sources) > 1 else ""
    return origins
