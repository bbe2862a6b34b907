"""Fitting one recipe, and the context that its `fit` is lent."""

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flax import nnx

from aezoo.errors import AezooError, Diverged
from aezoo.pipeline.blueprint import Blueprint
from aezoo.pipeline.cache import StageCache, StageResult, stage_key
from aezoo.pipeline.recipe_files import require_files
from aezoo.pipeline.timing import Duration, Stopwatch, total
from aezoo.progress import EpochListener, EpochReport, bar, epoch_bar
from aezoo.protocols import Batch, Module, Recipe, RecipeOptions, Spec
from aezoo.registry.sources import digest
from aezoo.settings import uses_labels
from aezoo.splits import row_groups, stratified_folds
from aezoo.training.epoch import EpochCall
from aezoo.training.execution import Execution
from aezoo.training.inference import standard_settings, usable_cores
from aezoo.training.loop import Loop
from aezoo.training.pixels import as_floats, stored
from aezoo.training.schedule import fit_recipe, initial_model, plain_training, train_arguments
from aezoo.training.together import in_threads, run_trainings
from aezoo.training.weights import Weights, weights_of

_MOST_STACKED = 64


class StageJob(NamedTuple):
    """A recipe to fit, and the rows to fit it on."""

    name: str
    recipe: Recipe
    spec: Spec
    data: Batch
    validation: Batch | None
    seed: int


@dataclass(frozen=True)
class Fitter:
    """What all the fits of one run share."""

    cache: StageCache
    seed: int
    classes: tuple[str, ...] = ()
    groups: np.ndarray | None = None
    """Of the rows that the combination's stages are fitted on. See `aezoo.splits`."""
    in_bank: bool = False
    concurrency: int = 1
    """How many fits share the clock with this one."""
    execution: Execution = field(default_factory=Execution.default)
    on_epoch: EpochListener | None = None
    """Hears of each epoch that is trained, perhaps from several threads at once."""
    blueprints: dict[tuple[int, str], Blueprint] = field(default_factory=dict)

    def folds(self, data: Batch, count: int) -> np.ndarray:
        """Rows that a recipe has picked out for itself can only be grouped by their copies."""
        known = self.groups is not None and len(self.groups) == len(data.x)
        groups = self.groups if known else row_groups(stored(data.x))
        return stratified_folds(data.y, len(data.x), count, self.seed, groups)

    def fit(
        self,
        name: str,
        recipe: Recipe,
        spec: Spec,
        data: Batch,
        validation: Batch | None,
    ) -> tuple[Blueprint, StageResult]:
        """Fit `recipe` or fetch its fit. The blueprint has the spec as the recipe saw it."""
        job, blueprint = self._admit(StageJob(name, recipe, spec, data, validation, self.seed))

        def fit(ctx: FitContext) -> Weights:
            model = fit_recipe(recipe, ctx.rows_for(recipe, job.data), ctx)
            return _saved_weights(name, model, blueprint)

        return blueprint, self.cached(
            name, blueprint.identity, job.spec, job.data, job.validation, fit
        )

    def fit_together(
        self, name: str, jobs: Sequence[StageJob]
    ) -> list[tuple[Blueprint, StageResult]]:
        """`fit` for each job, several at a time. Each is cached and resumed as it would be alone.

        Recipes that only build and train can be stacked under `vmap`. Others run in threads.
        """
        with bar(name, len(jobs)) as advance:
            if self.execution.vmap and all(plain_training(job.recipe) for job in jobs):
                results = []
                for start in range(0, len(jobs), _MOST_STACKED):
                    results += self._fit_stacked(stack := jobs[start : start + _MOST_STACKED])
                    advance(len(stack))
                return results
            workers = min(len(jobs), usable_cores())

            def fit(job: StageJob) -> tuple[Blueprint, StageResult]:
                fitter = replace(self, seed=job.seed, concurrency=workers)
                result = fitter.fit(job.name, job.recipe, job.spec, job.data, job.validation)
                advance()
                return result

            return in_threads([partial(fit, job) for job in jobs], workers, self.cache.stop)

    def _fit_stacked(self, jobs: Sequence[StageJob]) -> list[tuple[Blueprint, StageResult]]:
        admitted = [self._admit(job) for job in jobs]
        keys = [self._key(made.identity, j.data, j.validation, j.seed) for j, made in admitted]
        by_key = dict(zip(keys, admitted, strict=True))

        def fit(missing: dict[str, Path | None]) -> dict[str, StageResult]:
            results: dict[str, StageResult] = {}

            def training(key: str) -> Generator[EpochCall, Any, None]:
                job, blueprint = by_key[key]
                fitter = replace(self, seed=job.seed, concurrency=len(missing))
                with fitter._context(job.name, job.spec, job.validation, missing[key]) as ctx:
                    data, settings = ctx.rows_for(job.recipe, job.data), plain_training(job.recipe)
                    assert settings
                    model = initial_model(job.recipe, data, ctx)
                    yield from ctx.training(model, data, **train_arguments(settings, data))
                    results[key] = ctx.result(key, _saved_weights(job.name, model, blueprint))

            with standard_settings():
                run_trainings([training(key) for key in by_key if key in missing])
            return results

        found = self.cache.fetch_or_fit_all(keys, fit)
        return [(by_key[key][1], found[key]) for key in keys]

    def cached(
        self,
        name: str,
        inputs: Any,
        spec: Spec,
        data: Batch,
        validation: Batch | None,
        fit: Callable[["FitContext"], Weights],
    ) -> StageResult:
        """Run `fit` unless it has been run on the same `inputs`, rows and seed."""
        key = self._key(inputs, data, validation, self.seed)

        def timed(checkpoints: Path | None) -> StageResult:
            with standard_settings(), self._context(name, spec, validation, checkpoints) as ctx:
                return ctx.result(key, fit(ctx))

        return self.cache.fetch_or_fit(key, timed)

    def _admit(self, job: StageJob) -> tuple[StageJob, Blueprint]:
        """The job as its recipe may see it."""
        if not uses_labels(job.recipe):
            # Withheld, so that the leaderboard's word on who used labels is always true.
            job = job._replace(
                spec=replace(job.spec, classes=0),
                data=job.data._replace(y=None),
                validation=job.validation and job.validation._replace(y=None),
            )
        elif job.data.y is None:
            raise AezooError(f"{job.name} needs labels, and was given none.")
        require_files(job.name, job.recipe)
        made = Blueprint(job.recipe, job.spec)
        return job, self.blueprints.setdefault((id(job.recipe), repr(job.spec)), made)

    def _key(self, inputs: Any, data: Batch, validation: Batch | None, seed: int) -> str:
        groups = None if self.groups is None else digest(self.groups)
        rows = _batch_digest(data), _batch_digest(validation), groups
        return stage_key(inputs, rows, seed, self.in_bank)

    @contextmanager
    def _context(
        self, name: str, spec: Spec, validation: Batch | None, checkpoints: Path | None
    ) -> Iterator["FitContext"]:
        with Stopwatch() as watch:
            ctx = FitContext(spec, nnx.Rngs(self.seed), validation, self, name, checkpoints, watch)
            try:
                yield ctx
            except Diverged as error:
                error.curves[:0] = named_curves(name, ctx.curves, self.classes)
                raise


