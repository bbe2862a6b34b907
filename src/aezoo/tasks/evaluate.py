"""The one way to measure a fitted model: `run`, a search, `evaluate` and `fit` call `measure`."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from aezoo.data.rows import Grouping, not_finite
from aezoo.errors import Diverged, Unsuitable, explain
from aezoo.metrics import Score
from aezoo.progress import log
from aezoo.records import COSTS, Plot
from aezoo.registry import Metric, Plugins
from aezoo.registry.sources import core_digest, digest, source_digest
from aezoo.tasks.experiment import Arrays, Experiment, NotFinite, Outputs, Task

_RUNNER_FILES = ("runner/benchmark.py", "runner/measuring.py")


@dataclass(frozen=True)
class Measures:
    """Tasks and their further metrics, by name. Unlike `Plugins`, it can be sent to a worker."""

    tasks: dict[str, Task]
    metrics: dict[str, Metric]
    kinds: tuple[str, ...] = ()
    """Digests of the plugins' kinds of data, whose code decides what the rows are."""

    @classmethod
    def usual(cls, plugins: Plugins, also: Collection[str] = ()) -> "Measures":
        """What is measured without being asked for, and what the names in `also` ask for."""
        on_request = plugins.on_request()
        tasks = {
            name: on_request[name] if name in also else task
            for name, task in plugins.offered("tasks").items()
            if name in also or task is not on_request.get(name)
        }
        added = (each.offers["kinds"] for each in plugins.loaded.values() if not each.built_in)
        kinds = tuple(source_digest(kind) for offers in added for kind in offers.values())
        return replace(cls._of(tasks, plugins), kinds=kinds)

    @classmethod
    def on_request(cls, plugins: Plugins) -> dict[str, "Measures"]:
        """What each name asks for."""
        return {name: cls._of({name: task}, plugins) for name, task in plugins.on_request().items()}

    @classmethod
    def _of(cls, tasks: dict[str, Task], plugins: Plugins) -> "Measures":
        return cls(
            tasks, {k: one for k, one in plugins.offered("metrics").items() if one.task in tasks}
        )

    def digest(self) -> str:
        """Of all the code that cuts rows and measures a fit."""
        return digest(
            core_digest("metrics/*.py", "tasks/*.py", "tuning/*.py", *_RUNNER_FILES),
            self.kinds,
            {name: source_digest(task) for name, task in self.tasks.items()},
            {
                name: (metric.task, metric.higher_is_better, source_digest(metric.compute))
                for name, metric in self.metrics.items()
            },
        )


def measure(batches: Iterable[Outputs], measures: Measures) -> "Findings":
    """Put batches of test rows through every task that applies, and score them.

    Only what the tasks keep of each batch stays in memory, unless a plugin's metric needs all the
    rows at once. Where some batches have labels, those without are left out.
    """
    found, labelled = None, False
    for outputs in batches:
        if labelled and outputs.labels is None:
            continue
        if found is None or labelled != (outputs.labels is not None):
            found, labelled = (
                Findings(outputs.experiment, measures.tasks),
                outputs.labels is not None,
            )
            grouping, kept = Grouping(outputs.experiment.fitted.preparation), []
        rows = outputs.source
        try:
            for batch in outputs.batches():
                found.add(batch)
        except NotFinite as error:
            if rows is None:
                raise
            raise not_finite(rows.samples, error.row) from error
        if rows is not None:
            grouping.add(rows.samples, rows.filled)
            found.classes = rows.classes
        if rows is None or measures.metrics:
            kept.append(outputs)
    assert found
    found.groups, found.whole = grouping.groups(), _joined(kept) if kept else None
    found.score()
    found.score_metrics(measures.metrics)
    return found


def _joined(batches: list[Outputs]) -> Outputs:
    if len(batches) == 1:
        return batches[0]
    x = np.concatenate([each.clean for each in batches])
    gaps = [
        np.zeros(each.clean.shape, np.int8) if each.gaps is None else each.gaps for each in batches
    ]
    labels = [each.labels for each in batches if each.labels is not None]
    factors = [each.factors for each in batches if each.factors is not None]
    y, truths = (np.concatenate(parts) if parts else None for parts in (labels, factors))
    return Outputs(batches[0].experiment, x, x, y, np.concatenate(gaps), factors=truths)


def ranking_metrics(task: Task) -> list[str]:
    return [task.ranked_by] if isinstance(task.ranked_by, str) else list(task.ranked_by)


