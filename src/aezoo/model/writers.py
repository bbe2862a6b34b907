"""A model's answers as files. Text from users stays text in each kind."""

import base64
import csv
import html
import io
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from aezoo.errors import AezooError
from aezoo.files import replacing, spreadsheet_text
from aezoo.progress import log, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from aezoo.model.explanation import Explanation
    from aezoo.model.model import Model
    from aezoo.model.rows import Chunk

FIGURES, TABLES = (".png", ".svg", ".pdf"), (".csv", ".tsv")
_OTHER_FORMATS = (".xlsx", ".xls", ".parquet", ".npz", ".json", ".html", ".aezoo", *FIGURES)
_MOST_POINTS = 200_000


def write_csv(path: Path | None, parts: Iterable[Mapping[str, Any]]) -> None:
    """Write runs of rows, each given as columns by name, to `path` or else to standard output."""
    suffix = path.suffix.lower() if path else ""
    if suffix in _OTHER_FORMATS:
        raise AezooError(f"{path}: this is written as CSV. Name a .csv or .tsv file.")
    with _text_output(path) as stream:
        writer = csv.writer(
            stream, delimiter="\t" if suffix == ".tsv" else ",", lineterminator="\n"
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
        return np.where(np.isnan(column), "", column.astype(str)).tolist()
    return (safe(spreadsheet_text(cell)) if isinstance(cell, str) else cell for cell in column)


@contextmanager
def _text_output(path: Path | None) -> Iterator[TextIO]:
    if path is None:
        yield sys.stdout
        return
    # A file name that is not valid text goes out as the bytes that it came as.
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="surrogateescape", newline="") as stream,
    ):
        yield stream


def write_figure(path: Path, figure: "Figure") -> None:
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=130, format=path.suffix[1:].lower())


def write_embedding(path: Path | None, model: "Model", chunks: Iterable["Chunk"]) -> None:
    def columns(chunk: "Chunk") -> dict[str, Any]:
        codes = model.codes(chunk).T
        names = ["x", "y"] if len(codes) == 2 else [f"code:{i + 1}" for i in range(len(codes))]
        return {"sample": chunk.samples.names} | dict(zip(names, codes, strict=True))

    if path is None or path.suffix.lower() not in FIGURES:
        write_csv(path, map(columns, chunks))
        return
    from aezoo.model.drawing import scatter

    positions, labels, count = [], [], 0
    for chunk in chunks:
        if count >= _MOST_POINTS:
            log.warning("The picture shows the first %s samples. A .csv holds all.", f"{count:,}")
            break
        positions.append(model.codes(chunk))
        labels.append(chunk.samples.labels)
        count += len(chunk.x)
        if (width := positions[0].shape[1]) != 2:
            raise AezooError(
                f"a picture needs codes two wide, and these are {width} wide. Write a .csv file, "
                "or fit with --combination embed-neighbours."
            )
    known = [each for each in labels if each is not None]
    write_figure(path, scatter(np.concatenate(positions), np.concatenate(known) if known else None))


def write_explanation(explained: "Explanation", path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix in FIGURES:
        write_figure(path, explained.figure())
    elif suffix in TABLES:
        write_csv(path, [{name: column.to_numpy() for name, column in explained.frame().items()}])
    elif suffix in (".html", ".htm", ".txt"):
        text = explanation_text(explained) if suffix == ".txt" else _page(explained)
        with _text_output(path) as stream:
            stream.write(text)
    else:
        kinds = ", ".join((*FIGURES, ".html", *TABLES, ".txt"))
        raise AezooError(f"cannot write an explanation to {path}. Use one of {kinds}.")


def explanation_text(explained: "Explanation") -> str:
    """For a table: each sample's three best classes, and the columns that each misses most."""
    from aezoo.model.drawing import number

    lines = []
    for name, rows in explained.frame().groupby("sample", sort=False):
        lines.append(f"sample {name}: {rows['class'].iloc[0]}")
        for label, cells in list(rows.groupby("class", sort=False))[:3]:
            lines.append(f"  as {label} (score {cells['score'].iloc[0]:.4g}):")
            for cell in cells.nlargest(3, "share").itertuples():
                found, wanted = number(cell.value), number(cell.expected)
                lines.append(f"    {cell.column} is {found}, expected {wanted} ({cell.share:.0%})")
    return "".join(f"{printable(line)}\n" for line in lines)


def _page(explained: "Explanation") -> str:
    picture = io.BytesIO()
    explained.figure().savefig(picture, dpi=130, format="png")
    table = explained.preparation.kind == "table"
    pairs = zip(explained.names, explained.classes[:, 0], strict=True)
    text = explanation_text(explained) if table else "\n".join(f"{n}: {c}" for n, c in pairs)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Why this class</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<body style="font-family: system-ui; margin: auto; max-width: 70rem; padding: 1rem">'
        '<h1>Why this class</h1><img style="max-width: 100%" '
        'alt="Each sample beside the reconstruction of each class" '
        f'src="data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}">'
        f'<pre style="white-space: pre-wrap">{html.escape(text)}</pre></body></html>\n'
    )
