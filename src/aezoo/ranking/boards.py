"""Boards: the entries of one condition and task, in order, and their standing across datasets."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from aezoo.ranking.entries import Condition, Entry
from aezoo.ranking.runs import grouped
from aezoo.ranking.statistics import beats
from aezoo.records import overlap_note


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

    @property
    def title(self) -> str:
        return f"{self.condition.title}: {self.task}"

    @property
    def entries(self) -> list[Entry]:
        return [standing.entry for standing in self.standings]

    @property
    def overlap_note(self) -> str:
        return overlap_note(record for entry in self.entries for record in entry.records)


@dataclass(frozen=True)
class OverallStanding:
    name: str
    datasets: int
    mean_rank: float | None
    rank: int | None
    """None unless it ran on every dataset: missing the hard ones must not help."""


@dataclass(frozen=True)
class Overall:
    boards: list[Board]
    standings: list[OverallStanding]

    @property
    def title(self) -> str:
        first = self.boards[0]
        return f"{', '.join(['overall', *first.condition.qualifiers])}: {first.task}"


def tasks_of(entries: Sequence[Entry]) -> list[str]:
    """The tasks that any of these did, in the order of their boards."""
    done = dict.fromkeys(task for entry in entries for task in entry.record.tasks)
    offered = (task for entry in entries for task in entry.record.ranked_by if task in done)
    return list(dict.fromkeys([*offered, *done]))


def default_metric(task: str, entries: Sequence[Entry]) -> str | None:
    """The task's usual metric, or failing that the one of its metrics that most entries have."""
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
            if (ranked_by := metric or default_metric(task, able)) is None:
                continue
            measured = [
                entry
                for entry in able
                if ranked_by in entry.estimates
                and entry.record.metrics[ranked_by].task in (task, None)
            ]
            if measured:
                boards.append(_board(condition, task, ranked_by, measured))
    return boards


def _board(condition: Condition, task: str, metric: str, entries: Sequence[Entry]) -> Board:
    higher = entries[0].record.metrics[metric].higher_is_better
    estimates = [entry.estimates[metric] for entry in entries]
    # The seeds that survive are a flattering sample, so whatever never failed goes first.
    sound = np.array([not entry.failures for entry in entries])
    wins = np.where(sound[:, None] == sound, beats(estimates, higher), sound[:, None])

    quality = np.array([one.mean if higher else -one.mean for one in estimates])
    seconds = np.array([entry.net_fit_seconds for entry in entries], dtype=float)
    no_worse = (quality[:, None] >= quality) & (seconds[:, None] <= seconds) & sound[:, None]
    pareto = sound & ~np.isnan(seconds) & ~(no_worse & ~no_worse.T).any(axis=0)

    standings = [
        Standing(entry, frozenset(compress(entries, wins[:, j])), bool(pareto[j]))
        for j, entry in enumerate(entries)
    ]
    order = sorted(range(len(entries)), key=lambda j: (standings[j].rank, -quality[j], seconds[j]))
    return Board(condition, task, metric, higher, [standings[j] for j in order])


def make_overall(boards: Sequence[Board]) -> list[Overall]:
    """Mean ranks, for each task and condition that was contested on several datasets."""
    contested = [board for board in boards if len(board.standings) > 1]
    alike = grouped(contested, lambda board: (board.task, tuple(board.condition.qualifiers)))
    overall = [_overall(group) for group in alike.values() if len(group) > 1]
    return [one for one in overall if sum(row.rank is not None for row in one.standings) > 1]


def _overall(boards: list[Board]) -> Overall:
    by_name = grouped(
        (standing for board in boards for standing in board.standings),
        lambda standing: standing.entry.name,
    )
    datasets = {name: len({one.entry.condition for one in rows}) for name, rows in by_name.items()}
    everywhere = {name for name, count in datasets.items() if count == len(boards)}
    means = {
        name: 1
        + sum(rival.name in everywhere for one in by_name[name] for rival in one.beaten_by)
        / len(by_name[name])
        for name in everywhere
    }
    ranks = {name: 1 + sum(other < own for other in means.values()) for name, own in means.items()}
    order = sorted(by_name, key=lambda name: (-datasets[name], means.get(name, 0), name))
    return Overall(
        boards,
        [OverallStanding(name, datasets[name], means.get(name), ranks.get(name)) for name in order],
    )