@dataclass
class FitContext:
    """The core's `aezoo.Context`."""

    spec: Spec
    rngs: nnx.Rngs
    validation: Batch | None
    fitter: Fitter
    name: str
    checkpoints: Path | None
    watch: Stopwatch
    durations: dict[str, Duration] = field(default_factory=dict)
    curves: list[dict[str, Any]] = field(default_factory=list)
    held_out: Weights = field(default_factory=dict)
    correction: Duration = field(default_factory=Duration)
    """Time to add to this fit's own clock: less inner fits, plus work done before resuming."""
    _trainings: int = 0
    _fits: int = 0

    def rows_for(self, recipe: Recipe, data: Batch) -> Batch:
        """Pictures stay as bytes only for a recipe that has said that it can take them so."""
        if RecipeOptions.of(recipe).reads_in_batches:
            return data
        self.validation = self.validation and as_floats(self.validation)
        return as_floats(data)

    def result(self, key: str, weights: Weights) -> StageResult:
        """The outcome of the fit that this context was lent to."""
        if any(np.isnan(array).any() for array in weights.values()):
            raise Diverged(f"{self.name} diverged: some of its fitted values are NaN.")
        own = (self.watch.elapsed() + self.correction).share(self.fitter.concurrency)
        return StageResult(weights, self.durations | {key: own}, self.curves, self.held_out)

    def train(self, model: Module, data: Batch, optimizer: Any, **settings: Any) -> Module:
        run_trainings([self.training(model, data, optimizer, **settings)])
        return model

    def training(
        self, model: nnx.Module, data: Batch, optimizer: Any, *, epochs: int, **settings: Any
    ) -> Generator[EpochCall, Any, None]:
        """`train`, in the form that `run_trainings` takes."""
        self._trainings += 1
        suffix = "" if self._trainings == 1 else f" ({self._trainings})"
        fitter, compiled_before = self.fitter, self.watch.elapsed().compile_seconds

        def on_epoch(report: EpochReport) -> None:
            for listener in filter(None, (show, fitter.on_epoch)):
                listener(report)

        loop = Loop(
            self.name + suffix,
            (fitter.seed, self._trainings),
            self.validation if self._fits_like(data) else None,
            self.checkpoints and self.checkpoints / str(self._trainings),
            fitter.cache.stop,
            fitter.in_bank,
            fitter.execution,
            on_epoch,
            lambda: self.watch.elapsed().compile_seconds - compiled_before,
        )
        try:
            with epoch_bar(loop.name, epochs) as show:
                yield from loop.training(model, data, optimizer, epochs=epochs, **settings)
        finally:
            self.correction += Duration(*loop.resumed)
            self.curves.append({"name": suffix, **loop.history.curves()})

    def _fits_like(self, data: Batch) -> bool:
        """Whether the validation rows can stand in for `data`, which a recipe may have mapped."""

        def shapes(batch: Batch) -> list[Any]:
            return [None if array is None else array.shape[1:] for array in batch]

        return self.validation is not None and shapes(self.validation) == shapes(data)

    def fit(
        self,
        recipe: Recipe,
        data: Batch,
        *,
        spec: Spec | None = None,
        validation: Batch | None = None,
    ) -> Any:
        if spec is None:
            spec, validation = self.spec, validation or self.validation
        self._fits += 1
        part = f"{type(recipe).__name__.strip('_').lower()} {self._fits}"
        with Stopwatch() as watch:
            made, fit = self.fitter.fit(f"{self.name}/{part}", recipe, spec, data, validation)
        self.correction -= watch.elapsed()
        self._include(part, fit)
        return made.restore(fit.weights)

    def fit_by_class(self, recipe: Recipe, data: Batch) -> list[Any]:
        classes, fitter = range(self.spec.classes), replace(self.fitter, groups=None, in_bank=True)
        rows, held_out = _rows_by_class(data, classes), _rows_by_class(self.validation, classes)

        def job(index: int) -> StageJob:
            own = data.take(rows[index])._replace(y=None)
            validation = None
            if self.validation is not None:
                # A class too rare to spare a row can only be watched on its training rows.
                validation = self.validation.take(held_out[index]) if len(held_out[index]) else own
            label = fitter.classes[index] if fitter.classes else index
            return StageJob(f"{self.name}/{label}", recipe, self.spec, own, validation, fitter.seed)

        known = set(fitter.cache.fitted)
        largest_first = sorted(classes, key=lambda index: -len(rows[index]))
        fits = fitter.fit_together(self.name, [job(index) for index in largest_first])
        results = dict(zip(largest_first, fits, strict=True))
        fresh = self.fitter.cache.fitted - known
        for index in classes:
            fit = results[index][1]
            self._include(f"#{index}", fit)
            self.correction -= total(taken for key, taken in fit.durations.items() if key in fresh)
        return [made.restore(fit.weights) for made, fit in map(results.__getitem__, classes)]

    def folds(self, data: Batch, count: int) -> np.ndarray:
        return self.fitter.folds(data, count)

    def report_held_out(self, rows: np.ndarray, scores: np.ndarray) -> None:
        if np.shape(scores) != (len(rows), self.spec.classes):
            raise AezooError(f"{self.name}: held-out scores must have shape (rows, classes).")
        self.held_out = {"rows": np.asarray(rows), "scores": np.asarray(scores, np.float32)}

    def _include(self, part: str, fit: StageResult) -> None:
        self.durations |= fit.durations
        self.curves += [curve | {"name": f"/{part}{curve['name']}"} for curve in fit.curves]


