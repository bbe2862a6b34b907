"""What is kept of one run: one combination, fitted with one seed, measured under one condition.

Beside the record lies `samples.npz`, from which intervals and figures are made. With n test rows,
c classes and k examples, it holds whichever of these the combination's roles allow:

    row:<metric>           (n,) values whose mean is that metric
    influence:<metric>     each row's influence on a metric that is no such mean
    scale:<metric>         the metric's limits and grain; see `aezoo.Score`
    groups                 each row's subject or set of copies, if any has several rows; the rows
                           of the unknown classes follow the n others
    test_rows              with folds: the positions in the whole data of this fold's test rows,
                           and then of its rows of unknown classes. `groups` are then numbered
                           across the whole data too
    labels, predictions    (n,) indices into `classes + unseen_classes`
    class_residuals        (n, c) L2 distance from each class's reconstruction, over the row's norm
    positions              (n, 2) the code, where it has two dimensions
    example_rows           (k,) test rows kept as examples, the classes taking turns
    example_clean          (k, *sample) those rows, in prepared units
    example_input          (k, *sample) the same as the model saw them, with any test noise
    example_reconstructed  (k, *sample)
    example_by_class       (up to k, c, *sample) each class's reconstruction of the first examples
    generated              (k, *sample) new pictures
    generated_columns      (2, 5, features) a table's percentiles: the test rows', and the samples'
    interpolations         (paths, steps, *sample) decoded along lines between two rows' codes
    traversals             (coordinates, steps, *sample) decoded as one coordinate of a code moves
    traversed              (coordinates, 2) each of those, and the factor that it tells most of
    mistake_rows           (m,) the test rows that were most confidently wrong, worst first
    mistake_input          (m, *sample)

Pictures are (height, width, channels) in [0, 1]; table rows are flat, named by `feature_names`.
"""

import json
import math
from collections.abc import Container, Hashable, Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, field_validator

from aezoo.errors import Diverged
from aezoo.progress import log

FORMAT = 2

COSTS = ("fit_seconds", "compile_seconds", "predict_seconds", "parameters")

_Arrays = dict[str, np.ndarray]


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Measurement(_Stored):
    value: float
    higher_is_better: bool
    task: str | None = None
    """None for one of the `COSTS`."""
    warning: str = ""


class Requested(_Stored):
    """A task on request that a run was measured by. It is no part of the run's id."""

    digest: str
    """Of the task's code."""
    gave: dict[str, list[str]] = {}
    """The names that it added to each field of the record, and to the "samples"."""


class Plot(_Stored):
    """A task's figure, as plain data. It is stored with the run, so the report needs no plugin.

    Attributes:
        title: The figure's heading.
        series: By name, the x values and the y values of each line, as lists or arrays.
        x_label: The horizontal axis's label.
        y_label: The vertical axis's label.
        caption: A sentence on how to read it.
        style: Whether the points are joined.

    >>> Plot(title="Errors", series={"test": (range(2), (0.5, 0.25))}).series
    {'test': ([0.0, 1.0], [0.5, 0.25])}
    """

    model_config = ConfigDict(extra="forbid")

    title: str
    series: dict[str, tuple[list[float], list[float]]]
    x_label: str = ""
    y_label: str = ""
    caption: str = ""
    style: Literal["lines", "points"] = "lines"

    @field_validator("series")
    @classmethod
    def _paired(cls, series: dict[str, Any]) -> dict[str, Any]:
        if not series or not all(0 < len(x) == len(y) for x, y in series.values()):
            raise ValueError("a plot needs a series, and each needs as many x values as y values")
        return series


class Curve(_Stored):
    """The mean loss in each epoch of one call of the training loop."""

    name: str
    loss: list[float]
    validation_loss: list[float] = []
    parts: dict[str, list[float]] = {}
    """The same for each part of a loss that has named parts."""


