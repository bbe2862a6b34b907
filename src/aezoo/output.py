"""A model's answers as files: tables of text, arrays and figures. Text from users stays text."""

import csv
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from aezoo.files import replacing, spreadsheet_text
from aezoo.progress import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURES, TABLES = (".png", ".svg", ".pdf"), (".csv", ".tsv")
FIGURE_DPI = 130
_MANY_NUMBERS = 2048
"""Fewer would not repay importing Arrow."""
CSV_SUFFIXES = (*TABLES, ".tab", ".txt", "")

NamedRuns = Iterable[tuple[Sequence[str], np.ndarray]]
"""Runs of samples: their names, and their prepared values."""


def write_csv(path: Path | None, parts: Iterable[Mapping[str, Any]]) -> None:
    """Write runs of rows, each given as columns by name, to `path` or else to standard output."""
    suffix = path.suffix.lower() if path else ""
    with text_output(path) as stream:
        writer = csv.writer(
            stream, delimiter="\t" if suffix in (".tsv", ".tab") else ",", lineterminator="\n"
        )
        safe = printable if stream.isatty() else str
        for index, columns in enumerate(parts):
            if not index:
                writer.writerow(safe(spreadsheet_text(name)) for name in columns)
            writer.writerows(
                zip(*(_cells(column, safe) for column in columns.values()), strict=True)
            )


def _cells(column: Any, safe: Any) -> Iterable[Any]:
    kind = column.dtype.kind if isinstance(column, np.ndarray) else "O"
    if kind == "b":
        return np.where(column, "true", "false").tolist()
    if kind == "f":
        return _spelled(column)
    return (safe(spreadsheet_text(cell)) if isinstance(cell, str) else cell for cell in column)


def _spelled(numbers: np.ndarray) -> list[str]:
    """As NumPy writes them, with "" for NaN. Arrow writes ordinary fractions alike, and sooner."""
    texts, sizes = np.full(len(numbers), "", object), np.abs(numbers)
    left = ~np.isnan(numbers)
    if len(numbers) >= _MANY_NUMBERS and numbers.dtype in (np.float32, np.float64):
        import pyarrow as pa

        ordinary = (sizes > 1e-3) & (sizes < 1e5) & (numbers != numbers.round())
        texts[ordinary] = pa.array(numbers[ordinary]).cast(pa.string())
        left &= ~ordinary
    texts[left] = numbers[left].astype(str)
    return texts.tolist()


@contextmanager
def text_output(path: Path | None) -> Iterator[TextIO]:
    """A stream to a file that appears whole or not at all; or, for None, standard output."""
    if path is None:
        yield sys.stdout
        return
    # A file name that is not valid text goes out as the bytes that it came as. Appending keeps
    # what is there already when /dev/stdout leads to a file.
    with (
        replacing(path) as scratch,
        scratch.open("a", encoding="utf-8", errors="surrogateescape", newline="") as stream,
    ):
        yield stream


def write_npz(path: Path, preparation: Any, runs: NamedRuns) -> None:
    """One array, x, of what a `Preparation` restores.

    Its header needs the number of rows, so the rows wait in a file beside it.
    """
    template = np.asarray(preparation.restore(np.empty((0, *preparation.shape))))
    rows = 0
    with replacing(path) as scratch, tempfile.TemporaryFile(dir=scratch.parent) as waiting:
        for _, x in runs:
            waiting.write(np.asarray(preparation.restore(x), template.dtype).tobytes())
            rows += len(x)
        waiting.seek(0)
        header = np.lib.format.header_data_from_array_1_0(template)
        header |= {"shape": (rows, *template.shape[1:]), "fortran_order": False}
        with (
            zipfile.ZipFile(scratch, "w") as archive,
            archive.open("x.npy", "w", force_zip64=True) as member,
        ):
            np.lib.format.write_array_header_1_0(member, header)
            shutil.copyfileobj(waiting, member)


def write_figure(path: Path, figure: "Figure") -> None:
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=FIGURE_DPI, format=path.suffix[1:].lower())


def shortened(text: object, most: int = 18) -> str:
    """`text` made printable, and without its middle if it has more than `most` characters."""
    text = printable(str(text))
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"
