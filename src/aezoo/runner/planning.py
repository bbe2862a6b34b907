"""From what was asked for to a list of jobs, with every name and setting checked first."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from aezoo.errors import AezooError
from aezoo.observers.events import Observer
from aezoo.pipeline.fitting import check_seed
from aezoo.pipeline.recipe_files import require_files
from aezoo.registry import Combination, Registry, Suite
from aezoo.registry.overrides import grid
from aezoo.table_options import NO_OPTIONS, TableOptions

DEFAULT_SUITE, DEFAULT_DATA = "quick", "digits"


@dataclass(frozen=True)
class Request:
    """What `aezoo run` was asked for. Anything left empty is taken from each suite."""

    names: Sequence[str] = ()
    data: Sequence[Any] = ()
    options: TableOptions = NO_OPTIONS
    seed: int = 0
    repeats: int | None = None
    test_noise: Sequence[float] = ()
    train_size: Sequence[int] = ()
    unknown: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    workers: int | None = None
    scheduler: str | None = None
    observe: Sequence[str] = ()
    callback: Observer | None = None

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
        for size in self.train_size:
            if size < 1:
                raise AezooError(f"the train size must be 1 or more, not {size}.")


@dataclass(frozen=True)
class Job:
    """One fit, and the noise levels at which to measure it."""

    combination: Combination
    variant: str
    train_limit: int | None
    seed: int
    test_noise: tuple[float, ...]

    @property
    def title(self) -> str:
        return f"{self.combination.name} {self.variant}".strip()


@dataclass(frozen=True)
class Source:
    """Data as it was named, and the jobs to run on it."""

    data: Any
    typed: bool
    """Whether the user gave it, rather than a suite."""
    jobs: list[Job]


def plan(request: Request, registry: Registry) -> list[Source]:
    suites = [_suite(name, registry) for name in request.names or [DEFAULT_SUITE]]
    registry.variants([name for suite in suites for name in suite.combinations], request.settings)
    sources: dict[Any, Source] = {}
    for suite in suites:
        jobs = list(_jobs(suite, request, registry))
        for data in request.data or suite.datasets or [DEFAULT_DATA]:
            key = data if isinstance(data, str) else id(data)
            sources.setdefault(key, Source(data, bool(request.data), [])).jobs.extend(jobs)
    return [Source(each.data, each.typed, _merged(each.jobs)) for each in sources.values()]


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
    raise AezooError(registry.unknown("combination or suite", name, [*suites, *combinations]))


def _jobs(suite: Suite, request: Request, registry: Registry) -> Iterator[Job]:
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
    for limit, seed, (combination, variant) in product(limits, seeds, variants):
        yield Job(combination, variant, limit, check_seed(seed), noise)


def _merged(jobs: list[Job]) -> list[Job]:
    """Each fit once, however many suites or points of a sweep ask for it."""
    merged: dict[Any, Job] = {}
    for job in jobs:
        key = (job.title, job.train_limit, job.seed)
        earlier = merged[key].test_noise if key in merged else ()
        noise = tuple(dict.fromkeys(earlier + job.test_noise))
        merged[key] = Job(job.combination, job.variant, job.train_limit, job.seed, noise)
    return list(merged.values())
