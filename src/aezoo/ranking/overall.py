"""Methods across datasets: their mean ranks, and the tests of Demšar (2006)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, ndtr

from aezoo.metrics.score import merit
from aezoo.ranking.boards import Board, Standing
from aezoo.ranking.runs import grouped
from aezoo.ranking.statistics import ALPHA


@dataclass(frozen=True)
class OverallStanding:
    name: str
    standings: list[Standing | None]
    """On each board, if it ran there."""
    mean_rank: float | None
    rank: int | None
    """None unless it ran on every dataset: missing the hard ones must not help."""

    @property
    def datasets(self) -> int:
        return sum(standing is not None for standing in self.standings)


@dataclass(frozen=True, eq=False)
class Overall:
    """The boards of one task and condition, on however many datasets."""

    boards: list[Board]
    standings: list[OverallStanding]
    ranks: np.ndarray | None
    """(datasets, methods) places by mean score, if several methods met on several datasets."""

    @property
    def subject(self) -> str:
        return f"{', '.join(['', *self.boards[0].condition.qualifiers])}: {self.boards[0].task}"

    @property
    def title(self) -> str:
        return f"overall{self.subject}"

    @property
    def critical_difference(self) -> float | None:
        """Nemenyi's test: mean ranks that lie further apart than this differ, at 5%."""
        if self.ranks is None:
            return None
        datasets, methods = self.ranks.shape
        return _normal_range(methods) * math.sqrt(methods * (methods + 1) / (12 * datasets))

    @property
    def p_value(self) -> float | None:
        """Friedman's test, corrected for ties, of whether the methods differ at all."""
        if self.ranks is None:
            return None
        methods = self.ranks.shape[1]
        centred = self.ranks - (methods + 1) / 2
        between, total = np.sum(centred.sum(axis=0) ** 2), np.sum(centred**2)
        return float(chdtrc(methods - 1, (methods - 1) * between / total)) if total else 1.0


def make_overall(boards: Sequence[Board]) -> list[Overall]:
    alike = grouped(boards, lambda board: (board.task, tuple(board.condition.qualifiers)))
    return [_overall(group) for group in alike.values()]


def _overall(boards: list[Board]) -> Overall:
    by_name = [{one.entry.name: one for one in reversed(board.standings)} for board in boards]
    names = list(dict.fromkeys(entry.name for board in boards for entry in board.entries))
    contested = [
        (board, rows) for board, rows in zip(boards, by_name, strict=True) if len(rows) > 1
    ]
    everywhere = [name for name in names if all(name in rows for _, rows in contested)]
    ranks, means = None, {}
    if len(contested) > 1 and len(everywhere) > 1:
        ranks = np.array([_places(one, [rows[n] for n in everywhere]) for one, rows in contested])
        means = dict(zip(everywhere, ranks.mean(axis=0).tolist(), strict=True))
    standings = [
        OverallStanding(
            name,
            [rows.get(name) for rows in by_name],
            means.get(name),
            1 + sum(other < means[name] for other in means.values()) if name in means else None,
        )
        for name in names
    ]
    standings.sort(key=lambda one: (one.mean_rank or math.inf, -one.datasets))
    return Overall(boards, standings, ranks)


def _places(board: Board, standings: Sequence[Standing]) -> list[float]:
    """By mean score, with unsound rows last as on the board. Equal scores share a mean place."""
    higher = board.higher_is_better
    keys = [
        (not entry.is_sound(board.task), -merit(entry.estimates[board.metric].mean, higher))
        for entry in (one.entry for one in standings)
    ]
    return [sum(other < key for other in keys) + (keys.count(key) + 1) / 2 for key in keys]


def _normal_range(count: int) -> float:
    """What the range of `count` standard normals exceeds with probability `ALPHA`.

    scipy.stats has it, but takes longer to import than the whole leaderboard takes to print.
    """
    top, ranges = np.linspace(-8, 8, 161), np.linspace(2, 9, 701)
    density = np.exp(-(top**2) / 2) / math.sqrt(2 * math.pi) * (top[1] - top[0])
    below = count * (ndtr(top) - ndtr(top - ranges[:, None])) ** (count - 1) @ density
    return float(np.interp(1 - ALPHA, below, ranges))
