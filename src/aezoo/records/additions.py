"""Adding the results of a task that was asked for to a run, which may have been stored long ago."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from aezoo.progress import log
from aezoo.records.record import Measurement, Record, Requested

_Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Addition:
    """What one task on request found."""

    task: str
    digest: str
    fields: Mapping[str, Any]
    """Its part of each of a record's lists and dicts."""
    arrays: _Arrays

    def onto(self, record: Record, samples: _Arrays) -> tuple[Record, _Arrays]:
        """The run with this in place of what the task gave before. No other result is changed."""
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
