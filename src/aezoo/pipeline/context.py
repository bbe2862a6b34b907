"""Fitting one recipe, and the context that its `fit` is lent."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import optax
from flax import nnx
from jax import Array

from aezoo.errors import AezooError, Diverged
from aezoo.pipeline.blueprint import Blueprint
from aezoo.pipeline.cache import Fit, StageCache, stage_key
from aezoo.pipeline.recipe_files import require_files
from aezoo.pipeline.timing import Duration, Stopwatch, total
from aezoo.progress import bar
from aezoo.protocols import Batch, Module, Recipe, Spec
from aezoo.registry.sources import digest
from aezoo.settings import uses_labels
from aezoo.splits import row_groups, stratified_folds
from aezoo.training import lockstep
from aezoo.training.inference import standard_settings, usable_cores
from aezoo.training.lockstep import Lockstep
from aezoo.training.loop import Loop
from aezoo.training.pixels import as_floats, stored
from aezoo.training.weights import Weights, weights_of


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
    place: tuple[Lockstep, int] | None = None
    """Its place among members that train as one computation."""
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
    ) -> tuple[Blueprint, Fit]:
        """Fit `recipe` or fetch its fit. The blueprint has the spec as the recipe saw it."""
        if not uses_labels(recipe):
            # Withheld, so that the leaderboard's word on who used labels is always true.
            spec, data = replace(spec, classes=0), data._replace(y=None)
            validation = validation and validation._replace(y=None)
        elif data.y is None:
            raise AezooError(f"{name} needs labels, and was given none.")
        require_files(name, recipe)
        blueprint = self.blueprints.setdefault((id(recipe), repr(spec)), Blueprint(recipe, spec))

        def fit(ctx: FitContext) -> Weights:
            model = recipe.fit(ctx.rows_for(recipe, data), ctx)
            if not isinstance(model, recipe.model):
                raise AezooError(
                    f"{name}: `fit` must return a {recipe.model.__name__}, "
                    f"not {type(model).__name__}."
                )
            model.eval()  # as a restored model is
            weights = weights_of(model)
            _refuse_unsaved_changes(name, model, blueprint.restore(weights))
            return weights

        return blueprint, self.cached(name, blueprint.identity, spec, data, validation, fit)

    def cached(
        self,
        name: str,
        inputs: Any,
        spec: Spec,
        data: Batch,
        validation: Batch | None,
        fit: Callable[["FitContext"], Weights],
    ) -> Fit:
        """Run `fit` unless it has been run on the same `inputs`, rows and seed."""
        groups = None if self.groups is None else digest(self.groups)
        rows = _batch_digest(data), _batch_digest(validation), groups
        key = stage_key(inputs, rows, self.seed, self.in_bank)

        def timed(checkpoints: Path | None) -> Fit:
            with Stopwatch() as watch, standard_settings():
                ctx = FitContext(spec, nnx.Rngs(self.seed), validation, self, name, checkpoints)
                weights = fit(ctx)
            if any(np.isnan(array).any() for array in weights.values()):
                raise Diverged(f"{name} diverged: some of its fitted values are NaN.")
            own = (watch.elapsed() + ctx.correction).share(self.concurrency)
            return Fit(weights, ctx.durations | {key: own}, ctx.curves, ctx.held_out)

        waiting = self.place and partial(self.place[0].leave, self.place[1])
        return self.cache.fetch_or_fit(key, timed, waiting)


@dataclass
class FitContext:
    """The core's `aezoo.Context`."""

    spec: Spec
    rngs: nnx.Rngs
    validation: Batch | None
    fitter: Fitter
    name: str
    checkpoints: Path | None
    durations: dict[str, Duration] = field(default_factory=dict)
    curves: list[dict[str, Any]] = field(default_factory=list)
    held_out: Weights = field(default_factory=dict)
    correction: Duration = field(default_factory=Duration)
    """Time to add to this fit's own clock: less inner fits, plus work done before resuming."""
    _trainings: int = 0
    _fits: int = 0

    def rows_for(self, recipe: Recipe, data: Batch) -> Batch:
        """Pictures stay as bytes only for a recipe that has said that it can take them so."""
        if getattr(recipe, "reads_in_batches", False):
            return data
        self.validation = self.validation and as_floats(self.validation)
        return as_floats(data)

    def train(
        self,
        model: Module,
        data: Batch,
        optimizer: optax.GradientTransformation,
        *,
        epochs: int,
        batch_size: int,
        schedule: Callable[[Array], Array] | None = None,
        patience: int | None = None,
    ) -> Module:
        self._trainings += 1
        loop = Loop(
            self.name,
            (self.fitter.seed, self._trainings),
            self.validation if self._fits_like(data) else None,
            self.checkpoints and self.checkpoints / str(self._trainings),
            self.fitter.cache.stop,
            self.fitter.in_bank,
        )
        if place := self.fitter.place:
            loop = replace(loop, run_epoch=partial(place[0].train_epoch, place[1]))
        with self._uncounted() as watch:
            loop = replace(loop, compile_clock=lambda: watch.elapsed().compile_seconds)
            history = loop.train(
                model,
                data,
                optimizer,
                epochs=epochs,
                batch_size=batch_size,
                schedule=schedule,
                patience=patience,
            )
        self.correction += Duration(history.seconds, history.compile_seconds)
        name = "" if self._trainings == 1 else f" ({self._trainings})"
        self.curves.append(
            {"name": name, "loss": history.loss, "validation_loss": history.validation_loss}
        )
        return model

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
        with self._uncounted():
            made, fit = self.fitter.fit(f"{self.name}/{part}", recipe, spec, data, validation)
        self._include(part, fit)
        return made.restore(fit.weights)

    def fit_by_class(self, recipe: Recipe, data: Batch) -> list[Any]:
        classes = range(self.spec.classes)
        rows, held_out = _rows_by_class(data, classes), _rows_by_class(self.validation, classes)

        def fit_one(index: int, fitter: Fitter) -> tuple[Blueprint, Fit]:
            own = data.take(rows[index])._replace(y=None)
            validation = None
            if self.validation is not None:
                # A class too rare to spare a row can only be watched on its training rows.
                validation = self.validation.take(held_out[index]) if len(held_out[index]) else own
            label = fitter.classes[index] if fitter.classes else index
            result = fitter.fit(f"{self.name}/{label}", recipe, self.spec, own, validation)
            advance()
            return result

        known = set(self.fitter.cache.fitted)
        with bar(self.name, len(classes)) as advance:
            largest_first = sorted(classes, key=lambda index: -len(rows[index]))
            results = _side_by_side(fit_one, largest_first, self.fitter)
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

    def _include(self, part: str, fit: Fit) -> None:
        self.durations |= fit.durations
        self.curves += [curve | {"name": f"/{part}{curve['name']}"} for curve in fit.curves]

    @contextmanager
    def _uncounted(self) -> Iterator[Stopwatch]:
        with Stopwatch() as watch:
            yield watch
        self.correction -= watch.elapsed()


