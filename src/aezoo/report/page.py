"""The report: one HTML page that needs nothing beside it."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from aezoo.errors import counted
from aezoo.progress import bar, printable
from aezoo.ranking import summaries, tables
from aezoo.ranking.boards import Board
from aezoo.ranking.entries import unranked_lines
from aezoo.ranking.runs import grouped
from aezoo.ranking.standings import Leaderboard, board_table
from aezoo.ranking.statistics import Estimate
from aezoo.ranking.summaries import Summary
from aezoo.report import canvas
from aezoo.report.canvas import FigureSpec, inline_svg
from aezoo.report.gallery import Home

_EN_DASH = "\N{EN DASH}"


@dataclass(frozen=True)
class Cell:
    text: str
    order: float | str | None
    """What the column is sorted by. None always sorts last."""
    note: str = ""
    whisker: tuple[float, float, float] | None = None
    """Low, mean and high, in percent of the column's range."""
    bold: bool = False


@dataclass(frozen=True)
class Sheet:
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()


def render(leaderboard: Leaderboard, specs: Sequence[tuple[Home, str, FigureSpec]]) -> str:
    drawings: dict[str, list[str]] = {}
    with bar("drawing", sum(len(spec.panels) for *_, spec in specs)) as advance:
        for _, name, spec in specs:
            drawings[name] = []
            for place, panel in enumerate(spec.panels):
                drawings[name].append(inline_svg(panel, f"{name}/{place}"))
                advance()

    def at(*homes: Home) -> list[tuple[str, FigureSpec]]:
        return [(name, spec) for home, name, spec in specs if home in homes]

    by_metric = {one.boards[0].condition: [one] for one in leaderboard.across_metrics}
    sections = [
        {
            "title": condition.title,
            "overlap": next(filter(None, (board.overlap_note for board in boards)), ""),
            "leaders": [_leader(board) for board in boards],
            "sheets": [
                *(_summary_sheet(one, "Metrics") for one in by_metric.get(condition, ())),
                *map(_board_sheet, boards),
            ],
            "specs": at(condition),
            "settings": {
                entry.name: json.dumps(entry.record.settings, ensure_ascii=False)
                for board in boards
                for entry in board.entries
                if entry.record.settings
            },
        }
        for condition, boards in grouped(leaderboard.boards, lambda board: board.condition).items()
    ]
    with_boards = {board.condition for board in leaderboard.boards}
    records = [record for entry in leaderboard.entries for record in entry.records]
    facts = sorted({fact for one in records for fact in (one.versions | one.hardware).items()})
    counts = [
        counted(len({entry.name for entry in leaderboard.entries}), "combination"),
        counted(len({board.condition.data for board in leaderboard.boards}), "dataset"),
        counted(len(records), "run"),
    ]

    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    assets = {
        suffix: (files("aezoo.report") / "assets" / f"report.{suffix}").read_text("utf-8")
        for suffix in ("html", "css", "js")
    }
    return environment.from_string(assets["html"]).render(
        assets=assets,
        inks={"ink": canvas.INK, "muted": canvas.MUTED, "rule": canvas.RULE, "card": canvas.PAPER},
        counts=counts,
        overall=[
            (_summary_sheet(summaries.by_dataset(one), one.title, with_ranks=True), at(one))
            for one in leaderboard.across_datasets
        ],
        sections=sections,
        drawings=drawings,
        unranked_specs=at(*({run.condition for run in leaderboard.unranked} - with_boards)),
        unranked=unranked_lines(leaderboard.unranked),
        legend=leaderboard.legend(),
        facts=grouped(facts, lambda fact: fact[0]),
    )


def _leader(board: Board) -> dict[str, object]:
    first = board.standings[0]
    mean = first.entry.estimates[board.metric].mean
    return {
        "task": board.task,
        "metric": board.metric,
        "name": first.entry.name,
        "score": f"{mean:{tables.number_format([mean])}}",
        "ties": sum(standing.rank == first.rank for standing in board.standings) - 1,
    }


