"""The explanation of a table's rows, led by each column's contribution."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from aezoo.data import Samples, limits
from aezoo.data.preparation import EMPTY_CELL, LATER_CATEGORY, NEW_CATEGORY
from aezoo.datasets import Located
from aezoo.errors import counted
from aezoo.explain import (
    MOST_DRAWN,
    Explanation,
    best_first,
    class_names,
    first_samples,
    named_samples,
    ranked_classes,
    sample_names,
    scores_of,
)
from aezoo.kinds.tables.contributions import (
    MOST_GAPS,
    Contributions,
    Contributor,
    importance,
    surveyed_rows,
)
from aezoo.kinds.tables.panels import Bar, Panel, bar_panels
from aezoo.kinds.tables.preparation import TablePreparation
from aezoo.pipeline import Fitted
from aezoo.pipeline.answers import classifier_of, prepared
from aezoo.pipeline.reconstruction import by_class, draws_classes
from aezoo.progress import log

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

MOST_ROWS = 1000
_COLUMNS_SHOWN = 10
_FIGURES_SHOWN = 3
"""Significant figures of a column's standard deviation, to which its expectations are rounded."""


@dataclass(frozen=True)
class TableExplanation(Explanation):
    preparation: TablePreparation
    cells: np.ndarray
    """(n, columns) text as written, with "" for an empty cell."""
    numbers: np.ndarray
    """(n, columns) with NaN for a category or an empty cell."""
    gaps: np.ndarray
    """(n, columns) See `Preparation.gaps`."""
    contributions: Sequence[Contributions]
    survey: Sequence[Contributions]
    """Those of rows spread over the whole data. Empty if samples were named."""
    held_out: np.ndarray | None
    """The novelty of the training rows that calibrated the model, if any did."""

    def records(self) -> list[dict[str, Any]]:
        names, overall = [column.name for column in self.preparation.columns], {}
        if self.survey:
            means = importance(self.survey)
            overall["importance"] = {names[c]: float(means[c]) for c in self._important(means)}
        return [
            {
                "sample": name,
                "prediction": classes[0],
                "contributions": {names[c]: float(parts.columns[c]) for c in parts.ranked},
                "runner_up": classes[1] if len(classes) > 1 else None,
                "margin": parts.margin,
                "baseline": parts.baseline,
                "other_columns": parts.pooled,
                **({"anomaly_score": parts.margin} if len(classes) == 1 else {}),
                **overall,
            }
            for name, classes, parts in zip(
                self.names, self.classes, self.contributions, strict=True
            )
        ]

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        columns = self.preparation.columns
        shape = (*self.classes.shape, len(columns))
        is_number = np.array([column.numeric for column in columns])
        expected = self._expected()
        values = np.where(is_number, self.numbers, self.cells)
        values[self.cells == ""] = None
        squares = (self.reconstructions - self.samples[:, None]).astype(float) ** 2
        parts = np.add.reduceat(squares, self.preparation.column_starts, axis=2)
        unread = np.isin(self.gaps, (EMPTY_CELL, LATER_CATEGORY))
        parts[np.broadcast_to(unread[:, None], shape)] = 0
        contributions = np.full(shape, np.nan)
        contributions[:, 0] = [each.columns for each in self.contributions]
        table = {
            "sample": np.array(self.names, object)[:, None, None],
            "class": self.classes[..., None],
            "score": self.scores[..., None],
            "column": np.array([column.name for column in columns], object),
            "value": values[:, None],
            "expected": expected,
            "difference": self.numbers[:, None]
            - np.where(is_number, expected, np.nan).astype(float),
            "share": parts / np.maximum(parts.sum(axis=2, keepdims=True), 1e-300),
            "contribution": contributions,
            "cell": self.cells[:, None],
        } | ({"importance": importance(self.survey)} if self.survey else {})
        flat = {name: np.broadcast_to(cells, shape).ravel() for name, cells in table.items()}
        return pd.DataFrame(flat).infer_objects()

    def text(self) -> str:
        return "\n".join(panel.text() for panel in self._panels(len(self.names)))

    def figure(self) -> "Figure":
        if len(self.names) > MOST_DRAWN:
            log.warning("The figure shows the first %d samples. A .csv holds all.", MOST_DRAWN)
        return bar_panels(list(self._panels(min(len(self.names), MOST_DRAWN))))

    def _caption(self) -> str:
        return self.text()

    def _expected(self) -> np.ndarray:
        """(n, k, columns) rounded numbers and the names of categories, or None."""
        columns, starts = self.preparation.columns, self.preparation.column_starts
        expected = np.full((*self.classes.shape, len(columns)), None, object)
        if self._draws_classes:
            for position, (column, start) in enumerate(zip(columns, starts, strict=True)):
                drawn = self.reconstructions[..., start : start + column.width]
                expected[..., position] = column.decode(drawn, _FIGURES_SHOWN)
        return expected

    @property
    def _draws_classes(self) -> bool:
        return not math.isnan(self.reconstructions.flat[0])

    def _panels(self, samples: int) -> Iterator[Panel]:
        yield from map(self._sample_panel, range(samples))
        if self.survey:
            means, columns = importance(self.survey), self.preparation.columns
            yield Panel(
                "overall importance",
                f"the mean absolute contribution, over {counted(len(self.survey), 'row')}",
                ("importance", "column"),
                [
                    Bar(means[c], (columns[c].name,))
                    for c in self._important(means)[:_COLUMNS_SHOWN]
                ],
                signed=False,
            )

    def _important(self, means: np.ndarray) -> np.ndarray:
        """The columns that some surveyed row did not pool, most important first."""
        known = np.unique(np.concatenate([row.ranked for row in self.survey]))
        return known[np.argsort(-means[known], kind="stable")]

    def _sample_panel(self, i: int) -> Panel:
        parts, rivals = self.contributions[i], self.classes[i, :2]
        shown = parts.ranked[:_COLUMNS_SHOWN]
        bars = [Bar(parts.columns[c], self._column_texts(i, c)) for c in shown]
        if others := len(parts.columns) - len(shown):
            rest = parts.margin - parts.baseline - parts.columns[shown].sum()
            bars.append(Bar(rest, (f"({counted(others, 'other column')})",)))
        bars.append(Bar(parts.baseline, ("(baseline)",)))
        if len(rivals) > 1:
            verdict, expecting = rivals[0], [f"expected if {label}" for label in rivals]
            meaning = (
                f"margin {parts.margin:.2f} over class {rivals[1]}; positive favours {verdict}"
            )
        else:
            verdict, expecting = f"anomaly score {parts.margin:.3g}", ["expected"]
            meaning = f"{self._rarity(parts.margin)}positive favours the alarm"
        header = ("contribution", "column", "cell", *(expecting if self._draws_classes else ()))
        return Panel(f"sample {self.names[i]}: {verdict}", meaning, header, bars, signed=True)

    def _rarity(self, score: float) -> str:
        if self.held_out is None or not len(self.held_out):
            return ""
        below = int((self.held_out < score).sum())
        return f"stranger than {below:,} of {len(self.held_out):,} normal rows; "

    def _column_texts(self, i: int, position: int) -> tuple[str, ...]:
        column, cell = self.preparation.columns[position], self.cells[i, position]
        marked = {EMPTY_CELL: "(empty)", NEW_CATEGORY: f"{cell} (new)"}
        texts = column.name, marked.get(self.gaps[i, position], cell)
        if not self._draws_classes:
            return texts
        start = self.preparation.column_starts[position]
        drawn = self.reconstructions[i, :2, start : start + column.width]
        return *texts, *map(column.written, column.decode(drawn, _FIGURES_SHOWN))


