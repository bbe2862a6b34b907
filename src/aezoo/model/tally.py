"""Answers beside labels: a classifier's recalls and confusions, and what a detector caught.

`evaluate` and `fit` print the two reports, which have intervals and so hold every row. `predict`
streams any number of rows, so its `Tally` only counts the answers as they pass.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aezoo.data.samples import listed, quoted
from aezoo.metrics import Score
from aezoo.pipeline import Fitted
from aezoo.pipeline.answers import Predictions, rejection_of, rejections, usual_rate
from aezoo.progress import log
from aezoo.ranking import tables
from aezoo.ranking.statistics import Estimate

_MOST_KINDS = 30


@dataclass(frozen=True)
class AlarmReport:
    """Rejections against labels, at one false-reject rate."""

    rate: float
    classes: Sequence[str]
    """The normal class, and then each kind of anomaly."""
    labels: np.ndarray
    rejected: np.ndarray
    groups: np.ndarray | None

    def fields(self) -> dict[str, Any]:
        kinds = {"caught": self.labels > 0, "wrongly_rejected": self.labels == 0}
        return {
            "rejection": {
                "false_reject_rate": self.rate,
                "normal": self.classes[0],
                **{name: self._fields(rows) for name, rows in kinds.items() if rows.any()},
                "by_class": {name: self._fields(rows) for name, rows in self._by_class().items()},
            }
        }

    def parts(self) -> list[tables.Table]:
        found = {"anomalies caught": self.labels > 0}
        kinds = [each for each in self._by_class().items() if each[0] != self.classes[0]]
        if 1 < len(kinds) <= _MOST_KINDS:
            found |= {f"  {name}": rows for name, rows in kinds}
        found["normal samples wrongly rejected"] = self.labels == 0
        body = [
            [
                *(name, f"{self.rejected[rows].sum():,} of {rows.sum():,}", f"{share.mean:.4f}"),
                tables.span(share.interval, ".4f"),
            ]
            for name, rows in found.items()
            if rows.any()
            for share in [self._share(rows)]
        ]
        caption = f"at a false-reject rate of {self.rate:g}; the normal class is {self.classes[0]}"
        return [tables.Table("Rejected", caption, ["", "Samples", "Share", "95% interval"], body)]

    def sentence(self) -> str:
        counts = {name: int(rows.sum()) for name, rows in self._by_class().items()}
        rejected = {name: int(self.rejected[rows].sum()) for name, rows in self._by_class().items()}
        return alarm_sentence(self.classes[0], counts, rejected)

    def _by_class(self) -> dict[str, np.ndarray]:
        return {self.classes[label]: self.labels == label for label in np.unique(self.labels)}

    def _share(self, rows: np.ndarray) -> Estimate:
        groups = None if self.groups is None else self.groups[rows]
        return Estimate.of([Score.mean(self.rejected[rows])], groups)

    def _fields(self, rows: np.ndarray) -> dict[str, Any]:
        counts = {"rejected": int(self.rejected[rows].sum()), "rows": int(rows.sum())}
        return self._share(rows).fields() | counts


def alarm_sentence(normal: str, counts: Mapping[str, int], rejected: Mapping[str, int]) -> str:
    """From the number of samples with each label, and the number of those that were rejected.

    >>> alarm_sentence("good", {"good": 50, "dent": 3, "crack": 1}, {"good": 2, "dent": 3})
    'caught 3 of 4 anomalies (75.0%), and wrongly rejected 2 of 50 normal samples (4.0%)'
    """
    good, lost = counts.get(normal, 0), rejected.get(normal, 0)
    odd, caught = sum(counts.values()) - good, sum(rejected.values()) - lost
    parts = [f"caught {caught:,} of {odd:,} anomalies ({caught / odd:.1%})"] if odd else []
    if good:
        parts.append(f"wrongly rejected {lost:,} of {good:,} normal samples ({lost / good:.1%})")
    return ", and ".join(parts)


def warn_if_none_is_normal(normal: str, labels: Sequence[str]) -> None:
    """The data may only have another word for it."""
    if labels and normal not in labels:
        log.warning(
            "No sample has the model's class %s, so %s count as anomalies. If one of those is the "
            "normal class, name it with --normal, to `fit` or `evaluate`.",
            *(quoted(normal), listed(sorted(labels), 5)),
        )


_MOST_RECALLS, _MOST_CONFUSED = 30, 12


@dataclass(frozen=True)
class ClassReport:
    classes: Sequence[str]
    """The model's classes, and then any that only the labels have."""
    labels: np.ndarray
    predictions: np.ndarray
    groups: np.ndarray | None

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.classes))

    @property
    def majority_share(self) -> float:
        """The accuracy of always naming the commonest class."""
        return float(self.counts.max() / len(self.labels))

    def recalls(self) -> dict[int, Estimate]:
        """For each class that has rows."""
        right, order = self.labels == self.predictions, np.argsort(self.labels, kind="stable")
        return {
            label: Estimate.of(
                [Score.mean(right[rows])], None if self.groups is None else self.groups[rows]
            )
            for label, rows in enumerate(np.split(order, np.cumsum(self.counts)[:-1]))
            if len(rows)
        }

    def confusion(self, shown: Sequence[int]) -> list[list[int]]:
        """Rows by true class and columns by predicted class, for the classes `shown`."""
        said = (self.predictions[self.labels == label] for label in shown)
        return [np.bincount(each, minlength=len(self.classes))[shown].tolist() for each in said]

    def fields(self) -> dict[str, Any]:
        counts = self.counts.tolist()
        return {
            "classes": list(self.classes),
            "majority_share": self.majority_share,
            "recall": {
                self.classes[label]: recall.fields() | {"rows": counts[label]}
                for label, recall in self.recalls().items()
            },
            "confusion_matrix": self.confusion(list(range(len(self.classes)))),
        }

    def parts(self) -> list[tables.Table]:
        recalls, counts, names = self.recalls(), self.counts, self.classes
        worst = sorted(recalls, key=lambda label: recalls[label].mean)
        rows = [
            [names[c], f"{counts[c]:,}", f"{recalls[c].mean:.4f}", tables.span(span, ".4f")]
            for c in sorted(worst[:_MOST_RECALLS])
            for span in [recalls[c].interval]
        ]
        caption = f"majority share {self.majority_share:.4f}{self._cut(rows, recalls)}"
        header = ["Class", "Rows", "Recall", "95% interval"]
        shown = sorted([*worst, *np.flatnonzero(counts == 0).tolist()][:_MOST_CONFUSED])
        pairs = zip(shown, self.confusion(shown), strict=True)
        matrix = [[names[label], *map(str, row)] for label, row in pairs]
        reading = f"a row for each true class, a column for each predicted{self._cut(shown, names)}"
        return [
            tables.Table("Recall by class", caption, header, rows),
            tables.Table("Confusion matrix", reading, ["", *(names[c] for c in shown)], matrix),
        ]

    @staticmethod
    def _cut(shown: Sequence[object], whole: Any) -> str:
        if len(shown) == len(whole):
            return ""
        return f"; the {len(shown)} hardest of {len(whole):,} classes, and all are in the JSON"


