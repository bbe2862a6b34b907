"""The leaderboard, and the forms in which it is printed.

After `Leaderboard` come its two tables: that of one board, and the summary of methods by datasets.
"""

import json
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len

from aezoo.errors import counted
from aezoo.progress import log
from aezoo.ranking import tables
from aezoo.ranking.boards import FLAG, Board, Overall, Standing, make_boards, make_overall
from aezoo.ranking.entries import Entry, UnrankedRun, pool, unranked_lines, warn_of_left_out
from aezoo.ranking.runs import FORMAT_1_ORIGIN, require, runs_of, select, stored_runs
from aezoo.ranking.statistics import Estimate
from aezoo.ranking.tables import NOTHING, Notes, Table
from aezoo.records import Record, Store

if TYPE_CHECKING:
    import pandas as pd

_LONGEST_HEADING, _ROOM_FOR_NAMES = 20, 28
_DATASETS_ACROSS_A_PAGE = 3

_CellText = Callable[[Estimate, str, bool], str]
"""From an estimate, its number format and whether it is best."""

FORMATS = ("table", "json", "csv", "markdown", "latex")

_FIRST_COLUMNS = ("combination", "variant", "dataset", "test_noise", "rank", "ranked_by")
_FIRST_OF_SUMMARY = ("name", "task", "condition")


@dataclass(frozen=True)
class Leaderboard:
    boards: list[Board]
    overall: list[Overall]
    unranked: list[UnrankedRun]

    @classmethod
    def of(
        cls,
        store: Store | Sequence[Store],
        records: Sequence[Record] | None = None,
        *,
        metric: str | None = None,
        datasets: Collection[str] = (),
        combinations: Collection[str] = (),
    ) -> "Leaderboard":
        """Rank the stores' runs, or just `records` of one, by `metric` or each task's usual one."""
        if records is None:
            runs = stored_runs(store)
        else:
            assert isinstance(store, Store)
            runs = runs_of(store, records)
        entries, unranked = pool(select(runs, datasets, combinations))
        if metric is not None and entries:
            require("metric", [metric], {name for entry in entries for name in entry.estimates})
        boards = make_boards(entries, metric)
        ranked = {entry for board in boards for entry in board.entries}
        unranked += [
            UnrankedRun(entry.condition, entry.name, "not measured", _why_unmeasured(entry, metric))
            for entry in entries
            if entry not in ranked
        ]
        return cls(boards, make_overall(boards), unranked)

    @property
    def entries(self) -> list[Entry]:
        return list(dict.fromkeys(entry for board in self.boards for entry in board.entries))

    @property
    def across_datasets(self) -> list[Overall]:
        """The methods-by-datasets tables that say more than a board does."""
        return [one for one in self.overall if len(one.boards) > 1 and len(one.standings) > 1]

    def objects(self, summary: bool = False) -> list[dict[str, Any]]:
        """The JSON list: each entry once, ranked by its first task; or the `summary`'s rows."""
        warn_of_left_out(self.unranked)
        if summary:
            return [row for one in self.overall for row in _summary_objects(one)]
        overall = {
            (board, standing.name): standing.rank
            for one in self.overall
            for board in one.boards
            for standing in one.standings
        }
        found: dict[Entry, dict[str, Any]] = {}
        for board in self.boards:
            for standing in board.standings:
                if (entry := standing.entry) not in found:
                    found[entry] = _object(board, standing, overall.get((board, entry.name)))
        return list(found.values())

    def frame(self, summary: bool = False) -> "pd.DataFrame":
        """One row for each JSON object. A score has a column, and `_low` and `_high` beside it."""
        import pandas as pd

        columns, rows = self._flat(summary)
        return pd.DataFrame(rows, columns=columns)

    def render(self, format: str = "table", width: int = 80, summary: bool = False) -> str:
        """The boards, or with `summary` only the methods-by-datasets tables, as LaTeX always is."""
        tables.require_format(format, FORMATS)
        if format == "json":
            return json.dumps(self.objects(summary), indent=2, allow_nan=False) + "\n"
        if format == "csv":
            return tables.as_csv(*self._flat(summary))
        if summary or format == "latex":
            for line in unranked_lines(self.unranked):
                log.warning("%s", line)
        if format == "latex":
            return tables.LATEX_PREAMBLE + "\n".join(map(_for_latex, self.overall))
        parts = [] if summary else [part for board in self.boards for part in _board_parts(board)]
        for one in self.overall if summary else self.across_datasets:
            parts += [_for_markdown(one)] if format == "markdown" else _for_terminal(one, width)
        if self.unranked and not summary:
            parts.append(Notes("Not ranked", unranked_lines(self.unranked)))
        if not (summary and parts):
            parts.append(Notes("", self.legend()))
        return tables.as_markdown(parts) if format == "markdown" else tables.as_text(parts, width)

    def show(self, format: str = "table", summary: bool = False) -> None:
        sys.stdout.write(self.render(format, tables.terminal_width(), summary))

    def legend(self) -> list[str]:
        if not self.boards:
            return ["No run has finished, so there is nothing to rank."]
        lines = [
            "Rank: 1 + the rows that are significantly better. Close rows share a rank.",
            "Fit: the time less compiling. *: no other row is both quicker and better.",
        ]
        if any(entry.condition.folds for entry in self.entries):
            lines.append("Folds: a run tests every row once. Fit and Params are those of one fold.")
        if self.across_datasets:
            lines.append("For a paper: leaderboard --format latex, or --summary with any format.")
        if any(entry.record.code_width for entry in self.entries):
            lines.append("Code: the code's width. A wider code keeps more of a sample.")
        if any(len(entry.repeats) == 1 for entry in self.entries):
            lines.append("One run cannot show how a score varies with the seed: add --repeats 3.")
        if any(entry.failures for entry in self.entries):
            lines.append("Runs 2/3: a seed failed, so the row ranks below all that never failed.")
        origins = {entry.runs[0].origin for entry in self.entries} - {""}
        if any(origin.endswith(FORMAT_1_ORIGIN) for origin in origins):
            lines.append(f"[{FORMAT_1_ORIGIN}]: made by that release, perhaps with other code.")
        if origins - {FORMAT_1_ORIGIN}:
            lines.append("[STORE]: the stores hold differing configurations of this name.")
        return lines

    def _flat(self, summary: bool) -> tuple[list[str], list[dict[str, Any]]]:
        rows, first = self.objects(summary), _FIRST_OF_SUMMARY if summary else _FIRST_COLUMNS
        for fields in rows:
            if summary:
                _spread(fields, fields.pop("datasets"), "dataset")
                continue
            tuning, _ = fields.pop("tuning") or {}, fields.pop("not_measured")
            fields |= {f"tuning_{part}": tuning.get(part) for part in ("trials", "seconds")}
            _spread(fields, fields.pop("metrics"), "metric")
        return list(dict.fromkeys([*first, *(key for row in rows for key in row)])), rows


