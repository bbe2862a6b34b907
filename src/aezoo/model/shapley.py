"""Shapley values: each player's mean effect on a value, over the orders in which all could join.

    phi_i = sum over coalitions S without i of  |S|! (n - |S| - 1)! / n!  (v(S + i) - v(S))

They add up to v(everyone) - v(nobody).
"""

from collections.abc import Callable

import numpy as np
from scipy.special import comb

Game = Callable[[np.ndarray], np.ndarray]
"""From (coalitions, players) booleans, which say who is present, to (coalitions,) values."""


def shapley_values(game: Game, players: int, budget: int) -> tuple[np.ndarray, float]:
    """The (players,) Shapley values, and the value of the empty coalition.

    They are exact if `budget` pays for every coalition. Otherwise they are estimated from about
    that many, and still add up exactly. `game` is called once.
    """
    if 2**players <= budget:
        return _exact(game, players)
    return _sampled(game, players, pairs=max(1, (budget - 2) // (2 * (players - 1))))


def _exact(game: Game, players: int) -> tuple[np.ndarray, float]:
    coalitions, bits = np.arange(2**players)[:, None], 1 << np.arange(players)
    present = (coalitions & bits) > 0
    values = game(present).astype(float)
    # A coalition that has the player already gains nothing, so its weight does not matter.
    gains = values[coalitions | bits] - values[coalitions]
    ways = players * comb(players - 1, present.sum(axis=1, keepdims=True))
    return (gains / np.maximum(ways, 1)).sum(axis=0), values[0]


def _sampled(game: Game, players: int, pairs: int) -> tuple[np.ndarray, float]:
    """Each random order is paired with its reverse, which is exact if players interact in pairs."""
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(players), (pairs, 1)), axis=1)
    turns = np.concatenate([turns, players - 1 - turns])
    joined = turns[:, None] < np.arange(1, players)[:, None]
    ends = np.repeat([[False], [True]], players, axis=1)
    nobody, everyone, *between = game(np.concatenate([ends, joined.reshape(-1, players)]))
    paths = np.reshape(between, (len(turns), -1)).astype(float)
    gains = np.diff(paths, axis=1, prepend=nobody, append=everyone)
    return np.take_along_axis(gains, turns, axis=1).mean(axis=0), float(nobody)
