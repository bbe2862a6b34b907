"""Near copies: one picture saved again with other light, noise or size, flipped or shifted.

How alike honest pictures are depends on the data: any two bottles on a production line are closer
than a photograph is to its noisy copy. So this is a ratio test, as in Lowe, "Distinctive image
features from scale-invariant keypoints" (2004). A picture's copies are those of its neighbours
that are several times nearer to it than the next one is.

Pictures are compared as sketches: in grey, blurred and stretched to 16 by 16, with mean 0 and
length 1. A k-d tree of the sketches' spectra finds candidates, and a tangent distance ranks them.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from aezoo.data import limits
from aezoo.data.samples import ArraySamples, Samples
from aezoo.errors import counted
from aezoo.kinds.pictures.samples import PictureSamples
from aezoo.kinds.pictures.sizing import channels_last, layout_of
from aezoo.progress import bar
from aezoo.splits import row_groups, row_identities
from aezoo.threads import threaded_map, usable_cores

_RATIO, _CLEAR_RATIO = 3, 12
_TRIED, _FEW, _MANY = 500, 0.02, 0.2
"""The pictures that are tried to see whether the data has copies at all, and two shares of them."""
_LEAST_GROUPS = 5
_NEIGHBOURS = 32
_SEARCH_AXES = 24
_LEAST_SIDE = 8
"""Smaller pictures match by chance."""
_ROUNDING = 1e-5
_BATCH = 16
_ROBOFLOW = re.compile(r"\.rf\.[0-9a-f]{32}\.\w+$")
"""How Roboflow ends the name of each version of a picture."""

_SIDE = 16
_MARGIN = 2
"""The rim of a sketch is not compared, so that pictures may be shifted by this much."""
_BLUR = 0.6
"""In pixels of the sketch. It evens out noise, and makes a small move nearly linear."""
_WAVES = 4


def with_near_copies(samples: Samples, notes: list[str]) -> Samples:
    """With each picture's near copies in its group. Exact copies alone are left to `splits`."""
    if len(samples) < 2 * _LEAST_GROUPS or not _are_pictures(samples):
        return samples
    if samples.factors is not None:  # such pictures differ by a small move on purpose
        return samples
    sketches = np.concatenate(list(_sketches(samples)))
    (identities,) = row_identities(sketches.view(np.uint16))
    distinct = np.unique(identities, return_index=True)[1]
    labels = np.full(len(samples), "") if samples.labels is None else samples.labels
    most = _largest_groups(labels[distinct])
    pairs = _alike(sketches[distinct], most)
    if isinstance(samples, PictureSamples):
        pairs = np.hstack([pairs, identities[_named_alike(samples.paths)]])
    if (groups := _joined(pairs, most)) is None:
        return samples
    groups = groups[identities]
    sizes = np.bincount(groups)
    notes.append(
        f"{sizes[sizes > 1].sum():,} pictures are near copies of "
        f"{counted(int((sizes > 1).sum()), 'original')}. Each one's copies are held out together."
    )
    if samples.groups is not None:  # the numbers stand in for pictures that are exact copies
        groups = row_groups(groups[:, None, None], samples.groups)
    return replace(samples, groups=groups)


def _are_pictures(samples: Samples) -> bool:
    if isinstance(samples, ArraySamples) and (values := samples.values).ndim > 2:
        return min(channels_last(values, layout_of(values.shape)).shape[1:3]) >= _LEAST_SIDE
    return isinstance(samples, PictureSamples)


def _sketches(samples: Samples) -> Iterator[np.ndarray]:
    if isinstance(samples, PictureSamples):
        return (_sketches_of(picture.values[None]) for picture in samples.pictures())
    assert isinstance(samples, ArraySamples)
    values = channels_last(samples.values, layout_of(samples.values.shape))
    step = limits.chunk_rows(1024, math.prod(values.shape[1:]))
    return map(_sketches_of, np.split(values, range(step, len(values), step)))


