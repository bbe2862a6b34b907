"""Carrying out a request: each job is fetched from the store, or else run and stored."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import Any

from aezoo.errors import AezooError, Unsuitable
from aezoo.files import WriteError
from aezoo.observers import open_observers
from aezoo.pipeline import StageCache
from aezoo.pipeline.steps import Step, Workflow, do_here, side_by_side, stacks
from aezoo.progress import bar, log
from aezoo.records import Record, Store, overlap_note
from aezoo.registry import Combination, Plugins, Registry
from aezoo.runner.benchmark import Benchmark
from aezoo.runner.ledger import Ledger
from aezoo.runner.measuring import Evaluation, Pending
from aezoo.runner.planning import Job, Request, plan
from aezoo.tasks.evaluate import Measures
from aezoo.tuning.trials import TrialCache

_MOST_SIDE_BY_SIDE, _VALUES_SIDE_BY_SIDE = 32, 2**30
"""Each of a group's jobs may hold its own copy of the training rows."""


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
        benchmark = source.benchmark(request, registry)
        for draw in dict.fromkeys(job.draw for job in source.jobs):
            benchmark.sizes(draw)
        work.append((benchmark, source.jobs))
    every_job = [job for _, jobs in work for job in jobs]
    requested = sorted({task for job in every_job for task in job.tasks})
    ledger, cache = Ledger(store, registry.plugins, force, observers), StageCache(store, force)

    def pending() -> Iterator[Workflow]:
        while work:  # popped, so that each dataset's arrays are freed in turn
            benchmark, jobs = work.pop(0)
            for group in [[job] for job in jobs] if on_cluster else _groups(jobs, benchmark):
                workflows = [
                    _workflow(job, lacking, benchmark, registry, ledger)
                    for job in group
                    if (lacking := ledger.pending(job, benchmark))
                ]
                if workflows:
                    advance(0, note=group[0].title)
                    yield side_by_side(workflows)
                advance(len(group))

    with store.in_use(), closing(ledger), bar("runs", len(every_job)) as advance:
        if on_cluster:
            from aezoo.runner.cluster import dispatch

            tunes_on_any = any(job.search and job.search.metric for job in every_job)
            measured = registry.plugins.on_request() if tunes_on_any else requested
            code = _combinations(every_job), Measures.usual(registry.plugins, also=measured)
            dispatch(pending(), *code, request, registry.plugins, cache)
        else:
            for workflow in pending():
                do_here(workflow, cache)
    _warn_of_test_rows_in_train(ledger.records)
    _say_what_did_not_apply(ledger.records, registry.plugins, requested)
    return Outcome(ledger.records, len(cache.fitted))


def _groups(jobs: list[Job], benchmark: Benchmark) -> Iterator[list[Job]]:
    """The jobs to do side by side: the repeats and folds of a variant, wherever those stack."""
    groups: dict[Any, list[Job]] = {}
    for index, job in enumerate(jobs):
        variant = job.title, job.draw._replace(seed=0, fold=None)
        groups.setdefault(
            variant if stacks(job.combination) and not job.saved else index, []
        ).append(job)
    for group in groups.values():
        most = _MOST_SIDE_BY_SIDE
        if len(group) > 1:
            values = math.prod(benchmark.split(group[0].draw).train.data.x.shape)
            most = min(most, max(1, _VALUES_SIDE_BY_SIDE // values))
        yield from (group[start : start + most] for start in range(0, len(group), most))


def _workflow(
    job: Job, pending: list[Pending], benchmark: Benchmark, registry: Registry, ledger: Ledger
) -> Workflow:
    """A job's rounds of steps: any trials, on the training rows alone, then the tested fit."""
    if job.search:
        from aezoo.tuning.search import tune

        rows = benchmark.training_rows(job.draw)
        cache = TrialCache(ledger.store, ledger.force)
        try:
            won = yield from tune(job.combination, job.search, rows, job.draw.seed, registry, cache)
        except WriteError:
            raise
        except AezooError as error:
            ledger.enter(job, pending, Evaluation(job.combination, pending).given_up(error))
            return
        draw = job.draw._replace(needs=won.combination.needs)
        job = replace(job, combination=won.combination, draw=draw)
        settings = ledger.settings(won.combination)
        chosen = {"tuning": won.tuning, "settings": settings, "stages": won.keys}
        pending = [replace(one, record=one.record.model_copy(update=chosen)) for one in pending]
    work = Evaluation(job.combination, pending, job.saved)
    try:
        split = benchmark.split(job.draw)
    except AezooError as error:
        # One combination's needs may not suit data that suits the others.
        if isinstance(error, WriteError) or not (job.saved or job.draw.needs.scaling):
            raise
        ledger.enter(job, pending, work.given_up(Unsuitable(str(error))))
        return
    on_epoch = ledger.watches[pending[0].record.id].epoch
    yield [Step(work, split, partial(ledger.enter, job, pending), on_epoch)]


def _combinations(jobs: list[Job]) -> list[Combination]:
    """Enough to hold every recipe that the jobs may fit."""
    named = {job.title: job for job in jobs}.values()
    searched = [each for job in named if job.search for each in job.search.extremes]
    return [job.combination for job in named] + searched


def _say_what_did_not_apply(records: list[Record], plugins: Plugins, requested: list[str]) -> None:
    """Of what the user added or asked for. Each record also has the reasons for the rest."""
    added = [plugin.offers for plugin in plugins.loaded.values() if not plugin.built_in]
    names = [name for offers in added for name in (*offers["tasks"], *offers["metrics"])]
    # A task on request may apply at one level of noise alone, which needs no remark.
    applied = {
        (record.name, record.dataset, name)
        for record in records
        for name in record.requested.keys() - record.not_measured.keys()
    }
    for record in {record.subject: record for record in records if record.tasks}.values():
        subject = f"{record.name} on {record.dataset}"
        for name in dict.fromkeys([*requested, *names]):
            why = record.not_measured.get(name)
            if why and (record.name, record.dataset, name) not in applied:
                log.warning("%s: %s is not measured: %s.", subject, name, why)
        if record.unknown and "open_set_auroc" not in record.metrics:
            why = "with no classifier, it has no open_set_auroc"
            log.warning("%s: --unknown only leaves those classes out: %s.", subject, why)


def _warn_of_test_rows_in_train(records: list[Record]) -> None:
    by_data: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        by_data.setdefault((record.dataset, record.data_hash), []).append(record)
    for (dataset, _), runs in by_data.items():
        if note := overlap_note(runs):
            log.warning("%s: %s", dataset, note)
