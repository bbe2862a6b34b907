"""From stored runs to entries, which are the rows of a board.

An entry is one configuration under one condition, with an `Estimate` of each metric over its
repeats. `pool` makes the entries, and says why any other run is not ranked.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from aezoo.errors import counted
from aezoo.metrics import PREFIXES, merit
from aezoo.progress import log
from aezoo.ranking.folds import Fold, cross_validated
from aezoo.ranking.naming import ShortNames, short_names
from aezoo.ranking.runs import Repeat, Run, Samples, class_names, grouped
from aezoo.ranking.statistics import Estimate
from aezoo.ranking.tables import duration
from aezoo.records import Curve, DamagedRun, Record, Tuning

OUTDATED, INCOMPLETE = "outdated", "incomplete"
_WHY_OUTDATED = (
    "the combination has since been run with other code or settings. Run it here again to rank it."
)


@dataclass(frozen=True)
class Condition:
    """A dataset, and how it was cut and corrupted. Only its entries are paired."""

    dataset: str
    data_hash: str
    train_limit: int | None
    unknown: tuple[str, ...]
    test_noise: float
    folds: int | None = None
    label_limit: int | None = None
    normal: str | None = None
    """It is part of `data`, so that each normal class is a column of the table across datasets."""
    origin: str = ""
    """Tells this dataset from another of the same name, where there is one."""

    @property
    def data(self) -> str:
        name = f"{self.dataset} ({self.origin})" if self.origin else self.dataset
        return name if self.normal is None else f"{name}, normal {self.normal}"

    @property
    def qualifiers(self) -> list[str]:
        phrases = [
            self.folds is not None and f"{self.folds} folds",
            self.train_limit is not None and f"train size {self.train_limit:,}",
            self.label_limit is not None and counted(self.label_limit, "label"),
            self.unknown and f"unknown {', '.join(self.unknown)}",
            self.test_noise and f"test noise {self.test_noise:g}",
        ]
        return [phrase for phrase in phrases if isinstance(phrase, str)]

    @property
    def title(self) -> str:
        return ", ".join([self.data, *self.qualifiers])

    @property
    def order(self) -> tuple:
        sizes = (size or 0 for size in (self.folds, self.train_limit, self.label_limit))
        return (self.data, self.unknown, *sizes, self.test_noise, self.data_hash)

    def estimate(self, repeats: Sequence[Sequence[Fold]], groups: np.ndarray | None) -> Estimate:
        """From each repeat's folds, or its one run. Folds have their own groups."""
        if self.folds is None:
            return Estimate.of([only.score for (only,) in repeats], groups)
        return cross_validated(repeats, subsampled=bool(self.train_limit or self.label_limit))


@dataclass(frozen=True)
class TunedFits:
    """What tuning chose for the fits of one entry, and what it cost."""

    fits: Sequence[tuple[Record, Tuning]]
    """By seed and fold."""

    @classmethod
    def of(cls, records: Sequence[Record]) -> "TunedFits | None":
        fits = [(record, record.tuning) for record in records if record.tuning]
        return cls(fits) if fits else None

    @property
    def choices(self) -> list[dict[str, Any]]:
        return [tuning.chosen for _, tuning in self.fits]

    @property
    def chosen(self) -> dict[str, Any]:
        """The commonest choice, taken whole: settings from different winners may not suit."""
        return max(self.choices, key=self.choices.count)

    @property
    def metric(self) -> str:
        """What the searches optimised."""
        return " or ".join(dict.fromkeys(tuning.metric for _, tuning in self.fits))

    @property
    def trials(self) -> int:
        """The most that any one fit had."""
        return max(tuning.trials for _, tuning in self.fits)

    @property
    def seconds(self) -> float:
        return sum(tuning.seconds for _, tuning in self.fits)

    def fields(self) -> dict[str, Any]:
        fits = [
            {"seed": record.seed, "fold": record.fold} | tuning.model_dump(mode="json")
            for record, tuning in self.fits
        ]
        return {"metric": self.metric, "trials": self.trials, "seconds": self.seconds, "fits": fits}

    def sentence(self) -> str:
        settings = " ".join(f"{key}={value_text(value)}" for key, value in self.chosen.items())
        settings, trials = settings or "its usual settings", counted(self.trials, "trial")
        chose = f"was tuned on {self.metric}, and chose {settings}"
        if len(self.fits) == 1:
            return f"{chose}; {trials}, {duration(self.seconds)}"
        share = f"{self.choices.count(self.chosen)} of {len(self.fits)} fits"
        return f"{chose} in {share}; {trials} a fit, {duration(self.seconds)} in all"


