"""Fitting one recipe, or fetching its fit."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from aezoo.errors import AezooError, Diverged
from aezoo.pipeline.blueprint import Blueprint, saved_weights
from aezoo.pipeline.cache import StageResult, holds_pretrained, stage_key
from aezoo.pipeline.context import BaseFitter, FitContext, StageJob, named_curves
from aezoo.pipeline.pool import uses_unlabelled
from aezoo.pipeline.recipe_files import require_files
from aezoo.pipeline.timing import Stopwatch
from aezoo.progress import bar
from aezoo.protocols import Batch
from aezoo.recipes import Recipe, RecipeOptions, Spec
from aezoo.registry.sources import digest
from aezoo.settings import is_outside, nested, uses_labels
from aezoo.threads import usable_cores
from aezoo.training.epoch import EpochCall
from aezoo.training.inference import standard_settings
from aezoo.training.pixels import LazyRows, stored
from aezoo.training.schedule import fit_recipe, initial_model, plain_training, train_arguments
from aezoo.training.together import in_threads, run_trainings
from aezoo.training.weights import Weights

_MOST_STACKED = 64


class Fitter(BaseFitter):
    """Fits recipes through the cache, alone or several at a time."""

    def fit(
        self, name: str, recipe: Recipe, spec: Spec, data: Batch, validation: Batch | None
    ) -> tuple[Blueprint, StageResult]:
        """Fit `recipe` or fetch its fit. The blueprint has the spec as the recipe saw it."""
        if self.pool and not uses_labels(recipe):
            return self.on_every_row().fit(name, recipe, spec, self.pool.rows, validation)
        if self.pool and not uses_unlabelled(recipe):
            return replace(self, pool=None).fit(name, recipe, spec, data, validation)
        job, blueprint = self._admit(StageJob(name, recipe, spec, data, validation, self.seed))

        def fit(ctx: FitContext) -> Any:
            model = fit_recipe(recipe, ctx.rows_for(recipe, job.data), ctx)
            if not isinstance(model, recipe.model):
                kinds = recipe.model.__name__, type(model).__name__
                raise AezooError(f"{name}: `fit` must return a {kinds[0]}, not {kinds[1]}.")
            return model if is_outside(recipe) else saved_weights(name, model, blueprint)

        inputs = blueprint.identity
        if self.preparation and any(RecipeOptions.of(r).needs_preparation for r in nested(recipe)):
            inputs = inputs, self.preparation.to_json()
        if not is_outside(recipe):
            rows, pretrained = (job.data, job.validation), holds_pretrained(recipe)
            return blueprint, self.cached(name, inputs, job.spec, *rows, fit, pretrained=pretrained)
        key = self._key(inputs, job.data, job.validation, self.seed)
        with standard_settings(), self._context(name, job.spec, job.validation, None) as ctx:
            model = fit(ctx)
            self.cache.fitted.add(key)
            return blueprint, replace(ctx.result(key, {}), outside=model)

    def on_every_row(self) -> Self:
        """The fitter of the pool's rows, which takes no notice of which of them have labels."""
        return replace(self, groups=self.pool.groups, pool=None) if self.pool else self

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
                    results[key] = ctx.result(key, saved_weights(job.name, model, blueprint))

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
        fit: Callable[[FitContext], Weights],
        *,
        pretrained: bool = False,
    ) -> StageResult:
        """Run `fit` unless it has been run on the same `inputs`, rows and seed."""
        key = self._key(inputs, data, validation, self.seed)

        def timed(checkpoints: Path | None) -> StageResult:
            with standard_settings(), self._context(name, spec, validation, checkpoints) as ctx:
                return replace(ctx.result(key, fit(ctx)), pretrained=pretrained)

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
        rows = [_batch_digest(data), _batch_digest(validation), groups]
        if pool := self.pool:
            rows += [_batch_digest(pool.rows), digest(pool.labelled, pool.groups)]
        return stage_key(inputs, rows, seed, self.in_bank)

    @contextmanager
    def _context(
        self, name: str, spec: Spec, validation: Batch | None, checkpoints: Path | None
    ) -> Iterator[FitContext]:
        with Stopwatch() as watch:
            ctx = FitContext(spec, validation, self, name, checkpoints, watch)
            try:
                yield ctx
            except Diverged as error:
                error.curves[:0] = named_curves(name, ctx.curves, self.classes)
                raise


def _batch_digest(data: Batch | None) -> str | None:
    return data and digest(_rows(data.x), data.y, data.target is data.x or _rows(data.target))


def _rows(x: Any) -> Any:
    """What to digest. Rows that may lie in a file are read a few at a time."""
    rows = stored(x)
    return list(map(digest, rows.blocks())) if isinstance(rows, LazyRows) else rows
