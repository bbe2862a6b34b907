"""Fitting one recipe: its stage is fetched from the cache, or else its `fit` is lent a context.

Through that context a recipe may fit other recipes, which come back to the same `Fitter`.
"""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from flax import nnx

from aezoo.data import Preparation, limits
from aezoo.data.rows import Rows
from aezoo.errors import AezooError, Diverged, Unsuitable
from aezoo.lazy_rows import LazyRows, Pixels, StreamedRows, as_floats, stored
from aezoo.pipeline.cache import StageCache, StageResult, holds_pretrained, require_files, stage_key
from aezoo.pipeline.rounds import Postponed, Waiting, concurrency, fit_together, may_wait
from aezoo.pipeline.stage import Blueprint, saved_weights
from aezoo.pipeline.timing import Duration, Stopwatch, total
from aezoo.progress import EpochListener, EpochReport, bar, epoch_bar
from aezoo.protocols import Batch, Growable
from aezoo.recipes import Module, Recipe, RecipeOptions, Spec
from aezoo.registry.sources import digest
from aezoo.series import Series, SeriesDetector, Windows
from aezoo.settings import has_loss, is_outside, is_recipe, nested, settings_of, uses_labels
from aezoo.splits import renumbered, row_groups, stratified_folds, subjects_and_groups
from aezoo.training.devices import SMALL_VALUES, Execution, accelerated, placed, standard_settings
from aezoo.training.loop import Loop
from aezoo.training.schedule import (
    Training,
    initial_model,
    plain_training,
    train_arguments,
)
from aezoo.training.together import Trainer, train_alone
from aezoo.training.weights import Weights


class Started(NamedTuple):
    """A stage that has only its training left to do."""

    model: nnx.Module
    data: Batch
    settings: Training
    weights: Callable[[], Weights]
    """What is kept of the model, once it is trained."""


