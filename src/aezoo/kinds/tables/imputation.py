"""Estimates for a table's empty cells."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from aezoo.data import Samples
from aezoo.data.preparation import EMPTY_CELL
from aezoo.data.samples import quoted
from aezoo.errors import AezooError, counted
from aezoo.kinds.tables.filled_files import FilledRun, empty_cells, fills_of
from aezoo.kinds.tables.names import is_unnamed
from aezoo.kinds.tables.preparation import TablePreparation
from aezoo.pipeline import Fitted
from aezoo.pipeline.streaming import prepared
from aezoo.progress import log

_NAMED = 20


class Imputer:
    """Checks at once that the model can fill cells; then fills run by run."""

    def __init__(self, fitted: Fitted) -> None:
        if not isinstance(fitted.preparation, TablePreparation):
            raise AezooError(
                "this model was fitted on pictures, which have no empty cells. "
                "`aezoo reconstruct` redraws them."
            )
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
            left.update(empty_cells(self.preparation, chunk.samples))
            empty = (
                np.zeros(chunk.x.shape, bool) if chunk.gaps is None else chunk.gaps == EMPTY_CELL
            )
            estimates = chunk.filled.copy()
            if (rows := empty.any(axis=1)).any():
                estimates[rows] = self.estimate(chunk.x[rows])
            run = fills_of(self.preparation, chunk.samples, empty, chunk.finite(estimates))
            filled += sum(len(fill.positions) for fill in run.fills)
            words.update((fill.name, word) for fill in run.fills for word in fill.doubtful_words)
            yield run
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


def _first_of(phrases: list[str]) -> str:
    return ", ".join(phrases[:_NAMED]) + ", ..." * (len(phrases) > _NAMED)
