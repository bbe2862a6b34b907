"""Adding the results of a task that was asked for to a run, which may have been stored long ago."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from aezoo.progress import log
from aezoo.records.record import Record, Requested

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
        earlier = record.requested.get(self.task)
        held = {name: getattr(record, name) for name in self.fields} | {"samples": samples}
        held = {k: _without(v, earlier.gave.get(k, ()) if earlier else ()) for k, v in held.items()}
        for name in (taken := self.fields["metrics"].keys() & held["metrics"].keys()):
            log.info(
                'The run has a "%s" already, which the task %s leaves as it is.', name, self.task
            )
        gave = {}
        for key, part in {**self.fields, "samples": self.arrays}.items():
            # A score's arrays are named KIND:METRIC.
            shut_out = {name for name in part if name.rpartition(":")[2] in taken}
            new = _without(part, {*held[key], *shut_out})
            gave[key], held[key] = (
                list(new),
                held[key] + new if isinstance(new, list) else held[key] | new,
            )
        samples = held.pop("samples")
        requested = record.requested | {self.task: Requested(digest=self.digest, gave=gave)}
        return record.model_copy(update=held | {"requested": requested}), samples


def _without(named: Any, names: Any) -> Any:
    """Of a list of names, or a dict by name."""
    kept = [name for name in named if name not in names]
    return kept if isinstance(named, list) else {name: named[name] for name in kept}