@dataclass(frozen=True)
class Fitter:
    """Fits recipes through the cache, with what all the fits of one run share."""

    cache: StageCache
    seed: int
    classes: tuple[str, ...] = ()
    in_bank: bool = False
    execution: Execution = field(default_factory=Execution.default)
    on_epoch: EpochListener | None = None
    """Hears of each epoch that is trained, perhaps from several threads at once."""
    preparation: Preparation | None = None
    """Of the rows, while they are still the samples themselves."""

    def fit(
        self, name: str, recipe: Recipe, spec: Spec, data: Rows | Batch, validation: Batch | None
    ) -> tuple[Blueprint, StageResult]:
        """Fit `recipe` or fetch its fit. The blueprint has the spec as the recipe saw it."""
        rows = Rows.given(data)
        if not uses_labels(recipe):
            # Withheld, so that the leaderboard's word on who used labels is always true.
            spec, rows = replace(spec, classes=0), replace(rows, y=None)
            validation = validation and validation._replace(y=None)
        elif rows.y is None:
            raise AezooError(f"{name} needs labels, and was given none.")
        elif not uses_unlabelled(recipe):
            rows = rows.known
        require_files(name, recipe)
        fresh = Blueprint(recipe, spec)
        blueprint = self.cache.blueprints.setdefault((id(recipe), repr(spec)), fresh)
        inputs = blueprint.identity
        if self.preparation and any(RecipeOptions.of(r).needs_preparation for r in nested(recipe)):
            inputs = inputs, self.preparation.to_json()

        training: Any = plain_training(recipe)  # None if the recipe has a `fit` of its own

        def kept(model: Any) -> Any:
            if not isinstance(model, recipe.model):
                kinds = recipe.model.__name__, type(model).__name__
                raise AezooError(f"{name}: `fit` must return a {kinds[0]}, not {kinds[1]}.")
            return model if is_outside(recipe) else saved_weights(name, model, blueprint)

        def start(ctx: FitContext) -> Started:
            batch = ctx.data_for(recipe)
            model = initial_model(recipe, batch, ctx)
            return Started(model, batch, training, partial(kept, model))

        def call_recipe(ctx: FitContext) -> Any:
            closed_form = not any(map(has_loss, nested(recipe)))
            with placed(small=closed_form and math.prod(rows.data.x.shape) < SMALL_VALUES):
                if training:
                    return _trained_alone(start, ctx)
                return kept(cast(Any, recipe).fit(ctx.data_for(recipe), ctx))

        key, given = self.key(inputs, rows, validation), (spec, rows, validation)
        if is_outside(recipe):  # it has no arrays, so no cache can hold it
            with self._context(name, *given, None) as ctx:
                model = call_recipe(ctx)
                self.cache.fitted.add(key)
                return blueprint, replace(ctx.result(key, {}), outside=model)
        pretrained = holds_pretrained(recipe)
        if training and not pretrained:
            return blueprint, self.trained(name, key, *given, start)
        return blueprint, self.cached(name, key, *given, call_recipe, pretrained=pretrained)

    def key(self, inputs: Any, rows: Rows, validation: Batch | None) -> str:
        """Of a fit that depends on `inputs`, on these rows and on the seed."""
        # Renumbered, since a bank's member must not depend on the other classes' rows.
        whose = [
            each is not None and digest(renumbered(each)) for each in (rows.groups, rows.subjects)
        ]
        values = _batch_digest(Batch(rows.x, rows.y, rows.filled)), _batch_digest(validation)
        return stage_key(inputs, values, whose, self.seed, self.in_bank)

    def cached(
        self,
        name: str,
        key: str,
        spec: Spec,
        rows: Rows,
        validation: Batch | None,
        fit: Callable[["FitContext"], Weights],
        *,
        pretrained: bool = False,
    ) -> StageResult:
        """Run `fit`, unless the cache has its `key`."""
        with self.cache.claim(key) as found:
            if found:
                return found
            with self._context(name, spec, rows, validation, self.cache.checkpoints(key)) as ctx:
                result = replace(ctx.result(key, fit(ctx)), pretrained=pretrained)
            return self.cache.keep(key, result)

    def trained(
        self,
        name: str,
        key: str,
        spec: Spec,
        rows: Rows,
        validation: Batch | None,
        start: Callable[["FitContext"], Started],
    ) -> StageResult:
        """`cached`, for a fit that only trains what `start` builds.

        Among fits that go in rounds, it stops here to be trained with the others.
        """
        if may_wait(key, self.cache):
            with self._context(name, spec, rows, validation, self.cache.checkpoints(key)) as ctx:
                started = start(ctx)
                ctx.pause()
            raise Postponed([_waiting(key, started, ctx)])
        return self.cached(name, key, spec, rows, validation, partial(_trained_alone, start))

    @contextmanager
    def _context(
        self, name: str, spec: Spec, rows: Rows, validation: Batch | None, checkpoints: Path | None
    ) -> Iterator["FitContext"]:
        with standard_settings(), Stopwatch() as watch:
            ctx = FitContext(spec, rows, validation, self, name, checkpoints, watch)
            try:
                yield ctx
            except Diverged as error:
                error.curves[:0] = named_curves(name, ctx.curves, self.classes)
                raise


