"""How much each column of a table's row adds to the margin of its class over the runner-up.

A contribution is a Shapley value (Shapley, 1953). The n columns are the players, and v(S) is the
margin when only the coalition S of them is present:

    phi_i = sum over coalitions S without i of  |S|! (n - |S| - 1)! / n!  (v(S + i) - v(S))

They add up to v(all columns) - v(none). In a narrow table, an absent column is unknown to a model
that marginalises. Otherwise it is filled in with its mean, or its categories' shares. For a
detector, the anomaly score stands for the margin.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import comb

from aezoo.data import limits
from aezoo.errors import AezooError
from aezoo.kinds.tables.preparation import TablePreparation
from aezoo.pipeline import Fitted
from aezoo.pipeline.answers import class_scores
from aezoo.progress import bar
from aezoo.protocols import NumpyRunner
from aezoo.threads import one_thread

MOST_PLAYERS = 64
"""In a wider table, the columns that seem to matter least are pooled as one player."""

MOST_GAPS = 16
"""The features of a row that may be hidden at once, since marginalising many costs far more."""

_COALITIONS, _COALITIONS_WITH_GAPS = 512, 128
"""For each row: enough to be exact for nine columns, or fewer for a wide row with empty cells."""
_GROUPS, _NARROWING = 128, 8
"""A round of screening tries this many groups of columns, and keeps one column in so many."""
_MOST_SURVEYED, _LEAST_SURVEYED, _SURVEYED_CELLS = 100, 4, 1000
_GAMES_TOGETHER = 128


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


@dataclass(frozen=True)
class Contributions:
    """One row's margin, in parts that add up to it."""

    columns: np.ndarray
    """(columns,) with NaN for those that are pooled."""
    pooled: float
    baseline: float
    """The margin with every column absent."""
    is_alarm: bool = False
    """Whether the margin is an anomaly score, in which the columns that raise it matter most."""

    @property
    def margin(self) -> float:
        return float(np.nansum(self.columns)) + self.pooled + self.baseline

    @property
    def ranked(self) -> np.ndarray:
        """The positions of the columns that are not pooled, largest contribution first."""
        order = np.argsort(
            -(self.columns if self.is_alarm else np.abs(self.columns)), kind="stable"
        )
        return order[: np.count_nonzero(~np.isnan(self.columns))]


