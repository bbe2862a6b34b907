"""Why samples got their answers: what the explanations of all kinds of data share.

A kind's `explain` picks samples and ranks their classes with the functions here, and returns a
subclass of `Explanation` that can at least draw itself.
"""

import base64
import html
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from aezoo.data import Preparation, Samples
from aezoo.data.rows import NORMAL, Rows
from aezoo.datasets import Located, data_files
from aezoo.errors import AezooError
from aezoo.files import check_destination
from aezoo.output import FIGURE_DPI, FIGURES, TABLES, text_output, write_csv, write_figure
from aezoo.pipeline import Fitted
from aezoo.pipeline.answers import class_scores
from aezoo.progress import log

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

USUAL_SAMPLES, MOST_DRAWN, MOST_CLASSES = 6, 50, 12
_PAGES = (".html", ".htm")
SUFFIXES = (*FIGURES, *_PAGES, *TABLES, ".json", ".txt")


@dataclass(frozen=True)
class Explanation:
    """What `Model.explain` returns, for n samples and each one's k best classes, best first.

    A table's row is explained by each column's contribution to the margin of its class over the
    runner-up. Pictures are explained by each class's reconstruction, or by heat maps where the
    model can make them. The explanation then also has `heat_maps`, of shape (n, rows, columns).

    For a dictionary it explains latents, and its arrays are empty. `records` then gives each one's
    `latent`, `frequency`, `samples` and `values`, and `frame` has a row for each of those samples.

    >>> import aezoo
    >>> from sklearn.datasets import load_iris
    >>> x, y = load_iris(return_X_y=True, as_frame=True)
    >>> [first] = aezoo.fit((x, y), "logistic").explain(x, [1]).records()
    >>> first["prediction"], first["runner_up"], first["contributions"]["petal length (cm)"] > 0
    ('0', '1', True)
    """

    _TITLE: ClassVar = "Why this class"
    _FIGURE_IN_WORDS: ClassVar = "What speaks for and against the class of each sample"

    preparation: Preparation
    names: list[str]
    samples: np.ndarray
    """(n, *sample) in prepared units."""
    classes: np.ndarray
    """(n, k) labels."""
    scores: np.ndarray
    """(n, k)"""
    reconstructions: np.ndarray
    """(n, k, *sample) in prepared units. NaN where the model draws no classes."""
    data: Located | None
    """Where the samples came from, so that `save` does not overwrite it."""

    def frame(self) -> "pd.DataFrame":
        """For a table: a row for each sample, class and column, in the column's own units.

        `contribution` is on the rows of the predicted class, and `cell` is the text as written.
        `share` is the column's part of the squared difference between `value` and `expected`, in
        standard deviations. `importance` is there if no samples were named.
        """
        raise self._only_figures()

    def records(self) -> list[dict[str, Any]]:
        """For a table: a dict for each sample, with `sample`, `prediction` and `contributions`.

        The contributions, `other_columns` and `baseline` add up to `margin`.
        """
        raise self._only_figures()

    def json(self) -> str:
        """For a table: `records` as JSON, a sample to a line."""
        return "[" + ",\n ".join(map(json.dumps, self.records())) + "]\n"

    def text(self) -> str:
        """For a table: each sample's largest contributions, and what its best classes expect."""
        raise self._only_figures()

    def figure(self) -> "Figure":
        """A matplotlib figure of up to 50 samples."""
        raise NotImplementedError

    def save(self, path: str | Path) -> None:
        """Write the explanation in the form that the file's suffix names.

        Args:
            path: A figure (.png, .svg, .pdf) or a page (.html); for a table, also .csv, .tsv,
                .json or .txt. It may not be one of the data's files.
        """
        path = Path(path)
        check_destination(path, SUFFIXES, data_files(self.data, path) if self.data else ())
        suffix = path.suffix.lower()
        if suffix in FIGURES:
            write_figure(path, self.figure())
        elif suffix in TABLES:
            write_csv(path, [{name: column.to_numpy() for name, column in self.frame().items()}])
        else:
            text = {".json": self.json, ".txt": self.text}.get(suffix, self._page)()
            with text_output(path) as stream:
                stream.write(text)

    def _only_figures(self) -> AezooError:
        noun = self.preparation.noun
        return AezooError(f"{noun} are explained by a figure: use a .png, .svg or .html file.")

    def _caption(self) -> str:
        pairs = zip(self.names, self.classes[:, 0], strict=True)
        return "\n".join(f"{name}: {label}" for name, label in pairs)

    def _page(self) -> str:
        picture = io.BytesIO()
        self.figure().savefig(picture, dpi=FIGURE_DPI, format="png")
        return (
            f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{self._TITLE}</title>'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            '<body style="font-family: system-ui; margin: auto; max-width: 70rem; padding: 1rem">'
            f'<h1>{self._TITLE}</h1><img style="max-width: 100%" alt="{self._FIGURE_IN_WORDS}" '
            f'src="data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}">'
            f'<pre style="overflow-x: auto">{html.escape(self._caption())}</pre></body></html>\n'
        )


def first_samples(parts: Iterator[Samples]) -> tuple[list[Samples], Iterator[Samples]]:
    """The first few samples; and all the parts, including the one that those came from."""
    first = next(parts, None)
    if first is None:
        return [], parts
    if len(first) > USUAL_SAMPLES:
        log.info("Explaining the first %d samples. Pick others with --sample.", USUAL_SAMPLES)
    return [first.take(np.arange(min(len(first), USUAL_SAMPLES)))], chain([first], parts)


def named_samples(parts: Iterable[Samples], wanted: Sequence[str], most: int) -> Iterator[Samples]:
    """A picture may be named by the end of its path, as long as that is whole folders."""
    if len(wanted) > most:
        raise AezooError(f"{len(wanted):,} samples are too many to explain; the limit is {most:,}.")
    asked, count = {Path(name).parts: name for name in wanted}, 0
    found: set[tuple[str, ...]] = set()
    for samples in parts:
        hits = [asked.keys() & _endings(name) for name in samples.names]
        found.update(*hits)
        chosen = np.flatnonzero(list(map(bool, hits)))[: most - count]
        count += len(chosen)
        yield samples.take(chosen)
    if missing := [name for ending, name in asked.items() if ending not in found]:
        raise AezooError(
            f'the data has no sample "{min(missing)}". Give a row number from 1, or a path.'
        )


def _endings(name: str) -> list[tuple[str, ...]]:
    parts = Path(name).parts
    return [parts[start:] for start in range(len(parts))]


def sample_names(chunks: Sequence[Rows]) -> list[str]:
    return [name for chunk in chunks for name in chunk.samples.names]


def best_first(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, axis=1, kind="stable")[:, :MOST_CLASSES]


def scores_of(fitted: Fitted, x: np.ndarray) -> np.ndarray:
    """(n, classes), of which the highest wins. A model that only detects has one class."""
    if fitted.chain.detects and not fitted.chain.classifier:
        return -fitted.chain.anomaly_scores(x)[:, None]
    return class_scores(fitted, x)


def class_names(fitted: Fitted, ranking: np.ndarray) -> np.ndarray:
    """The labels of the classes in `ranking`."""
    knows_them = fitted.chain.classifier or len(fitted.classes) == 1
    return np.array(fitted.classes if knows_them else [NORMAL], object)[ranking]


def ranked_classes(fitted: Fitted, chunks: Sequence[Rows]) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's best few classes, and their scores."""
    scores = np.concatenate([chunk.finite(scores_of(fitted, chunk.x)) for chunk in chunks])
    ranking = best_first(scores)
    return ranking, np.take_along_axis(scores, ranking, axis=1)
