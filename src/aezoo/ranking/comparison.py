"""Two combinations head to head, on the same test rows."""

import json
import sys
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aezoo.errors import AezooError, counted
from aezoo.metrics import PREFIXES
from aezoo.ranking import tables
from aezoo.ranking.boards import default_metric, tasks_of
from aezoo.ranking.entries import Entry, pool, warn_of_left_out
from aezoo.ranking.folds import Fold
from aezoo.ranking.naming import resolve_name
from aezoo.ranking.runs import (
    Run,
    Samples,
    class_names,
    class_numbers,
    grouped,
    require,
    select,
)
from aezoo.ranking.statistics import ALPHA, Difference, Estimate, difference
from aezoo.ranking.tables import NOTHING, Notes, Table
from aezoo.records import COSTS, overlap_note

FORMATS = ("table", "json", "markdown")

_CLASSES_SHOWN, _ROWS_SHOWN = 30, 10


@dataclass(frozen=True)
class Gap:
    """A's and B's means of one metric, over all the test rows or one class's."""

    name: str
    rows: int
    a: float
    b: float
    difference: Difference

    @classmethod
    def of(cls, name: str, rows: int, a: Estimate, b: Estimate) -> "Gap":
        return cls(name, rows, a.mean, b.mean, difference(a, b))

    def fields(self) -> dict[str, float | None]:
        low, high = self.difference.interval or (None, None)
        own = {"a": self.a, "b": self.b, "difference": self.difference.mean}
        return own | {"low": low, "high": high, "p_value": self.difference.p_value}


@dataclass(frozen=True)
class Disagreement:
    """A test row, counted from 1, and what most of each side's repeats call it.

    With folds, it is counted among all the rows of the data.
    """

    row: int
    label: str
    a: str
    b: str


@dataclass(frozen=True)
class HeadToHead:
    a: Entry
    b: Entry
    metric: str
    metrics: dict[str, Gap]
    class_metric: str | None
    by_class: list[Gap]
    disagreements: list[Disagreement] | None

    @property
    def winner(self) -> Entry | None:
        gap = self.metrics[self.metric].difference
        if gap.p_value is None or gap.p_value >= ALPHA:
            return None
        higher = self.a.record.metrics[self.metric].higher_is_better
        better = self.a if (gap.mean > 0) == higher else self.b
        return None if better.failures or self._warnings(better) else better

    def _warnings(self, entry: Entry) -> list[str]:
        task = entry.record.metrics[self.metric].task
        return entry.warnings(task) if task else []

    def fields(self) -> dict[str, Any]:
        record = self.a.record
        return {
            "a": self.a.name,
            "b": self.b.name,
            "dataset": record.dataset,
            "test_noise": record.test_noise,
            "unknown": record.unknown,
            "normal": record.classes[0] if len(record.classes) == 1 else None,
            "folds": record.folds,
            "label_limit": record.label_limit,
            "train_size": record.train_size,
            "test_size": record.test_size,
            "test_rows_in_train": self.a.test_rows_in_train,
            "repeats": [len(entry.repeats_with(self.metric)) for entry in (self.a, self.b)],
            "failed_repeats": [self.a.failures, self.b.failures],
            "metric": self.metric,
            "better": self.winner and self.winner.name,
            "metrics": {name: gap.fields() for name, gap in self.metrics.items()},
            "class_metric": self.class_metric,
            "by_class": [
                {"class": gap.name, "rows": gap.rows} | gap.fields() for gap in self.by_class
            ],
            "disagreements": self.disagreements and [vars(one) for one in self.disagreements],
        }

    def parts(self) -> list[Table | Notes]:
        sides = [
            f"{letter}: {entry.name}, {counted(len(entry.repeats_with(self.metric)), 'run')}"
            + (f" and {entry.failures} that failed" if entry.failures else "")
            for letter, entry in zip("AB", (self.a, self.b), strict=True)
        ]
        title = f"{self.a.condition.title}: {counted(self.a.record.test_size, 'test row')}"
        overlap = overlap_note(one.whole for one in (*self.a.repeats, *self.b.repeats))
        parts: list[Table | Notes] = [
            Notes(title, [*sides, self._verdict(), *filter(None, [overlap])])
        ]
        numbers = ["A", "B", "A - B", "95% interval"]
        rows = [
            [gap.name, *_cells(gap, tables.number_format([gap.a, gap.b]))]
            for gap in self.metrics.values()
        ]
        parts.append(Table("", "", ["Metric", *numbers], rows))
        if self.by_class:
            format = tables.number_format(x for gap in self.by_class for x in (gap.a, gap.b))
            shown, caption = self.by_class, "each interval by itself, with no correction"
            if len(shown) > _CLASSES_SHOWN:
                shown = sorted(shown, key=lambda gap: -abs(gap.difference.mean))[:_CLASSES_SHOWN]
                caption = f"the {len(shown)} widest gaps of {len(self.by_class):,}; {caption}"
            rows = [[gap.name, f"{gap.rows:,}", *_cells(gap, format)] for gap in shown]
            header = ["Class", "Rows", *numbers]
            parts.append(Table(f"{self.class_metric} by class", caption, header, rows))
        if self.disagreements is not None:
            parts.append(_disagreement_notes(self.disagreements))
        return parts

    def _verdict(self) -> str:
        p_value = self.metrics[self.metric].difference.p_value
        if p_value is None:
            return f"Single runs cannot show whether {self.metric} differs: add --repeats 3."
        evidence = tables.p_value(p_value)
        if self.winner:
            return f"{self.winner.name} is better by {self.metric} ({evidence})."
        for entry in (self.a, self.b):
            if p_value < ALPHA and (why := self._warnings(entry)):
                return (
                    f"No verdict by {self.metric}. {entry.name} is flagged: {why[0].rstrip('.')}."
                )
        if p_value < ALPHA:
            return f"No verdict by {self.metric}: the leader's failed runs are not in its mean."
        return f"They cannot be told apart by {self.metric} ({evidence})."


