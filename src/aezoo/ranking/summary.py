"""The methods-by-datasets table, for a terminal, Markdown, LaTeX and programs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

from rich.cells import cell_len

from aezoo.ranking import latex, tables
from aezoo.ranking.overall import Overall
from aezoo.ranking.statistics import Estimate
from aezoo.ranking.tables import NOTHING, Table

_LONGEST_HEADING, _ROOM_FOR_NAMES = 20, 28
_DATASETS_ACROSS_A_PAGE = 3

_CellText = Callable[[Estimate, str, bool], str]
"""From an estimate, its number format and whether it is best."""


def summary_table(
    overall: Overall, mark: str, cell: _CellText, *, with_ranks: bool = False
) -> Table:
    """Ranks, names and then a column for each dataset. `mark` is the word for a best cell.

    The columns of ranks are left out where they would be empty, unless `with_ranks` is set.
    """
    ranked, boards = with_ranks or overall.ranks is not None, overall.boards
    rows = [
        [
            *[str(row.rank or NOTHING)] * ranked,
            row.name,
            *[_mean_rank(row.mean_rank), f"{row.datasets}/{len(boards)}"] * ranked,
            *cells,
        ]
        for row, cells in zip(overall.standings, _cells(overall, cell), strict=True)
    ]
    header = ["Rank", "Combination", "Mean rank", "Datasets"] if ranked else ["Combination"]
    best = {
        (row, len(header) + column)
        for row, one in enumerate(overall.standings)
        for column, standing in enumerate(one.standings)
        if standing and standing.rank == 1
    }
    header += _headings(overall)
    return Table(overall.title, _caption(overall, mark), header, rows, int(ranked), best)


def for_markdown(overall: Overall) -> Table:
    def cell(estimate: Estimate, format: str, _: bool) -> str:
        interval = f" ({tables.span(estimate.interval, format)})" if estimate.interval else ""
        return f"{estimate.mean:{format}}{interval}"

    return summary_table(overall, "Brackets: the 95% interval. Bold", cell)


def for_terminal(overall: Overall, width: int) -> Iterator[Table]:
    """As many tables as it takes to keep the datasets' columns within `width`."""
    table = summary_table(overall, "+", lambda one, form, best: f"{one.mean:{form}}{' +'[best]}")
    header, first = list(table.header), len(table.header) - len(overall.boards)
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


def as_latex(summaries: Sequence[Overall]) -> str:
    return latex.PREAMBLE + "\n".join(map(_latex_table, summaries))


def _latex_table(overall: Overall) -> str:
    """As many tables as it takes to keep the datasets' columns on a page."""

    def cell(estimate: Estimate, format: str, best: bool) -> str:
        return latex.score(estimate.mean, estimate.interval, format, bold=best)

    by_dataset = zip(*_cells(overall, cell), strict=True)
    columns: list[latex.Column] = list(zip(_headings(overall), by_dataset, strict=True))
    blocks = [
        columns[start : start + _DATASETS_ACROSS_A_PAGE]
        for start in range(0, len(columns), _DATASETS_ACROSS_A_PAGE)
    ]
    if overall.ranks is not None:
        blocks[-1].append(("Mean rank", [_mean_rank(row.mean_rank) for row in overall.standings]))
    caption = _caption(overall, "The small figures reach the ends of the 95% interval. Bold")
    names = [row.name for row in overall.standings]
    captions = chain([f" by {caption}"], repeat(", continued."))
    return "\n".join(
        latex.table(f"Results{overall.subject}{words}", names, block)
        for words, block in zip(captions, blocks, strict=False)
    )


def summary_objects(overall: Overall) -> list[dict[str, Any]]:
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
                board.condition.data: standing.entry.estimates[board.metric].fields()
                | {"rank": standing.rank, "metric": board.metric}
                for board, standing in zip(overall.boards, row.standings, strict=True)
                if standing
            },
        }
        for row in overall.standings
    ]


def _cells(overall: Overall, cell: _CellText) -> list[list[str]]:
    formats = [
        tables.number_format(entry.estimates[board.metric].mean for entry in board.entries)
        for board in overall.boards
    ]
    return [
        [
            cell(one.entry.estimates[board.metric], format, one.rank == 1) if one else NOTHING
            for board, format, one in zip(overall.boards, formats, row.standings, strict=True)
        ]
        for row in overall.standings
    ]


def _headings(overall: Overall) -> list[str]:
    mixed = len({board.metric for board in overall.boards}) > 1
    return [board.condition.data + f" ({board.metric})" * mixed for board in overall.boards]


def _mean_rank(rank: float | None) -> str:
    return NOTHING if rank is None else f"{rank:.2f}"


def _caption(overall: Overall, mark: str) -> str:
    metrics = "; ".join(dict.fromkeys(board.direction for board in overall.boards))
    caption = f"{metrics}. {mark}: best on that dataset, or not significantly behind."
    if overall.ranks is not None:
        caption += f" Mean rank: by mean score, among the rows that ran on all. {verdict(overall)}"
    if any(entry.failures for board in overall.boards for entry in board.entries):
        caption += " A row with a failed seed ranks below all that never failed."
    for board in overall.boards:
        for entry in board.entries:
            for why in entry.warnings(board.task):
                caption += f" {entry.name} ranks last on {board.condition.data}: {why.rstrip('.')}."
    return caption


def verdict(overall: Overall) -> str:
    assert overall.p_value is not None
    return (
        f"Mean ranks differ significantly if over {overall.critical_difference:.2f} apart "
        f"(Nemenyi; Friedman {tables.p_value(overall.p_value)})."
    )
