"""The runner's dealings with the store: what is already there, and what has just been measured."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from importlib.metadata import version
from typing import Any

from aezoo import modelfile
from aezoo.observers import Event, Observer, Watch, flat_settings
from aezoo.pipeline import combination_key
from aezoo.pipeline.cache import path_hashes, recipe_files
from aezoo.pipeline.fitting import combination_digest
from aezoo.progress import log
from aezoo.records import Record, Store
from aezoo.registry import Combination, Plugins
from aezoo.registry.entries import spell
from aezoo.registry.sources import digest, source_digest
from aezoo.runner.benchmark import Benchmark
from aezoo.runner.measuring import Pending, Result
from aezoo.runner.planning import Job
from aezoo.runner.saved import flagged
from aezoo.settings import nested
from aezoo.tasks.evaluate import Measures
from aezoo.tuning.trials import costly_tasks

_OF_THE_REQUEST = ("requested_at", "source", "table_options", "ingredients", "short_names")
"""The fields of a record that can differ between two requests for the same run."""


@dataclass
class Ledger:
    store: Store
    plugins: Plugins
    force: bool
    observers: dict[str, Observer]
    watches: dict[str, Watch] = field(default_factory=dict)
    """By id, for the runs that have started and not ended."""
    records: list[Record] = field(default_factory=list)
    """Every run that this request has asked for so far, stored earlier or just now."""

    def pending(self, job: Job, benchmark: Benchmark) -> list[Pending]:
        """For those of the job's noise levels that the store lacks, or lacks a task of."""
        found = []
        for noise in job.test_noise:
            blank = self._blank(job, benchmark, noise)
            with self.store.locked(blank.id):
                earlier = self._finished(blank.id)
                lacking, stored = self._lacking(job, earlier), None if self.force else earlier
                if stored:
                    asked = {name: getattr(blank, name) for name in _OF_THE_REQUEST}
                    stored = stored.model_copy(update=asked)
                    self.store.update(stored)
            self._start(job, blank, stored is not None and not lacking)
            if stored and not lacking:
                self.records.append(stored)
                self._end(stored)
            else:
                usual = None if stored else Measures.usual(self.plugins)
                asked_for = [*lacking, *(stored.requested if stored else ())]
                found.append(Pending(blank, usual, lacking, self._draws_samples(asked_for)))
        if not found:
            _announce(job, self.records[-1], "already stored")
        return found

    def enter(self, job: Job, pending: Sequence[Pending], results: Sequence[Result]) -> None:
        for asked, result in zip(pending, results, strict=True):
            with self.store.locked(result.record.id):
                whole = result.with_recipes(job.combination.recipes)
                self.records.append(self._keep(job, whole, asked))
            self._end(self.records[-1])
        added = f"already stored; now also asked for {', '.join(pending[-1].on_request)}"
        _announce(job, self.records[-1], "" if pending[-1].usual else added)

    def _finished(self, run_id: str) -> Record | None:
        stored = self.store.intact(run_id)
        return stored if stored and stored.status == "finished" else None

    def _lacking(self, job: Job, stored: Record | None) -> dict[str, Measures]:
        """The tasks on request to measure. A forced refit has again those that the run had."""
        held = stored.requested if stored else {}
        wanted = {*job.tasks, *(held if self.force else ())}
        return {
            name: measures
            for name, measures in Measures.on_request(self.plugins).items()
            if name in wanted
            if self.force or name not in held or held[name].digest != measures.digest()
        }

    def _draws_samples(self, tasks: Sequence[str]) -> bool:
        offered = self.plugins.offered("tasks")
        return any(getattr(offered.get(name), "draws_samples", False) for name in tasks)

    def _keep(self, job: Job, result: Result, asked: Pending) -> Record:
        record, samples = result.record, result.samples
        if not asked.usual:
            if record.status != "finished":  # a further task's failure costs the stored run nothing
                return record
            # Read again, since another process may have added a task in the meantime.
            record = self.store.record(record.id)
            samples = self.store.samples(record)
        for addition in result.additions:
            record, samples = addition.onto(record, samples)
        record = flagged(record) if job.saved else record
        fitted = result.fitted
        save = partial(modelfile.save, fitted, plugins=self.plugins) if fitted else None
        return self.store.add(record, samples, save)

    def close(self) -> None:
        for watch in self.watches.values():
            watch.end("failed", reason="it was interrupted.")

    def _start(self, job: Job, blank: Record, stored: bool) -> None:
        conditions = blank.model_dump(
            include={"dataset", "seed", "train_size", "test_noise", "unknown"}
        ) | blank.model_dump(include={"label_limit", "fold", "normal"}, exclude_none=True)
        settings = flat_settings(job.combination) | conditions
        start = Event("start", blank.id, blank.name, blank.dataset, settings, stored)
        self.watches[blank.id] = Watch(self.observers, start)

    def _end(self, record: Record) -> None:
        values = {name: metric.value for name, metric in record.metrics.items()}
        if watch := self.watches.pop(record.id, None):  # a cluster may do one run for two sources
            watch.end(record.status, record.curves, values=values, reason=record.reason)

    def _blank(self, job: Job, benchmark: Benchmark, noise: float) -> Record:
        combination, draw = job.combination, job.draw
        train_size, test_size = benchmark.sizes(draw)
        names = (combination.name, job.variant, benchmark.name)
        configuration = digest(
            names,
            combination_key(combination),
            definition := _definition(job),
            job.search and version("optuna"),
            [each.digest() for each in costly_tasks(job.search, self.plugins)],
            (benchmark.digest, benchmark.unknown, benchmark.folds, benchmark.named_normal),
            (draw.train_limit, draw.label_limit, noise),
            Measures.usual(self.plugins).digest(),
        )
        return Record(
            id=digest(configuration, draw.seed, draw.fold),
            configuration=configuration,
            definition=definition,
            ingredients=_ingredients(combination),
            combination=combination.name,
            variant=job.variant,
            changes=json.loads(json.dumps(combination.changes, default=str)),
            short_names=combination.short_names,
            dataset=benchmark.name,
            source=benchmark.place,
            table_options=benchmark.table_options,
            test_noise=noise,
            train_limit=draw.train_limit,
            label_limit=draw.label_limit,
            unknown=list(benchmark.unknown),
            normal=benchmark.named_normal,
            seed=draw.seed,
            folds=benchmark.folds,
            fold=draw.fold,
            data_hash=benchmark.digest,
            train_size=train_size,
            test_size=test_size,
            uses_labels=combination.uses_labels,
            settings=self.settings(combination),
            requested_at=time.time(),
        )

    def settings(self, combination: Combination) -> dict[str, Any]:
        """As a record has them."""
        return {
            "encoder": combination.encoders,
            "decoder": combination.decoder,
            "classifier": combination.classifier,
            **({"detector": combination.head, "classifier": None} if combination.one_class else {}),
            "fine_tune": combination.fine_tune and asdict(combination.fine_tune),
            "validation": combination.validation,
            "calibration": combination.calibration,
            "models": {name: self.plugins.describe(r) for name, r in combination.recipes.items()},
        }


