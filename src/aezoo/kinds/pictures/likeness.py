"""How alike two pictures are, whatever their light, size and orientation, and a small shift.

A *sketch* is a picture in grey, blurred and stretched to 16 by 16, with mean 0 and length 1.
"""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_SIDE = 16
_MARGIN = 2
"""The rim of a sketch is not compared, so that pictures may be shifted by this much."""
_BLUR = 0.6
"""In pixels of the sketch. It evens out noise, and makes a small move nearly linear."""
_WAVES = 4


def sketches(pictures: np.ndarray) -> np.ndarray:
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


def spectra(sketches: np.ndarray) -> np.ndarray:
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


def detail(sketches: np.ndarray) -> np.ndarray:
    """(n,) the share of each sketch's variance that no upright bar, box, blob or slope explains.

    That is what remains after the means of its rows and columns, and one product of the two.
    """
    rest = sketches.astype(np.float32)
    for axis in 1, 2:
        rest -= rest.mean(axis, keepdims=True)
    return np.sum(np.linalg.svdvals(rest)[:, 1:] ** 2, axis=1)


def distances(own: np.ndarray, others: np.ndarray) -> np.ndarray:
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