def explain_rows(
    fitted: Fitted, data: Located, parts: Iterator[Samples], wanted: Sequence[str]
) -> TableExplanation:
    """See `aezoo.model.abilities.Explainer`."""
    preparation = fitted.preparation
    assert isinstance(preparation, TablePreparation)
    preparation.built_in_columns("explain")  # or else it refuses
    if not fitted.chain.detects:
        classifier_of(fitted)
    most = max(MOST_DRAWN, limits.chunk_rows(MOST_ROWS, preparation.shape[0]))
    picked, everything = (
        (named_samples(parts, wanted, most), ()) if wanted else first_samples(parts)
    )
    chunks = list(prepared(fitted, picked))
    x = np.concatenate([chunk.x for chunk in chunks])
    ranking, scores = ranked_classes(fitted, chunks)
    rows, rivals = x, ranking[:, :2]
    if not wanted:
        spread = _spread(fitted, everything, surveyed_rows(preparation))
        rows = np.concatenate([x, spread])
        rivals = np.concatenate([rivals, best_first(scores_of(fitted, spread))[:, :2]])
    found = Contributor(fitted, preparation)(rows, rivals)
    contributions, survey = found[: len(x)], found[len(x) :]
    written = [preparation.cells(chunk.samples) for chunk in chunks]
    gaps = [np.zeros(c.x.shape, np.int8) if c.gaps is None else c.gaps for c in chunks]
    return TableExplanation(
        preparation,
        sample_names(chunks),
        np.concatenate([chunk.filled for chunk in chunks]),
        class_names(fitted, ranking),
        scores,
        _expectations(fitted, preparation, x, ranking, contributions),
        data,
        cells=np.concatenate([cells for cells, _ in written]),
        numbers=np.concatenate([numbers for _, numbers in written]),
        gaps=np.concatenate(gaps)[:, preparation.column_starts],
        contributions=contributions,
        survey=survey,
        held_out=fitted.calibration.scores if fitted.calibration else None,
    )