def _definition(job: Job) -> str:
    own = combination_digest(job.combination)
    if job.saved:
        return digest(own, job.saved.digest)
    if not job.search:
        return own
    return digest(own, repr(job.search.space), list(map(combination_digest, job.search.extremes)))


def _ingredients(combination: Combination) -> dict[str, str]:
    """A variant is outdated once another is run with a different one of these."""
    found = {key: digest(value) for key, value in combination.shared_settings.items()}
    for name, recipe in combination.recipes.items():
        for kind in (kind for part in nested(recipe) for kind in (type(part), part.model)):
            found[f"code {name} {kind.__module__}.{kind.__qualname__}"] = source_digest(kind)
        for _, path in recipe_files(recipe):
            found[f"file {path.absolute()}"] = digest(path_hashes(path))
    return found


def _announce(job: Job, record: Record, without_fitting: str) -> None:
    subject = ", ".join([f"{job.title} on {record.dataset}", *job.draw.phrases])
    if record.status != "finished":
        log.warning("%s %s: %s", subject, record.status, record.reason)
    elif without_fitting:
        log.info("%s: %s", subject, without_fitting)
    elif job.saved:
        log.info("%s: measured as it was saved", subject)
    else:
        compiling = record.compile_seconds
        share = "" if compiling is None else f", of which compiling {compiling:.1f} s"
        if tuning := record.tuning:
            share += (
                f"; {tuning.trials} trials in {tuning.seconds:.1f} s chose {spell(tuning.chosen)}"
            )
        log.info("%s: fit time %.1f s%s", subject, record.metrics["fit_seconds"].value, share)