def _largest_groups(labels: np.ndarray) -> np.ndarray:
    """(n,) the size of the largest group that each picture may be in.

    More than a third of a class, or a fifth of the data, is what such pictures look like. Holding
    them out together would leave too little to learn from.
    """
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return np.minimum((sizes[classes] + np.sum(labels == "")) // 3, len(labels) // _LEAST_GROUPS)


def _alike(sketches: np.ndarray, most: np.ndarray) -> np.ndarray:
    """(2, pairs) the pictures that each pass the ratio test for the other."""
    count, pairs = len(sketches), [np.empty((2, 0), int)]
    if most.max() < 2:
        return pairs[0]
    neighbours = _search(sketches)
    tried = np.random.default_rng(0).permutation(count)[:_TRIED]
    distances = np.vstack([neighbours(tried[rows])[1] for rows in _batches(len(tried), _BATCH)])
    if not _has_copies(sketches[tried], distances, most[tried]):
        return pairs[0]
    batches = _batches(count, _BATCH)
    with bar("finding near copies", len(batches)) as advance:
        found = threaded_map(neighbours, batches, usable_cores())
        for rows, (near, distances) in zip(batches, found, strict=True):
            own, rank = np.nonzero(_before_gap(distances, _RATIO, most[rows]))
            pairs.append(np.stack([rows[own], near[own, rank]]))
            advance()
    one, other = every = np.hstack(pairs)
    return every[:, np.isin(one * count + other, other * count + one)]


def _search(sketches: np.ndarray) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """A function from positions to their neighbours' positions and distances, nearest first."""
    from scipy.spatial import KDTree

    batches = _batches(len(sketches), 1024)
    features = np.vstack([_spectra(sketches[rows]) for rows in batches])
    features -= features.mean(axis=0)
    tree = KDTree(features @ np.linalg.eigh(features.T @ features)[1][:, -_SEARCH_AXES:])

    def neighbours(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # An exact search would visit most of the tree. This one still finds what is far nearest.
        near = tree.query(tree.data[rows], min(len(sketches), _NEIGHBOURS + 1), eps=2)[1]
        distances = tangent_distances(sketches[rows], sketches[near]).clip(_ROUNDING)
        order = np.argsort(np.where(near == rows[:, None], np.inf, distances))[:, :-1]
        return np.take_along_axis(near, order, 1), np.take_along_axis(distances, order, 1)

    return neighbours


def _before_gap(distances: np.ndarray, ratio: float, most: np.ndarray) -> np.ndarray:
    """(n, k - 1) which neighbours come before a step of `ratio` in the sorted (n, k) distances."""
    gaps = distances[:, 1:] > ratio * distances[:, :-1]
    gaps &= np.arange(gaps.shape[1]) + 2 <= most[:, None]
    return np.logical_or.accumulate(gaps[:, ::-1], axis=1)[:, ::-1]


def _has_copies(sketches: np.ndarray, distances: np.ndarray, most: np.ndarray) -> bool:
    """Whether more pictures clearly have a copy than chance explains.

    A few honest pictures pass `_RATIO` in any data. Plain shapes even pass the clear ratio, so it
    takes many of those, or a few that agree in their detail too. Copies that are rarer still
    cannot move a score by more than their share.
    """
    clear = _before_gap(distances, _CLEAR_RATIO, most)[:, 0]
    detailed = _detail(sketches) > _CLEAR_RATIO * distances[:, 0]
    return bool(np.mean(clear & detailed) >= _FEW or np.mean(clear) >= _MANY)


def _batches(count: int, size: int) -> list[np.ndarray]:
    return np.split(np.arange(count), range(size, count, size))


def _named_alike(paths: Sequence[Path]) -> np.ndarray:
    """(2, n) each file, and the first that is named as a version of the same picture."""
    originals = [_ROBOFLOW.sub("", str(path)) for path in paths]
    _, first, which = np.unique(originals, return_index=True, return_inverse=True)
    return np.stack([np.arange(len(paths)), first[which]])


def _joined(pairs: np.ndarray, most: np.ndarray) -> np.ndarray | None:
    """(n,) the groups that chains of `pairs` make, other than those that are too large."""
    if (pairs[0] == pairs[1]).all():
        return None
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count = len(most)
    links = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(count, count))
    groups = connected_components(links, directed=False)[1]
    groups = np.where(np.bincount(groups)[groups] <= most, groups, count + np.arange(count))
    distinct, groups = np.unique(groups, return_inverse=True)
    return groups if len(distinct) < count else None


def _sketches_of(pictures: np.ndarray) -> np.ndarray:
    """(n, height, width, channels) -> (n, 16, 16). A picture that is not finite gives zeros."""
    down, across = map(_blurring, pictures.shape[1:3])
    with np.errstate(all="ignore"):
        grey = np.einsum("nhwc->nhw", pictures.astype(np.float32))
        small = np.nan_to_num(_standardised(down @ grey @ across.T), copy=False)
    return small.reshape(-1, _SIDE, _SIDE).astype(np.float16)


@lru_cache(maxsize=256)
def _blurring(side: int) -> np.ndarray:
    """(16, side) Gaussian weights."""
    step = side / _SIDE
    offsets = np.arange(side) + 0.5 - step * (np.arange(_SIDE)[:, None] + 0.5)
    weights = np.exp(-0.5 * (offsets / (_BLUR * max(1, step))) ** 2).round(6)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _spectra(sketches: np.ndarray) -> np.ndarray:
    """(n, 60) features to search by, which no flip or turn changes, and a shift only a little.

    They are the amplitudes of the longest waves, sorted among those that flips and turns exchange.
    """
    taper = np.hanning(_SIDE + 2)[1:-1]
    waves = taper * np.fft.fft(np.eye(_SIDE))[np.arange(-_WAVES, _WAVES + 1)]
    basis = np.einsum("uy,vx->uvyx", waves[_WAVES:], waves)
    basis -= basis.sum(axis=(2, 3), keepdims=True) * np.outer(taper, taper) / taper.sum() ** 2
    columns = np.ascontiguousarray(basis.reshape(-1, _SIDE**2).T, np.complex64).view(np.float32)
    found = (sketches.reshape(-1, _SIDE**2).astype(np.float32) @ columns).view(np.complex64)
    amplitudes = np.sqrt(np.abs(found)).reshape(-1, *basis.shape[:2])
    u, v = np.triu_indices(_WAVES + 1)
    exchanged = amplitudes[:, np.c_[u, u, v, v], _WAVES + np.c_[v, -v, u, -u]]
    return _standardised(np.sort(exchanged))


def _detail(sketches: np.ndarray) -> np.ndarray:
    """(n,) the share of each sketch's variance that no upright bar, box, blob or slope explains.

    That is what remains after the means of its rows and columns, and one product of the two.
    """
    rest = sketches.astype(np.float32)
    for axis in 1, 2:
        rest -= rest.mean(axis, keepdims=True)
    return np.sum(np.linalg.svdvals(rest)[:, 1:] ** 2, axis=1)


def tangent_distances(own: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(n, k) the share of the variance of `others` (n, k, 16, 16) that `own` (n, 16, 16) leaves.

    Each of `own` is flipped, turned and shifted by whole pixels to fit best. Least squares then
    allows for a slight move, zoom, rotation and change of tone: the tangent distance of Simard and
    others, "Efficient pattern recognition using a new transformation distance" (1993).
    """
    own, inner = own.astype(np.float32), _SIDE - 2 * _MARGIN
    turned = [np.rot90(side, turns, (1, 2)) for side in (own, own.mT) for turns in range(4)]
    windows = sliding_window_view(np.stack(turned, axis=1), (inner, inner), axis=(2, 3))
    views = _standardised(windows.reshape(len(own), -1, inner, inner))
    targets = _standardised(others[..., _MARGIN:-_MARGIN, _MARGIN:-_MARGIN].astype(np.float32))
    best = views[np.arange(len(own))[:, None], (targets @ views.mT).argmax(axis=2)]

    slopes = (best + targets).reshape(-1, inner**2) @ _tangents(inner)
    tones = np.stack([best, best * best - 1 / inner**2], axis=2)
    basis = np.concatenate([tones, slopes.reshape(*best.shape[:2], -1, inner**2)], axis=2)
    products = basis @ targets[..., None]
    weights = np.linalg.solve(basis @ basis.mT + 1e-7 * np.eye(basis.shape[2]), products)
    return 1 - (weights * products).sum(axis=(2, 3))


@lru_cache(maxsize=1)
def _tangents(side: int) -> np.ndarray:
    """The matrix from a square's pixels to their change under two moves, a zoom and a rotation."""
    pixels = np.eye(side**2).reshape(-1, side, side)
    dy, dx = np.gradient(pixels, axis=1), np.gradient(pixels, axis=2)
    x = np.linspace(-1, 1, side)
    y = x[:, None]
    changes = np.stack([dy, dx, y * dy + x * dx, x * dy - y * dx], axis=1)
    changes -= changes.mean(axis=(2, 3), keepdims=True)
    return changes.reshape(side**2, -1).astype(np.float32)


def _standardised(x: np.ndarray) -> np.ndarray:
    """The last two axes as one, with mean 0 and length 1."""
    flat = x.reshape(*x.shape[:-2], -1)
    flat = flat - np.einsum("...i->...", flat)[..., None] / flat.shape[-1]
    flat /= np.sqrt(np.einsum("...i,...i", flat, flat))[..., None] + 1e-20
    return flat