@dataclass(frozen=True)
class Comparison:
    """A head-to-head for each dataset and condition that both sides ran on."""

    results: list[HeadToHead]

    def objects(self) -> list[dict[str, Any]]:
        return [result.fields() for result in self.results]

    def render(self, format: str = "table", width: int = 80) -> str:
        tables.require_format(format, FORMATS)
        if format == "json":
            return json.dumps(self.objects(), indent=2, allow_nan=False) + "\n"
        parts = [part for result in self.results for part in result.parts()]
        return tables.as_markdown(parts) if format == "markdown" else tables.as_text(parts, width)

    def show(self, format: str = "table") -> None:
        sys.stdout.write(self.render(format, tables.terminal_width()))

    def __repr__(self) -> str:
        return self.render()


def head_to_heads(
    runs: Sequence[Run],
    a: str,
    b: str,
    metric: str | None,
    datasets: Collection[str],
    test_noise: float | None,
) -> Comparison:
    """The combinations that `a` and `b` name, wherever both ran. See `aezoo.compare`."""
    a, b = resolve_name(a, runs), resolve_name(b, runs)
    if a == b:
        raise AezooError(f'both sides are "{a}". Name two different combinations or variants.')
    chosen = [
        run
        for run in select(runs, datasets, ())
        if run.name in (a, b) and test_noise in (None, run.record.test_noise)
    ]
    entries, unranked = pool(chosen)
    warn_of_left_out(unranked)
    conditions = grouped(entries, lambda entry: entry.condition).values()
    named = [{entry.name: entry for entry in rivals} for rivals in conditions]
    pairs = [(sides[a], sides[b]) for sides in named if len(sides) == 2]
    if not pairs:
        raise AezooError(
            f'"{a}" and "{b}" have no finished runs on the same data'
            + ("" if test_noise is None else f" at test noise {test_noise:g}")
            + ". Run them together with `aezoo run`, or see `aezoo leaderboard`."
        )
    if metric is not None:
        require("metric", [metric], {name for entry in entries for name in entry.estimates})
    results = [
        _head_to_head(*pair, decisive)
        for pair in pairs
        if (decisive := _shared_metric(*pair, metric))
    ]
    if not results:
        raise AezooError(
            f'"{a}" and "{b}" do not both have {metric or "a score on any one task"}. '
            f"Give a --metric that they share, such as {COSTS[0]}."
        )
    return Comparison(results)


def _shared_metric(a: Entry, b: Entry, wanted: str | None) -> str | None:
    usual = (default_metric(task, [a, b]) for task in tasks_of([a, b]))
    candidates = [wanted] if wanted else usual
    return next((name for name in candidates if name in _in_common(a, b)), None)


def _in_common(a: Entry, b: Entry) -> list[str]:
    """The metrics that both have under the same task, so that their values are comparable."""
    both = (name for name in a.estimates if name in b.estimates)
    return [name for name in both if a.record.metrics[name].task == b.record.metrics[name].task]