@dataclass
class FitContext:
    """The core's `aezoo.Context`. It also keeps the fit's curves and its time."""

    spec: Spec
    rows: Rows
    validation: Batch | None
    fitter: Fitter
    name: str
    checkpoints: Path | None
    watch: Stopwatch | None
    durations: dict[str, Duration] = field(default_factory=dict)
    curves: list[dict[str, Any]] = field(default_factory=list)
    held_out: Weights = field(default_factory=dict)
    correction: Duration = field(default_factory=Duration)
    """Time to add to this fit's own clock: less inner fits, plus work done before resuming."""
    concurrency: int = field(default_factory=concurrency)
    """How many fits share the clock with this one."""
    _earlier: Duration = field(default_factory=Duration)
    _trainings: int = 0
    _fits: int = 0
    _given: Batch | None = None
    _in_batches: bool = True

    @property
    def seed(self) -> int:
        return self.fitter.seed

    @cached_property
    def rngs(self) -> nnx.Rngs:
        """Made on demand, since that compiles, and a closed-form fit draws nothing."""
        with placed(small=True):
            return nnx.Rngs(self.seed)

    @property
    def preparation(self) -> Preparation | None:
        return self.fitter.preparation

    @cached_property
    def unlabelled(self) -> Batch | None:
        rows = self.rows.unlabelled
        return rows if self._in_batches else rows and as_floats(rows)

    def data_for(self, recipe: Recipe) -> Batch:
        """Pictures stay as bytes only for a recipe that has said that it can take them so."""
        data, self._in_batches = self.rows.data, RecipeOptions.of(recipe).reads_in_batches
        if issubclass(recipe.model, SeriesDetector):
            if not isinstance(data.x, Windows):
                raise Unsuitable(f"{self.name} is for a series, such as --time-column makes.")
            data = Batch(data.x.alone.series, None, None)
        elif not self._in_batches:
            is_lazy = isinstance(data.x, Pixels | StreamedRows)
            if is_lazy and math.prod(data.x.shape) > limits.VALUES:
                raise Unsuitable(
                    f"{self.name} reads all its samples at once, and these have more than "
                    f"{limits.VALUES:,} values. Use fewer, or a recipe that `reads_in_batches`."
                )
            data, self.validation = as_floats(data), self.validation and as_floats(self.validation)
        self._given = data
        return data

    def result(self, key: str, weights: Weights) -> StageResult:
        """The outcome of the fit that this context was lent to."""
        if any(np.isnan(array).any() for array in weights.values()):
            raise Diverged(f"{self.name} diverged: some of its fitted values are NaN.")
        own = {key: self._spent()}
        return StageResult(weights, self.durations | own, self.curves, self.held_out)

    def pause(self) -> None:
        """Stop the clock, until this fit is given another `watch`."""
        self._earlier, self.correction, self.watch = self._spent(), Duration(), None

    def _spent(self) -> Duration:
        running = self.watch.elapsed() if self.watch else Duration()
        return self._earlier + (running + self.correction).share(self.concurrency)

    def train(self, model: Module, data: Batch, optimizer: Any, **settings: Any) -> Module:
        train_alone(self.trainer(model, data, optimizer, **settings))
        return model

    def trainer(
        self,
        model: nnx.Module,
        data: Batch,
        optimizer: Any,
        *,
        epochs: int,
        shown: bool = True,
        **settings: Any,
    ) -> Trainer:
        """`train`, in the form that can be stacked. Only one that is `shown` has a progress bar."""
        assert self.watch
        self._trainings += 1
        suffix = "" if self._trainings == 1 else f" ({self._trainings})"
        fitter, watch = self.fitter, self.watch
        compiled_before = watch.elapsed().compile_seconds

        def on_epoch(report: EpochReport) -> None:
            for listener in filter(None, (show if shown else None, fitter.on_epoch)):
                listener(report)

        execution = fitter.execution
        if accelerated():  # each member of a large stack writes a checkpoint of its own
            seconds = execution.checkpoint_seconds * max(1, self.concurrency / 10)
            execution = replace(execution, checkpoint_seconds=seconds)
        loop = Loop(
            self.name + suffix,
            (fitter.seed, self._trainings),
            self.validation if self._fits_like(data) else None,
            self.checkpoints and self.checkpoints / str(self._trainings),
            fitter.cache.stop,
            fitter.in_bank,
            execution,
            on_epoch,
            lambda: watch.elapsed().compile_seconds - compiled_before,
        )
        try:
            with epoch_bar(loop.name, epochs) as show:
                yield from loop.trainer(model, data, optimizer, epochs=epochs, **settings)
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
        rows = self._described(data)
        # Rows that the recipe has picked or mapped may no longer be like the unlabelled ones.
        same = self._given and data.x is self._given.x and data.target is self._given.target
        if same and self.rows.unlabelled:
            y = None if data.y is None else self.rows.y.copy()
            if y is not None:
                y[self.rows.labelled] = data.y
            rows = replace(self.rows, y=y)
        with Stopwatch() as watch:
            made, fit = self.fitter.fit(f"{self.name}/{part}", recipe, spec, rows, validation)
        self.correction -= watch.elapsed()
        self._include(part, fit)
        return _model(made, fit)

    def fit_by_class(self, recipe: Recipe, data: Batch) -> list[Any]:
        classes = range(self.spec.classes)
        fitter = replace(self.fitter, in_bank=True)
        every = replace(Rows.given(data), y=None, subjects=self.subjects(data))
        rows, held_out = _rows_by_class(data, classes), _rows_by_class(self.validation, classes)

        def member(index: int) -> tuple[Blueprint, StageResult]:
            own = every.take(rows[index])
            validation = None
            if self.validation is not None:
                # A class too rare to spare a row can only be watched on its training rows.
                validation = (
                    self.validation.take(held_out[index]) if len(held_out[index]) else own.data
                )
            label = fitter.classes[index] if fitter.classes else index
            found = fitter.fit(f"{self.name}/{label}", recipe, self.spec, own, validation)
            advance()
            return found

        known = set(fitter.cache.fitted)
        largest_first = sorted(classes, key=lambda index: -len(rows[index]))
        with bar(self.name, len(classes)) as advance:
            members = [partial(member, index) for index in largest_first]
            fits = fit_together(members, fitter.cache, stack=accelerated())
        results = dict(zip(largest_first, fits, strict=True))
        fresh = self.fitter.cache.fitted - known
        for index in classes:
            fit = results[index][1]
            self._include(f"#{index}", fit)
            self.correction -= total(spent for key, spent in fit.durations.items() if key in fresh)
        return [_model(*results[index]) for index in classes]

    def folds(self, data: Batch, count: int) -> np.ndarray:
        return folds_of(self._described(data), count, self.seed)

    def subjects(self, data: Batch) -> np.ndarray:
        if (subjects := self._described(data).subjects) is None:
            subjects = subjects_and_groups(stored(data.x), None)[0]
        return np.arange(len(data.x)) if subjects is None else subjects

    def _described(self, data: Batch) -> Rows:
        """With this fit's groups and subjects, unless the recipe has picked some rows out."""
        rows, known = Rows.given(data), self.rows.known
        if len(rows) != len(known):
            return rows
        return replace(rows, groups=known.groups, subjects=known.subjects)

    def report_held_out(self, rows: np.ndarray, scores: np.ndarray) -> None:
        width = 2 if self._given and isinstance(self._given.x, Series) else self.spec.classes
        if np.shape(scores) != (len(rows), width):
            raise AezooError(f"{self.name}: held-out scores must have shape (rows, {width}).")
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


