"""`aezoo evaluate`: a fitted model's metrics with their intervals, on rows that come in chunks."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from aezoo.data import limits
from aezoo.data.labels import normal_class
from aezoo.data.rows import Rows
from aezoo.data.samples import listed
from aezoo.errors import AezooError, counted
from aezoo.model.tally import AlarmReport, ClassReport, warn_if_none_is_normal
from aezoo.pipeline import Fitted
from aezoo.pipeline.answers import own_scores, rejection_of, rejections, usual_rate
from aezoo.pipeline.calibration import Rejection
from aezoo.progress import log
from aezoo.ranking import tables
from aezoo.ranking.statistics import Estimate
from aezoo.registry import Plugins
from aezoo.tasks import bottleneck
from aezoo.tasks.evaluate import Measures, measure
from aezoo.tasks.experiment import Arrays, Experiment, Outputs

_REJECTIONS = "the rejections"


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
    found = evaluation_of(fitted, chunks, measures, rate)
    # How sparse a code is does not say how well the model does, unless that is all that it is for.
    if not (found.metrics.keys() - bottleneck.METRICS or found.alarms or fitted.is_dictionary):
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


def evaluation_of(
    fitted: Fitted, chunks: Iterable[Rows], measures: Measures, rate: float | None = None
) -> Evaluation:
    """`evaluate` by these measures alone, and with no complaint if none applies."""
    rate, tasks = usual_rate(fitted) if rate is None else rate, dict(measures.tasks)
    if rate is not None:
        tasks[_REJECTIONS] = _Rejections(rejection_of(fitted, rate))
    found = measure(outputs_of(fitted, chunks), replace(measures, tasks=tasks))
    classes, groups, by_class, alarms = list(found.classes), found.groups, None, None
    if rows := found.rows.get("classify"):
        by_class = ClassReport(classes, rows["labels"], rows["class_scores"].argmax(axis=1), groups)
    if rate and (rows := found.rows.get(_REJECTIONS)):
        alarms = AlarmReport(rate, classes, rows["labels"], rows["rejected"], groups)
        warn_if_none_is_normal(classes[0], [classes[label] for label in np.unique(rows["labels"])])
    return Evaluation(
        fitted.combination,
        found.count,
        None if groups is None else len(np.unique(groups)),
        {name: Estimate.of([score], groups) for name, score in found.scores.items()},
        found.not_measured,
        by_class,
        alarms,
        {name: score.warning for name, score in found.scores.items() if score.warning},
    )


def outputs_of(fitted: Fitted, chunks: Iterable[Rows]) -> Iterator[Outputs]:
    """Each chunk as tasks read it. Of a chunk that has labels, only the labelled rows count."""
    own_priors = partial(own_scores, fitted) if fitted.balanced else None
    experiment, classes = Experiment(fitted, score_classes=own_priors), fitted.classes
    total = labelled = 0
    for rows in chunks:
        before = total
        total += len(rows)
        if (labels := rows.samples.labels) is not None:
            rows = rows.with_labels(labels, classes).known
        if rows.y is not None:
            classes, before, labelled = rows.classes, labelled, labelled + len(rows)
        if len(classes) > len(fitted.classes) + limits.CLASSES:
            raise AezooError(
                f"{rows.samples.origin} has more than {limits.CLASSES:,} labels that are none of "
                "the model's classes. Name the column of classes with --label-column."
            )
        x, samples = rows.filled, rows.samples
        own, masks = replace(experiment, atoms=samples.atoms), fitted.preparation.masks(samples)
        yield Outputs(own, x, x, rows.y, rows.gaps, before, masks, rows, samples.factors)
    if 0 < labelled < total:
        log.warning("Left out %s without a label.", counted(total - labelled, "sample"))


@dataclass(frozen=True)
class _Rejections:
    """A task with no metric, which keeps a detector's verdict on each labelled row."""

    rule: Rejection
    ranked_by = ()

    def per_row(self, outputs: Outputs) -> Arrays:
        if outputs.labels is None:
            return {}
        rejected = rejections(self.rule, outputs.anomaly_scores, outputs.gaps)
        return {"labels": outputs.labels, "rejected": rejected}

    def scores(self, experiment: Experiment, rows: Arrays) -> dict[str, Any]:
        return {}
