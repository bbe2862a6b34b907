"""Why a sample got its class: the sample beside each class's reconstruction of it."""

import base64
import html
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from aezoo.data import Preparation, Samples
from aezoo.data.tables.preparation import TablePreparation
from aezoo.datasets import Located
from aezoo.errors import AezooError
from aezoo.files import check_destination
from aezoo.model.inputs import data_files
from aezoo.model.priors import class_scores
from aezoo.model.reconstruction import by_class
from aezoo.model.rows import prepared
from aezoo.model.writers import FIGURES, TABLES, text_output, write_csv, write_figure
from aezoo.pipeline import Fitted
from aezoo.progress import log, printable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

USUAL_SAMPLES, MOST_SAMPLES, MOST_CLASSES = 6, 50, 12
_PAGES = (".html", ".htm")
SUFFIXES = (*FIGURES, *_PAGES, *TABLES, ".txt")


@dataclass(frozen=True)
class Explanation:
    """For n samples, and each one's k best classes, best first. Arrays are in prepared units."""

    preparation: Preparation
    names: list[str]
    samples: np.ndarray
    """(n, *sample)"""
    classes: np.ndarray
    """(n, k) labels"""
    scores: np.ndarray
    """(n, k)"""
    reconstructions: np.ndarray
    """(n, k, *sample)"""
    data: Located | None = None
    """Where the samples came from, so that `save` does not overwrite it."""

    def frame(self) -> "pd.DataFrame":
        """For a table: a row for each sample, class and column, in the column's own units.

        `share` is the column's part of the squared difference, in standard deviations.
        """
        import pandas as pd

        if not isinstance(self.preparation, TablePreparation):
            raise AezooError("pictures are explained by a figure: use a .png, .svg or .html file.")
        _, k, features = self.reconstructions.shape
        values = pd.DataFrame(self.preparation.restore(self.samples))
        expected = pd.DataFrame(
            self.preparation.restore(self.reconstructions.reshape(-1, features))
        )
        columns = {column.name: len(column.features) for column in self.preparation.columns}
        squares = (self.reconstructions - self.samples[:, None]).astype(float) ** 2
        parts = np.add.reduceat(squares, np.cumsum([0, *columns.values()])[:-1], axis=2)
        shares = parts / np.maximum(parts.sum(axis=2, keepdims=True), 1e-300)
        rows: list[tuple[Any, ...]] = []
        for (i, j), label in np.ndenumerate(self.classes):
            pairs = zip(values.iloc[i], expected.iloc[i * k + j], strict=True)
            for column, (value, drawn), share in zip(columns, pairs, shares[i, j], strict=True):
                gap = None if isinstance(value, str) else value - drawn
                rows.append(
                    (self.names[i], label, self.scores[i, j], column, value, drawn, gap, share)
                )
        header = ["sample", "class", "score", "column", "value", "expected", "difference", "share"]
        return pd.DataFrame(rows, columns=header)

    def figure(self) -> "Figure":
        from aezoo.model.drawing import picture_explanation, table_explanation

        compared = (self.names, self.samples, self.classes, self.scores, self.reconstructions)
        if self.preparation.kind == "pictures":
            return picture_explanation(*compared)
        return table_explanation(*compared, self.frame())

    def save(self, path: str | Path) -> None:
        """As a figure (.png, .svg, .pdf), a page (.html) or, for a table, as .csv or .txt."""
        path = Path(path)
        check_destination(path, SUFFIXES, data_files(self.data, path) if self.data else ())
        suffix = path.suffix.lower()
        if suffix in FIGURES:
            write_figure(path, self.figure())
        elif suffix in TABLES:
            write_csv(path, [{name: column.to_numpy() for name, column in self.frame().items()}])
        else:
            text = self._page() if suffix in _PAGES else self.text()
            with text_output(path) as stream:
                stream.write(text)

    def text(self) -> str:
        """For a table: each sample's three best classes, and the columns that each misses most."""
        from aezoo.model.drawing import number

        lines = []
        for name, rows in self.frame().groupby("sample", sort=False):
            lines.append(f"sample {name}: {rows['class'].iloc[0]}")
            for label, cells in list(rows.groupby("class", sort=False))[:3]:
                lines.append(f"  as {label} (score {cells['score'].iloc[0]:.4g}):")
                for cell in cells.nlargest(3, "share").itertuples():
                    found, wanted = number(cell.value), number(cell.expected)
                    lines.append(
                        f"    {cell.column} is {found}, expected {wanted} ({cell.share:.0%})"
                    )
        return "".join(f"{printable(line)}\n" for line in lines)

    def _page(self) -> str:
        picture = io.BytesIO()
        self.figure().savefig(picture, dpi=130, format="png")
        table = self.preparation.kind == "table"
        pairs = zip(self.names, self.classes[:, 0], strict=True)
        text = self.text() if table else "\n".join(f"{n}: {c}" for n, c in pairs)
        return (
            '<!doctype html><html lang="en"><meta charset="utf-8"><title>Why this class</title>'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            '<body style="font-family: system-ui; margin: auto; max-width: 70rem; padding: 1rem">'
            '<h1>Why this class</h1><img style="max-width: 100%" '
            'alt="Each sample beside the reconstruction of each class" '
            f'src="data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}">'
            f'<pre style="white-space: pre-wrap">{html.escape(text)}</pre></body></html>\n'
        )


def explain(fitted: Fitted, parts: Iterable[Samples], wanted: Sequence[str]) -> Explanation:
    draw = by_class(fitted.chain)
    if len(wanted) > MOST_SAMPLES:
        raise AezooError(
            f"{len(wanted)} samples are too many to explain; the limit is {MOST_SAMPLES}."
        )
    chunks = list(prepared(fitted, _picked(parts, wanted)))
    x = np.concatenate([chunk.x for chunk in chunks])
    scores = np.concatenate([chunk.finite(class_scores(fitted, chunk.x)) for chunk in chunks])
    best = np.argsort(-scores, axis=1, kind="stable")[:, :MOST_CLASSES]
    return Explanation(
        fitted.preparation,
        [name for chunk in chunks for name in chunk.samples.names],
        x,
        np.array(fitted.classes, object)[best],
        np.take_along_axis(scores, best, axis=1),
        draw(x, best),
    )


def _picked(parts: Iterable[Samples], wanted: Sequence[str]) -> Iterable[Samples]:
    """A picture may be named by the end of its path, as long as that is whole folders."""
    missing, count = set(wanted), 0
    for samples in parts:
        if not wanted:
            if len(samples) > USUAL_SAMPLES:
                log.info(
                    "Explaining the first %d samples. Pick others with --sample.", USUAL_SAMPLES
                )
            yield samples.take(np.arange(min(len(samples), USUAL_SAMPLES)))
            return
        names = [f"/{Path(name).as_posix()}" for name in samples.names]
        hits = {
            each: [name.endswith(f"/{Path(each).as_posix()}") for name in names] for each in wanted
        }
        missing -= {each for each, found in hits.items() if any(found)}
        chosen = np.flatnonzero(np.any(list(hits.values()), axis=0))[: MOST_SAMPLES - count]
        count += len(chosen)
        yield samples.take(chosen)
    if missing:
        raise AezooError(
            f'the data has no sample "{min(missing)}". Give a row number from 1, or a path.'
        )