def _spread(fields: dict[str, Any], scores: dict[str, dict[str, Any]], kind: str) -> None:
    """Give each score a column, with its other parts beside it."""
    for name, parts in scores.items():
        columns = {"" if part == "mean" else f"_{part}": value for part, value in parts.items()}
        # A dataset or a plugin's metric may go by the name of one of our own columns.
        stem = f"{kind}_{name}" if any(name + suffix in fields for suffix in columns) else name
        fields |= {stem + suffix: value for suffix, value in columns.items()}


def _why_unmeasured(entry: Entry, metric: str | None) -> str:
    why = entry.record.not_measured.get(metric or "")
    return f"it has no {metric or 'score'}" + (f" ({why})" if why else "")


def _object(board: Board, standing: Standing, overall_rank: int | None) -> dict[str, Any]:
    entry, record, tuned = standing.entry, standing.entry.record, standing.entry.tuning
    metrics = {
        name: estimate.fields() if record.metrics[name].task else {"mean": estimate.mean}
        for name, estimate in entry.estimates.items()
    }
    return {
        "combination": record.combination,
        "variant": record.variant,
        "origin": entry.runs[0].origin,
        "dataset": record.dataset,
        "test_noise": record.test_noise,
        "unknown": list(record.unknown),
        "train_size": record.train_size,
        "test_size": record.test_size,
        "test_rows_in_train": entry.test_rows_in_train,
        "repeats": len(entry.repeats),
        "failed_repeats": entry.failures,
        "rank": standing.rank,
        "ranked_by": board.metric,
        "task": board.task,
        "overall_rank": overall_rank,
        "pareto": standing.pareto,
        "uses_labels": record.uses_labels,
        "code_width": record.code_width,
        "data_hash": record.data_hash,
        "metrics": metrics,
        "not_measured": record.not_measured,
        "warnings": entry.warnings(),
        "folds": record.folds,
        "label_limit": record.label_limit,
        "normal": record.classes[0] if len(record.classes) == 1 else None,
        "changes": record.changes,
        "chosen": tuned and tuned.chosen,
        "tuning": tuned and tuned.fields(),
    }


