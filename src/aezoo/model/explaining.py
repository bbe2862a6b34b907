"""Picking the samples to explain, and asking the model about them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from aezoo.data import Samples, limits
from aezoo.data.tables.preparation import TablePreparation
from aezoo.datasets import Located
from aezoo.errors import AezooError
from aezoo.model.contributions import MOST_GAPS, Contributions, Contributor, surveyed_rows
from aezoo.model.explanation import MOST_DRAWN, Explanation
from aezoo.model.priors import class_scores, classifier_of
from aezoo.model.reconstruction import by_class, draws_classes
from aezoo.model.rows import Chunk, prepared
from aezoo.model.table_explanation import TableExplanation
from aezoo.pipeline import Fitted
from aezoo.progress import log

USUAL_SAMPLES, MOST_ROWS, MOST_CLASSES = 6, 1000, 12


def explain(
    fitted: Fitted, data: Located, parts: Iterator[Samples], wanted: Sequence[str]
) -> Explanation:
    """Explain the `wanted` samples among `parts`, which are read from `data`, or the first few."""
    preparation = fitted.preparation
    if isinstance(preparation, TablePreparation):
        return _explain_rows(fitted, preparation, data, parts, wanted)
    draw = by_class(fitted.chain)
    picked = _named(parts, wanted, MOST_DRAWN) if wanted else _first(parts)[0]
    chunks = list(prepared(fitted, picked))
    x, (ranking, scores) = np.concatenate([chunk.x for chunk in chunks]), _ranked(fitted, chunks)
    labels = np.array(fitted.classes, object)[ranking]
    return Explanation(preparation, _names(chunks), x, labels, scores, draw(x, ranking), data)


def _explain_rows(
    fitted: Fitted,
    preparation: TablePreparation,
    data: Located,
    parts: Iterator[Samples],
    wanted: Sequence[str],
) -> TableExplanation:
    classifier_of(fitted)
    most = max(MOST_DRAWN, limits.chunk_rows(MOST_ROWS, preparation.shape[0]))
    picked, everything = (_named(parts, wanted, most), ()) if wanted else _first(parts)
    chunks = list(prepared(fitted, picked))
    x, (ranking, scores) = np.concatenate([chunk.x for chunk in chunks]), _ranked(fitted, chunks)
    contributor = Contributor(fitted, preparation)
    contributions, survey = contributor(x, ranking), []
    if not wanted:
        spread = _spread(fitted, everything, surveyed_rows(preparation))
        survey = contributor(spread, _best_first(class_scores(fitted, spread)))
    written = [preparation.cells(chunk.samples) for chunk in chunks]
    gaps = [np.zeros(c.x.shape, np.int8) if c.gaps is None else c.gaps for c in chunks]
    return TableExplanation(
        preparation,
        _names(chunks),
        np.concatenate([chunk.filled for chunk in chunks]),
        np.array(fitted.classes, object)[ranking],
        scores,
        _expectations(fitted, preparation, x, ranking, contributions),
        data,
        cells=np.concatenate([cells for cells, _ in written]),
        numbers=np.concatenate([numbers for _, numbers in written]),
        gaps=np.concatenate(gaps)[:, preparation.column_starts],
        contributions=contributions,
        survey=survey,
    )


def _names(chunks: Sequence[Chunk]) -> list[str]:
    return [name for chunk in chunks for name in chunk.samples.names]


def _best_first(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, axis=1, kind="stable")[:, :MOST_CLASSES]


def _ranked(fitted: Fitted, chunks: Sequence[Chunk]) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's best few classes, and their scores."""
    scores = np.concatenate([chunk.finite(class_scores(fitted, chunk.x)) for chunk in chunks])
    ranking = _best_first(scores)
    return ranking, np.take_along_axis(scores, ranking, axis=1)


def _expectations(
    fitted: Fitted,
    preparation: TablePreparation,
    x: np.ndarray,
    ranking: np.ndarray,
    contributions: Sequence[Contributions],
) -> np.ndarray:
    """(n, k, features) each class's drawing of each row, or NaN if the model has none.

    A drawing nearly always copies the row's categories. So where the model can do without a cell,
    each category is drawn from the other columns alone.
    """
    if not draws_classes(fitted.chain):
        return np.full((*ranking.shape, x.shape[1]), np.nan, np.float32)
    draw = by_class(fitted.chain)
    drawn = draw(x, ranking)
    if fitted.chain.marginalises:
        widths = np.array(preparation.column_widths)
        column_of = np.repeat(np.arange(len(widths)), widths)
        for row, classes, parts, expected in zip(x, ranking, contributions, drawn, strict=True):
            known = np.intersect1d(parts.ranked, column_of[~np.isnan(row)])
            known = known[(widths[known] > 1) & (widths[known] + np.isnan(row).sum() <= MOST_GAPS)]
            if len(known):
                hidden = known[:, None] == column_of
                guesses = draw(np.where(hidden, np.nan, row), np.tile(classes, (len(known), 1)))
                variants, features = np.nonzero(hidden)
                expected[:, features] = guesses[variants, :, features].T
    return drawn


def _first(parts: Iterator[Samples]) -> tuple[list[Samples], Iterator[Samples]]:
    """The first few samples; and all the parts, including the one that those came from."""
    first = next(parts, None)
    if first is None:
        return [], parts
    if len(first) > USUAL_SAMPLES:
        log.info("Explaining the first %d samples. Pick others with --sample.", USUAL_SAMPLES)
    return [first.take(np.arange(min(len(first), USUAL_SAMPLES)))], chain([first], parts)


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


def _named(parts: Iterable[Samples], wanted: Sequence[str], most: int) -> Iterator[Samples]:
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
