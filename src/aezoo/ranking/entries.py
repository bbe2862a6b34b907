"""From stored runs to entries: one configuration's repeats, pooled."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from aezoo.progress import log
from aezoo.ranking.influence import influence, is_needed
from aezoo.ranking.runs import Run, grouped
from aezoo.ranking.statistics import Estimate
from aezoo.records import DamagedRun, Record

OUTDATED = "outdated"
_WHY_OUTDATED = (
    "the combination has since been run with other code or settings. Run it here again to rank it."
)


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
    runs: tuple[Run, ...]
    """The finished repeats, by seed."""
    failures: int
    estimates: dict[str, Estimate]

    @property
    def records(self) -> list[Record]:
        return [run.record for run in self.runs]

    @property
    def record(self) -> Record:
        """The first repeat, which speaks for all in what they share."""
        return self.runs[0].record

    @property
    def name(self) -> str:
        return self.runs[0].name

    @property
    def classes(self) -> list[str]:
        """The names behind the stored labels and predictions."""
        return [*self.record.classes, *self.record.unseen_classes]

    @property
    def test_rows_in_train(self) -> int | None:
        """The most in any repeat."""
        counts = (record.test_rows_in_train for record in self.records)
        return max((count for count in counts if count is not None), default=None)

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


def absence_lines(absences: Sequence[Absence]) -> list[str]:
    lines = []
    alike = grouped(absences, lambda one: (one.name, one.status, one.reason))
    for (name, status, reason), group in alike.items():
        places = "; ".join(dict.fromkeys(one.arena.title for one in group))
        seeds = sorted({seed for one in group for seed in one.seeds})
        if status in ("failed", "damaged"):
            status += f" (seed {', '.join(map(str, seeds))})"
        lines.append(f"{name} on {places}: {status}{f': {reason}' if reason else ''}")
    return lines


def warn_of_outdated(absences: Sequence[Absence]) -> None:
    """For output that has no place of its own for the runs that it leaves out."""
    for line in absence_lines([one for one in absences if one.status == OUTDATED]):
        log.warning("%s", line)


def pool(runs: Sequence[Run]) -> tuple[list[Entry], list[Absence]]:
    """An entry for each configuration with a finished repeat, and an account of the other runs."""
    origins = _origins([run.record for run in runs])

    def identity(run: Run) -> tuple[Arena, str, str]:
        record = run.record
        data = (record.dataset, record.data_hash)
        unknown = tuple(sorted(record.unknown))
        arena = Arena(*data, record.train_limit, unknown, record.test_noise, origins[data])
        return arena, run.name, record.configuration

    def precedence(run: Run) -> tuple[int, bool, bool, float]:
        """Of the same run in several stores, the last in this order counts."""
        record = run.record
        return record.seed, not run.outdated, record.status == "finished", record.requested_at

    entries, absences = [], []
    groups = grouped(sorted(runs, key=precedence), identity)
    for key in sorted(groups, key=lambda key: (key[0].order, *key[1:])):
        arena, name, _ = key
        readable, lost = [], defaultdict(list)
        for seed, run in {run.record.seed: run for run in groups[key]}.items():
            if run.outdated:
                lost[OUTDATED, _WHY_OUTDATED].append(seed)
            elif run.record.status != "finished":
                lost[run.record.status, run.record.reason].append(seed)
            else:
                try:
                    readable.append((run, run.samples(is_needed)))
                except DamagedRun as error:
                    log.warning("%s", error)
                    lost["damaged", "its samples cannot be read; run it again"].append(seed)
        absences += [Absence(arena, name, *why, tuple(seeds)) for why, seeds in lost.items()]
        if not readable:
            continue
        finished = [run.record for run, _ in readable]
        estimates = {
            metric: Estimate.of(
                [record.metrics[metric].value for record in finished],
                [influence(metric, samples) for _, samples in readable],
            )
            for metric in finished[0].metrics
            if all(metric in record.metrics for record in finished)
        }
        failures = sum(len(seeds) for (status, _), seeds in lost.items() if status == "failed")
        entries.append(Entry(arena, tuple(run for run, _ in readable), failures, estimates))
    return entries, absences


def _origins(records: Sequence[Record]) -> dict[tuple[str, str], str]:
    """For each (dataset, data hash), the least that tells it from its namesakes."""
    origins: dict[tuple[str, str], str] = {}
    for dataset, runs in grouped(records, lambda record: record.dataset).items():
        versions = grouped(runs, lambda record: record.data_hash)
        sources = [min(run.source for run in group) for group in versions.values()]
        options = [max(run.table_options for run in group) for group in versions.values()]
        if len(versions) == 1:
            marks = [""]
        elif all(sources) and len(set(sources)) == len(versions):
            marks = sources
        elif len(set(options)) == len(versions):
            marks = options
        else:
            marks = [f"data {data:.8}" for data in versions]
        origins |= {(dataset, data): mark for data, mark in zip(versions, marks, strict=True)}
    return origins