def value_text(value: Any) -> str:
    """A setting's value as `--set` would take it, to four digits."""
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


@dataclass(frozen=True, eq=False)
class Entry:
    condition: Condition
    repeats: tuple[Repeat, ...]
    """Those that finished in every fold, by seed."""
    failures: int
    estimates: dict[str, Estimate]
    groups: np.ndarray | None
    """The subjects and copies among the test rows, if there are any."""
    short: ShortNames

    @property
    def runs(self) -> list[Run]:
        return [run for repeat in self.repeats for run in repeat.runs]

    @property
    def records(self) -> list[Record]:
        return [run.record for run in self.runs]

    @cached_property
    def record(self) -> Record:
        """The first repeat's record, for the fields that all the repeats share."""
        first, *others = (repeat.whole for repeat in self.repeats)
        for other in others:  # a task on request may have been asked of later repeats alone
            if other.requested.keys() - first.requested.keys():
                named = ("metrics", "ranked_by", "requested")
                both = {k: getattr(other, k) | getattr(first, k) for k in named}
                both |= {k: [*getattr(first, k), *getattr(other, k)] for k in ("tasks", "featured")}
                first = first.model_copy(update=both)
        return first

    def repeats_with(self, metric: str) -> list[Repeat]:
        return [repeat for repeat in self.repeats if repeat.has(metric)]

    def merit(self, metric: str) -> float:
        """Its mean score, with higher as better."""
        return merit(self.estimates[metric].mean, self.record.metrics[metric].higher_is_better)

    def warnings(self, task: str | None = None) -> list[str]:
        """Any run's reasons to distrust the model or a score: of one task, or of all."""
        found = (
            one.warning
            for record in self.records
            for one in record.metrics.values()
            if one.warning and (task in (None, one.task) or record.describes_the_model(one.task))
        )
        return list(dict.fromkeys(found))

    def is_sound(self, task: str) -> bool:
        """Whether its mean can be taken as it is: no seed failed, and the task has no warning."""
        return not (self.failures or self.warnings(task))

    @property
    def name(self) -> str:
        return self.repeats[0].runs[0].name

    @property
    def short_name(self) -> str:
        """For figures and a paper's tables."""
        return self.short.row

    @cached_property
    def classes(self) -> list[str]:
        """The names behind the first run's labels and predictions, and then any others."""
        return class_names(self.records)

    @property
    def tuning(self) -> TunedFits | None:
        return TunedFits.of(self.records)

    @property
    def test_rows_in_train(self) -> int | None:
        """The most in any repeat."""
        counts = (repeat.whole.test_rows_in_train for repeat in self.repeats)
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
        if status in ("failed", "damaged", INCOMPLETE):
            status += f" (seed {', '.join(map(str, seeds))})"
        lines.append(f"{name} on {places}: {status}{f': {reason}' if reason else ''}")
    return lines


def warn_of_left_out(unranked: Sequence[UnrankedRun]) -> None:
    """For output that has no place of its own for the runs that it leaves out."""
    for line in unranked_lines([one for one in unranked if one.status in (OUTDATED, INCOMPLETE)]):
        log.warning("%s", line)


def pool(runs: Sequence[Run]) -> tuple[list[Entry], list[UnrankedRun]]:
    """An entry for each configuration with a finished repeat, and an account of the other runs."""
    origins = _origins([run.record for run in runs])
    short = short_names(runs)

    def identity(run: Run) -> tuple[Condition, str, str]:
        record = run.record
        data = (record.dataset, record.data_hash)
        condition = Condition(
            *data,
            train_limit=record.train_limit,
            unknown=tuple(sorted(record.unknown)),
            test_noise=record.test_noise,
            folds=record.folds,
            label_limit=record.label_limit,
            normal=record.normal,
            origin=origins[data],
        )
        return condition, run.name, record.configuration

    def precedence(run: Run) -> tuple[int, int, bool, bool, float]:
        """Of the same run in several stores, the last in this order counts."""
        record = run.record
        finished = record.status == "finished"
        return record.seed, record.fold or 0, not run.outdated, finished, record.requested_at

    entries: list[Entry] = []
    unranked: list[UnrankedRun] = []
    alike = grouped(sorted(runs, key=precedence), identity)
    keys = sorted(alike, key=lambda key: (key[0].order, *key[1:]))
    for condition, rivals in grouped(keys, lambda key: key[0]).items():
        read = [_read(condition, alike[key], unranked) for key in rivals]
        # Rows are paired, so the groups that any run knows of hold for all of them.
        arrays = (samples[0] for finished, _ in read for _, samples in finished)
        groups = next((samples["groups"] for samples in arrays if "groups" in samples), None)
        entries += [
            _entry(condition, finished, failures, groups, short[name])
            for (_, name, _), (finished, failures) in zip(rivals, read, strict=True)
            if finished
        ]
    return entries, unranked