def _expectations(
    fitted: Fitted,
    preparation: TablePreparation,
    x: np.ndarray,
    ranking: np.ndarray,
    contributions: Sequence[Contributions],
) -> np.ndarray:
    """(n, k, features) each class's drawing of each row, or NaN if the model has none.

    A drawing nearly always copies the row's categories, and follows a stray number part of the way.
    So where the model can do without a cell, each category is drawn from the other columns alone,
    as is each of a detector's numbers.
    """
    if fitted.chain.decoder and not fitted.chain.classifier:
        return fitted.chain.reconstruct(x)[:, None]
    if not draws_classes(fitted.chain):
        return np.full((*ranking.shape, x.shape[1]), np.nan, np.float32)
    draw = by_class(fitted.chain)
    drawn = draw(x, ranking)
    if fitted.chain.marginalises:
        widths = np.array(preparation.column_widths)
        column_of = np.repeat(np.arange(len(widths)), widths)
        for row, classes, parts, expected in zip(x, ranking, contributions, drawn, strict=True):
            known = np.intersect1d(parts.ranked, column_of[~np.isnan(row)])
            known = known[(widths[known] > 1) | fitted.chain.detects]
            known = known[widths[known] + np.isnan(row).sum() <= MOST_GAPS]
            if len(known):
                hidden = known[:, None] == column_of
                guesses = draw(np.where(hidden, np.nan, row), np.tile(classes, (len(known), 1)))
                variants, features = np.nonzero(hidden)
                expected[:, features] = guesses[variants, :, features].T
    return drawn


def _spread(fitted: Fitted, parts: Iterable[Samples], count: int) -> np.ndarray:
    """At most `count` prepared rows, evenly spaced over data whose length is not known ahead."""
    kept, stride, seen = np.zeros((0, *fitted.preparation.shape), np.float32), 1, 0
    for samples in parts:
        while (seen + len(samples)) // stride > 4 * count:
            kept, stride = kept[::2], 2 * stride
        if len(positions := np.arange(-seen % stride, len(samples), stride)):
            filled, gaps = fitted.preparation.transform_with_gaps(samples.take(positions))
            kept = np.concatenate([kept, fitted.chain.model_input(filled, gaps)])
        seen += len(samples)
    return kept[np.linspace(0, len(kept) - 1, min(count, len(kept))).round().astype(int)]
