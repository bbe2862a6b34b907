"""A model's answers as files: tables of text, arrays and figures. Text from users stays text."""

import csv
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TextIO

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
    """One array, x, of what a `Preparation` restores."""
    prepared = chain([np.empty((0, *preparation.shape))], (x for _, x in runs))
    write_joined(path, ({"x": np.asarray(preparation.restore(x))} for x in prepared))


def write_joined(path: Path, pieces: Iterable[Mapping[str, np.ndarray]]) -> None:
    """An npz file of each name's pieces, joined along their first axis in the first one's type.

    An array's header needs its length, so its pieces wait in a file beside `path`.
    """
    headers: dict[str, dict[str, Any]] = {}
    waiting: dict[str, IO[bytes]] = {}
    with replacing(path) as scratch, ExitStack() as files:
        for name, piece in chain.from_iterable(each.items() for each in pieces):
            if header := headers.get(name):
                header["shape"] = (header["shape"][0] + len(piece), *piece.shape[1:])
            else:
                headers[name] = np.lib.format.header_data_from_array_1_0(piece)
                waiting[name] = files.enter_context(tempfile.TemporaryFile(dir=scratch.parent))
            waiting[name].write(np.asarray(piece, headers[name]["descr"]).tobytes())
        with zipfile.ZipFile(scratch, "w") as archive:
            for name, header in headers.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array_header_1_0(member, header | {"fortran_order": False})
                    waiting[name].seek(0)
                    shutil.copyfileobj(waiting[name], member)


def write_figure(path: Path, figure: "Figure") -> None:
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=FIGURE_DPI, format=path.suffix[1:].lower())


def shortened(text: object, most: int = 18) -> str:
    """`text` made printable, and without its middle if it has more than `most` characters."""
    text = printable(str(text))
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"