def _read(
    condition: Condition, runs: Sequence[Run], unranked: list[UnrankedRun]
) -> tuple[list[tuple[Repeat, list[Samples]]], int]:
    """The whole repeats with their scores' arrays, and how many failed. Adds to `unranked`."""
    finished: list[tuple[Repeat, list[Samples]]] = []
    lost, failures = defaultdict(list), 0
    distinct = {(run.record.seed, run.record.fold): run for run in runs}
    for folds in grouped(distinct.values(), lambda run: run.record.seed).values():
        repeat, first = Repeat(tuple(folds)), folds[0].record
        if any(run.outdated for run in folds):
            lost[OUTDATED, _WHY_OUTDATED].append(first)
        elif unfinished := [record for record in repeat.records if record.status != "finished"]:
            failures += any(record.status == "failed" for record in unfinished)
            for record in unfinished:
                lost[record.status, record.reason].append(record)
        elif len(folds) < (condition.folds or 1):
            why = f"only {len(folds)} of its {condition.folds} folds finished; run it again"
            lost[INCOMPLETE, why].append(first)
        else:
            try:
                finished.append((repeat, repeat.samples(lambda name: name.startswith(PREFIXES))))
            except DamagedRun as error:
                log.warning("%s", error)
                lost["damaged", "its samples cannot be read; run it again"].append(first)
    for (status, reason), records in lost.items():
        seeds = tuple(record.seed for record in records)
        curves = records[0].curves if status == "failed" else ()
        unranked.append(UnrankedRun(condition, runs[0].name, status, reason, seeds, curves))
    return finished, failures


def _entry(
    condition: Condition,
    finished: Sequence[tuple[Repeat, list[Samples]]],
    failures: int,
    groups: np.ndarray | None,
    short: ShortNames,
) -> Entry:
    repeats = tuple(repeat for repeat, _ in finished)
    records = [record for repeat in repeats for record in repeat.records]
    estimates = {}
    for name in dict.fromkeys(name for record in records for name in record.metrics):
        # A metric on request counts only the repeats that were asked for it. Each of those must
        # have it, since leaving out a repeat where it failed would bias the mean.
        tasks = {task for record in records for task in record.requested_with(name)}
        sought = [
            (repeat, kept)
            for repeat, kept in finished
            if all(tasks <= record.requested.keys() for record in repeat.records)
        ]
        if sought and all(repeat.has(name) for repeat, _ in sought):
            folds = [repeat.folds(name, kept) for repeat, kept in sought]
            estimates[name] = condition.estimate(folds, groups)
    if condition.folds:
        groups = _groups_of_folds(*finished[0])
    return Entry(condition, repeats, failures, estimates, groups, short)


def _groups_of_folds(repeat: Repeat, samples: Sequence[Samples]) -> np.ndarray | None:
    if not any("groups" in arrays for arrays in samples):
        return None
    # A fold without groups has each row in one of its own.
    parts = (arrays.get("groups", -1 - arrays["test_rows"].astype(int)) for arrays in samples)
    sizes = (record.test_size for record in repeat.records)
    return np.concatenate([part[:size] for part, size in zip(parts, sizes, strict=True)])


def _origins(records: Sequence[Record]) -> dict[tuple[str, str], str]:
    """For each (dataset, data hash), a label that tells it from other data of the same name."""
    origins: dict[tuple[str, str], str] = {}
    for (dataset, _), runs in grouped(records, lambda one: (one.dataset, one.normal)).items():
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