def curves_before(error: BaseException) -> list[Curve]:
    """A diverged fit's curves, each up to its last finite value, since JSON holds no other."""

    def start(values: Iterable[float]) -> list[float]:
        return list(takewhile(math.isfinite, values))

    return [
        Curve(
            name=curve["name"],
            parts={name: start(values) for name, values in curve.get("parts", {}).items()},
            **{key: start(curve.get(key, ())) for key in ("loss", "validation_loss")},
        )
        for curve in (error.curves if isinstance(error, Diverged) else ())
    ]


class Tuning(_Stored):
    """What a search on validation rows chose for one fit, and what it cost."""

    chosen: dict[str, Any]
    """The winning settings, by MODEL.KEY."""
    trials: int
    """How many distinct settings were tried."""
    stopped_early: int
    failed: int
    metric: str
    validation_score: float
    """The winner's. As the best of several, it is optimistic."""
    seconds: float
    """Spent on the trials, each at what it first took. The winner's refit is in `fit_seconds`."""


class Record(_Stored):
    format: int = FORMAT
    id: str
    """The evaluation key, which also names the run's folder."""
    configuration: str
    """A digest of all that decides the result except the seed and the fold. Repeats share it."""
    definition: str = ""
    """A digest of the combination's code, settings and files. Format 1 has none."""
    ingredients: dict[str, str] = {}
    """A digest of each class, file and setting that this variant may share with the others."""

    combination: str
    variant: str = ""
    changes: dict[str, Any] = {}
    """The settings that `--set` or a sweep changed, by MODEL.KEY."""
    short_names: dict[str, str] = {}
    """The registry's, when the run was last asked for."""
    tuning: Tuning | None = None
    dataset: str
    source: str = ""
    """Where the data was read from. Two sources may go by one dataset name."""
    table_options: str = ""
    """What the user said of the table's columns. One source may be read in several ways."""
    test_noise: float = 0.0
    train_limit: int | None = None
    """The train size that was asked for, if any."""
    label_limit: int | None = None
    """How many training rows were asked to keep their labels, if not all."""
    unknown: list[str] = []
    normal: str | None = None
    """The class that --normal named, where the data does not say so itself."""
    seed: int
    folds: int | None = None
    """Into how many folds the seed cut the data. Each has a record of its own."""
    fold: int | None = None

    status: Literal["finished", "failed", "skipped"] = "finished"
    reason: str = ""
    tasks: list[str] = []
    """Those that applied."""
    ranked_by: dict[str, list[str]] = {}
    """The metrics that may rank each task's board, best first. Boards come in this order."""
    featured: list[str] = []
    """Metrics that the run was set up to measure, which even a short board shows."""
    metrics: dict[str, Measurement] = {}
    not_measured: dict[str, str] = {}
    """The reason for each task and metric that did not apply."""
    requested: dict[str, Requested] = {}
    """By the task's name, whether or not it applied."""
    code_width: int | None = None
    plots: dict[str, Plot] = {}
    curves: list[Curve] = []

    data_hash: str
    """Covers the training and test rows. Without folds, runs that share it share their test rows,
    in order. With folds, those that also share the seed and the fold do."""
    train_size: int
    test_size: int
    """With folds, the rows of this one."""
    test_rows_in_train: int | None = None
    """How many test rows have the features of a training row. Format 1 does not say."""
    sample_kind: str = "table"
    """The name of the kind of data."""
    feature_names: list[str] = []
    classes: list[str] = []
    unseen_classes: list[str] = []
    """Labels of test rows that no training row had."""
    uses_labels: bool = False

    settings: dict[str, Any] = {}
    stages: list[str] = []
    """The keys of the fitted stages that this run rests on."""
    versions: dict[str, str] = {}
    hardware: dict[str, str] = {}
    files: dict[str, str] = {}
    """The SHA-256 of each other file in the run's folder."""
    requested_at: float
    """When a `run` last asked for this, in seconds since the epoch."""

    @property
    def name(self) -> str:
        return f"{self.combination} {self.variant}".strip()

    @property
    def compile_seconds(self) -> float | None:
        """None if not recorded. A plugin's metric of that name has a task, and is no time."""
        found = self.metrics.get("compile_seconds")
        return found.value if found and found.task is None else None

    @property
    def net_fit_seconds(self) -> float | None:
        """The fit time less compiling, which falls on whichever run happens to come first."""
        whole = self.metrics.get("fit_seconds")
        return None if whole is None else whole.value - (self.compile_seconds or 0.0)

    @property
    def parameter_count(self) -> float | None:
        return self.metrics["parameters"].value if "parameters" in self.metrics else None

    def describes_the_model(self, task: str | None) -> bool:
        """Whether no metric ranks the task. Its scores and warnings then belong on every board."""
        return self.ranked_by.get(task or "") == []

    def requested_with(self, metric: str) -> list[str]:
        """The task on request that gave this metric, if one did."""
        return [k for k, one in self.requested.items() if metric in one.gave.get("metrics", ())]

    @property
    def version(self) -> str:
        """What `name` stood for when the run was made, as far as the record tells."""
        return self.definition or json.dumps(self.settings, sort_keys=True, default=str)

    @property
    def condition(self) -> Hashable:
        limits = self.train_limit, self.label_limit
        return self.test_noise, *limits, self.folds, tuple(self.unknown), self.normal

    @property
    def subject(self) -> Hashable:
        """What was measured: a name, on certain rows, under a condition."""
        return self.name, self.dataset, self.data_hash, self.condition


