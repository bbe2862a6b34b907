"""Asking a model why a table's rows got their answers."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from aezoo.data import Samples, limits
from aezoo.data.tables.preparation import TablePreparation
from aezoo.datasets import Located
from aezoo.model.contributions import MOST_GAPS, Contributions, Contributor, surveyed_rows
from aezoo.model.explanation import MOST_DRAWN
from aezoo.model.picking import (
    best_first,
    class_names,
    first_samples,
    named_samples,
    ranked_classes,
    sample_names,
    scores_of,
)
from aezoo.model.priors import classifier_of
from aezoo.model.reconstruction import by_class, draws_classes
from aezoo.model.rows import prepared
from aezoo.model.table_explanation import TableExplanation
from aezoo.pipeline import Fitted

MOST_ROWS = 1000


def explain_rows(
    fitted: Fitted,
    preparation: TablePreparation,
    data: Located,
    parts: Iterator[Samples],
    wanted: Sequence[str],
) -> TableExplanation:
    if not fitted.chain.detects:
        classifier_of(fitted)
    most = max(MOST_DRAWN, limits.chunk_rows(MOST_ROWS, preparation.shape[0]))
    picked, everything = (
        (named_samples(parts, wanted, most), ()) if wanted else first_samples(parts)
    )
    chunks = list(prepared(fitted, picked))
    x, (ranking, scores) = (
        np.concatenate([chunk.x for chunk in chunks]),
        ranked_classes(fitted, chunks),
    )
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
        held_out=fitted.calibration.novelty if fitted.calibration else None,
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
