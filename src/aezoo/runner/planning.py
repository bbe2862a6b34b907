"""From what was asked for to a list of jobs, with every name and setting checked first."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from aezoo.datasets import locate
from aezoo.errors import AezooError
from aezoo.observers import Observer
from aezoo.pipeline.cache import require_files
from aezoo.pipeline.fitting import check_seed
from aezoo.recipes import Needs
from aezoo.registry import Combination, Registry, Suite
from aezoo.registry.entries import MOST_FOLDS, grid
from aezoo.registry.search import Search, check_reach, check_tuning, search_for
from aezoo.runner.benchmark import Benchmark, Draw
from aezoo.runner.saved import SavedModel, names_a_model_file
from aezoo.table_options import NO_OPTIONS, TableOptions

DEFAULT_SUITE, DEFAULT_DATA = "quick", "digits"


@dataclass(frozen=True)
class Request:
    """What `aezoo run` was asked for. Anything left empty is taken from each suite."""

    names: Sequence[str | Path] = ()
    data: Sequence[Any] = ()
    options: TableOptions = NO_OPTIONS
    seed: int = 0
    repeats: int | None = None
    test_noise: Sequence[float] = ()
    train_size: Sequence[int] = ()
    labels: Sequence[int] = ()
    folds: int | None = None
    tune: int | None = None
    search: Mapping[str, Any] = field(default_factory=dict)
    tune_metric: str | None = None
    scaling: str | None = None
    unknown: Sequence[str] = ()
    normal: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    workers: int | None = None
    scheduler: str | None = None
    observe: Sequence[str] = ()
    callback: Observer | None = None
    tasks: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.repeats is not None and not 1 <= self.repeats <= 1000:
            raise AezooError(f"repeats must be from 1 to 1,000, not {self.repeats}.")
        if self.workers is not None and not 1 <= self.workers <= 256:
            raise AezooError(f"workers must be from 1 to 256, not {self.workers}.")
        if self.workers and self.scheduler:
            raise AezooError("give either workers to start here or a scheduler to join, not both.")
        check_seed(self.seed)
        for noise in self.test_noise:
            if not 0 <= noise < math.inf:
                raise AezooError(f"the test noise must be 0 or more, not {noise}.")
        for what, sizes in ("train size", self.train_size), ("number of labels", self.labels):
            if min(sizes, default=1) < 1:
                raise AezooError(f"the {what} must be 1 or more, not {min(sizes)}.")
        if self.folds is not None and not 2 <= self.folds <= MOST_FOLDS:
            raise AezooError(f"folds must be from 2 to {MOST_FOLDS}, not {self.folds}.")


@dataclass(frozen=True)
class Job:
    """One fit, and the noise levels at which to measure it."""

    combination: Combination
    variant: str
    draw: Draw
    test_noise: tuple[float, ...]
    search: Search | None = None
    """How its settings are chosen first, if they are."""
    tasks: frozenset[str] = frozenset()
    """The tasks on request that are asked of it."""
    saved: SavedModel | None = None
    """A model file to measure, in place of a fit."""

    def asking(self, needs: Needs) -> "Job":
        combination = self.combination if self.saved else self.combination.asking(needs)
        draw = self.draw._replace(needs=combination.needs)
        return replace(self, combination=combination, draw=draw)

    @property
    def title(self) -> str:
        return f"{self.combination.name} {self.variant}".strip()


@dataclass(frozen=True)
class Source:
    """Data as it was named, and the jobs to run on it."""

    data: Any
    typed: bool
    """Whether the user gave it, rather than a suite."""
    folds: int | None
    normal: str | None
    jobs: list[Job]

    def benchmark(self, request: Request, registry: Registry) -> Benchmark:
        """Read the data."""
        located, normal = (
            locate(self.data, registry, request.options, typed=self.typed),
            self.normal,
        )
        if normal is None and located.name in registry.entries["datasets"]:
            normal = registry.dataset(str(located.name)).normal
        need_labels = all(job.combination.uses_labels for job in self.jobs)
        return Benchmark.read(located, request.unknown, self.folds, normal, need_labels=need_labels)


def plan(request: Request, registry: Registry) -> list[Source]:
    named = request.names or [DEFAULT_SUITE]
    files = [name for name in named if names_a_model_file(name, registry)]
    saved = [SavedModel.open(Path(name), registry) for name in files]
    suites = [_suite(str(name), registry) for name in named if name not in files]
    names = [name for suite in suites for name in suite.combinations]
    registry.variants(names, request.settings)
    check_reach(registry, request.search, names, request.settings)
    sources: dict[Any, Source] = {}
    # Model files join each suite, on its data and under its conditions.
    for suite in suites or [Suite.model_construct(combinations=[])]:
        jobs, folds = list(_jobs(suite, saved, request, registry)), request.folds or suite.folds
        normal = suite.normal if request.normal is None else request.normal
        for data in request.data or suite.datasets or [DEFAULT_DATA]:
            key = data if isinstance(data, str) else id(data), folds, normal
            source = Source(data, bool(request.data), folds, normal, [])
            listed = isinstance(data, str) and data in registry.entries["datasets"]
            needs = Needs(scaling=registry.dataset(data).scaling if listed else None)
            sources.setdefault(key, source).jobs.extend(job.asking(needs) for job in jobs)
    return [replace(each, jobs=_by_needs(_merged(each.jobs))) for each in sources.values()]


def _suite(name: str, registry: Registry) -> Suite:
    suites, combinations = registry.entries["suites"], registry.entries["combinations"]
    if name in suites:
        return registry.suite(name)
    if name in combinations:
        return Suite(combinations=[name])
    if name in registry.model_names():
        raise AezooError(
            f'"{name}" is a model. To run it, put it in a slot of a combination in registry.toml.'
        )
    raise AezooError(
        registry.plugins.unknown("combination or suite", name, [*suites, *combinations])
    )


def _jobs(
    suite: Suite, saved: list[SavedModel], request: Request, registry: Registry
) -> Iterator[Job]:
    variants = [
        variant
        for point in grid(suite.sweep)
        for variant in registry.variants(
            suite.combinations, point | dict(request.settings), all_used=False
        )
    ]
    for combination, _ in variants:
        for name, recipe in combination.recipes.items():
            require_files(name, recipe)
    noise = tuple(float(level) for level in request.test_noise or suite.test_noise)
    limits: Sequence[int | None] = request.train_size or suite.train_size or [None]
    seeds = range(request.seed, request.seed + (request.repeats or suite.repeats))
    labels: Sequence[int | None] = request.labels or suite.labels or [None]
    count = request.folds or suite.folds
    folds: Sequence[int | None] = range(count) if count else [None]
    tasks = frozenset(registry.plugins.asked_for([*request.tasks, *suite.tasks]))
    searches = list(_searches(suite, request, registry, [each for each, _ in variants]))
    scaling = request.scaling or suite.scaling
    for limit, label_limit, seed, fold in product(limits, labels, seeds, folds):
        draw = Draw(check_seed(seed), limit, label_limit, fold)
        for (combination, variant), search in zip(variants, searches, strict=True):
            parts = variant, f"scaling={scaling}" if scaling else "", search.label if search else ""
            named, asked = " ".join(filter(None, parts)), tasks.union(combination.tasks)
            yield Job(combination, named, draw, noise, search, asked).asking(Needs(scaling=scaling))
        # Another seed would only repeat a model file's scores, unless it cuts other folds.
        for model in saved if count or seed == request.seed else ():
            yield Job(model.combination, "", draw, noise, tasks=tasks, saved=model)


def _searches(
    suite: Suite, request: Request, registry: Registry, combinations: list[Combination]
) -> Iterator[Search | None]:
    trials = suite.tune if request.tune is None else request.tune
    check_tuning(trials, request.search, request.tune_metric)
    check_reach(registry, suite.search, suite.combinations, request.settings)
    for combination in combinations:
        given, metric = request.search or suite.search, request.tune_metric or suite.tune_metric
        yield search_for(registry, combination, trials, given, metric) if trials else None


def _by_needs(jobs: list[Job]) -> list[Job]:
    """Those with equal needs together, so that the samples are prepared once for them all."""
    needs = list(dict.fromkeys(job.draw.needs for job in jobs))
    return sorted(jobs, key=lambda job: needs.index(job.draw.needs))


def _merged(jobs: list[Job]) -> list[Job]:
    """Each fit once, however many suites or points of a sweep ask for it."""
    merged: dict[Any, Job] = {}
    for job in jobs:
        key = (job.title, job.draw)
        earlier = merged.get(key, job)
        noise = tuple(dict.fromkeys(earlier.test_noise + job.test_noise))
        merged[key] = replace(job, test_noise=noise, tasks=earlier.tasks | job.tasks)
    return list(merged.values())
