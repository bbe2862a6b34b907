"""How much each column of a table's row adds to the margin of its class over the runner-up.

A contribution is a Shapley value. In a narrow table, an absent column is unknown to a model that
marginalises. Otherwise it is filled in with its mean, or its categories' shares. For a detector,
the anomaly score stands for the margin.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from aezoo.data import limits
from aezoo.data.tables.preparation import TablePreparation
from aezoo.errors import AezooError
from aezoo.model.priors import class_scores
from aezoo.model.shapley import shapley_values
from aezoo.pipeline import Fitted
from aezoo.progress import bar

MOST_PLAYERS = 64
"""In a wider table, the columns that seem to matter least are pooled as one player."""

MOST_GAPS = 16
"""The features of a row that may be hidden at once, since marginalising many costs far more."""

_COALITIONS, _COALITIONS_WITH_GAPS = 512, 128
"""For each row: enough to be exact for nine columns, or fewer for a wide row with empty cells."""
_GROUPS, _NARROWING = 128, 8
"""A round of screening tries this many groups of columns, and keeps one column in so many."""
_MOST_SURVEYED, _LEAST_SURVEYED, _SURVEYED_CELLS = 100, 4, 1000

Margin = Callable[[np.ndarray], np.ndarray]
"""From (n, features) prepared rows to (n,) margins."""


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


class Contributor:
    """Takes each row by itself, so that no row's contributions depend on another's."""

    def __init__(self, fitted: Fitted, preparation: TablePreparation) -> None:
        self.fitted, self.widths = fitted, preparation.column_widths
        self.starts = np.cumsum([0, *self.widths[:-1]])
        self.filled = preparation.empty_row()
        self.narrow = len(self.filled) <= MOST_GAPS
        hidden = np.ones(preparation.shape) if self.narrow else None
        self.absent = fitted.chain.model_input(self.filled, hidden)

    def __call__(self, x: np.ndarray, ranking: np.ndarray) -> list[Contributions]:
        """`x` is (n, features) as the model takes it; `ranking` is (n, k) classes, best first."""
        found = []
        with bar("explaining", len(x)) as advance:
            for row, classes in zip(x, ranking, strict=True):
                found.append(self._of_row(row, partial(self._margin, classes[:2])))
                advance()
        return found

    def _margin(self, rivals: np.ndarray, x: np.ndarray) -> np.ndarray:
        if len(rivals) == 1:
            margin = self.fitted.chain.anomaly_scores(x)
        else:
            best, runner_up = class_scores(self.fitted, x)[:, rivals].astype(float).T
            margin = best - runner_up
        if not np.isfinite(margin).all():
            raise AezooError("the model's answer is not finite without some of a sample's columns.")
        return margin

    def _of_row(self, row: np.ndarray, margin: Margin) -> Contributions:
        differs = ~np.isnan(row) & (row != self.absent)
        playing = np.flatnonzero(np.logical_or.reduceat(differs, self.starts))
        singled = self._screened(row, playing, margin)
        teams: list[np.ndarray] = list(singled[:, None])
        pool = np.setdiff1d(playing, singled)
        teams += [pool] if len(pool) else []
        game = partial(self._play, row, self.absent, teams, margin)
        costly = not self.narrow and np.isnan(row).any()
        budget = limits.chunk_rows(_COALITIONS_WITH_GAPS if costly else _COALITIONS, len(row))
        values, baseline = shapley_values(game, len(teams), budget)
        columns = np.zeros(len(self.widths))
        columns[singled], columns[pool] = values[: len(singled)], np.nan
        pooled = float(values[len(singled) :].sum())
        return Contributions(columns, pooled, baseline, self.fitted.chain.detects)

    def _screened(self, row: np.ndarray, columns: np.ndarray, margin: Margin) -> np.ndarray:
        """At most `MOST_PLAYERS` of `columns`: those in groups whose loss moves the margin most.

        The groups are filled in, since marginalising thousands of cells would cost far more.
        """
        whole = np.where(np.isnan(row), self.filled, row)
        while len(columns) > MOST_PLAYERS:
            groups = np.array_split(columns, min(len(columns), _GROUPS - 1))
            all_but_one = ~np.eye(len(groups) + 1, len(groups), -1, dtype=bool)
            margins = self._play(whole, self.filled, groups, margin, all_but_one)
            order = np.argsort(-np.abs(margins[1:] - margins[0]), kind="stable")
            kept = max(MOST_PLAYERS, len(columns) // _NARROWING)
            columns = np.concatenate([groups[group] for group in order])[:kept]
        return np.sort(columns)

    def _play(
        self,
        row: np.ndarray,
        absent: np.ndarray,
        teams: Sequence[np.ndarray],
        margin: Margin,
        present: np.ndarray,
    ) -> np.ndarray:
        """The margin for each row of `present`, (n, teams). Columns in no team are always there."""
        team_of = np.full(len(self.widths), len(teams))
        for team, columns in enumerate(teams):
            team_of[columns] = team
        team_of = np.repeat(team_of, self.widths)
        present = np.pad(present, ((0, 0), (0, 1)), constant_values=True)
        step = limits.chunk_rows(len(present), len(row))
        batches = (present[start : start + step] for start in range(0, len(present), step))
        return np.concatenate([margin(np.where(each[:, team_of], row, absent)) for each in batches])
