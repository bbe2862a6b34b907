"""The leaderboard, and the forms in which it is printed.

After `Leaderboard` come one board's JSON objects and tables. `summaries` has those of several.
"""

import json
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from aezoo.errors import AezooError, counted
from aezoo.progress import log
from aezoo.ranking import summaries, tables
from aezoo.ranking.boards import FLAG, Board, Overall, Standing, make_boards, make_overall
from aezoo.ranking.entries import Entry, UnrankedRun, pool, unranked_lines, warn_of_left_out
from aezoo.ranking.runs import FORMAT_1_ORIGIN, grouped, require, runs_of, select, stored_runs
from aezoo.ranking.summaries import Summary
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
    metrics: Sequence[str] = ()
    """Those that were asked for. Each has boards of its own."""
    against: str | None = None

    @classmethod
    def of(
        cls,
        store: Store | Sequence[Store],
        records: Sequence[Record] | None = None,
        *,
        metrics: Sequence[str] = (),
        against: str | None = None,
        datasets: Collection[str] = (),
        combinations: Collection[str] = (),
    ) -> "Leaderboard":
        """Rank the stores' runs, or just `records` of one, by `metrics` or each task's own."""
        if records is None:
            runs = stored_runs(store)
        else:
            assert isinstance(store, Store)
            runs = runs_of(store, records)
        entries, unranked = pool(select(runs, datasets, combinations))
        metrics = list(dict.fromkeys(metrics))
        if entries:
            measured = {name for entry in entries for name in entry.estimates}
            require("metric", [*metrics, *filter(None, [against])], measured)
        asked: Sequence[str | None] = metrics or [None]
        by_metric = [make_boards(entries, metric) for metric in asked]
        overall = [one for boards in by_metric for one in make_overall(boards)]
        boards = [board for boards in by_metric for board in boards]
        if against and boards:
            boards = _with_frontiers(boards, against)
        ranked = {entry for board in boards for entry in board.entries}
        unranked += [
            UnrankedRun(
                entry.condition, entry.name, "not measured", _why_unmeasured(entry, metrics)
            )
            for entry in entries
            if entry not in ranked
        ]
        return cls(boards, overall, unranked, metrics, against)

    @property
    def entries(self) -> list[Entry]:
        return list(dict.fromkeys(entry for board in self.boards for entry in board.entries))

    @property
    def across_datasets(self) -> list[Overall]:
        """The methods-by-datasets tables that say more than a board does."""
        return [one for one in self.overall if len(one.boards) > 1 and len(one.standings) > 1]

    @property
    def across_metrics(self) -> list[Summary]:
        """If several metrics were asked for, a methods-by-metrics table for each condition."""
        alike = grouped(self.boards, lambda board: board.condition) if self.metrics[1:] else {}
        in_order = sorted(alike, key=lambda condition: condition.order)
        return [summaries.by_metric(alike[condition], self.metrics) for condition in in_order]

    def objects(self, summary: bool = False) -> list[dict[str, Any]]:
        """The JSON list: each entry once, ranked by its first task; or the rows of a table."""
        warn_of_left_out(self.unranked)
        if summary:
            return [row for one in self._by_dataset() for row in summaries.dataset_objects(one)]
        traded = bool(self.against)
        if by_metric := self.across_metrics:
            return [row for one in by_metric for row in summaries.metric_objects(one, traded)]
        overall = {
            (board.condition, board.task, standing.name): standing.rank
            for one in self.overall
            for board in one.boards
            for standing in one.standings
        }
        found: dict[Entry, dict[str, Any]] = {}
        for board in sorted(self.boards, key=lambda board: not board.against):
            for standing in board.standings:
                if (entry := standing.entry) not in found:
                    place = overall.get((board.condition, board.task, entry.name))
                    found[entry] = _object(board, standing, place)
                    found[entry] |= {"on_frontier": entry in board.frontier} if traded else {}
        return list(found.values())

    def frame(self, summary: bool = False) -> "pd.DataFrame":
        """One row for each JSON object. A score has a column, and `_low` and `_high` beside it."""
        import pandas as pd

        columns, rows = self._flat(summary)
        return pd.DataFrame(rows, columns=columns)

    def render(self, format: str = "table", width: int = 80, summary: bool = False) -> str:
        """The boards; or the tables by metric, if several were asked for, or by dataset."""
        tables.require_format(format, FORMATS)
        if format == "json":
            return json.dumps(self.objects(summary), indent=2, allow_nan=False) + "\n"
        if format == "csv":
            return tables.as_csv(*self._flat(summary))
        if summary or format == "latex":
            for line in unranked_lines(self.unranked):
                log.warning("%s", line)
        if format == "latex":
            found = self._summaries(summary, latex=True)
            return tables.LATEX_PREAMBLE + "\n".join(one.for_latex() for one in found)
        boards = [] if summary or self.metrics[1:] else self.boards
        parts = [part for board in boards for part in _board_parts(board)]
        for one in self._summaries(summary):
            parts += [one.for_markdown()] if format == "markdown" else one.for_terminal(width)
        if self.unranked and not summary:
            parts.append(Notes("Not ranked", unranked_lines(self.unranked)))
        if boards or not self.boards:
            parts.append(Notes("", self.legend(costs=not all(one.against for one in boards))))
        return tables.as_markdown(parts) if format == "markdown" else tables.as_text(parts, width)

    def show(self, format: str = "table", summary: bool = False) -> None:
        sys.stdout.write(self.render(format, tables.terminal_width(), summary))

    def legend(self, *, costs: bool = True) -> list[str]:
        """`costs` says whether the columns of time and size are shown."""
        if not self.boards:
            return ["No run has finished, so there is nothing to rank."]
        lines = ["Rank: 1 + the rows that are significantly better. Close rows share a rank."]
        if costs:
            lines.append(
                "Fit: the time less compiling. *: no other row is both quicker and better."
            )
        if self.against:
            lines.append("Frontier: no other row's means are better on both metrics.")
        if any(entry.condition.folds for entry in self.entries):
            lines.append("Folds: a run tests every row once. Fit and Params are those of one fold.")
        if self.across_datasets:
            lines.append("For a paper: leaderboard --format latex, or --summary with any format.")
        if costs and any(entry.record.code_width for entry in self.entries):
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

    def _by_dataset(self) -> list[Overall]:
        if self.against:
            raise AezooError("a frontier is of one dataset, so --against cannot go with --summary.")
        return self.overall

    def _summaries(self, summary: bool, *, latex: bool = False) -> list[Summary]:
        """LaTeX has no form for a board, so it always gets these tables."""
        if not summary and self.metrics[1:]:
            return self.across_metrics
        if not summary and latex and self.against:
            return [summaries.by_metric([one], [one.metric]) for one in self.boards if one.against]
        overall = self._by_dataset() if summary or latex else self.across_datasets
        return [summaries.by_dataset(one) for one in overall]

    def _flat(self, summary: bool) -> tuple[list[str], list[dict[str, Any]]]:
        rows = self.objects(summary)
        first = _FIRST_OF_SUMMARY if summary else ("name",) if self.metrics[1:] else _FIRST_COLUMNS
        for fields in rows:
            if summary:
                _spread(fields, fields.pop("datasets"), "dataset")
                continue
            if "tuning" in fields:
                tuning, _ = fields.pop("tuning") or {}, fields.pop("not_measured")
                fields |= {f"tuning_{k}": tuning.get(k) for k in ("metric", "trials", "seconds")}
            _spread(fields, fields.pop("metrics"), "metric")
        return list(dict.fromkeys([*first, *(key for row in rows for key in row)])), rows


