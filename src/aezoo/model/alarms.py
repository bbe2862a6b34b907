"""What a detector caught, and what it wrongly rejected."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aezoo.data.samples import listed, quoted
from aezoo.metrics import Score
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
