"""Carrying out jobs: each is fetched from the store, or else run and stored."""

import platform
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

from aezoo import modelfile
from aezoo.datasets import locate
from aezoo.errors import AezooError, Unsuitable, explain
from aezoo.files import WriteError
from aezoo.pipeline import Fitted, StageCache, combination_key, fit_combination
from aezoo.pipeline.cache import library_versions
from aezoo.pipeline.context import usable_cores
from aezoo.progress import bar, log
from aezoo.records import DEFAULT_STORE, Record, Store
from aezoo.registry import Registry
from aezoo.registry.sources import core_digest, digest, source_digest
from aezoo.runner.planning import Job, Request, plan
from aezoo.runner.trials import Benchmark

_MEASURING = ("evaluation", "examples", "metrics", "trials")

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Outcome:
    records: list[Record]
    stages_fitted: int

    def with_status(self, status: str) -> list[Record]:
        return [record for record in self.records if record.status == status]


def execute(request: Request, registry: Registry, store: Store, *, force: bool = False) -> Outcome:
    """Check the whole request and read its data; only then, train."""
    work = []
    for source in plan(request, registry):
        located = locate(source.data, registry, request.label_column, typed=source.typed)
        need_labels = all(job.combination.uses_labels for job in source.jobs)
        benchmark = Benchmark.read(located, request.unknown, need_labels=need_labels)
        for limit in {job.train_limit for job in source.jobs}:
            benchmark.train_size(limit)
        work.append((benchmark, source.jobs))
    worker = Worker(registry, store, StageCache(store, force))
    records = []
    with store.in_use(), bar("runs", sum(len(jobs) for _, jobs in work)) as advance:
        while work:  # popped, so that each dataset's arrays are freed in turn
            benchmark, jobs = work.pop(0)
            for job in jobs:
                advance(0, note=job.title)
                records += worker.run(job, benchmark)
                advance()
    return Outcome(records, len(worker.cache.fitted))


@dataclass(frozen=True)
class Worker:
    registry: Registry
    store: Store
    cache: StageCache

    def run(self, job: Job, benchmark: Benchmark) -> list[Record]:
        """One record for each of the job's noise levels."""
        fit = cache(partial(self._fit, job, benchmark))
        records, fresh = [], False
        for noise in job.test_noise:
            record = self._blank(job, benchmark, noise)
            with self.store.locked(record.id):
                stored = None if self.cache.force else self.store.intact(record.id)
                if stored and stored.status == "finished":
                    asked = {"requested_at": record.requested_at, "source": record.source}
                    record = stored.model_copy(update=asked)
                    self.store.update(record)
                else:
                    record, fresh = self._measure(record, fit(), benchmark, job), True
            records.append(record)
        _announce(job, records[0], fresh)
        return records

    def _fit(self, job: Job, benchmark: Benchmark) -> Fitted | Exception:
        # A fault in the data is no fault of this job, and ends the whole run.
        train = benchmark.trial(job.train_limit, job.seed).train
        try:
            return fit_combination(job.combination, train, job.seed, self.cache)
        except WriteError:
            raise
        except Exception as error:
            return error

    def _measure(
        self, record: Record, fitted: Fitted | Exception, benchmark: Benchmark, job: Job
    ) -> Record:
        from aezoo.runner.evaluation import evaluate  # scikit-learn is slow to import

        if isinstance(fitted, Exception):
            return self._give_up(record, fitted)
        trial = benchmark.trial(job.train_limit, job.seed)
        metrics = self.registry.plugins.offered("metrics")
        try:
            found = evaluate(fitted, trial, record.test_noise, metrics)
        except Exception as error:
            return self._give_up(record, error)
        results = {
            "tasks": found.tasks,
            "metrics": found.metrics,
            "curves": list(fitted.curves),
            "stages": list(fitted.seconds),
            "sample_kind": fitted.preparation.kind,
            "feature_names": list(fitted.preparation.feature_names),
            "classes": list(fitted.classes),
            "unseen_classes": list(trial.unseen_classes),
        }
        save = partial(modelfile.save, fitted, plugins=self.registry.plugins)
        return self.store.add(record.model_copy(update=results), found.samples, save)

    def _give_up(self, record: Record, error: Exception) -> Record:
        log.debug("%s raised:", record.combination, exc_info=error)
        status = "skipped" if isinstance(error, Unsuitable) else "failed"
        return self.store.add(
            record.model_copy(update={"status": status, "reason": explain(error)})
        )

    def _blank(self, job: Job, benchmark: Benchmark, noise: float) -> Record:
        combination, plugins = job.combination, self.registry.plugins
        names = (combination.name, job.variant, benchmark.name)
        configuration = digest(
            names,
            combination_key(combination),
            (benchmark.digest, benchmark.unknown, job.train_limit, noise),
            core_digest(*(f"runner/{name}.py" for name in _MEASURING)),
            {
                name: (metric.task, metric.higher_is_better, source_digest(metric.compute))
                for name, metric in plugins.offered("metrics").items()
            },
        )
        return Record(
            id=digest(configuration, job.seed),
            configuration=configuration,
            combination=combination.name,
            variant=job.variant,
            dataset=benchmark.name,
            source=benchmark.place,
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
            versions=_versions(),
            hardware=_hardware(),
            requested_at=time.time(),
        )


