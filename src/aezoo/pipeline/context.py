"""The context that a recipe's `fit` is lent."""

import math
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from flax import nnx

from aezoo.data import Preparation, limits
from aezoo.errors import AezooError, Diverged, Unsuitable
from aezoo.lazy_rows import Pixels, as_floats, stored
from aezoo.pipeline.blueprint import Blueprint
from aezoo.pipeline.cache import StageCache, StageResult
from aezoo.pipeline.pool import Pool
from aezoo.pipeline.rounds import concurrency, fit_together
from aezoo.pipeline.timing import Duration, Stopwatch, total
from aezoo.progress import EpochListener, EpochReport, bar, epoch_bar
from aezoo.protocols import Batch
from aezoo.recipes import Module, Recipe, RecipeOptions, Spec
from aezoo.settings import is_outside
from aezoo.splits import row_groups, stratified_folds, subjects_and_groups, taken
from aezoo.training.devices import placed
from aezoo.training.execution import Execution
from aezoo.training.loop import Loop
from aezoo.training.together import Trainer, train_alone
from aezoo.training.weights import Weights


@dataclass(frozen=True)
class BaseFitter(ABC):
    """What all the fits of one run share, and what a context needs in order to fit more."""

    cache: StageCache
    seed: int
    classes: tuple[str, ...] = ()
    groups: np.ndarray | None = None
    """Of the rows that the combination's stages are fitted on. See `aezoo.splits`."""
    in_bank: bool = False
    execution: Execution = field(default_factory=Execution.default)
    on_epoch: EpochListener | None = None
    """Hears of each epoch that is trained, perhaps from several threads at once."""
    preparation: Preparation | None = None
    """Of the rows, while they are still the samples themselves."""
    pool: Pool | None = None
    """The rows of the next fit together with those that have no label, if there are any."""
    subject_of: np.ndarray | None = None
    """For the same rows as `groups`. See `Context.subjects`."""

    def of_rows(self, rows: np.ndarray) -> Self:
        """The fitter of some of this one's rows."""
        groups, subjects = (taken(each, rows) for each in (self.groups, self.subject_of))
        return replace(self, groups=groups, subject_of=subjects)

    def subjects(self, data: Batch) -> np.ndarray:
        if self.subject_of is not None and len(self.subject_of) == len(data.x):
            return self.subject_of
        copies = subjects_and_groups(stored(data.x), None)[0]
        return np.arange(len(data.x)) if copies is None else copies

    def folds(self, data: Batch, count: int) -> np.ndarray:
        """Rows that a recipe has picked out for itself can only be grouped by their copies."""
        known = self.groups is not None and len(self.groups) == len(data.x)
        groups = self.groups if known else row_groups(stored(data.x))
        return stratified_folds(data.y, len(data.x), count, self.seed, groups)

    @abstractmethod
    def fit(
        self, name: str, recipe: Recipe, spec: Spec, data: Batch, validation: Batch | None
    ) -> tuple[Blueprint, StageResult]: ...


@dataclass
class FitContext:
    """The core's `aezoo.Context`."""

    spec: Spec
    validation: Batch | None
    fitter: BaseFitter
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
        if not (pool := self.fitter.pool):
            return None
        return pool.unlabelled if self._in_batches else as_floats(pool.unlabelled)

    def rows_for(self, recipe: Recipe, data: Batch) -> Batch:
        """Pictures stay as bytes only for a recipe that has said that it can take them so."""
        self._in_batches = RecipeOptions.of(recipe).reads_in_batches
        if not self._in_batches:
            if isinstance(data.x, Pixels) and math.prod(data.x.shape) > limits.VALUES:
                raise Unsuitable(
                    f"{self.name} reads all its pictures at once, and these have more than "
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
        if execution.accelerated:  # each member of a large stack writes a checkpoint of its own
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
        # Rows that the recipe has picked or mapped may no longer be like the unlabelled ones.
        same = self._given and data.x is self._given.x and data.target is self._given.target
        fitter = self.fitter if same else replace(self.fitter, pool=None)
        with Stopwatch() as watch:
            made, fit = fitter.fit(f"{self.name}/{part}", recipe, spec, data, validation)
        self.correction -= watch.elapsed()
        self._include(part, fit)
        return _model(made, fit)

    def fit_by_class(self, recipe: Recipe, data: Batch) -> list[Any]:
        classes = range(self.spec.classes)
        fitter = replace(self.fitter, groups=None, pool=None, in_bank=True)
        subjects = self.subjects(data)
        rows, held_out = _rows_by_class(data, classes), _rows_by_class(self.validation, classes)

        def member(index: int) -> tuple[Blueprint, StageResult]:
            own = data.take(rows[index])._replace(y=None)
            validation = None
            if self.validation is not None:
                # A class too rare to spare a row can only be watched on its training rows.
                validation = self.validation.take(held_out[index]) if len(held_out[index]) else own
            label = fitter.classes[index] if fitter.classes else index
            theirs = replace(fitter, subject_of=subjects[rows[index]])
            found = theirs.fit(f"{self.name}/{label}", recipe, self.spec, own, validation)
            advance()
            return found

        known = set(fitter.cache.fitted)
        largest_first = sorted(classes, key=lambda index: -len(rows[index]))
        with bar(self.name, len(classes)) as advance:
            members = [partial(member, index) for index in largest_first]
            fits = fit_together(members, fitter.cache, stack=fitter.execution.accelerated)
        results = dict(zip(largest_first, fits, strict=True))
        fresh = self.fitter.cache.fitted - known
        for index in classes:
            fit = results[index][1]
            self._include(f"#{index}", fit)
            self.correction -= total(spent for key, spent in fit.durations.items() if key in fresh)
        return [_model(*results[index]) for index in classes]

    def folds(self, data: Batch, count: int) -> np.ndarray:
        return self.fitter.folds(data, count)

    def subjects(self, data: Batch) -> np.ndarray:
        return self.fitter.subjects(data)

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


def _model(blueprint: Blueprint, fit: StageResult) -> Any:
    return fit.outside if is_outside(blueprint.recipe) else blueprint.restore(fit.weights)


def _rows_by_class(data: Batch | None, classes: range) -> list[np.ndarray]:
    if data is None:
        return []
    order = np.argsort(data.y, kind="stable")
    return np.split(order, np.searchsorted(data.y[order], classes[1:]))