def board_table(board: Board) -> Table:
    estimates = [entry.estimates[board.metric] for entry in board.entries]
    format = tables.number_format(estimate.mean for estimate in estimates)
    record = board.entries[0].record
    training = "training rows a fold" if record.folds else "training"
    sizes = f"{record.train_size:,} {training} and {counted(record.test_size, 'test row')}"
    caption = f"{board.direction}; {sizes}"
    if (groups := board.entries[0].groups) is not None:
        caption += f" in {counted(len(set(groups[: record.test_size].tolist())), 'group')}"
    if any(estimate.influence is None for estimate in estimates):
        caption += (
            "; intervals from the folds' scores alone"
            if record.folds
            else "; intervals from repeats alone, and single runs in plain order"
        )
    rows = []
    for standing, estimate in zip(board.standings, estimates, strict=True):
        entry, runs = standing.entry, len(standing.entry.repeats_with(board.metric))
        rows.append(
            [
                str(standing.rank),
                f"{entry.name} {FLAG}" if entry.warnings(board.task) else entry.name,
                f"{estimate.mean:{format}}",
                tables.span(estimate.interval, format),
                f"{runs}/{runs + entry.failures}" if entry.failures else str(runs),
                tables.duration(entry.net_fit_seconds) + ("*" if standing.pareto else " "),
                tables.count(entry.parameter_count),
                "yes" if entry.record.uses_labels else "no",
                str(entry.record.code_width or NOTHING),
            ]
        )
    header = ["Rank", "Combination", "Mean", "95% interval", "Runs", "Fit ", "Params", "Labels"]
    header += ["Code"] * any(entry.record.code_width for entry in board.entries)
    rows = [row[: len(header)] for row in rows]
    return Table(board.title, caption, header, rows, name_column=1)


def _board_parts(board: Board) -> list[Table | Notes]:
    """A board, a short one for each of its featured metrics, and its notes."""
    parts: list[Table | Notes] = [board_table(board)]
    for other in board.featured():
        whole = board_table(other)
        rows = [row[:4] for row in whole.rows]
        parts.append(Table("", other.direction, whole.header[:4], rows, whole.name_column))
    if notes := [*board.row_notes, *filter(None, [board.overlap_note])]:
        parts.append(Notes("", notes))
    return parts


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


def _for_markdown(overall: Overall) -> Table:
    def cell(estimate: Estimate, format: str, _: bool) -> str:
        interval = f" ({tables.span(estimate.interval, format)})" if estimate.interval else ""
        return f"{estimate.mean:{format}}{interval}"

    return summary_table(overall, "Brackets: the 95% interval. Bold", cell)


def _for_terminal(overall: Overall, width: int) -> Iterator[Table]:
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


def _for_latex(overall: Overall) -> str:
    """As many tables as it takes to keep the datasets' columns on a page."""

    def cell(estimate: Estimate, format: str, best: bool) -> str:
        return tables.latex_score(estimate.mean, estimate.interval, format, bold=best)

    by_dataset = zip(*_cells(overall, cell), strict=True)
    columns: list[tables.LatexColumn] = list(zip(_headings(overall), by_dataset, strict=True))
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
        tables.latex_table(f"Results{overall.subject}{words}", names, block)
        for words, block in zip(captions, blocks, strict=False)
    )


def _summary_objects(overall: Overall) -> list[dict[str, Any]]:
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
