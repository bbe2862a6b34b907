"""Choosing an ensemble's members on a bounded sample of the training rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aezoo import Spec
from aezoo_plugins.mixture.class_models import ClassModel, rows_by_class
from aezoo_plugins.mixture.coordinates import Encoding
from aezoo_plugins.mixture.cross_validation import FOLDS, CrossValidation
from aezoo_plugins.mixture.ensemble import Member
from aezoo_plugins.mixture.scaling import Name
from aezoo_plugins.mixture.search import Candidates, LabelledRows, SearchSpace
from aezoo_plugins.mixture.stacking import Labels

_LEAST_ROWS, _MOST_ROWS, _MOST_VALUES, _MOST_CLASSES = 1000, 12_000, 2**23, 40


class Tuned(NamedTuple):
    encoding: Encoding
    members: list[Member]
    held_out: tuple[np.ndarray, np.ndarray] | None = None
    """Rows, and their scores from ensembles that were neither fitted nor chosen on them."""


def tuning_sample(y: np.ndarray, features: int, rng: np.random.Generator) -> np.ndarray:
    """A bounded number of rows. Large classes give way first, so that rare ones stay whole."""
    most, classes = (
        int(np.clip(_MOST_VALUES // features, _LEAST_ROWS, _MOST_ROWS)),
        rows_by_class(y),
    )
    sizes = np.sort([len(rows) for rows in classes])
    shares = (most - np.cumsum(sizes) + sizes) // np.arange(len(sizes), 0, -1)
    return np.concatenate([rng.permutation(rows)[: max(shares.max(), 2)] for rows in classes])


def tune(
    kind: ClassModel,
    spec: Spec,
    scalings: Sequence[Name],
    most_members: int,
    labelled: LabelledRows,
    halves: np.ndarray,
    rng: np.random.Generator,
) -> Tuned | None:
    """None if fewer than two classes can spare rows. `halves` is each row's, of `HALF_FOLDS`."""
    x, y, _ = labelled
    counts, seed = np.bincount(y), int(rng.integers(2**31))
    spread = np.bincount(np.unique((y * FOLDS + halves % FOLDS)[halves >= 0]) // FOLDS)
    tried = np.sort(rng.permutation(np.flatnonzero(spread > 1))[:_MOST_CLASSES])
    if len(tried) < 2:
        return None
    rows = np.flatnonzero(np.isin(y, tried))
    rows = rows[tuning_sample(np.searchsorted(tried, y[rows]), x.shape[1], rng)]
    labels = Labels(np.searchsorted(tried, y[rows]), counts[tried])
    space = SearchSpace.of(kind, spec, scalings, most_members, np.bincount(labels.y).max())
    sample = labelled.take(rows)._replace(y=labels.y)
    search = CrossValidation(space.pruned_for(counts), sample, labels, halves[rows], seed)
    weights = search.choose()

    held_out = None
    measured, logits = search.nested_scores(rng)
    # Whatever was chosen looks better on the rows that chose it, so other rows set its confidence.
    factor = min(float(labels.take(measured).inverse_temperature(logits)), 2.0)
    if len(tried) == np.count_nonzero(spread > 1):
        scores = np.full((len(measured), len(counts)), -np.inf, np.float32)
        scores[:, tried] = logits.T + np.log(counts[tried])
        held_out = rows[measured], scores

    everything = tuning_sample(y, x.shape[1], rng)
    final = Candidates(space, labelled.take(everything), seed)
    members = final.members({each: factor * weight for each, weight in weights.items()})
    return Tuned(final.encoding, members, held_out)
