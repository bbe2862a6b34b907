"""Predictions against labels, class by class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aezoo.metrics import Score
from aezoo.ranking import tables
from aezoo.ranking.statistics import Estimate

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
