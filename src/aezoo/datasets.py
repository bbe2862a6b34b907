"""What a DATA argument means, and which files it stands for.

It is a name from the registry, or anything that `aezoo.data` reads.
"""

import os
import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from aezoo.data.arrays import is_idx
from aezoo.data.locating import find_parts, is_catalogued
from aezoo.data.parts import ReadRequest
from aezoo.data.samples import ArraySamples
from aezoo.errors import AezooError, suggestion
from aezoo.progress import log
from aezoo.registry import DatasetEntry, Registry
from aezoo.table_options import NO_OPTIONS, TableOptions

_NEVER_DATA = (".html", ".htm", ".svg", ".pdf")
_ANSWERS = re.compile(
    rb'\[{"(?:sample|latent)": |latent[,\t]frequency|start[,\t]end[,\t]rows[,\t]|'
    rb"sample( \d+: |([,\t])(x\2y$|code:1|latent\2|class\2|(.*\2)?"
    rb"(prediction\2rejected|rejected\2(imputed\2)?anomaly_score|anomaly_score\2rejected)))"
)
"""How the output of `predict`, `outliers`, `embed` and `explain` begins."""


@dataclass(frozen=True)
class Located:
    source: Any
    """For `aezoo.data.read_dataset` or `aezoo.data.stream`."""
    options: TableOptions
    name: str | None = None
    """Its name in the registry, if it has one."""
    test_fraction: float = DatasetEntry.model_fields["test_fraction"].default
    kinds: dict[str, Any] = field(default_factory=dict, kw_only=True)
    """The kinds of data that it may be, by name."""

    @property
    def place(self) -> str:
        if is_catalogued(self.source):
            return self.source
        return str(Path(self.source).resolve()) if isinstance(self.source, str | Path) else ""


def locate(
    data: Any, registry: Registry, options: TableOptions = NO_OPTIONS, *, typed: bool = True
) -> Located:
    """A path that the user `typed`, and that exists, goes before a built-in name like it."""
    found = partial(Located, kinds=registry.plugins.kinds())
    if not isinstance(data, str):
        return found(data, options)
    if data in registry.entries["datasets"]:
        entry = registry.dataset(data)
        if not (typed and Path(data).exists() and is_catalogued(entry.source)):
            return found(entry.source, options.over(entry.options), data, entry.test_fraction)
        log.warning(
            'Reading ./%s. For the built-in dataset of that name, use "%s".', data, entry.source
        )
    elif data in (offered := registry.plugins.offered("datasets")):
        try:
            return found(offered[data](), options, data)
        except Exception as error:
            plugin = registry.plugins.owner("datasets", data).name
            raise AezooError(
                f'dataset "{data}" of plugin "{plugin}" failed: {type(error).__name__}: {error}'
            ) from error
    elif data.replace("-", "").replace("_", "").isalnum() and not Path(data).exists():
        known = registry.dataset_names()
        raise AezooError(f'no file, folder or dataset named "{data}". {suggestion(data, known)}')
    return found(data, options)


def data_files(data: Located, output: Path) -> Iterator[Path]:
    """The files and folders behind `data` that the existing file `output` might be one of.

    No output may replace them. A training part counts, although only the test part is predicted.
    """
    if not isinstance(data.source, str | os.PathLike):
        return
    source = Path(data.source).expanduser()
    suffixes = (getattr(kind, "suffixes", ()) for kind in data.kinds.values())
    like_a_sample = any(output.suffix.lower() in each for each in suffixes)
    if source.is_file():
        yield source
        if is_idx(source):  # whose labels are in a file beside it
            yield from filter(is_idx, source.parent.iterdir())
        if like_a_sample:  # which a table may list
            yield from _sample_files(source, data)
    elif source.is_dir():
        labels_inside = yield from _sample_files(source, data)
        if not (labels_inside or like_a_sample) and _may_hold_labels(output):
            yield source


def _sample_files(source: Path, data: Located) -> Generator[Path, None, bool]:
    """Each file that samples come from. Returns whether those files hold their own labels.

    A table does. Beside arrays, or files of one sample each, any other file may hold them.
    """
    labels_inside = True
    try:
        parts = find_parts(source, [], data.options, data.kinds)
        for part in filter(None, (parts.test, parts.train)):
            for samples in part.chunks(ReadRequest(data.options), [], 256):
                files = samples.sample_files()
                labels_inside &= not (files or isinstance(samples, ArraySamples))
                yield from files or [Path(samples.origin)]
                if not files:
                    break
    except AezooError:  # which the command reports, if it needs that part
        return False
    return labels_inside


def _may_hold_labels(path: Path) -> bool:
    if path.suffix.lower() in _NEVER_DATA:
        return False
    with path.open("rb") as handle:
        return not _ANSWERS.match(handle.readline(1024))
