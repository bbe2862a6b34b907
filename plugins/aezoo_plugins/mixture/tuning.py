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
_MOST_ROWS, _MOST_VALUES, _MOST_CLASSES = 12_000, 2**23, 40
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
    x, counts = x.reshape(len(x), -1), np.bincount(y)
    most = int(np.clip(_MOST_VALUES // x.shape[1], 1000, _MOST_ROWS))
    classes = rows_by_class(y)
    trial = np.sort(rng.permutation(np.flatnonzero(counts > 1))[:_MOST_CLASSES])
    sample = _sample([classes[index] for index in trial] or classes, most, rng)
    largest = max(map(len, sample))
    layouts, usual = expert.layouts(largest), expert.usual(largest)
    weights = np.zeros((len(names), *usual.shape))
    weights[names.index("standard") if "standard" in names and units else 0] = usual
    if len(trial) > 1:
        scores, labels = held_out_scores(expert, names, layouts, x, sample, units, rng)
        scores = scores.reshape(weights.size, len(trial), -1)
        weights.flat = blend(scores, labels, counts[trial], weights.ravel() > 0, members)
    else:
        weights *= np.sqrt(x.shape[1]) / weights.sum()

    rows = np.concatenate(_sample(classes, most, rng))
    learner = Scalings(x[rows], y[rows], units)
    used_names, used_layouts = np.nonzero(weights.any(axis=2))
    learned = {index: learner.learn(names[index]) for index in set(used_names)}
    scalings = Scaling(*map(np.stack, zip(*(learned[i] for i in used_names), strict=True)))
    deviations = x[rows].std(axis=0, dtype=np.float64)
    least_reach = np.maximum(deviations, np.sqrt(np.mean(deviations**2)) or 1)
    return Shared(
        scalings,
        np.array(layouts, np.int32)[used_layouts],
        weights[used_names, used_layouts].astype(np.float32),
        least_reach.astype(np.float32),
    )


def _sample(classes: Sequence[np.ndarray], most: int, rng: np.random.Generator) -> list[np.ndarray]:
    """About `most` rows in all, shuffled. Large classes give way first, so rare ones stay whole."""
    sizes = np.sort([len(rows) for rows in classes])
    shares = (most - np.cumsum(sizes) + sizes) // np.arange(len(sizes), 0, -1)
    return [rng.permutation(rows)[: max(shares.max(), 2)] for rows in classes]


def held_out_scores(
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
        learner, members = Scalings(x[kept], y[kept], units), rows_by_class(y[kept])
        by_scaling = []
        for name in names:
            z = learner.learn(name).forward(x)
            pack = joined([expert.fit(z[kept], members, layout, rng) for layout in layouts])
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
