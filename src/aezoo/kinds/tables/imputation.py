"""What goes into a table's empty cells: each estimate as a value, and as its column writes it."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from aezoo.data.labels import meaning
from aezoo.data.preparation import EMPTY_CELL
from aezoo.data.samples import Samples, quoted
from aezoo.errors import AezooError, counted
from aezoo.kinds.tables import cells
from aezoo.kinds.tables.cells import is_unnamed
from aezoo.kinds.tables.columns import Column
from aezoo.kinds.tables.preparation import TablePreparation
from aezoo.kinds.tables.samples import TableSamples, may_be_category
from aezoo.pipeline import Fitted
from aezoo.pipeline.answers import prepared
from aezoo.progress import log

_NAMED = 20


@dataclass(frozen=True)
class Fill:
    """The values for one column's empty cells in `samples`."""

    samples: Samples
    column: Column
    name: str
    """What `samples` calls the column."""
    positions: np.ndarray
    values: np.ndarray
    """Numbers, or the names of categories."""

    @cached_property
    def texts(self) -> list[str]:
        like, decimal = [], "."
        if isinstance(self.samples, TableSamples):
            like = self.samples.texts(self.name)[0]
            decimal = self.samples.decimal or decimal
            if self.column.numeric:
                decimal = cells.decimal_mark(map(cells.without_unit, like)) or decimal
        values = self.values.tolist()
        written = {value: self.column.written(value, like, decimal) for value in set(values)}
        return [written[value] for value in values]

    @cached_property
    def numbers(self) -> np.ndarray:
        """With NaN for a category whose name is no number."""
        if self.column.numeric:
            return self.values
        meanings = map(meaning, self.values)
        return np.array([math.nan if isinstance(each, str) else float(each) for each in meanings])


@dataclass(frozen=True)
class FilledRun:
    samples: Samples
    fills: Sequence[Fill]


class Imputer:
    """Checks at once that the model can fill cells; then fills run by run."""

    def __init__(self, fitted: Fitted) -> None:
        assert isinstance(fitted.preparation, TablePreparation)
        self.fitted, self.preparation, chain = fitted, fitted.preparation, fitted.chain
        self.estimate: Callable[[np.ndarray], np.ndarray] = chain.reconstruct
        if chain.marginalises:
            self.estimate = partial(chain.stages[str(chain.head)].apply, "impute")
        elif not chain.decoder:
            raise AezooError(
                f"{fitted.combination} cannot estimate empty cells. Fit the default model for "
                "tables, or one with a decoder, such as --combination autoencoder."
            )

    def __call__(self, parts: Iterable[Samples]) -> Iterator[FilledRun]:
        """At the end, say what was filled and what could not be."""
        filled, left, words = 0, Counter[str](), Counter[tuple[str, str]]()
        for chunk in prepared(self.fitted, parts, name_gaps=False):
            samples, estimates = chunk.samples, chunk.filled.copy()
            empty = (
                np.zeros(chunk.x.shape, bool) if chunk.gaps is None else chunk.gaps == EMPTY_CELL
            )
            if (rows := empty.any(axis=1)).any():
                estimates[rows] = self.estimate(chunk.x[rows])
            fills = list(self._fills(samples, empty, chunk.finite(estimates)))
            filled += sum(len(fill.positions) for fill in fills)
            if isinstance(samples, TableSamples):
                left.update(self._unused_empty_cells(samples))
                for fill in (fill for fill in fills if not fill.column.numeric):
                    replaced = samples.cells(fill.name)[fill.positions]
                    words.update((fill.name, word) for word in replaced if may_be_category(word))
            yield FilledRun(samples, fills)
        log.info("filled %s", counted(filled, "empty cell"))
        if words:
            found = [f"{quoted(w)} in column {quoted(n)} ({c:,})" for (n, w), c in words.items()]
            log.warning(
                "These were taken for empty cells, and replaced: %s. If one is a category, fit "
                "on rows that have it, and name its column with --category-column.",
                _first_of(found),
            )
        if named := [f"{quoted(n)} ({c:,})" for n, c in left.items() if c and not is_unnamed(n)]:
            log.warning(
                "Cells stay empty in columns that are not among the model's features: %s.",
                _first_of(named),
            )

    def _fills(self, samples: Samples, empty: np.ndarray, estimates: np.ndarray) -> Iterator[Fill]:
        """`empty` marks the features of empty cells; `estimates` holds their prepared values."""
        names, starts = self.preparation.source_names(samples), self.preparation.column_starts
        for index in np.flatnonzero(empty[:, starts].any(axis=0)):
            column, name, start = self.preparation.columns[index], names[index], starts[index]
            positions = np.flatnonzero(empty[:, start])
            if not column.numeric and isinstance(samples, TableSamples) and samples.typed:
                # The model may take a word such as NA for an empty cell, but this source has nulls.
                positions = positions[samples.cells(name)[positions] == ""]
            if len(positions):
                values = column.estimate(estimates[positions, start : start + column.width])
                yield Fill(samples, column, name, positions, values)

    def _unused_empty_cells(self, samples: TableSamples) -> dict[str, int]:
        """How many cells are empty in each column that the model does not use."""
        counts, skipped = {}, {*self.preparation.source_names(samples), *samples.unreadable}
        for name in samples.table.column_names:
            if name not in skipped:
                counts[name] = int(samples.is_empty(name).sum())
        if samples.label_column and samples.labels is not None:
            counts[samples.label_column] = int((samples.labels == "").sum())
        return counts


def _first_of(phrases: list[str]) -> str:
    return ", ".join(phrases[:_NAMED]) + ", ..." * (len(phrases) > _NAMED)