def _model(blueprint: Blueprint, fit: StageResult) -> Any:
    return fit.outside if is_outside(blueprint.recipe) else blueprint.restore(fit.weights)


def _rows_by_class(data: Batch | None, classes: range) -> list[np.ndarray]:
    if data is None:
        return []
    order = np.argsort(data.y, kind="stable")
    return np.split(order, np.searchsorted(data.y[order], classes[1:]))


def folds_of(rows: Rows, count: int, seed: int) -> np.ndarray:
    """(n,) see `Context.folds`. Rows whose groups are not known can only be grouped by copies."""
    groups = row_groups(stored(rows.x)) if rows.groups is None else rows.groups
    return stratified_folds(rows.y, len(rows), count, seed, groups)


def uses_unlabelled(recipe: Recipe) -> bool:
    """Whether rows without labels reach `recipe`. See `RecipeOptions.uses_unlabelled`."""
    if not uses_labels(recipe):
        return True
    if (declared := RecipeOptions.of(recipe).uses_unlabelled) is not None:
        return bool(declared)
    inner = (value for value in settings_of(recipe).values() if is_recipe(value))
    return not issubclass(recipe.model, Growable) and any(map(uses_unlabelled, inner))


def _trained_alone(start: Callable[[FitContext], Started], ctx: FitContext) -> Weights:
    model, data, settings, weights = start(ctx)
    settings.train(model, data, ctx)
    return weights()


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
    if isinstance(x, Windows):
        series = x.alone.series
        return series.values, series.missing, series.starts
    if isinstance(x, StreamedRows):
        return x.identity
    rows = stored(x)
    return list(map(digest, rows.blocks())) if isinstance(rows, LazyRows) else rows