def _spread(fields: dict[str, Any], scores: dict[str, dict[str, Any]], kind: str) -> None:
    """Give each score a column, with its other parts beside it."""
    for name, parts in scores.items():
        columns = {"" if part == "mean" else f"_{part}": value for part, value in parts.items()}
        # A dataset or a plugin's metric may go by the name of one of our own columns.
        stem = f"{kind}_{name}" if any(name + suffix in fields for suffix in columns) else name
        fields |= {stem + suffix: value for suffix, value in columns.items()}


def _with_frontiers(boards: Sequence[Board], against: str) -> list[Board]:
    traded = [board.traded_against(against) for board in boards]
    if any(board.against for board in traded):
        return traded
    if others := dict.fromkeys(board.metric for board in boards if board.metric != against):
        raise AezooError(f"no row has both {against} and {' or '.join(others)}.")
    raise AezooError(f"{against} cannot be set against itself. Name the other with --metric.")


def _why_unmeasured(entry: Entry, metrics: Sequence[str]) -> str:
    why = "; ".join(dict.fromkeys(filter(None, map(entry.record.not_measured.get, metrics))))
    return f"it has no {' or '.join(metrics) or 'score'}" + (f" ({why})" if why else "")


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
    format, record = board.format_of(board.metric), board.entries[0].record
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


def _frontier_table(board: Board, against: str) -> Table:
    """The board, with the other metric and the frontier in place of the costs."""
    whole, estimates = board_table(board), [one.estimates.get(against) for one in board.entries]
    format = board.format_of(against)
    rows = [
        [
            *row[:5],
            f"{other.mean:{format}}" if other else NOTHING,
            "yes" if entry in board.frontier else "no" if other else NOTHING,
        ]
        for row, entry, other in zip(whole.rows, board.entries, estimates, strict=True)
    ]
    return replace(whole, header=[*whole.header[:5], against, "Frontier"], rows=rows)


def _board_parts(board: Board) -> list[Table | Notes]:
    """A board, a short one for each of its featured metrics, and its notes."""
    parts: list[Table | Notes] = [
        _frontier_table(board, board.against) if board.against else board_table(board)
    ]
    for other in board.featured():
        whole = board_table(other)
        rows = [row[:4] for row in whole.rows]
        parts.append(Table("", other.direction, whole.header[:4], rows, whole.name_column))
    if notes := [*board.row_notes, *filter(None, [board.overlap_note])]:
        parts.append(Notes("", notes))
    return parts
