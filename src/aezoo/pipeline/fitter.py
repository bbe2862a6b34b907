"""Fitting one recipe, or fetching its fit."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from flax import nnx

from aezoo.errors import AezooError, Diverged
from aezoo.lazy_rows import LazyRows, stored
from aezoo.pipeline.blueprint import Blueprint, saved_weights
from aezoo.pipeline.cache import StageResult, holds_pretrained, stage_key
from aezoo.pipeline.context import BaseFitter, FitContext, named_curves
from aezoo.pipeline.pool import uses_unlabelled
from aezoo.pipeline.recipe_files import require_files
from aezoo.pipeline.rounds import Postponed, Waiting, may_wait
from aezoo.pipeline.timing import Stopwatch
from aezoo.protocols import Batch
from aezoo.recipes import Recipe, RecipeOptions, Spec
from aezoo.registry.sources import digest
from aezoo.settings import has_loss, is_outside, nested, uses_labels
from aezoo.splits import renumbered
from aezoo.training.devices import SMALL_VALUES, placed
from aezoo.training.inference import standard_settings
from aezoo.training.schedule import (
    Training,
    fit_recipe,
    initial_model,
    plain_training,
    train_arguments,
)
from aezoo.training.together import Trainer
from aezoo.training.weights import Weights


class Started(NamedTuple):
    """A stage that has only its training left to do."""

    model: nnx.Module
    data: Batch
    settings: Training
    weights: Callable[[], Weights]
    """What is kept of the model, once it is trained."""


class Fitter(BaseFitter):
    """Fits recipes through the cache."""

    def fit(
        self, name: str, recipe: Recipe, spec: Spec, data: Batch, validation: Batch | None
    ) -> tuple[Blueprint, StageResult]:
        """Fit `recipe` or fetch its fit. The blueprint has the spec as the recipe saw it."""
        if self.pool and not uses_labels(recipe):
            return self.on_every_row().fit(name, recipe, spec, self.pool.rows, validation)
        if self.pool and not uses_unlabelled(recipe):
            return replace(self, pool=None).fit(name, recipe, spec, data, validation)
        if not uses_labels(recipe):
            # Withheld, so that the leaderboard's word on who used labels is always true.
            spec, data = replace(spec, classes=0), data._replace(y=None)
            validation = validation and validation._replace(y=None)
        elif data.y is None:
            raise AezooError(f"{name} needs labels, and was given none.")
        require_files(name, recipe)
        fresh = Blueprint(recipe, spec)
        blueprint = self.cache.blueprints.setdefault((id(recipe), repr(spec)), fresh)
        inputs = blueprint.identity
        if self.preparation and any(RecipeOptions.of(r).needs_preparation for r in nested(recipe)):
            inputs = inputs, self.preparation.to_json()

        def kept(model: Any) -> Any:
            if not isinstance(model, recipe.model):
                kinds = recipe.model.__name__, type(model).__name__
                raise AezooError(f"{name}: `fit` must return a {kinds[0]}, not {kinds[1]}.")
            return model if is_outside(recipe) else saved_weights(name, model, blueprint)

        def start(ctx: FitContext) -> Started:
            rows, settings = ctx.rows_for(recipe, data), plain_training(recipe)
            assert settings
            model = initial_model(recipe, rows, ctx)
            return Started(model, rows, settings, partial(kept, model))

        def fit(ctx: FitContext) -> Any:
            closed_form = not any(map(has_loss, nested(recipe)))
            with placed(small=closed_form and math.prod(data.x.shape) < SMALL_VALUES):
                return kept(fit_recipe(recipe, ctx.rows_for(recipe, data), ctx))

        if is_outside(recipe):
            key = self._key(inputs, data, validation)
            with self._context(name, spec, validation, None) as ctx:
                model = fit(ctx)
                self.cache.fitted.add(key)
                return blueprint, replace(ctx.result(key, {}), outside=model)
        pretrained = holds_pretrained(recipe)
        if plain_training(recipe) and not pretrained:
            return blueprint, self.trained(name, inputs, spec, data, validation, start)
        rows = data, validation
        return blueprint, self.cached(name, inputs, spec, *rows, fit, pretrained=pretrained)

    def on_every_row(self) -> Self:
        """The fitter of the pool's rows, which takes no notice of which of them have labels."""
        if not (pool := self.pool):
            return self
        return replace(self, groups=pool.groups, subject_of=pool.subjects, pool=None)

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
        key = self._key(inputs, data, validation)
        return self._fetch_or_fit(name, key, spec, validation, fit, pretrained=pretrained)

    def trained(
        self,
        name: str,
        inputs: Any,
        spec: Spec,
        data: Batch,
        validation: Batch | None,
        start: Callable[[FitContext], Started],
    ) -> StageResult:
        """`cached`, for a fit that only trains what `start` builds.

        Among fits that go in rounds, it stops here to be trained with the others.
        """
        key = self._key(inputs, data, validation)
        if may_wait(key, self.cache):
            with self._context(name, spec, validation, self.cache.checkpoints(key)) as ctx:
                started = start(ctx)
                ctx.pause()
            raise Postponed([_waiting(key, started, ctx)])

        def fit(ctx: FitContext) -> Weights:
            model, rows, settings, weights = start(ctx)
            settings.train(model, rows, ctx)
            return weights()

        return self._fetch_or_fit(name, key, spec, validation, fit)

    def _fetch_or_fit(
        self,
        name: str,
        key: str,
        spec: Spec,
        validation: Batch | None,
        fit: Callable[[FitContext], Weights],
        *,
        pretrained: bool = False,
    ) -> StageResult:
        with self.cache.claim(key) as found:
            if found:
                return found
            with self._context(name, spec, validation, self.cache.checkpoints(key)) as ctx:
                result = replace(ctx.result(key, fit(ctx)), pretrained=pretrained)
            return self.cache.keep(key, result)

    def _key(self, inputs: Any, data: Batch, validation: Batch | None) -> str:
        groups = None if self.groups is None else digest(self.groups)
        rows = [_batch_digest(data), _batch_digest(validation), groups, self._subjects_digest()]
        if pool := self.pool:
            rows += [_batch_digest(pool.rows), digest(pool.labelled, pool.groups, pool.subjects)]
        return stage_key(inputs, rows, self.seed, self.in_bank)

    def _subjects_digest(self) -> str | None:
        """Whatever their numbers are, since a bank's member must not depend on the others' rows."""
        return None if self.subject_of is None else digest(renumbered(self.subject_of))

    @contextmanager
    def _context(
        self, name: str, spec: Spec, validation: Batch | None, checkpoints: Path | None
    ) -> Iterator[FitContext]:
        with standard_settings(), Stopwatch() as watch:
            ctx = FitContext(spec, validation, self, name, checkpoints, watch)
            try:
                yield ctx
            except Diverged as error:
                error.curves[:0] = named_curves(name, ctx.curves, self.classes)
                raise


def _waiting(key: str, started: Started, ctx: FitContext) -> Waiting:
    model, data, settings, weights = started

    def trainer(watch: Stopwatch, members: int, shown: bool) -> Trainer:
        ctx.watch, ctx.concurrency = watch, members
        return ctx.trainer(model, data, shown=shown, **train_arguments(settings, data))

    return Waiting(key, trainer, lambda: ctx.result(key, weights()))


def _batch_digest(data: Batch | None) -> str | None:
    return data and digest(_rows(data.x), data.y, data.target is data.x or _rows(data.target))


def _rows(x: Any) -> Any:
    """What to digest. Rows that may lie in a file are read a few at a time."""
    rows = stored(x)
    return list(map(digest, rows.blocks())) if isinstance(rows, LazyRows) else rows
