"""Carrying out a request: each job is fetched from the store, or else run and stored."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from importlib.util import find_spec

from aezoo.datasets import locate
from aezoo.errors import AezooError
from aezoo.observers.events import open_observers
from aezoo.pipeline import StageCache
from aezoo.progress import bar, log
from aezoo.records import Record, Store, overlap_note
from aezoo.registry import Plugins, Registry
from aezoo.runner.benchmark import Benchmark, Split
from aezoo.runner.ledger import Ledger
from aezoo.runner.measuring import Measures, measure
from aezoo.runner.planning import Job, Request, plan


@dataclass(frozen=True)
class Outcome:
    records: list[Record]
    stages_fitted: int

    def with_status(self, status: str) -> list[Record]:
        return [record for record in self.records if record.status == status]


def execute(request: Request, registry: Registry, store: Store, *, force: bool = False) -> Outcome:
    """Check the whole request and read its data; only then, train."""
    on_cluster = bool(request.workers or request.scheduler)
    if on_cluster and not find_spec("distributed"):
        raise AezooError('workers need the extra "cluster": pip install ".[cluster]" in a clone.')
    sources, work = plan(request, registry), []
    observers = open_observers(registry, request.callback, request.observe, store.root)
    for source in sources:
        located = locate(source.data, registry, request.options, typed=source.typed)
        need_labels = all(job.combination.uses_labels for job in source.jobs)
        benchmark = Benchmark.read(located, request.unknown, need_labels=need_labels)
        for limit in {job.train_limit for job in source.jobs}:
            benchmark.train_size(limit)
        work.append((benchmark, source.jobs))
    combinations = [job.combination for _, jobs in work for job in jobs]
    ledger, cache = Ledger(store, registry.plugins, force, observers), StageCache(store, force)

    def pending() -> Iterator[tuple[Job, list[Record], Split]]:
        while work:  # popped, so that each dataset's arrays are freed in turn
            benchmark, jobs = work.pop(0)
            for job in jobs:
                if blanks := ledger.pending(job, benchmark):
                    advance(0, note=job.title)
                    yield job, blanks, benchmark.split(job.train_limit, job.seed)
                advance()

    with store.in_use(), closing(ledger), bar("runs", len(combinations)) as advance:
        if on_cluster:
            from aezoo.runner.cluster import dispatch

            dispatch(pending(), combinations, request, ledger, cache)
        else:
            measures = Measures.of(registry.plugins)
            for job, blanks, split in pending():
                on_epoch = ledger.watches[blanks[0].id].epoch
                ledger.enter(job, measure(job, blanks, split, measures, cache, on_epoch))
    _warn_of_test_rows_in_train(ledger.records)
    _say_what_did_not_apply(ledger.records, registry.plugins)
    return Outcome(ledger.records, len(cache.fitted))


def _say_what_did_not_apply(records: list[Record], plugins: Plugins) -> None:
    """Of what the user added or asked for. Each record also has the reasons for the rest."""
    added = [plugin.offers for plugin in plugins.loaded.values() if not plugin.built_in]
    names = [name for offers in added for name in (*offers["tasks"], *offers["metrics"])]
    for record in {record.subject: record for record in records if record.tasks}.values():
        subject = f"{record.name} on {record.dataset}"
        for name in filter(record.not_measured.__contains__, names):
            log.warning("%s: %s is not measured: %s.", subject, name, record.not_measured[name])
        if record.unknown and not record.settings["classifier"]:
            why = "with no classifier, it has no open_set_auroc"
            log.warning("%s: --unknown only leaves those classes out: %s.", subject, why)


def _warn_of_test_rows_in_train(records: list[Record]) -> None:
    by_data: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        by_data.setdefault((record.dataset, record.data_hash), []).append(record)
    for (dataset, _), runs in by_data.items():
        if note := overlap_note(runs):
            log.warning("%s: %s", dataset, note)
