"""What every reader offers: one part of a dataset, whole or in chunks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from aezoo.data import limits
from aezoo.data.samples import ArraySamples, Samples
from aezoo.table_options import NO_OPTIONS, TableOptions


@dataclass(frozen=True)
class ReadRequest:
    """How a table is to be read."""

    options: TableOptions = NO_OPTIONS
    usual_labels: tuple[str, ...] = ("label",)
    """Unless `options` names the label column, it is the first of these that is there, if any."""


class Part(Protocol):
    def read(self, request: ReadRequest, notes: list[str]) -> Samples:
        """Every sample, within the limits. Adds to `notes` what it skipped or assumed."""

    def chunks(self, request: ReadRequest, notes: list[str], rows: int) -> Iterator[Samples]:
        """The samples in order, at most `rows` at a time, however many there are."""


@dataclass(frozen=True)
class HeldPart:
    """Samples that are in memory already."""

    samples: Samples

    def read(self, request: ReadRequest, notes: list[str]) -> Samples:
        if isinstance(self.samples, ArraySamples):
            rows, *sample = self.samples.values.shape
            width = int(np.prod(sample))
            limits.check_size(self.samples.origin, rows, width, pictures=len(sample) > 1)
        return self.samples

    def chunks(self, request: ReadRequest, notes: list[str], rows: int) -> Iterator[Samples]:
        for start in range(0, len(self.samples), rows):
            yield self.samples.take(np.arange(start, min(start + rows, len(self.samples))))


@dataclass(frozen=True)
class Parts:
    name: str
    train: Part
    test: Part | None = None
