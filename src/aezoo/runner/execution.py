"""Carrying out a request: each job is fetched from the store, or else run and stored."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aezoo.datasets import locate
from aezoo.errors import AezooError
from aezoo.pipeline import StageCache
from aezoo.progress import bar
from aezoo.records import DEFAULT_STORE, Record, Store
from aezoo.registry import Registry
from aezoo.runner.ledger import Ledger
from aezoo.runner.measuring import measure
from aezoo.runner.planning import Job, Request, plan
from aezoo.runner.trials import Benchmark, Trial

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
    on_cluster = bool(request.workers or request.scheduler)
    if on_cluster and not find_spec("distributed"):
        raise AezooError('workers need the extra "cluster": pip install ".[cluster]" in a clone.')
    work = []
    for source in plan(request, registry):
        located = locate(source.data, registry, request.label_column, typed=source.typed)
        need_labels = all(job.combination.uses_labels for job in source.jobs)
        benchmark = Benchmark.read(located, request.unknown, need_labels=need_labels)
        for limit in {job.train_limit for job in source.jobs}:
            benchmark.train_size(limit)
        work.append((benchmark, source.jobs))
    combinations = [job.combination for _, jobs in work for job in jobs]
    ledger, cache = Ledger(store, registry.plugins, force), StageCache(store, force)

    def owed() -> Iterator[tuple[Job, list[Record], Trial]]:
        while work:  # popped, so that each dataset's arrays are freed in turn
            benchmark, jobs = work.pop(0)
            for job in jobs:
                if blanks := ledger.owed(job, benchmark):
                    advance(0, note=job.title)
                    yield job, blanks, benchmark.trial(job.train_limit, job.seed)
                advance()

    with store.in_use(), bar("runs", len(combinations)) as advance:
        if on_cluster:
            from aezoo.runner.cluster import dispatch

            dispatch(owed(), combinations, request, ledger, cache)
        else:
            metrics = registry.plugins.offered("metrics")
            for job, blanks, trial in owed():
                ledger.enter(job, measure(job, blanks, trial, metrics, cache))
    return Outcome(ledger.records, len(cache.fitted))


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
    workers: int | None = None,
    scheduler: str | None = None,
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
        workers=workers,
        scheduler=scheduler,
    )
    runs = Store(Path(store))
    outcome = execute(request, Registry.load(registry), runs, force=force)
    if not outcome.with_status("finished"):
        raise AezooError(f"no run finished: {outcome.records[0].reason}")
    return Leaderboard.of(runs, outcome.records).frame()


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple | range) else [values]
