"""The runner's metrics for a fitted model, on rows that come a chunk at a time."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from aezoo.data import limits
from aezoo.data.labels import normal_class
from aezoo.data.rows import Rows
from aezoo.data.samples import listed
from aezoo.errors import AezooError, counted
from aezoo.model.alarms import AlarmReport, warn_if_none_is_normal
from aezoo.model.class_report import ClassReport
from aezoo.pipeline import Fitted
from aezoo.pipeline.answers import own_scores, rejection_of, rejections, usual_rate
from aezoo.progress import log
from aezoo.ranking import tables
from aezoo.ranking.statistics import Estimate
from aezoo.registry import Metric, Plugins
from aezoo.tasks.evaluate import Findings, Grouping, Measures
from aezoo.tasks.experiment import Experiment, NotFinite, Outputs, Task


@dataclass(frozen=True, repr=False)
class Evaluation:
    """How well a model does on some data. Print it, or take `to_dict()`.

    Attributes:
        combination: The model's name.
        samples: How many were measured.
        groups: How many subjects or sets of copies they make, if any has several samples.
        metrics: By name, each with its `mean` and its 95% `interval`.
        not_measured: The reason for each task and metric that does not apply.
        by_class: For a classifier: the majority share, the recalls and the confusion matrix.
        alarms: For a detector: the anomalies that it caught, and the normal samples it rejected.
        warnings: By a metric's name, any reason to distrust it.
    """

    combination: str
    samples: int
    groups: int | None
    metrics: dict[str, Estimate]
    not_measured: dict[str, str]
    by_class: ClassReport | None
    alarms: AlarmReport | None = None
    warnings: dict[str, str] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """What `aezoo evaluate --format json` prints."""
        return {
            "combination": self.combination,
            "samples": self.samples,
            "groups": self.groups,
            "metrics": {
                name: {"mean": estimate.mean, "low": None, "high": None} | estimate.fields()
                for name, estimate in self.metrics.items()
            },
            **(self.by_class.fields() if self.by_class else {}),
            **(self.alarms.fields() if self.alarms else {}),
            "not_measured": self.not_measured,
            "warnings": self.warnings,
        }

    def render(self, format: str = "table", width: int = 80) -> str:
        """As a "table" within `width` columns, or as "json"."""
        tables.require_format(format, ("table", "json"))
        if format == "json":
            return json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n"
        rows = [
            [name, f"{estimate.mean:{digits}}", tables.span(estimate.interval, digits)]
            for name, estimate in self.metrics.items()
            for digits in [".4f" if estimate.is_rate else tables.number_format([estimate.mean])]
        ]
        title = f"{self.combination} on {counted(self.samples, 'sample')}"
        title += f" in {counted(self.groups, 'group')}" if self.groups else ""
        parts: list[tables.Table | tables.Notes] = [
            *([tables.Table(title, "", ["Metric", "Value", "95% interval"], rows)] if rows else ()),
            *(self.by_class.parts() if self.by_class else ()),
            *(self.alarms.parts() if self.alarms else ()),
        ]
        if warnings := [f"{name}: {warning}" for name, warning in self.warnings.items()]:
            parts.append(tables.Notes("Warnings", warnings))
        if reasons := [f"{name}: {why}" for name, why in self.not_measured.items()]:
            parts.append(tables.Notes("Not measured", reasons))
        return tables.as_text(parts, width)

    def __repr__(self) -> str:
        return self.render()


def with_normal(fitted: Fitted, normal: object) -> Fitted:
    """The same detector, with `normal` as the name of its class."""
    if not fitted.chain.detects:
        raise AezooError(f"{fitted.combination} gives no anomaly scores, so leave out --normal.")
    return replace(fitted, classes=(normal_class(normal),), label_values=())


def evaluate(
    fitted: Fitted,
    chunks: Iterable[Rows],
    plugins: Plugins,
    rate: float | None = None,
    tasks: str | Iterable[str] = (),
) -> Evaluation:
    """Measure `fitted` by every task that applies to it.

    As in `run`, where some samples have labels, those without are left out.

    Args:
        fitted: The model.
        chunks: The samples, as `Model.chunks` yields them.
        plugins: Whose tasks and metrics to use.
        rate: The false-reject rate at which to count a detector's rejections.
        tasks: The tasks on request to measure as well.
    """
    if rate is not None and not fitted.chain.detects:
        raise AezooError(
            f"{fitted.combination} is no detector, so leave out --false-reject-rate. "
            "`aezoo predict` takes it for a classifier."
        )
    asked = plugins.asked_for([tasks] if isinstance(tasks, str) else list(tasks))
    measures = Measures.usual(plugins, also=asked)
    found = measure(fitted, chunks, measures.tasks, measures.metrics, rate)
    if not (found.metrics or found.alarms):
        reasons = "; ".join(f"{name}: {why}" for name, why in found.not_measured.items())
        way_out = " Give labelled data, or name its column of classes with --label-column."
        raise AezooError(
            f"nothing can be measured of {fitted.combination} on this data ({reasons})."
            + way_out * bool(fitted.chain.head)
        )
    if found.by_class and (strange := found.by_class.classes[len(fitted.classes) :]):
        log.warning(
            "The model has no class %s. Such samples count as mistakes.", listed(strange, 5)
        )
    return found


def experiment_of(fitted: Fitted) -> Experiment:
    own_priors = partial(own_scores, fitted) if fitted.balanced else None
    return Experiment(fitted, score_classes=own_priors)


def measure(
    fitted: Fitted,
    chunks: Iterable[Rows],
    tasks: Mapping[str, Task],
    metrics: Mapping[str, Metric],
    rate: float | None = None,
) -> Evaluation:
    """`evaluate` by these tasks and metrics alone, and with no complaint if none applies."""
    experiment = experiment_of(fitted)
    labelled = _Rows(experiment, tasks, metrics, usual_rate(fitted) if rate is None else rate)
    unlabelled = _Rows(experiment, tasks, metrics, None)
    total = 0
    for chunk in chunks:
        total, labels = total + len(chunk.filled), chunk.samples.labels
        if labels is not None and (labels != "").any():
            labelled.add(chunk, labels != "")
        elif not labelled.findings.count:
            unlabelled.add(chunk, None)
    rows = labelled if labelled.findings.count else unlabelled
    if left_out := total - rows.findings.count:
        log.warning("Left out %s without a label.", counted(left_out, "sample"))
    return rows.evaluation()


@dataclass
class _Rows:
    """What is kept of the chunks so far."""

    experiment: Experiment
    tasks: Mapping[str, Task]
    metrics: Mapping[str, Metric]
    rate: float | None
    """At which a detector's rejections are counted."""
    alarms: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    """Each chunk's labels and rejections."""
    whole: list[Outputs] = field(default_factory=list)
    """Only for plugins' metrics, which read all the rows at once."""

    def __post_init__(self) -> None:
        fitted = self.experiment.fitted
        self.findings = Findings(self.experiment, self.tasks)
        self.grouping = Grouping(fitted.preparation)
        self.rejection = None if self.rate is None else rejection_of(fitted, self.rate)
        self.positions = {name: index for index, name in enumerate(fitted.classes)}

    def add(self, chunk: Rows, labelled: np.ndarray | None) -> None:
        samples, x, gaps, labels = chunk.samples, chunk.filled, chunk.gaps, None
        if labelled is not None and not labelled.all():
            samples, x = samples.take(labelled), x[labelled]
            gaps = None if gaps is None else gaps[labelled]
        if labelled is not None:
            names, known = np.asarray(samples.labels).tolist(), self.positions
            labels = np.array([known.setdefault(name, len(known)) for name in names], np.int32)
        if len(self.positions) > len(self.experiment.fitted.classes) + limits.CLASSES:
            raise AezooError(
                f"{samples.origin} has more than {limits.CLASSES:,} labels that are none of the "
                "model's classes. Name the column of classes with --label-column."
            )
        masks = self.experiment.fitted.preparation.masks(samples)
        outputs = Outputs(self.experiment, x, x, labels, gaps, self.findings.count, masks=masks)
        try:
            self.findings.add(outputs)
            if self.rejection and labels is not None:
                self.alarms.append(
                    (labels, rejections(self.rejection, outputs.anomaly_scores, gaps))
                )
        except NotFinite as error:
            raise AezooError(
                f"{samples.origin}, sample {samples.names[error.row]}: the model's answer is not "
                "finite. Its values may be far outside those that the model was fitted on."
            ) from error
        self.grouping.add(samples, x)
        if self.metrics:
            gaps = np.zeros(x.shape, np.int8) if gaps is None else gaps
            self.whole.append(Outputs(self.experiment, x, x, labels, gaps))

    def evaluation(self) -> Evaluation:
        found, groups = self.findings, self.grouping.groups()
        found.score()
        if self.whole:
            x, labels, gaps = (
                None if parts[0] is None else np.concatenate(parts)
                for parts in zip(*((o.clean, o.labels, o.gaps) for o in self.whole), strict=True)
            )
            assert x is not None
            found.score_metrics(self.metrics, Outputs(self.experiment, x, x, labels, gaps))
        by_class = None
        if rows := found.rows.get("classify"):
            predictions = rows["class_scores"].argmax(axis=1)
            by_class = ClassReport(list(self.positions), rows["labels"], predictions, groups)
        alarms = None
        if self.rate and self.alarms:
            classes, (labels, rejected) = (
                list(self.positions),
                map(np.concatenate, zip(*self.alarms, strict=True)),
            )
            alarms = AlarmReport(self.rate, classes, labels, rejected, groups)
            warn_if_none_is_normal(classes[0], [classes[label] for label in np.unique(labels)])
        return Evaluation(
            self.experiment.fitted.combination,
            found.count,
            None if groups is None else len(np.unique(groups)),
            {name: Estimate.of([score], groups) for name, score in found.scores.items()},
            found.not_measured,
            by_class,
            alarms,
            {name: score.warning for name, score in found.scores.items() if score.warning},
        )
