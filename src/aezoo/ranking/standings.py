"""The leaderboard, and the forms in which it is printed."""

import json
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from aezoo.ranking import tables
from aezoo.ranking.boards import Board, Overall, Standing, make_boards, make_overall
from aezoo.ranking.entries import Entry, UnrankedRun, pool, unranked_lines, warn_of_outdated
from aezoo.ranking.runs import FORMAT_1_ORIGIN, require, runs_of, select, stored_runs
from aezoo.ranking.tables import NOTHING, Notes, Table
from aezoo.records import Record, Store
from aezoo.wording import counted

if TYPE_CHECKING:
    import pandas as pd

FORMATS = ("table", "json", "csv", "markdown")

_FIRST_COLUMNS = ("combination", "variant", "dataset", "test_noise", "rank", "ranked_by")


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

    def objects(self) -> list[dict[str, Any]]:
        """The JSON list: each entry once, with its rank on the board of its first task."""
        warn_of_outdated(self.unranked)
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

    def frame(self) -> "pd.DataFrame":
        """One row for each JSON object. A metric has a column, and `_low` and `_high` beside it."""
        import pandas as pd

        columns, rows = self._flat()
        return pd.DataFrame(rows, columns=columns)

    def render(self, format: str = "table", width: int = 80) -> str:
        tables.require_format(format, FORMATS)
        if format == "json":
            return json.dumps(self.objects(), indent=2, allow_nan=False) + "\n"
        if format == "csv":
            return tables.as_csv(*self._flat())
        parts: list[Table | Notes] = []
        for board in self.boards:
            parts.append(board_table(board))
            if note := board.overlap_note:
                parts.append(Notes("", [note]))
        parts += map(overall_table, self.overall)
        if self.unranked:
            parts.append(Notes("Not ranked", unranked_lines(self.unranked)))
        parts.append(Notes("", self.legend()))
        return tables.as_markdown(parts) if format == "markdown" else tables.as_text(parts, width)

    def show(self, format: str = "table") -> None:
        sys.stdout.write(self.render(format, tables.terminal_width()))

    def legend(self) -> list[str]:
        if not self.boards:
            return ["No run has finished, so there is nothing to rank."]
        lines = [
            "Rank: 1 + the rows that are significantly better. Close rows share a rank.",
            "Fit: the time less compiling. *: no other row is both quicker and better.",
        ]
        if any(entry.record.code_width for entry in self.entries):
            lines.append("Code: the code's width. A wider code keeps more of a sample.")
        if any(len(entry.records) == 1 for entry in self.entries):
            lines.append("One run cannot show how a score varies with the seed: add --repeats 3.")
        if any(entry.failures for entry in self.entries):
            lines.append("Runs 2/3: a seed failed, so the row ranks below all that never failed.")
        origins = {entry.runs[0].origin for entry in self.entries} - {""}
        if any(origin.endswith(FORMAT_1_ORIGIN) for origin in origins):
            lines.append(f"[{FORMAT_1_ORIGIN}]: made by that release, perhaps with other code.")
        if origins - {FORMAT_1_ORIGIN}:
            lines.append("[STORE]: the stores hold differing configurations of this name.")
        return lines

    def _flat(self) -> tuple[list[str], list[dict[str, Any]]]:
        rows = []
        for fields in self.objects():
            metrics, _ = fields.pop("metrics"), fields.pop("not_measured")
            for metric, parts in metrics.items():
                # A plugin's metric may go by the name of one of our own columns.
                column = f"metric_{metric}" if metric in fields else metric
                for part, value in parts.items():
                    fields[column if part == "mean" else f"{column}_{part}"] = value
            rows.append(fields)
        return list(dict.fromkeys([*_FIRST_COLUMNS, *(key for row in rows for key in row)])), rows


def _why_unmeasured(entry: Entry, metric: str | None) -> str:
    why = entry.record.not_measured.get(metric or "")
    return f"it has no {metric or 'score'}" + (f" ({why})" if why else "")


def _object(board: Board, standing: Standing, overall_rank: int | None) -> dict[str, Any]:
    entry, record = standing.entry, standing.entry.record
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
        "repeats": len(entry.records),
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
    }


def board_table(board: Board) -> Table:
    estimates = [entry.estimates[board.metric] for entry in board.entries]
    format = tables.number_format(estimate.mean for estimate in estimates)
    record = board.entries[0].record
    caption = (
        f"{board.metric}, {'higher' if board.higher_is_better else 'lower'} is better; "
        f"{record.train_size:,} training and {counted(record.test_size, 'test row')}"
    )
    if (groups := board.entries[0].groups) is not None:
        caption += f" in {counted(len(set(groups[: record.test_size].tolist())), 'group')}"
    if any(estimate.influence is None for estimate in estimates):
        caption += "; intervals from repeats alone, and single runs in plain order"
    rows = []
    for standing, estimate in zip(board.standings, estimates, strict=True):
        entry, runs = standing.entry, len(standing.entry.records)
        rows.append(
            [
                str(standing.rank),
                entry.name,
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


def overall_table(overall: Overall) -> Table:
    datasets = [board.condition.data for board in overall.boards]
    rows = [
        [
            str(standing.rank or NOTHING),
            standing.name,
            NOTHING if standing.mean_rank is None else f"{standing.mean_rank:.2f}",
            f"{standing.datasets}/{len(datasets)}",
        ]
        for standing in overall.standings
    ]
    caption = f"mean rank on {', '.join(datasets)}, among the rows that ran on all of them"
    header = ["Rank", "Combination", "Mean rank", "Datasets"]
    return Table(overall.title, caption, header, rows, name_column=1)