def surveyed_rows(preparation: TablePreparation) -> int:
    """How many rows the overall importance is taken over: fewer, where each costs more."""
    return int(
        np.clip(_SURVEYED_CELLS // len(preparation.columns), _LEAST_SURVEYED, _MOST_SURVEYED)
    )


def importance(rows: Sequence[Contributions]) -> np.ndarray:
    """(columns,) the mean absolute contribution. A pooled column counts as none."""
    return np.abs(np.nan_to_num([row.columns for row in rows])).mean(axis=0)


class _Game(NamedTuple):
    """One row, whose columns are the players."""

    row: np.ndarray
    rivals: np.ndarray
    """Its best class, and any runner-up."""
    singled: np.ndarray
    """The columns that play by themselves."""
    pool: np.ndarray
    """Those that play as one, after the others."""
    coalitions: Coalitions


class Contributor:
    """No row's contributions depend on another's."""

    def __init__(self, fitted: Fitted, preparation: TablePreparation) -> None:
        self.fitted, self.widths, chain = fitted, preparation.column_widths, fitted.chain
        self.starts = np.cumsum([0, *self.widths[:-1]])
        self.filled = preparation.empty_row()
        self.narrow = len(self.filled) <= MOST_GAPS
        hidden = np.ones(preparation.shape) if self.narrow else None
        self.absent = chain.model_input(self.filled, hidden)
        # Compiled code rounds a row differently in a batch of another size, so it gets one game.
        self.together = bool(np.isnan(self.absent).any()) and isinstance(
            chain.stages[str(chain.head)].model, NumpyRunner
        )

    def __call__(self, x: np.ndarray, ranking: np.ndarray) -> list[Contributions]:
        """`x` is (n, features) as the model takes it; `ranking` is (n, k) classes, best first."""
        found: list[Contributions] = []
        step = _GAMES_TOGETHER if self.together else 1
        with bar("explaining", len(x)) as advance, one_thread("blas"):
            for start in range(0, len(x), step):
                part = slice(start, start + step)
                games = list(map(self._game, x[part], ranking[part, :2]))
                found += map(self._contributions, games, self._played(games))
                advance(len(games))
        return found

    def _game(self, row: np.ndarray, rivals: np.ndarray) -> _Game:
        differs = ~np.isnan(row) & (row != self.absent)
        playing = np.flatnonzero(np.logical_or.reduceat(differs, self.starts))
        singled = self._screened(row, playing, rivals)
        pool = np.setdiff1d(playing, singled)
        costly = not self.narrow and np.isnan(row).any()
        budget = limits.chunk_rows(_COALITIONS_WITH_GAPS if costly else _COALITIONS, len(row))
        return _Game(row, rivals, singled, pool, coalitions(len(singled) + bool(len(pool)), budget))

    def _played(self, games: Sequence[_Game]) -> list[np.ndarray]:
        """For each game, the scores of its coalitions."""
        variants = [
            self._variants(row, self.absent, [*singled[:, None], pool], needed.present)
            for row, _, singled, pool, needed in games
        ]
        if not self.together:
            return list(map(self._scores, variants))
        x = np.concatenate([batch for batches in variants for batch in batches])
        # Sorted by their gaps, since a model can share the work of marginalising the same cells.
        keys = np.concatenate([np.isnan(x), np.nan_to_num(x)], axis=1)
        _, distinct, places = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        batches = np.split(x[distinct], range(_COALITIONS, len(distinct), _COALITIONS))
        ends = np.cumsum([len(game.coalitions.present) for game in games])
        return np.split(self._scores(batches)[places.ravel()], ends[:-1])

    def _contributions(self, game: _Game, scores: np.ndarray) -> Contributions:
        margins = _margins(scores, game.rivals)
        values, columns = game.coalitions.shapley_values(margins), np.zeros(len(self.widths))
        columns[game.singled], columns[game.pool] = values[: len(game.singled)], np.nan
        pooled = float(values[len(game.singled) :].sum())
        return Contributions(columns, pooled, float(margins[0]), self.fitted.chain.detects)

    def _screened(self, row: np.ndarray, columns: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        """At most `MOST_PLAYERS` of `columns`: those in groups whose loss moves the margin most.

        The groups are filled in, since marginalising thousands of cells would cost far more.
        """
        whole = np.where(np.isnan(row), self.filled, row)
        while len(columns) > MOST_PLAYERS:
            groups = np.array_split(columns, min(len(columns), _GROUPS - 1))
            all_but_one = ~np.eye(len(groups) + 1, len(groups), -1, dtype=bool)
            scores = self._scores(self._variants(whole, self.filled, groups, all_but_one))
            margins = _margins(scores, rivals)
            order = np.argsort(-np.abs(margins[1:] - margins[0]), kind="stable")
            kept = max(MOST_PLAYERS, len(columns) // _NARROWING)
            columns = np.concatenate([groups[group] for group in order])[:kept]
        return np.sort(columns)

    def _variants(
        self, row: np.ndarray, absent: np.ndarray, teams: Sequence[np.ndarray], present: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Batches of `row` as each row of `present` has it. Columns in no team are always there."""
        team_of = np.full(len(self.widths), -1)
        for team, columns in enumerate(teams):
            team_of[columns] = team
        team_of = np.repeat(team_of, self.widths)
        present = np.pad(present, ((0, 0), (0, 1)), constant_values=True)
        step = limits.chunk_rows(len(present), len(row))
        for start in range(0, len(present), step):
            yield np.where(present[start : start + step, team_of], row, absent)

    def _scores(self, batches: Iterable[np.ndarray]) -> np.ndarray:
        """(n, classes), or a detector's (n,)."""
        chain = self.fitted.chain
        score = chain.anomaly_scores if chain.detects else partial(class_scores, self.fitted)
        return np.concatenate([score(x) for x in batches])


def _margins(scores: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    margins = scores.astype(float)
    if scores.ndim > 1:
        margins = margins[:, rivals[0]] - margins[:, rivals[1]]
    if not np.isfinite(margins).all():
        raise AezooError("the model's answer is not finite without some of a sample's columns.")
    return margins
