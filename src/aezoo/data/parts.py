"""What every reader offers: one part of a dataset, whole or in chunks."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Protocol

import numpy as np

from aezoo.data import limits
from aezoo.data.samples import ArraySamples, Samples, reading
from aezoo.errors import AezooError
from aezoo.progress import printable
from aezoo.table_options import NO_OPTIONS, TableOptions

USUAL_DATA = (
    "a table (csv, tsv, parquet, xlsx), an npz or npy file, a picture, or a folder of IDX files, "
    "of pictures, of class folders, of npy or safetensors shards, or with train.* and test.*"
)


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
            limits.check_array(self.samples.origin, self.samples.values.shape)
        return self.samples

    def chunks(self, request: ReadRequest, notes: list[str], rows: int) -> Iterator[Samples]:
        for start in range(0, len(self.samples), rows):
            yield self.samples.take(np.arange(start, min(start + rows, len(self.samples))))


@dataclass(frozen=True)
class Parts:
    name: str
    train: Part
    test: Part | None = None


def check_path(path: Path) -> None:
    """Refuse a path that is no file or folder."""
    with reading(path, "data"):
        if not path.exists():
            beside = path.parent.iterdir() if path.parent.is_dir() else ()
            names = [each.name for each in beside if not each.name.startswith((".", "~$"))]
            near = get_close_matches(path.name, names, 1, cutoff=0.8)
            hint = f' Did you mean "{path.with_name(near[0])}"?' if near else ""
            raise AezooError(printable(f"there is no file or folder {path}.{hint}"))
    if not (path.is_dir() or path.is_file()):
        raise AezooError(f"{path} is a pipe or a device. Save the data to a file first.")
