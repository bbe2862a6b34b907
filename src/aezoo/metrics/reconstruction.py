"""Metrics of reconstructions, which are (n, *sample) like the `clean` rows."""

import math

import numpy as np

from aezoo.metrics import Score


def squared_error(reconstructions: np.ndarray, clean: np.ndarray) -> np.ndarray:
    """(n,) mean over each row's features."""
    errors = (reconstructions - clean).reshape(len(clean), -1)
    return np.einsum("ij,ij->i", errors, errors, dtype=np.float64) / errors.shape[1]


def squared_distance(x: np.ndarray, other: np.ndarray, units: np.ndarray) -> np.ndarray:
    """(n,) |x - other|², where one prepared unit of each feature is (features,) `units` long."""
    gaps = (x - other).reshape(len(x), -1)
    gaps *= units
    return np.einsum("ij,ij->i", gaps, gaps, dtype=np.float64)


def explained_variance(errors: np.ndarray, spreads: np.ndarray) -> Score:
    """1 - sum errors / sum spreads, for the rows' (n,) |x - reconstruction|² and |x - mean|²."""
    missed = errors.sum() / spreads.sum()
    influence = (missed * spreads - errors) / spreads.mean()
    return Score(float(1 - missed), True, influence, (-math.inf, 1.0))


def cross_entropy(reconstructions: np.ndarray, clean: np.ndarray) -> np.ndarray:
    """(n,) mean over each row's pixels, with the output kept 1e-7 away from 0 and 1."""
    on = np.log(np.clip(reconstructions, 1e-7, 1))
    off = np.log(np.clip(1 - reconstructions, 1e-7, 1))
    loss = -(clean * on + (1 - clean) * off)
    return loss.reshape(len(clean), -1).mean(axis=1, dtype=np.float64)


def psnr(squared_errors: np.ndarray) -> Score:
    """-10 log10 of the mean of the (n,) errors, in decibels. A perfect reconstruction gets 200."""
    mean = squared_errors.mean(dtype=float)
    relative = squared_errors / mean - 1 if mean else squared_errors
    return Score(-10 * math.log10(max(mean, 1e-20)), True, -10 / math.log(10) * relative)
