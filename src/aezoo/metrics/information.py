"""Entropies of discrete values, in nats, from their frequencies among the test rows.

An entropy is the mean of the rows' surprises, and a mutual information that of their pointwise
information. To first order, those terms are also the rows' influences on it.
"""

import math

import numpy as np

from aezoo.metrics import NON_NEGATIVE, Score


def surprise(values: np.ndarray) -> np.ndarray:
    """(n,) -log of the share of the (n,) values that equal each one.

    >>> surprise(np.array([7, 7, 3, 5])).round(2).tolist()
    [0.69, 0.69, 1.39, 1.39]
    """
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.log(len(values) / counts)[which]


def codebook_rate(indices: np.ndarray) -> Score:
    """The sum over slots s of H(k_s), for the (n, slots) entries k that the rows chose."""
    nats = sum(map(surprise, indices.T), np.zeros(len(indices)))
    return Score(float(nats.mean()), False, nats - nats.mean(), NON_NEGATIVE)


def codebook_perplexity(rate: Score, slots: int) -> Score:
    """exp(rate / slots): how many entries, used evenly, would give a slot as much entropy."""
    perplexity = math.exp(rate.value / slots)
    return Score(perplexity, True, np.asarray(rate.influence) * perplexity / slots, (1.0, math.inf))
