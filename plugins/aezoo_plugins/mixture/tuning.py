"""Choosing scalings and settings by cross-validation on a bounded sample of the training rows."""

from collections.abc import Sequence
from functools import partial

import jax
import numpy as np
from jax import Array

from aezoo_plugins.mixture.blending import blend
from aezoo_plugins.mixture.ensemble import Shared
from aezoo_plugins.mixture.pieces import Expert, Packed, joined, rows_by_class
from aezoo_plugins.mixture.scaling import Name, Scaling, Scalings

_FOLDS, _ENOUGH_HELD_OUT = 5, 2000
_LEAST_ROWS, _MOST_ROWS, _MOST_VALUES, _MOST_CLASSES = 1000, 12_000, 2**23, 40
_ROWS_PER_CALL = 512


def tune(
    expert: Expert,
    names: Sequence[Name],
    members: int,
    x: np.ndarray,
    y: np.ndarray,
    units: tuple[float, ...],
    rng: np.random.Generator,
) -> Shared:
    """`names` are the scalings to try, and `members` the most candidates to blend."""
    x, counts, classes = x.reshape(len(x), -1), np.bincount(y), rows_by_class(y)
    features = x.shape[1]
    most = int(np.clip(_MOST_VALUES // features, _LEAST_ROWS, _MOST_ROWS))
    tried = np.sort(rng.permutation(np.flatnonzero(counts > 1))[:_MOST_CLASSES])
    trial = sample([classes[index] for index in tried] or classes, most, rng)
    largest = max(map(len, trial))
    layouts, (layout, reading) = expert.layouts(largest, features), expert.usual(largest, features)
    # A table's columns may be in any units, while pixels and codes are all in the same.
    preferred = "standard" if units else "raw"
    usual = (names.index(preferred) if preferred in names else 0) * len(layouts) + layout, reading
    chosen = {usual: float(np.sqrt(features))}
    if len(tried) > 1:
        scores, labels = _held_out_scores(expert, names, layouts, x, trial, units, rng)
        chosen = blend(scores.reshape(-1, *scores.shape[2:]), labels, counts[tried], usual, members)

    fits, readings = np.array(list(chosen), np.int32).T
    named, laid_out = np.divmod(fits, len(layouts))
    rows = np.concatenate(sample(classes, most, rng))
    learner = Scalings(x[rows], y[rows], units, rng)
    learned = {index: learner.learn(names[index]) for index in np.unique(named)}
    deviations = x[rows].std(axis=0, dtype=np.float64)
    return Shared(
        Scaling(*map(np.stack, zip(*(learned[index] for index in named), strict=True))),
        np.array(layouts, np.int32)[laid_out],
        readings,
        np.array(list(chosen.values()), np.float32),
        np.maximum(deviations, np.sqrt(np.mean(deviations**2)) or 1).astype(np.float32),
    )


def sample(classes: Sequence[np.ndarray], most: int, rng: np.random.Generator) -> list[np.ndarray]:
    """About `most` rows in all, shuffled. Large classes give way first, so rare ones stay whole."""
    sizes = np.sort([len(rows) for rows in classes])
    shares = (most - np.cumsum(sizes) + sizes) // np.arange(len(sizes), 0, -1)
    return [rng.permutation(rows)[: max(shares.max(), 2)] for rows in classes]


def _held_out_scores(
    expert: Expert,
    names: Sequence[Name],
    layouts: Sequence[int],
    x: np.ndarray,
    classes: Sequence[np.ndarray],
    units: tuple[float, ...],
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Scores (scalings, layouts, readings, classes, n) of rows that no fit saw, and their labels.

    Scalings read the labels too, so each fold learns its own.
    """
    x = x[np.concatenate(classes)]
    y = np.repeat(np.arange(len(classes)), [len(rows) for rows in classes])
    fold_of = np.arange(len(y)) % _FOLDS
    folds = range(min(_FOLDS, len(y), -(-_FOLDS * _ENOUGH_HELD_OUT // len(y))))
    step = min(_ROWS_PER_CALL, max(32, 1 << (len(y) // _FOLDS).bit_length()))
    scores = []
    for fold in folds:
        kept, held_out = fold_of != fold, fold_of == fold
        learner, fitted_on = Scalings(x[kept], y[kept], units, rng), rows_by_class(y[kept])
        by_scaling = []
        for name in names:
            z = learner.learn(name).forward(x)
            pack = joined([expert.fit(z[kept], fitted_on, layout, rng) for layout in layouts])
            found = _scores(expert, pack, z[held_out], step)
            by_scaling.append(found.reshape(len(layouts), len(classes), *found.shape[1:]))
        scores.append(np.stack(by_scaling).swapaxes(2, 3))
    return np.concatenate(scores, axis=-1), np.concatenate([y[fold_of == fold] for fold in folds])


def _scores(expert: Expert, pack: Packed, z: np.ndarray, step: int) -> np.ndarray:
    pack, padded = jax.device_put(pack), np.pad(z, ((0, -len(z) % step), (0, 0)))
    found = [_sweep(expert, pack, part) for part in padded.reshape(-1, step, z.shape[1])]
    return np.concatenate(found, axis=-1)[..., : len(z)]


@partial(jax.jit, static_argnums=0)
def _sweep(expert: Expert, pack: Packed, z: Array) -> Array:
    return jax.lax.map(lambda span: expert.score(pack.pieces, span, z), pack.spans)
