"""Why samples got their classes, and the forms in which that is shown."""

import base64
import html
import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from aezoo.data import Preparation
from aezoo.datasets import Located
from aezoo.errors import AezooError
from aezoo.files import check_destination
from aezoo.model.inputs import data_files
from aezoo.model.writers import FIGURE_DPI, FIGURES, TABLES, text_output, write_csv, write_figure

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

MOST_DRAWN = 50
_PAGES = (".html", ".htm")
SUFFIXES = (*FIGURES, *_PAGES, *TABLES, ".json", ".txt")
_ONLY_FIGURES = "pictures are explained by a figure: use a .png, .svg or .html file."


@dataclass(frozen=True)
class Explanation:
    """What `Model.explain` returns, for n samples and each one's k best classes, best first.

    A table's row is explained by each column's contribution to the margin of its class over the
    runner-up. Pictures are explained by each class's reconstruction, or by heat maps where the
    model can make them. The explanation then also has `heat_maps`, of shape (n, rows, columns).

    >>> import aezoo
    >>> from sklearn.datasets import load_iris
    >>> x, y = load_iris(return_X_y=True, as_frame=True)
    >>> [first] = aezoo.fit((x, y), "logistic").explain(x, [1]).records()
    >>> first["prediction"], first["runner_up"], first["contributions"]["petal length (cm)"] > 0
    ('0', '1', True)
    """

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
        raise AezooError(_ONLY_FIGURES)

    def records(self) -> list[dict[str, Any]]:
        """For a table: a dict for each sample, with `sample`, `prediction` and `contributions`.

        The contributions, `other_columns` and `baseline` add up to `margin`.
        """
        raise AezooError(_ONLY_FIGURES)

    def json(self) -> str:
        """For a table: `records` as JSON, a sample to a line."""
        return "[" + ",\n ".join(map(json.dumps, self.records())) + "]\n"

    def text(self) -> str:
        """For a table: each sample's largest contributions, and what its best classes expect."""
        raise AezooError(_ONLY_FIGURES)

    def figure(self) -> "Figure":
        """A matplotlib figure of up to 50 samples."""
        from aezoo.model.drawing import picture_explanation

        compared = (self.names, self.samples, self.classes, self.scores, self.reconstructions)
        return picture_explanation(*compared)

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

    def _caption(self) -> str:
        pairs = zip(self.names, self.classes[:, 0], strict=True)
        return "\n".join(f"{name}: {label}" for name, label in pairs)

    def _page(self) -> str:
        picture = io.BytesIO()
        self.figure().savefig(picture, dpi=FIGURE_DPI, format="png")
        return (
            '<!doctype html><html lang="en"><meta charset="utf-8"><title>Why this class</title>'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            '<body style="font-family: system-ui; margin: auto; max-width: 70rem; padding: 1rem">'
            '<h1>Why this class</h1><img style="max-width: 100%" '
            'alt="What speaks for and against the class of each sample" '
            f'src="data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}">'
            f'<pre style="overflow-x: auto">{html.escape(self._caption())}</pre></body></html>\n'
        )