def _announce(job: Job, record: Record, fresh: bool) -> None:
    size = f", {job.train_limit:,} rows" if job.train_limit else ""
    subject = f"{job.title} on {record.dataset}{size}, seed {job.seed}"
    if record.status != "finished":
        log.warning("%s %s: %s", subject, record.status, record.reason)
    elif fresh:
        log.info("%s: fit time %.1f s", subject, record.metrics["fit_seconds"].value)
    else:
        log.info("%s: already stored", subject)


@cache
def _versions() -> dict[str, str]:
    others = {name: version(name) for name in ("aezoo", "orbax-checkpoint", "scikit-learn")}
    return {"python": platform.python_version(), **others, **library_versions()}


@cache
def _hardware() -> dict[str, str]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "system": platform.platform(),
        "processor": next(models, platform.processor()),
        "cores": str(usable_cores()),
        "device": jax.devices()[0].device_kind,
    }


def run(
    *names: str,
    data: Any = None,
    label_column: str | None = None,
    seed: int = 0,
    repeats: int | None = None,
    test_noise: float | Sequence[float] = (),
    train_size: int | Sequence[int] = (),
    unknown: Sequence[object] = (),
    settings: Mapping[str, Any] | None = None,
    store: str | Path = DEFAULT_STORE,
    registry: str | Path | None = None,
    force: bool = False,
) -> "pd.DataFrame":
    """Run combinations or suites, as `aezoo run` does, and return their leaderboard.

    `data` may also be an array, a pair `(x, y)` or a DataFrame. `settings` is like `--set`. A run
    that fails is logged and left off the board.

    >>> aezoo.run("mlp", "residual-svd", settings={"mlp.epochs": 5})  # doctest: +SKIP
    """
    from aezoo.ranking import Leaderboard

    request = Request(
        names=[name for each in names for name in _listed(each)],
        data=[] if data is None else [data],
        label_column=label_column,
        seed=seed,
        repeats=repeats,
        test_noise=_listed(test_noise),
        train_size=_listed(train_size),
        unknown=[str(label) for label in _listed(unknown)],
        settings=settings or {},
    )
    runs = Store(Path(store))
    outcome = execute(request, Registry.load(registry), runs, force=force)
    if not outcome.with_status("finished"):
        raise AezooError(f"no run finished: {outcome.records[0].reason}")
    return Leaderboard.of(runs, outcome.records).frame()


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple | range) else [values]