def _board_sheet(board: Board) -> Sheet:
    table = board_table(board)
    others = dict.fromkeys(
        name
        for entry in board.entries
        for name in entry.estimates
        if (task := entry.record.metrics[name].task) == board.task
        or entry.record.describes_the_model(task)
        if name not in (board.metric, board.against)
    )
    columns = [_metric_cells(board, name) for name in (board.metric, *others)]
    traded = {}
    if board.against:
        marks = ["yes" if entry in board.frontier else "no" for entry in board.entries]
        traded[board.against] = _metric_cells(board, board.against)
        traded["Frontier"] = [Cell(mark, mark, bold=mark == "yes") for mark in marks]
    estimates = [entry.estimates[board.metric] for entry in board.entries]
    bounds = [one.interval or (one.mean, one.mean) for one in estimates]
    logit, one_row = all(one.is_rate for one in estimates), 1 / board.entries[0].record.test_size

    def scale(value: float) -> float:
        # On a plain scale, one poor row squeezes the intervals of all the good ones into dots.
        return math.log((value + one_row) / (1 - value + one_row)) if logit else value

    least, most = scale(min(low for low, _ in bounds)), scale(max(high for _, high in bounds))

    def percent(value: float) -> float:
        return round(100 * (scale(value) - least) / (most - least), 2) if most > least else 50

    rows: list[list[Cell]] = []
    for standing, texts, estimate, (low, high), (main, *rest) in zip(
        board.standings, table.rows, estimates, bounds, zip(*columns, strict=True), strict=True
    ):
        entry = standing.entry
        rank, name, _, _, runs, fit, parameters, labels, *code = texts
        whisker = (percent(low), percent(estimate.mean), percent(high))
        rows.append(
            [
                Cell(rank, standing.rank),
                Cell(name, name),
                main,
                Cell("", estimate.mean, whisker=whisker),
                *(cells[len(rows)] for cells in traded.values()),
                Cell(fit, entry.net_fit_seconds),
                Cell(parameters, entry.parameter_count),
                Cell(runs, len(entry.repeats_with(board.metric))),
                Cell(labels, labels),
                *(Cell(width, entry.record.code_width) for width in code),
                *rest,
            ]
        )
    interval = "95% interval, logit\N{NO-BREAK SPACE}scale" if logit else "95% interval"
    header = ["Rank", "Combination", board.metric, interval, *traded, "Fit", "Params", "Runs"]
    return Sheet(
        board.task.capitalize(),
        table.caption,
        [*header, *table.header[7:], *others],
        rows,
        board.row_notes,
    )


def _metric_cells(board: Board, metric: str) -> list[Cell]:
    estimates = [entry.estimates.get(metric) for entry in board.entries]
    format = board.format_of(metric)
    return [
        Cell(f"{one.mean:{format}}", one.mean, tables.span(one.interval, format, _EN_DASH))
        if one
        else Cell(tables.NOTHING, None)
        for one in estimates
    ]


def _summary_sheet(summary: Summary, title: str, *, with_ranks: bool = False) -> Sheet:
    def cell(estimate: Estimate, format: str, _: bool) -> str:
        return f"{estimate.mean:{format}} {tables.span(estimate.interval, format, _EN_DASH)}"

    def number(text: str, bold: bool = False) -> Cell:
        text, _, note = text.partition(" ")
        order = None if text == tables.NOTHING else float(text.partition("/")[0])
        return Cell(text, order, "" if note == tables.NOTHING else note, bold=bold)

    table = summary.table("Bold", cell, with_ranks=with_ranks)
    rows = [
        [
            Cell(text, text)
            if j == table.name_column or text in ("yes", "no")
            else number(text, (i, j) in table.best)
            for j, text in enumerate(row)
        ]
        for i, row in enumerate(table.rows)
    ]
    if with_ranks:
        return Sheet(title.capitalize(), table.caption, table.header, rows)
    # Every sheet begins with a rank, which here is the one in the first column of scores.
    firsts = (row.standings[0] for row in summary.rows)
    ranks = [number(str(first.rank) if first else tables.NOTHING) for first in firsts]
    rows = [[rank, *row] for rank, row in zip(ranks, rows, strict=True)]
    return Sheet(title.capitalize(), table.caption, ["Rank", *table.header], rows)
