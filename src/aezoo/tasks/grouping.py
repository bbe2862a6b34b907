"""Which test rows are not independent: those of one subject, copies, and neighbours in time."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from aezoo.data import Preparation, Samples
from aezoo.splits import row_groups, time_blocks

_MOST_VALUES = 2**24
"""Copies are looked for only while earlier batches hold fewer values, which bounds the memory."""


@dataclass
class Grouping:
    """Give it each batch of test rows with `add`, and then call `groups`."""

    preparation: Preparation
    _x: list[np.ndarray] | None = field(default_factory=list)
    _known: list[np.ndarray] = field(default_factory=list)
    _times: list[np.ndarray] = field(default_factory=list)
    _ids: list[Any] = field(default_factory=list)

    def add(self, samples: Samples, x: np.ndarray) -> None:
        """`x` is the samples in prepared units."""
        fits = self._x is not None and sum(each.size for each in self._x) < _MOST_VALUES
        self._x = [*(self._x or ()), x] if fits else None
        self._times += [] if samples.times is None else [samples.times]
        if samples.groups is not None:
            self._known.append(samples.groups)
        elif getattr(self.preparation, "left_out", None):
            from aezoo.data.tables.subjects import id_columns  # pictures need no Arrow

            self._ids += filter(None, [id_columns(samples, self.preparation)])

    def groups(self) -> np.ndarray | None:
        """(n,) integers, or None if every row stands alone."""
        known = np.concatenate(self._known) if self._known else None
        if self._ids:
            from aezoo.data.tables.subjects import subjects

            known = subjects(self._ids)
        if self._x:
            known = row_groups(np.concatenate(self._x) if self._x[1:] else self._x[0], known)
        return time_blocks(np.concatenate(self._times) if self._times else None, None, known)