def overlap_note(records: Iterable[Record]) -> str:
    """A sentence on the test rows that these runs on one dataset were also trained on, if any."""
    counts = {record.test_rows_in_train for record in records}
    if not (most := max(count or 0 for count in counts)):
        return ""
    # With a train size, each seed has training rows of its own.
    bound = "Up to " if counts - {most, None} else ""
    rows = "test row is" if most == 1 else "test rows are"
    return f"{bound}{most:,} {rows} also in the training part, which favours models that memorise."


@dataclass(frozen=True)
class Addition:
    """What one task on request found, to be added to a run that may have been stored long ago."""

    task: str
    digest: str
    fields: Mapping[str, Any]
    """Its part of each of a record's lists and dicts."""
    arrays: _Arrays

    def onto(self, record: Record, samples: _Arrays) -> tuple[Record, _Arrays]:
        """The run with this in place of what the task gave before. No other result is changed."""
        # `requested` lists the names that the task added before, so that just those can be removed.
        earlier = record.requested[self.task].gave if self.task in record.requested else {}
        run: dict[str, Any] = {field: getattr(record, field) for field in self.fields}
        run["samples"] = samples
        run = {field: _without(held, earlier.get(field, ())) for field, held in run.items()}
        taken = self._taken(run["metrics"])
        gave = {}
        for field, part in {**self.fields, "samples": self.arrays}.items():
            # A score's arrays are named KIND:METRIC.
            of_taken = [name for name in part if name.rpartition(":")[2] in taken]
            new = _without(part, {*run[field], *of_taken})
            run[field] = run[field] + new if isinstance(new, list) else run[field] | new
            gave[field] = list(new)
        measured = [self.task, *gave["metrics"]] if self.fields["tasks"] else []
        run["not_measured"] = _without(run["not_measured"], measured)
        run["requested"] = record.requested | {self.task: Requested(digest=self.digest, gave=gave)}
        samples = run.pop("samples")
        return record.model_copy(update=run), samples

    def _taken(self, held: Mapping[str, Measurement]) -> list[str]:
        """The names of its metrics that the run has already."""
        taken = [name for name in self.fields["metrics"] if name in held]
        for name in taken:
            if held[name].task != self.fields["metrics"][name].task:
                log.info('Another task\'s "%s" takes the place of that of %s.', name, self.task)
        return taken


def _without(named: Any, names: Container[str]) -> Any:
    """Of a list of names, or a dict by name."""
    kept = [name for name in named if name not in names]
    return kept if isinstance(named, list) else {name: named[name] for name in kept}
