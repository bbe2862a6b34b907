"""Entries in order: on one dataset, and across datasets.

A `Board` ranks the entries of one condition and task by the paired tests of `statistics.beats`.
Set against a second metric, it also has a frontier: the rows that no other betters on both.
An `Overall` takes the boards of several datasets, and compares the methods' mean ranks as in
Demšar (2006), Statistical comparisons of classifiers over multiple data sets, JMLR 7.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy.special import chdtrc, ndtr

from aezoo.ranking.entries import Condition, Entry
from aezoo.ranking.runs import grouped
from aezoo.ranking.statistics import ALPHA, beats
from aezoo.ranking.tables import number_format
from aezoo.records import Record, overlap_note

FLAG = "(!)"


@dataclass(frozen=True)
class Standing:
    entry: Entry
    beaten_by: frozenset[Entry]
    pareto: bool
    """No other row is both as quick to fit and as good, and better at one."""

    @property
    def rank(self) -> int:
        return 1 + len(self.beaten_by)


@dataclass(frozen=True, eq=False)
class Board:
    condition: Condition
    task: str
    metric: str
    higher_is_better: bool
    standings: list[Standing]
    against: str | None = None
    """The metric that this board's is traded against, if any."""
    frontier: frozenset[Entry] = frozenset()

    @property
    def title(self) -> str:
        return f"{self.condition.title}: {self.task}"

    @property
    def entries(self) -> list[Entry]:
        return [standing.entry for standing in self.standings]

    @property
    def overlap_note(self) -> str:
        return overlap_note(repeat.whole for entry in self.entries for repeat in entry.repeats)

    @property
    def direction(self) -> str:
        return f"{self.metric}, {'higher' if self.higher_is_better else 'lower'} is better"

    @property
    def trade_off(self) -> str:
        return f"{self.metric} and {self.against}"

    @property
    def row_notes(self) -> list[str]:
        """Why rows are flagged, and how they were tuned."""
        flags = [
            f"{FLAG} {entry.name}: {why.rstrip('.')}, so it ranks below the others."
            for entry in self.entries
            for why in entry.warnings(self.task)
        ]
        tuned = ((entry.name, entry.tuning) for entry in self.entries)
        return flags + [f"{name} {tuning.sentence()}." for name, tuning in tuned if tuning]

    def format_of(self, metric: str) -> str:
        """For its column of numbers. A collapsed model's near-zero would call for many decimals."""
        measured = [entry for entry in self.entries if metric in entry.estimates]
        sound = [entry for entry in measured if entry.is_sound(self.task)]
        return number_format(entry.estimates[metric].mean for entry in sound or measured)

    def featured(self) -> list["Board"]:
        """Its entries, ranked by each other metric that their runs were set up to measure."""
        names = (name for entry in self.entries for name in entry.record.featured)
        return [
            board
            for name in dict.fromkeys(names)
            if name != self.metric
            and (board := _board(self.condition, self.task, name, self.entries))
        ]

    def traded_against(self, metric: str) -> "Board":
        """This board with its frontier, unless it is ranked by `metric` or no row has that."""
        measured = [entry for entry in self.entries if metric in entry.estimates]
        if metric == self.metric or not measured:
            return self
        frontier: list[Entry] = []
        for task, rivals in grouped(measured, lambda one: one.record.metrics[metric].task).items():
            sound = [one for one in rivals if one.is_sound(self.task) and one.is_sound(task or "")]
            merits = np.array([[one.merit(self.metric), one.merit(metric)] for one in sound])
            frontier += compress(sound, undominated(merits.reshape(-1, 2)))
        return replace(self, against=metric, frontier=frozenset(frontier))


def undominated(merits: np.ndarray) -> np.ndarray:
    """(k,) the Pareto set of (k, criteria): no other row is as high in all, and higher in one.

    >>> undominated(np.array([[1, 3], [2, 2], [1, 2]])).tolist()
    [True, True, False]
    """
    no_worse = (merits[:, None] >= merits).all(axis=2)
    return (no_worse & ~no_worse.T).sum(axis=0) == 0


def tasks_of(entries: Sequence[Entry]) -> list[str]:
    """The tasks that any of these did, in the order of their boards."""
    done = dict.fromkeys(task for entry in entries for task in entry.record.tasks)
    orders = [list(entry.record.ranked_by) for entry in entries]

    def place(task: str) -> float:
        return max((order.index(task) for order in orders if task in order), default=np.inf)

    return sorted(done, key=place)