def _head_to_head(a: Entry, b: Entry, metric: str) -> HeadToHead:
    shared = sorted(
        _in_common(a, b),
        key=lambda name: (name != metric, a.record.metrics[name].task is None),
    )
    metrics = {
        name: Gap.of(name, a.record.test_size, a.estimates[name], b.estimates[name])
        for name in shared
    }
    stored = [[repeat.samples(_is_compared) for repeat in entry.repeats] for entry in (a, b)]
    runs = [samples for side in stored for repeat in side for samples in repeat]
    arrays = set.intersection(*map(set, runs))
    if "labels" not in arrays:
        return HeadToHead(a, b, metric, metrics, None, [], None)
    classes = class_names([*a.records, *b.records])
    sides = list(zip((a, b), stored, strict=True))
    answers = [
        [repeat.by_row(samples, classes) for repeat, samples in zip(one.repeats, kept, strict=True)]
        for one, kept in sides
    ]
    labels, test_rows = answers[0][0]["labels"], answers[0][0]["test_rows"]

    # The table by class shows the task's first metric that is a mean over all the test rows.
    by_class = []
    task = a.record.metrics[metric].task
    alike = (name for name in shared if task in (None, a.record.metrics[name].task))
    means = (name for name in alike if f"row:{name}" in arrays)
    whole = (m for m in means if all(len(run[f"row:{m}"]) == len(run["labels"]) for run in runs))
    if class_metric := next(whole, None):
        of_a, of_b = (_by_class(*side, class_metric, classes) for side in sides)
        by_class = [
            Gap.of(classes[label], int(count), of_a[label], of_b[label])
            for label, count in zip(*np.unique(labels, return_counts=True), strict=True)
            if label in of_b
        ]

    disagreements = None
    same_rows = all(np.array_equal(one["test_rows"], test_rows) for side in answers for one in side)
    if "predictions" in arrays and same_rows:
        says_a, says_b = map(_majority, answers)
        disagreements = [
            Disagreement(int(test_rows[i]) + 1, *(classes[x[i]] for x in (labels, says_a, says_b)))
            for i in np.flatnonzero(says_a != says_b)
        ]
    return HeadToHead(a, b, metric, metrics, class_metric, by_class, disagreements)


def _is_compared(array: str) -> bool:
    return array.startswith(PREFIXES) or array in ("labels", "predictions")


def _by_class(
    entry: Entry, stored: Sequence[Sequence[Samples]], metric: str, classes: Sequence[str]
) -> dict[int, Estimate]:
    """A metric that is a mean over rows, for the test rows of each class alone."""
    parts: dict[int, dict[int, list[Fold]]] = defaultdict(lambda: defaultdict(list))
    for repeat, samples in zip(entry.repeats, stored, strict=True):
        folds = repeat.folds(metric, samples)
        for record, fold, arrays in zip(repeat.records, folds, samples, strict=True):
            labels = class_numbers(record, classes)[arrays["labels"]]
            for label in np.unique(labels).tolist():
                parts[label][record.seed].append(fold.of_rows(np.flatnonzero(labels == label)))
    estimates = {}
    for label, by_seed in parts.items():
        repeats = list(by_seed.values())
        groups = None if entry.condition.folds else entry.groups
        groups = None if groups is None else groups[repeats[0][0].positions]
        estimates[label] = entry.condition.estimate(repeats, groups)
    return estimates


def _majority(runs: Sequence[Samples]) -> np.ndarray:
    """Each row's commonest prediction; in a tie, the lowest seed's."""
    votes = np.stack([run["predictions"] for run in runs])
    support = np.stack([(votes == vote).sum(axis=0) for vote in votes])
    return np.take_along_axis(votes, support.argmax(axis=0)[None], axis=0)[0]


def _cells(gap: Gap, format: str) -> list[str]:
    interval = gap.difference.interval
    exact = interval is None or interval[0] == interval[1]
    return [
        f"{gap.a:{format}}",
        f"{gap.b:{format}}",
        f"{gap.difference.mean:+{format}}",
        NOTHING if exact else tables.span(interval, f"+{format}"),
    ]


def _disagreement_notes(disagreements: Sequence[Disagreement]) -> Notes:
    if not disagreements:
        return Notes("", ["They give the same answer on every test row."])
    only_a = sum(one.a == one.label for one in disagreements)
    only_b = sum(one.b == one.label for one in disagreements)
    lines = [
        f"A is right on {only_a:,}, B on {only_b:,}, "
        f"and neither on {len(disagreements) - only_a - only_b:,}.",
        *(
            f"test row {one.row} is {one.label}: A says {one.a}, B says {one.b}"
            for one in disagreements[:_ROWS_SHOWN]
        ),
    ]
    if len(disagreements) > _ROWS_SHOWN:
        lines.append("--format json lists them all.")
    return Notes(f"They disagree on {counted(len(disagreements), 'test row')}", lines)
