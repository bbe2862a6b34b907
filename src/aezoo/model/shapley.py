"""Shapley values: each player's mean effect on a value, over the orders in which all could join.

    phi_i = sum over coalitions S without i of  |S|! (n - |S| - 1)! / n!  (v(S + i) - v(S))

They add up to v(everyone) - v(nobody).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import comb


class Coalitions(NamedTuple):
    """Those whose values are needed, and the way from their values to the players'."""

    present: np.ndarray
    """(coalitions, players) booleans. The first coalition is the empty one."""
    shapley_values: Callable[[np.ndarray], np.ndarray]
    """From (coalitions,) values to (players,)."""


def coalitions(players: int, budget: int) -> Coalitions:
    """All of them, if `budget` pays for that, which makes the Shapley values exact.

    Otherwise the values are estimated from about that many, and still add up exactly.
    """
    if 2**players <= budget:
        return _all(players)
    return _sampled(players, pairs=max(1, (budget - 2) // (2 * (players - 1))))


def _all(players: int) -> Coalitions:
    numbers, bits = np.arange(2**players)[:, None], 1 << np.arange(players)
    present = (numbers & bits) > 0

    def shapley_values(values: np.ndarray) -> np.ndarray:
        # A coalition that has the player already gains nothing, so its weight does not matter.
        gains = values[numbers | bits] - values[numbers]
        ways = players * comb(players - 1, present.sum(axis=1, keepdims=True))
        return (gains / np.maximum(ways, 1)).sum(axis=0)

    return Coalitions(present, shapley_values)


def _sampled(players: int, pairs: int) -> Coalitions:
    """Each random order is paired with its reverse, which is exact if players interact in pairs."""
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(players), (pairs, 1)), axis=1)
    turns = np.concatenate([turns, players - 1 - turns])
    joined = turns[:, None] < np.arange(1, players)[:, None]
    ends = np.repeat([[False], [True]], players, axis=1)

    def shapley_values(values: np.ndarray) -> np.ndarray:
        paths = values[2:].reshape(len(turns), -1)
        gains = np.diff(paths, axis=1, prepend=values[0], append=values[1])
        return np.take_along_axis(gains, turns, axis=1).mean(axis=0)

    return Coalitions(np.concatenate([ends, joined.reshape(-1, players)]), shapley_values)
