"""The files that a DATA argument stands for, which no output may replace."""

import os
import re
from collections.abc import Generator, Iterator
from pathlib import Path

from aezoo.data.arrays import is_idx
from aezoo.data.locating import find_parts
from aezoo.data.parts import ReadRequest
from aezoo.data.samples import ArraySamples
from aezoo.datasets import Located
from aezoo.errors import AezooError
from aezoo.kinds.pictures.folders import PictureSamples, is_picture

_NEVER_DATA = (".html", ".htm", ".svg", ".pdf")
_ANSWERS = re.compile(
    rb'\[{"sample": |sample( \d+: |([,\t])(x\2y$|code:1|class\2|(.*\2)?'
    rb"(prediction\2rejected|rejected\2(imputed\2)?anomaly_score|anomaly_score\2rejected)))"
)
"""How the output of `predict`, `outliers`, `embed` and `explain` begins."""


def data_files(data: Located, output: Path) -> Iterator[Path]:
    """The files and folders behind `data` that the existing file `output` might be one of.

    A training part counts, although only the test part is predicted.
    """
    if not isinstance(data.source, str | os.PathLike):
        return
    source = Path(data.source).expanduser()
    if source.is_file():
        yield source
        if is_idx(source):  # whose labels are in a file beside it
            yield from filter(is_idx, source.parent.iterdir())
        if is_picture(output.name):  # which a table may list
            yield from _sample_files(source, data)
    elif source.is_dir():
        only_tables = yield from _sample_files(source, data)
        # Any other file beside pictures or arrays may hold their labels.
        if not only_tables and _may_hold_labels(output):
            yield source


def _sample_files(source: Path, data: Located) -> Generator[Path, None, bool]:
    """Each table or picture that samples come from. Returns whether all were tables."""
    only_tables = True
    try:
        parts = find_parts(source, [])
        for part in filter(None, (parts.test, parts.train)):
            for samples in part.chunks(ReadRequest(data.options), [], 256):
                only_tables &= not isinstance(samples, PictureSamples | ArraySamples)
                if not isinstance(samples, PictureSamples):
                    yield Path(samples.origin)
                    break
                yield from samples.paths
                yield from (path for mask in samples.masks or () for path in mask.paths)
    except AezooError:  # which the command reports, if it needs that part
        return False
    return only_tables


def _may_hold_labels(path: Path) -> bool:
    if is_picture(path.name) or path.suffix.lower() in _NEVER_DATA:
        return False
    with path.open("rb") as handle:
        return not _ANSWERS.match(handle.readline(1024))