def named_curves(
    stage: str, curves: list[dict[str, Any]], classes: tuple[str, ...]
) -> list[dict[str, Any]]:
    """A stage's curves with their full names, in which a class has its label for its number."""

    def label(number: re.Match[str]) -> str:
        return classes[int(number[1])] if classes else number[1]

    return [curve | {"name": stage + re.sub(r"#(\d+)", label, curve["name"])} for curve in curves]


def _rows_by_class(data: Batch | None, classes: range) -> list[np.ndarray]:
    if data is None:
        return []
    order = np.argsort(data.y, kind="stable")
    return np.split(order, np.searchsorted(data.y[order], classes[1:]))


def _batch_digest(data: Batch | None) -> str | None:
    return data and digest(stored(data.x), data.y, data.target is data.x or stored(data.target))


def _saved_weights(name: str, model: Any, blueprint: Blueprint) -> Weights:
    if not isinstance(model, kind := blueprint.recipe.model):
        raise AezooError(
            f"{name}: `fit` must return a {kind.__name__}, not {type(model).__name__}."
        )
    model.eval()  # as a restored model is
    weights = weights_of(model)
    _refuse_unsaved_changes(name, model, blueprint.restore(weights))
    return weights


def _refuse_unsaved_changes(name: str, fitted: nnx.Module, restored: nnx.Module) -> None:
    """Only arrays are saved, so anything else that `fit` learns would silently be lost."""
    rebuilt = dict(nnx.iter_modules(restored))
    for path, module in nnx.iter_modules(fitted):
        if type(module).__module__.startswith("flax."):
            continue
        for attribute, value in vars(module).items():
            plain = isinstance(value, int | float | str | np.generic) and attribute[0] != "_"
            if plain and getattr(rebuilt.get(path), attribute, None) != value:
                raise AezooError(
                    f"{name}: `fit` changed {type(module).__name__}.{attribute}, which is not "
                    "saved. Keep whatever is learned in an nnx.Variable."
                )
