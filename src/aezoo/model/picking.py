"""Picking the samples to explain, and the classes to show for each."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from aezoo.data import Samples
from aezoo.errors import AezooError
from aezoo.model.priors import class_scores
from aezoo.model.rows import Chunk
from aezoo.pipeline import Fitted
from aezoo.pipeline.prepared import NORMAL
from aezoo.progress import log

USUAL_SAMPLES, MOST_CLASSES = 6, 12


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


def sample_names(chunks: Sequence[Chunk]) -> list[str]:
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


def ranked_classes(fitted: Fitted, chunks: Sequence[Chunk]) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's best few classes, and their scores."""
    scores = np.concatenate([chunk.finite(scores_of(fitted, chunk.x)) for chunk in chunks])
    ranking = best_first(scores)
    return ranking, np.take_along_axis(scores, ranking, axis=1)