def default_metric(task: str, entries: Sequence[Entry]) -> str | None:
    """The task's usual metric, or failing that the one of its metrics that most entries have."""
    if all(entry.record.describes_the_model(task) for entry in entries):
        return None
    counts = Counter(
        metric
        for entry in entries
        for metric in entry.estimates
        if entry.record.metrics[metric].task == task
    )
    usual = (metric for entry in entries for metric in entry.record.ranked_by.get(task, ()))
    candidates = [metric for metric in usual if metric in counts] or sorted(counts)
    return max(candidates, key=lambda metric: counts[metric], default=None)


def make_boards(entries: Sequence[Entry], metric: str | None) -> list[Board]:
    boards = []
    for condition, rivals in grouped(entries, lambda entry: entry.condition).items():
        for task in tasks_of(rivals):
            able = [entry for entry in rivals if task in entry.record.tasks]
            ranked_by = metric or default_metric(task, able)
            if ranked_by and (board := _board(condition, task, ranked_by, able)):
                boards.append(board)
    return boards


def boards_of_metric(condition: Condition, metric: str, entries: Sequence[Entry]) -> list[Board]:
    """One board, unless the metric's task keeps some scores apart, as it does picture sizes."""
    tasks = (one.record.metrics[metric].task for one in entries if metric in one.estimates)
    boards = (_board(condition, task or "", metric, entries) for task in dict.fromkeys(tasks))
    return [board for board in boards if board]


def _board(condition: Condition, task: str, metric: str, rivals: Sequence[Entry]) -> Board | None:
    def belongs(record: Record) -> bool:
        """A cost has no task of its own, and ranks the rows of any that has a board."""
        own = record.metrics[metric].task
        return own == task or (own is None and not record.describes_the_model(task))

    entries = [entry for entry in rivals if metric in entry.estimates and belongs(entry.record)]
    if not entries:
        return None
    higher = entries[0].record.metrics[metric].higher_is_better
    estimates = [entry.estimates[metric] for entry in entries]
    # A mean over only the seeds that survived is biased, so entries that never failed rank first.
    # So do entries without a warning: a model that copies its training rows would otherwise win.
    sound = np.array([entry.is_sound(task) for entry in entries])
    wins = np.where(sound[:, None] == sound, beats(estimates, higher), sound[:, None])

    quality = np.array([one.mean if higher else -one.mean for one in estimates])
    seconds = np.array([entry.net_fit_seconds for entry in entries], dtype=float)
    timed, pareto = sound & ~np.isnan(seconds), np.zeros(len(entries), bool)
    pareto[timed] = undominated(np.column_stack([quality, -seconds])[timed])

    standings = [
        Standing(entry, frozenset(compress(entries, wins[:, j])), bool(pareto[j]))
        for j, entry in enumerate(entries)
    ]
    order = sorted(range(len(entries)), key=lambda j: (standings[j].rank, -quality[j], seconds[j]))
    return Board(condition, task, metric, higher, [standings[j] for j in order])


@dataclass(frozen=True)
class OverallStanding:
    name: str
    standings: list[Standing | None]
    """On each board, if it ran there."""
    mean_rank: float | None = None
    rank: int | None = None
    """None unless it ran on every dataset: missing the hard ones must not help."""

    @property
    def entry(self) -> Entry:
        """On the first board that it is on."""
        return next(standing.entry for standing in self.standings if standing)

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
        """Nemenyi's test: mean ranks that lie further apart than this differ, at 5%.

        For k methods on N datasets it is q √(k (k + 1) / (12 N)), with q the studentised range.
        """
        if self.ranks is None:
            return None
        datasets, methods = self.ranks.shape
        return _normal_range(methods) * math.sqrt(methods * (methods + 1) / (12 * datasets))

    @property
    def p_value(self) -> float | None:
        """Friedman's test, corrected for ties, of whether the methods differ at all.

        With c[i, j] for method j's rank on dataset i less (k + 1) / 2, the statistic is
        (k - 1) sum_j (sum_i c[i, j])² / sum_ij c[i, j]². It is χ² with k - 1 degrees of freedom.
        """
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
    entries = (standing.entry for standing in standings)
    keys = [(not entry.is_sound(board.task), -entry.merit(board.metric)) for entry in entries]
    return [sum(other < key for other in keys) + (keys.count(key) + 1) / 2 for key in keys]


def _normal_range(count: int) -> float:
    """What the range of `count` standard normals exceeds with probability `ALPHA`.

    P(range < r) = count ∫ φ(x) (Φ(x) - Φ(x - r))^(count - 1) dx is summed on a grid.
    scipy.stats has it, but takes longer to import than the whole leaderboard takes to print.
    """
    top, ranges = np.linspace(-8, 8, 161), np.linspace(2, 9, 701)
    density = np.exp(-(top**2) / 2) / math.sqrt(2 * math.pi) * (top[1] - top[0])
    below = count * (ndtr(top) - ndtr(top - ranges[:, None])) ** (count - 1) @ density
    return float(np.interp(1 - ALPHA, below, ranges))