@dataclass
class Findings:
    """What `measure` found."""

    experiment: Experiment
    tasks: Mapping[str, Task]
    count: int = 0
    """The test rows so far."""
    rows: dict[str, Arrays] = field(default_factory=dict)
    """What was kept of them, by each task that applies."""
    scores: dict[str, Score] = field(default_factory=dict)
    task_of: dict[str, str] = field(default_factory=dict)
    boards: dict[str, str] = field(default_factory=dict)
    """Which of its boards the scores belong on, for each task that has several."""
    not_measured: dict[str, str] = field(default_factory=dict)
    """The reason for each task and metric that does not apply."""
    whole: Outputs | None = None
    """All the test rows at once, if they came so or a plugin's metric needed them."""
    groups: np.ndarray | None = None
    """Subjects, copies and blocks of time among rows that came from a user's file."""
    classes: tuple[str, ...] = ()
    """For such rows: the model's classes, and then any that only the labels have."""
    _batches: dict[str, dict[str, list]] = field(default_factory=dict)

    def add(self, outputs: Outputs) -> None:
        self.count += outputs.count
        for name in [name for name in self.tasks if name not in self.not_measured]:
            with self._attempt("task", name):
                for key, values in self.tasks[name].per_row(outputs).items():
                    self._batches.setdefault(name, defaultdict(list))[key].append(values)

    def score(self) -> None:
        for name in [name for name in self.tasks if name not in self.not_measured]:
            with self._attempt("task", name):
                batches = self._batches.pop(name, {})
                rows = {key: np.concatenate(parts) for key, parts in batches.items()}
                found = self.tasks[name].scores(self.experiment, rows)
                for metric, score in found.items():
                    self._check(metric, score)
                if board := getattr(self.tasks[name], "board", None):
                    self.boards[name] = str(board(self.experiment))
                self.rows[name] = rows
                for metric, score in found.items():
                    if isinstance(score, str):
                        self.not_measured[metric] = score
                        self.scores.pop(metric, None)
                    else:
                        self.scores[metric], self.task_of[metric] = score, name
                        self.not_measured.pop(metric, None)

    def score_metrics(self, metrics: Mapping[str, Metric]) -> None:
        """Add plugins' further metrics, which read all the test rows at once."""
        for name, metric in metrics.items():
            if self.scores.pop(name, None) or self.not_measured.pop(name, None):
                log.info("A plugin's metric \"%s\" takes the place of the task's own.", name)
            with self._attempt("metric", name):
                if why := self.not_measured.get(metric.task):
                    raise Unsuitable(f"it is a metric of {metric.task}, and {why}")
                values = np.asarray(metric.compute(self.whole), float)
                if values.shape not in ((), (self.count,)) or not np.isfinite(values).all():
                    raise ValueError("it must give one finite number, or one for each test row")
                higher = metric.higher_is_better
                score = Score.mean(values, higher) if values.ndim else Score(float(values), higher)
                self.scores[name], self.task_of[name] = score, metric.task

    def figures(self) -> tuple[dict[str, Plot], Arrays]:
        """The tasks' plots, and the arrays from which the report draws its own figures."""
        plots, arrays = {}, {}
        for name, rows in self.rows.items():
            with self._attempt("figures", f"{name}.figures"):
                draw: Any = getattr(self.tasks[name], "figures", lambda *_: {})
                for key, figure in draw(self.whole, rows).items():
                    if isinstance(figure, Plot):
                        plots[key] = figure
                    elif isinstance(figure, np.ndarray) and figure.dtype != object:
                        arrays[key] = figure
                    else:
                        raise ValueError(f'"{key}" must be an aezoo.Plot or an array')
        return plots, arrays

    def _check(self, name: str, score: Score | str) -> None:
        holders = [self.task_of[name]] if name in self.scores else []
        holders += [name] if name in self.tasks else []
        if name in COSTS or not all(map(self._gives_way, holders)):
            raise ValueError(f'the name "{name}" is taken, so give the metric another')
        if isinstance(score, str):
            return
        if not isinstance(score, Score) or not np.isfinite(score.value):
            raise ValueError(f'"{name}" must be a finite aezoo.Score, not {score!r:.60}')
        most = self.count + (len(self.experiment.novel[0]) if self.experiment.novel else 0)
        rows = score.influence
        if rows is not None and (np.ndim(rows) != 1 or not 0 < len(rows) <= most):
            raise ValueError(f'"{name}" must have one value for each test row')

    def _gives_way(self, task: str) -> bool:
        """Whether it is a built-in task, whose names a plugin may take."""
        return type(self.tasks[task]).__module__.startswith("aezoo.")

    @contextmanager
    def _attempt(self, kind: str, name: str) -> Iterator[None]:
        """A fault in one task or metric costs no other. One in the model's output costs all."""
        try:
            yield
        except Unsuitable as reason:
            self.not_measured[name] = str(reason).rstrip(".") or "it does not apply"
        except (Diverged, MemoryError):
            raise
        except Exception as error:
            self.not_measured[name] = explain(error)
            log.warning('%s "%s" is left out: %s', kind, name, self.not_measured[name])