_LISTED_CLASSES = 12


class Tally:
    """Give it each chunk's predictions with `count`, and then call `report`."""

    def __init__(self, fitted: Fitted, false_reject_rate: float | None) -> None:
        self.fitted, self.rejecting = fitted, false_reject_rate is not None
        self.rate = false_reject_rate or usual_rate(fitted)
        # A detector that is not asked to reject is still described by what it would catch.
        self.rule = rejection_of(fitted, self.rate) if self.rate and self._detects else None
        self.samples = self.rejected = 0
        self.labelled = Counter[str]()
        """The samples that have each label."""
        self.hits = Counter[str]()
        """Those of them that a classifier named rightly, or that a detector rejected."""

    @property
    def _detects(self) -> bool:
        return self.fitted.chain.detects

    def count(self, found: Predictions) -> Predictions:
        self.samples += len(found.rejected)
        self.rejected += int(found.rejected.sum())
        if (labels := found.chunk.samples.labels) is None:
            return found
        self.labelled.update(labels[labels != ""].tolist())
        if found.anomaly_scores is None:
            self.hits.update(labels[labels == np.array(found.classes, object)[found.best]].tolist())
        elif self.rule:
            alarms = rejections(self.rule, found.anomaly_scores, found.chunk.gaps)
            self.hits.update(labels[alarms & (labels != "")].tolist())
        return found

    def report(self) -> None:
        if self.labelled and self.rule:
            self._report_alarms()
        elif self.labelled and not self._detects:
            self._report_accuracy()
        if self.rejecting:
            log.info("rejected %d of %d samples", self.rejected, self.samples)

    def _report_alarms(self) -> None:
        [normal] = self.fitted.classes
        warn_if_none_is_normal(normal, list(self.labelled))
        sentence = alarm_sentence(normal, self.labelled, self.hits)
        if self.rejecting:
            log.info("%s", sentence)
        else:
            log.info("--false-reject-rate %g would have %s", self.rate, sentence)
        log.info("  `aezoo evaluate` gives more metrics, with intervals.")

    def _report_accuracy(self) -> None:
        total, right, classes = self.labelled.total(), self.hits.total(), self.fitted.classes
        log.info("accuracy %.4f (%d of %d labelled samples)", right / total, right, total)
        log.info(
            "  the commonest label alone would score %.4f", max(self.labelled.values()) / total
        )
        present = (name for name in classes if self.labelled[name])
        recalls = {name: self.hits[name] / self.labelled[name] for name in present}
        lowest = sorted(recalls, key=recalls.__getitem__)[:_LISTED_CLASSES]
        listed = ", ".join(
            f"{name} {recall:.4f}" for name, recall in recalls.items() if name in lowest
        )
        if listed:
            log.info("  %srecall: %s", "lowest " * (len(lowest) < len(recalls)), listed)
        log.info("  `aezoo evaluate` gives more metrics, with intervals.")
        if strange := total - sum(self.labelled[name] for name in classes):
            log.warning("%d samples have a label that is none of the model's.", strange)