def _side_by_side(
    fit: Callable[[int, Fitter], tuple[Blueprint, Fit]], members: list[int], fitter: Fitter
) -> dict[int, tuple[Blueprint, Fit]]:
    """One member's products are too small to occupy a machine, so the members share it out."""
    together = lockstep.wanted()
    wave_size = lockstep.MOST_MEMBERS if together else len(members)
    results: dict[int, tuple[Blueprint, Fit]] = {}

    def in_thread(member: int, workers: int, step: Lockstep | None) -> tuple[Blueprint, Fit]:
        try:
            place = None if step is None else (step, member)
            return fit(
                member, replace(fitter, groups=None, in_bank=True, concurrency=workers, place=place)
            )
        finally:
            if step:
                step.leave(member)

    for start in range(0, len(members), wave_size):
        wave = members[start : start + wave_size]
        workers = len(wave) if together else min(len(wave), usable_cores())
        step = Lockstep(wave) if together else None
        with ThreadPoolExecutor(workers) as pool:
            try:
                jobs = {member: pool.submit(in_thread, member, workers, step) for member in wave}
                for member, job in jobs.items():
                    # A wait with no timeout can sleep through Ctrl-C.
                    while not wait([job], timeout=0.1).done:
                        pass
                    results[member] = job.result()
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt):
                    fitter.cache.stop.set()
                pool.shutdown(wait=False, cancel_futures=True)
                if step:
                    step.leave(*wave)
                raise
    return results


def _rows_by_class(data: Batch | None, classes: range) -> list[np.ndarray]:
    if data is None:
        return []
    order = np.argsort(data.y, kind="stable")
    return np.split(order, np.searchsorted(data.y[order], classes[1:]))


def _batch_digest(data: Batch | None) -> str | None:
    return data and digest(stored(data.x), data.y, data.target is data.x or stored(data.target))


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
