"""The runner's dealings with the store: what is already there, and what has just been measured."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial

from aezoo import modelfile
from aezoo.observers.events import Event, Observer, Watch, flat_settings
from aezoo.pipeline import combination_key
from aezoo.pipeline.fitting import combination_digest
from aezoo.pipeline.recipe_files import path_hashes, recipe_files
from aezoo.progress import log
from aezoo.records import Record, Store
from aezoo.registry import Combination, Plugins
from aezoo.registry.sources import core_digest, digest, source_digest
from aezoo.runner.benchmark import Benchmark
from aezoo.runner.measuring import Result
from aezoo.runner.planning import Job
from aezoo.settings import nested

_MEASURING = ("metrics/*.py", "tasks/*.py", "runner/benchmark.py", "runner/measuring.py")
_OF_THE_REQUEST = ("requested_at", "source", "table_options", "ingredients")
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

    def pending(self, job: Job, benchmark: Benchmark) -> list[Record]:
        """Blank records for those of the job's noise levels that the store lacks."""
        blanks = []
        for noise in job.test_noise:
            blank = self._blank(job, benchmark, noise)
            with self.store.locked(blank.id):
                stored = None if self.force else self.store.intact(blank.id)
                stored = stored if stored and stored.status == "finished" else None
                if stored:
                    asked = {name: getattr(blank, name) for name in _OF_THE_REQUEST}
                    self.records.append(stored.model_copy(update=asked))
                    self.store.update(self.records[-1])
            self._start(job, blank, stored is not None)
            if stored:
                self._end(stored)
            else:
                blanks.append(blank)
        if not blanks:
            _announce(job, self.records[-1], fresh=False)
        return blanks

    def enter(self, job: Job, results: Sequence[Result]) -> None:
        for result in results:
            fitted = result.fitted
            save = partial(modelfile.save, fitted, plugins=self.plugins) if fitted else None
            with self.store.locked(result.record.id):
                self.records.append(self.store.add(result.record, result.samples, save))
            self._end(result.record)
        _announce(job, self.records[-1], fresh=True)

    def close(self) -> None:
        for watch in self.watches.values():
            watch.end("failed", reason="it was interrupted.")

    def _start(self, job: Job, blank: Record, stored: bool) -> None:
        conditions = blank.model_dump(
            include={"dataset", "seed", "train_size", "test_noise", "unknown"}
        )
        settings = flat_settings(job.combination) | conditions
        start = Event("start", blank.id, blank.name, blank.dataset, settings, stored)
        self.watches[blank.id] = Watch(self.observers, start)

    def _end(self, record: Record) -> None:
        values = {name: metric.value for name, metric in record.metrics.items()}
        if watch := self.watches.pop(record.id, None):  # a cluster may do one run for two sources
            watch.end(record.status, record.curves, values=values, reason=record.reason)

    def _blank(self, job: Job, benchmark: Benchmark, noise: float) -> Record:
        combination, plugins = job.combination, self.plugins
        names = (combination.name, job.variant, benchmark.name)
        configuration = digest(
            names,
            combination_key(combination),
            (benchmark.digest, benchmark.unknown, job.train_limit, noise),
            core_digest(*_MEASURING),
            {name: source_digest(task) for name, task in plugins.offered("tasks").items()},
            {
                name: (metric.task, metric.higher_is_better, source_digest(metric.compute))
                for name, metric in plugins.offered("metrics").items()
            },
        )
        return Record(
            id=digest(configuration, job.seed),
            configuration=configuration,
            definition=combination_digest(combination),
            ingredients=_ingredients(combination),
            combination=combination.name,
            variant=job.variant,
            dataset=benchmark.name,
            source=benchmark.place,
            table_options=benchmark.table_options,
            test_noise=noise,
            train_limit=job.train_limit,
            unknown=list(benchmark.unknown),
            seed=job.seed,
            data_hash=benchmark.digest,
            train_size=job.train_limit or len(benchmark.train),
            test_size=len(benchmark.test),
            uses_labels=combination.uses_labels,
            settings={
                "encoder": combination.encoders,
                "decoder": combination.decoder,
                "classifier": combination.classifier,
                "fine_tune": combination.fine_tune and asdict(combination.fine_tune),
                "validation": combination.validation,
                "calibration": combination.calibration,
                "models": {name: plugins.describe(r) for name, r in combination.recipes.items()},
            },
            requested_at=time.time(),
        )


def _ingredients(combination: Combination) -> dict[str, str]:
    """A variant is outdated once another is run with a different one of these."""
    found = {key: digest(value) for key, value in combination.shared_settings.items()}
    for name, recipe in combination.recipes.items():
        for kind in (kind for part in nested(recipe) for kind in (type(part), part.model)):
            found[f"code {name} {kind.__module__}.{kind.__qualname__}"] = source_digest(kind)
        for _, path in recipe_files(recipe):
            found[f"file {path.absolute()}"] = digest(path_hashes(path))
    return found


def _announce(job: Job, record: Record, fresh: bool) -> None:
    size = f", {job.train_limit:,} rows" if job.train_limit else ""
    subject = f"{job.title} on {record.dataset}{size}, seed {job.seed}"
    if record.status != "finished":
        log.warning("%s %s: %s", subject, record.status, record.reason)
    elif fresh:
        compiling = record.compile_seconds
        share = "" if compiling is None else f", of which compiling {compiling:.1f} s"
        log.info("%s: fit time %.1f s%s", subject, record.metrics["fit_seconds"].value, share)
    else:
        log.info("%s: already stored", subject)
