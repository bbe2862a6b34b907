"""A repeat: what one seed of one configuration gave, in one run or in one for each fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from aezoo.metrics.score import Score
from aezoo.ranking.folds import Fold
from aezoo.ranking.runs import Run, Samples
from aezoo.records import Record


@dataclass(frozen=True)
class Repeat:
    runs: tuple[Run, ...]
    """By fold."""

    @property
    def records(self) -> list[Record]:
        return [run.record for run in self.runs]

    @property
    def whole(self) -> Record:
        """The first fold's record, with the rows counted over all the folds."""
        records = self.records
        if len(records) == 1:
            return records[0]
        counts = {
            "train_size": round(sum(record.train_size for record in records) / len(records)),
            "test_size": sum(record.test_size for record in records),
            "test_rows_in_train": sum(record.test_rows_in_train or 0 for record in records),
        }
        return records[0].model_copy(update=counts)

    def has(self, metric: str) -> bool:
        return all(metric in record.metrics for record in self.records)

    def was_asked_for(self, tasks: set[str]) -> bool:
        return all(tasks <= record.requested.keys() for record in self.records)

    def samples(self, wanted: Callable[[str], bool]) -> list[Samples]:
        """Each run's arrays whose names are `wanted`, with those that say which its rows are."""
        return [
            run.samples(lambda name: wanted(name) or name in ("groups", "test_rows"))
            for run in self.runs
        ]

    def folds(self, metric: str, samples: Sequence[Samples]) -> list[Fold]:
        return [
            Fold(
                Score.stored(metric, record.metrics[metric].value, arrays),
                record.test_size,
                _positions(record, arrays),
                arrays.get("groups"),
            )
            for record, arrays in zip(self.records, samples, strict=True)
        ]

    def by_row(self, samples: Sequence[Samples], classes: Sequence[str]) -> dict[str, np.ndarray]:
        """The `test_rows` of all the folds in order, and what each fold stored of their classes.

        Labels and predictions become indices into `classes`, since each fold numbers its own.
        """
        parts = []
        same_classes = all(record.classes == self.runs[0].record.classes for record in self.records)
        for record, arrays in zip(self.records, samples, strict=True):
            own = class_numbers(record, classes)
            part = {name: own[arrays[name]] for name in ("labels", "predictions") if name in arrays}
            if same_classes and "class_residuals" in arrays:
                part["class_residuals"] = arrays["class_residuals"]
            parts.append(part | {"test_rows": _positions(record, arrays)[: record.test_size]})
        names = set.intersection(*map(set, parts))
        joined = {name: np.concatenate([part[name] for part in parts]) for name in names}
        order = np.argsort(joined["test_rows"]) if len(parts) > 1 else slice(None)
        return {name: rows[order] for name, rows in joined.items()}


def class_names(records: Sequence[Record]) -> list[str]:
    """The classes of all these runs. The first run's stored labels are indices into them."""
    names = (name for record in records for name in (*record.classes, *record.unseen_classes))
    return list(dict.fromkeys(names))


def class_numbers(record: Record, classes: Sequence[str]) -> np.ndarray:
    """For each label that the run stored, its index in `classes`."""
    index = {name: number for number, name in enumerate(classes)}
    return np.array([index[name] for name in (*record.classes, *record.unseen_classes)], int)


def _positions(record: Record, arrays: Samples) -> np.ndarray:
    return arrays["test_rows"] if "test_rows" in arrays else np.arange(record.test_size)
