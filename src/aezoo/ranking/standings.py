"""The leaderboard, and the forms in which it is printed."""

import json
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from aezoo.errors import counted
from aezoo.progress import log
from aezoo.ranking import tables
from aezoo.ranking.boards import FLAG, Board, Standing, make_boards
from aezoo.ranking.entries import Entry, UnrankedRun, pool, unranked_lines, warn_of_left_out
from aezoo.ranking.overall import Overall, make_overall
from aezoo.ranking.runs import FORMAT_1_ORIGIN, require, runs_of, select, stored_runs
from aezoo.ranking.summary import as_latex, for_markdown, for_terminal, summary_objects
from aezoo.ranking.tables import NOTHING, Notes, Table
from aezoo.records import Record, Store

if TYPE_CHECKING:
    import pandas as pd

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
            return [row for one in self.overall for row in summary_objects(one)]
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
            return as_latex(self.overall)
        parts = [] if summary else [part for board in self.boards for part in _board_parts(board)]
        for one in self.overall if summary else self.across_datasets:
            parts += [for_markdown(one)] if format == "markdown" else for_terminal(one, width)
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
