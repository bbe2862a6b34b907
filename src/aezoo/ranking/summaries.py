"""Tables with a row for each method and a column for each board: by dataset, or by metric."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Any

from rich.cells import cell_len

from aezoo.ranking import tables
from aezoo.ranking.boards import FLAG, Board, Overall, OverallStanding, boards_of_metric
from aezoo.ranking.entries import Entry
from aezoo.ranking.runs import grouped
from aezoo.ranking.statistics import Estimate
from aezoo.ranking.tables import NOTHING, Table

_LONGEST_HEADING, _ROOM_FOR_NAMES = 20, 28
_COLUMNS_ACROSS_A_PAGE = 3

_CellText = Callable[[Estimate, str, bool], str]
"""From an estimate, its number format and whether it is best."""


@dataclass(frozen=True)
class Summary:
    """Methods down the side, and a board's scores in each column."""

    title: str
    subject: str
    """How a paper's caption begins."""
    boards: Sequence[Board]
    headings: Sequence[str]
    rows: Sequence[OverallStanding]
    verdict: str = ""
    """What the mean ranks show. It is empty if there are none."""
    frontier: Collection[Entry] | None = None
    trade_off: str = ""
    """The two metrics that the frontier is between."""

    def table(
        self, mark: str, cell: _CellText, *, short: bool = False, with_ranks: bool = False
    ) -> Table:
        """`mark` is the word for a best cell, and `short` asks for the rows' short names.

        The columns of ranks are left out where they would be empty, unless `with_ranks` is set.
        """
        ranked = with_ranks or bool(self.verdict)
        header = ["Rank", "Combination", "Mean rank", "Datasets"] if ranked else ["Combination"]
        header += ["Frontier"] * (self.frontier is not None)
        rows = []
        for row, cells in zip(self.rows, self._cells(cell), strict=True):
            lead = [self._name(row, short)]
            if ranked:
                ran_on = f"{row.datasets}/{len(self.boards)}"
                lead = [str(row.rank or NOTHING), *lead, _mean_rank(row.mean_rank), ran_on]
            if self.frontier is not None:
                lead.append("yes" if row.entry in self.frontier else "no")
            rows.append([*lead, *cells])
        best = {
            (row, len(header) + column)
            for row, one in enumerate(self.rows)
            for column, standing in enumerate(one.standings)
            if standing and standing.rank == 1
        }
        caption = self._caption(mark, "Frontier", short)
        return Table(self.title, caption, [*header, *self.headings], rows, int(ranked), best)

    def for_markdown(self) -> Table:
        def cell(estimate: Estimate, format: str, _: bool) -> str:
            interval = f" ({tables.span(estimate.interval, format)})" if estimate.interval else ""
            return f"{estimate.mean:{format}}{interval}"

        return self.table("Brackets: the 95% interval. Bold", cell, short=True)

    def for_terminal(self, width: int) -> Iterator[Table]:
        """As many tables as it takes to keep the boards' columns within `width`."""
        table = self.table("+", lambda one, form, best: f"{one.mean:{form}}{' +'[best]}")
        header, first = list(table.header), len(table.header) - len(self.boards)
        for number, heading in enumerate(header[first:], 1):
            if cell_len(heading) > _LONGEST_HEADING:
                header[first + number - 1] = f"({number})"
                table = replace(table, caption=f"{table.caption} ({number}): {heading}.")
        rows = [header, *table.rows]
        sizes = [2 + max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        sizes[table.name_column] = min(sizes[table.name_column], _ROOM_FOR_NAMES)
        blocks = [list(range(first))]
        for column in range(first, len(header)):
            if sum(sizes[i] for i in (*blocks[-1], column)) > width + 2:
                blocks.append([table.name_column])
            blocks[-1].append(column)
        for index, block in enumerate(blocks):
            heads, *cells = ([row[i] for i in block] for row in rows)
            yield Table("", "", heads, cells) if index else replace(table, header=heads, rows=cells)

    def for_latex(self) -> str:
        """As many tables as it takes to keep the boards' columns on a page."""

        def cell(estimate: Estimate, format: str, best: bool) -> str:
            return tables.latex_score(estimate.mean, estimate.interval, format, bold=best)

        by_board = zip(*self._cells(cell), strict=True)
        columns: list[tables.LatexColumn] = list(zip(self.headings, by_board, strict=True))
        blocks = [
            columns[start : start + _COLUMNS_ACROSS_A_PAGE]
            for start in range(0, len(columns), _COLUMNS_ACROSS_A_PAGE)
        ]
        if self.verdict:
            blocks[-1].append(("Mean rank", [_mean_rank(row.mean_rank) for row in self.rows]))
        mark = "The small figures reach the ends of the 95% interval. Bold"
        names = [
            self._name(row, True) + " †" * (row.entry in (self.frontier or ())) for row in self.rows
        ]
        captions = chain([f" by {self._caption(mark, '†', True)}"], repeat(", continued."))
        return "\n".join(
            tables.latex_table(self.subject + words, names, block)
            for words, block in zip(captions, blocks, strict=False)
        )

    def _cells(self, cell: _CellText) -> list[list[str]]:
        formats = [board.format_of(board.metric) for board in self.boards]
        return [
            [
                cell(one.entry.estimates[board.metric], format, one.rank == 1) if one else NOTHING
                for board, format, one in zip(self.boards, formats, row.standings, strict=True)
            ]
            for row in self.rows
        ]

    def _warnings(self, row: OverallStanding) -> dict[str, list[str]]:
        """Each reason to distrust the row's scores, with the headings of those scores."""
        found: dict[str, list[str]] = {}
        for board, heading, one in zip(self.boards, self.headings, row.standings, strict=True):
            for why in one.entry.warnings(board.task) if one else ():
                found.setdefault(why.rstrip("."), []).append(heading)
        return found

    def _name(self, row: OverallStanding, short: bool) -> str:
        name = row.entry.short_name if short else row.name
        return f"{name} {FLAG}" if self._warnings(row) else name

    def _caption(self, best_mark: str, frontier_mark: str, short: bool) -> str:
        directions = grouped(self.boards, lambda board: board.higher_is_better)
        metrics = "; ".join(
            f"{_in_words(board.metric for board in boards)}, "
            f"{'higher' if higher else 'lower'} is better"
            for higher, boards in directions.items()
        )
        said = [f"{metrics}. {best_mark}: best in that column, or not significantly behind."]
        if self.frontier is not None:
            said.append(f"{frontier_mark}: no other row is better on both {self.trade_off}.")
        if self.verdict:
            said.append(f"Mean rank: by mean score, among the rows that ran on all. {self.verdict}")
        entries = [entry for board in self.boards for entry in board.entries]
        if any(entry.failures for entry in entries):
            said.append("A row with a failed seed ranks below all that never failed.")
        if tuned_on := dict.fromkeys(one.tuning.metric for one in entries if one.tuning):
            said.append(f"Tuning optimised {' or '.join(tuned_on)} on validation rows.")
        for row in self.rows:
            for why, headings in self._warnings(row).items():
                everywhere = len(headings) == row.datasets
                where = "" if everywhere else f" on {_in_words(headings)}"
                said.append(f"{self._name(row, short)} ranks last{where}: {why}.")
        return " ".join(said)


def by_dataset(overall: Overall) -> Summary:
    """The methods-by-datasets table."""
    mixed = len({board.metric for board in overall.boards}) > 1
    return Summary(
        overall.title,
        f"Results{overall.subject}",
        overall.boards,
        [board.condition.data + f" ({board.metric})" * mixed for board in overall.boards],
        overall.standings,
        "" if overall.ranks is None else verdict(overall),
    )


def by_metric(boards: Sequence[Board], metrics: Sequence[str]) -> Summary:
    """The methods-by-metrics table of the rows of `boards`, which share a condition.

    Rows are in the first metric's order, and then in the next one's if they lack it. The frontier
    is that of the first metric that has one.
    """
    condition = boards[0].condition
    entries = list(dict.fromkeys(entry for board in boards for entry in board.entries))
    traded = [board for board in boards if board.against]
    traded = [board for board in traded if board.metric == traded[0].metric]
    columns, headings = [], []
    for metric in dict.fromkeys([*metrics, *filter(None, (board.against for board in traded))]):
        columns += (apart := boards_of_metric(condition, metric, entries))
        headings += [metric if len(apart) == 1 else f"{metric}, {one.task}" for one in apart]
    places = [{standing.entry: standing for standing in board.standings} for board in columns]
    rows = [
        OverallStanding(entry.name, [place.get(entry) for place in places])
        for entry in dict.fromkeys(chain(*places))
    ]
    table = Summary(condition.title, f"Results on {condition.title}", columns, headings, rows)
    if not traded:
        return table
    frontier = {entry for board in traded for entry in board.frontier}
    return replace(table, frontier=frontier, trade_off=traded[0].trade_off)


def dataset_objects(overall: Overall) -> list[dict[str, Any]]:
    """One for each method, with its score on each dataset that it ran on."""
    first = overall.boards[0]
    return [
        {
            "name": row.name,
            "task": first.task,
            "condition": ", ".join(first.condition.qualifiers),
            "overall_rank": row.rank,
            "mean_rank": row.mean_rank,
            "critical_difference": overall.critical_difference,
            "datasets": {
                board.condition.data: score | {"metric": board.metric}
                for board, score in _scores(overall.boards, row)
            },
        }
        for row in overall.standings
    ]


def metric_objects(table: Summary, with_frontier: bool) -> list[dict[str, Any]]:
    """One for each method, with each of the table's metrics that it has."""
    condition = table.boards[0].condition
    return [
        {
            "name": row.name,
            "combination": row.entry.record.combination,
            "variant": row.entry.record.variant,
            "dataset": condition.data,
            "condition": ", ".join(condition.qualifiers),
            "warnings": row.entry.warnings(),
            **({"on_frontier": row.entry in (table.frontier or ())} if with_frontier else {}),
            "metrics": {board.metric: score for board, score in _scores(table.boards, row)},
        }
        for row in table.rows
    ]


def _scores(
    boards: Sequence[Board], row: OverallStanding
) -> Iterator[tuple[Board, dict[str, Any]]]:
    for board, standing in zip(boards, row.standings, strict=True):
        if standing:
            yield board, standing.entry.estimates[board.metric].fields() | {"rank": standing.rank}


def _in_words(names: Iterable[str]) -> str:
    *most, last = dict.fromkeys(names)
    return f"{', '.join(most)} and {last}" if most else last


def _mean_rank(rank: float | None) -> str:
    return NOTHING if rank is None else f"{rank:.2f}"


def verdict(overall: Overall) -> str:
    assert overall.p_value is not None
    return (
        f"Mean ranks differ significantly if over {overall.critical_difference:.2f} apart "
        f"(Nemenyi; Friedman {tables.p_value(overall.p_value)})."
    )
