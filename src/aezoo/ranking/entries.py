"""From stored runs to entries: one configuration's repeats, pooled."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aezoo.metrics.score import PREFIXES, Score
from aezoo.progress import log
from aezoo.ranking.runs import Run, Samples, grouped
from aezoo.ranking.statistics import Estimate
from aezoo.records import Curve, DamagedRun, Record

OUTDATED = "outdated"
_WHY_OUTDATED = (
    "the combination has since been run with other code or settings. Run it here again to rank it."
)


@dataclass(frozen=True)
class Condition:
    """A dataset, with its train size, unknown classes and noise. Only its entries are paired."""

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
    def qualifiers(self) -> list[str]:
        phrases = [
            self.train_limit is not None and f"train size {self.train_limit:,}",
            self.unknown and f"unknown {', '.join(self.unknown)}",
            self.test_noise and f"test noise {self.test_noise:g}",
        ]
        return [phrase for phrase in phrases if isinstance(phrase, str)]

    @property
    def title(self) -> str:
        return ", ".join([self.data, *self.qualifiers])

    @property
    def order(self) -> tuple:
        return (self.data, self.unknown, self.train_limit or 0, self.test_noise, self.data_hash)


@dataclass(frozen=True, eq=False)
class Entry:
    condition: Condition
    runs: tuple[Run, ...]
    """The finished repeats, by seed."""
    failures: int
    estimates: dict[str, Estimate]
    groups: np.ndarray | None
    """The subjects and copies among the test rows, if there are any."""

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

    @property
    def net_fit_seconds(self) -> float | None:
        return _mean([record.net_fit_seconds for record in self.records])

    @property
    def parameter_count(self) -> float | None:
        return _mean([record.parameter_count for record in self.records])


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


@dataclass(frozen=True)
class UnrankedRun:
    """Runs that are not ranked, and why."""

    condition: Condition
    name: str
    status: str
    reason: str
    seeds: tuple[int, ...] = ()
    curves: Sequence[Curve] = ()
    """What the first of those seeds had trained before it failed."""


def unranked_lines(unranked: Sequence[UnrankedRun]) -> list[str]:
    lines = []
    alike = grouped(unranked, lambda one: (one.name, one.status, one.reason))
    for (name, status, reason), group in alike.items():
        places = "; ".join(dict.fromkeys(one.condition.title for one in group))
        seeds = sorted({seed for one in group for seed in one.seeds})
        if status in ("failed", "damaged"):
            status += f" (seed {', '.join(map(str, seeds))})"
        lines.append(f"{name} on {places}: {status}{f': {reason}' if reason else ''}")
    return lines


def warn_of_outdated(unranked: Sequence[UnrankedRun]) -> None:
    """For output that has no place of its own for the runs that it leaves out."""
    for line in unranked_lines([one for one in unranked if one.status == OUTDATED]):
        log.warning("%s", line)


def pool(runs: Sequence[Run]) -> tuple[list[Entry], list[UnrankedRun]]:
    """An entry for each configuration with a finished repeat, and an account of the other runs."""
    origins = _origins([run.record for run in runs])

    def identity(run: Run) -> tuple[Condition, str, str]:
        record = run.record
        data = (record.dataset, record.data_hash)
        unknown = tuple(sorted(record.unknown))
        condition = Condition(*data, record.train_limit, unknown, record.test_noise, origins[data])
        return condition, run.name, record.configuration

    def precedence(run: Run) -> tuple[int, bool, bool, float]:
        """Of the same run in several stores, the last in this order counts."""
        record = run.record
        return record.seed, not run.outdated, record.status == "finished", record.requested_at

    entries: list[Entry] = []
    unranked: list[UnrankedRun] = []
    alike = grouped(sorted(runs, key=precedence), identity)
    keys = sorted(alike, key=lambda key: (key[0].order, *key[1:]))
    for condition, rivals in grouped(keys, lambda key: key[0]).items():
        read = [_read(condition, alike[key], unranked) for key in rivals]
        # Rows are paired, so the groups that any run knows of hold for all of them.
        arrays = (samples for finished, _ in read for _, samples in finished)
        groups = next((samples["groups"] for samples in arrays if "groups" in samples), None)
        entries += [_entry(condition, *each, groups) for each in read if each[0]]
    return entries, unranked


def _read(
    condition: Condition, repeats: Sequence[Run], unranked: list[UnrankedRun]
) -> tuple[list[tuple[Run, Samples]], int]:
    """The finished repeats with their scores' arrays, and how many failed. Adds to `unranked`."""
    finished: list[tuple[Run, Samples]] = []
    lost = defaultdict(list)
    for run in {run.record.seed: run for run in repeats}.values():
        if run.outdated:
            lost[OUTDATED, _WHY_OUTDATED].append(run.record)
        elif run.record.status != "finished":
            lost[run.record.status, run.record.reason].append(run.record)
        else:
            try:
                finished.append((run, run.samples(lambda k: k.startswith((*PREFIXES, "groups")))))
            except DamagedRun as error:
                log.warning("%s", error)
                lost["damaged", "its samples cannot be read; run it again"].append(run.record)
    failures = 0
    for (status, reason), records in lost.items():
        seeds, failed = tuple(record.seed for record in records), status == "failed"
        curves = records[0].curves if failed else ()
        unranked.append(UnrankedRun(condition, repeats[0].name, status, reason, seeds, curves))
        failures += len(records) * failed
    return finished, failures


def _entry(
    condition: Condition,
    finished: Sequence[tuple[Run, Samples]],
    failures: int,
    groups: np.ndarray | None,
) -> Entry:
    runs = tuple(run for run, _ in finished)
    estimates = {
        name: Estimate.of(
            [Score.stored(name, run.record.metrics[name].value, kept) for run, kept in finished],
            groups,
        )
        for name in runs[0].record.metrics
        if all(name in run.record.metrics for run in runs)
    }
    return Entry(condition, runs, failures, estimates, groups)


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
