"""Figures in which a method's variants make a line: against a setting, or another metric."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from aezoo.ranking.boards import Board
from aezoo.ranking.entries import Entry, value_text
from aezoo.ranking.runs import grouped
from aezoo.records import Record
from aezoo.report.canvas import (
    GREY,
    PAPER,
    Panel,
    colour,
    height_for,
    name_at_right,
    name_beside,
    name_columns,
    wrapped,
)
from aezoo.report.scores import MOST_NAMES, bounds, plain_log, points, score_axis

FRONTIER_CAPTION = (
    "Each line is one method's sweep, with the setting's value at each point, and bars are 95% "
    "intervals. No other point is better on both metrics than a filled one. A cross is a row that "
    "is flagged, or had a seed fail."
)

_UNKNOWN = object()
_MOST_LABELS, _MOST_LINES_INSIDE = 30, 5
_DASHES = ("-", "--", ":", "-.")

Line = list[tuple[Any, Entry]]
"""Each value of a setting, with the variant that has it."""


def against_settings(board: Board) -> Iterator[Panel]:
    """A panel for each setting that was swept, with all the methods that have one of its name."""
    panels: dict[str, dict[str, Line]] = defaultdict(dict)
    for variants in _methods(board.entries):
        for key in _changed(variants):
            for name, line in _lines(variants, key).items():
                panels[variants[0].short.settings[key]][name] = line
    for setting, lines in panels.items():
        yield _sweep_panel(board, setting, dict(list(lines.items())[:MOST_NAMES]))


def _methods(entries: Sequence[Entry]) -> list[list[Entry]]:
    """Each combination's variants, in the order of the names, so that colours ignore the ranks."""
    found = grouped(entries, lambda entry: (entry.record.combination, entry.runs[0].origin))
    return [found[key] for key in sorted(found)]


def _changed(variants: Sequence[Entry]) -> list[str]:
    return sorted({key for entry in variants for key in entry.record.changes})


def _lines(variants: Sequence[Entry], key: str) -> dict[str, Line]:
    """The variants that differ in `key` alone, named by their method and what else they share."""
    short, keys = variants[0].short, [one for one in _changed(variants) if one != key]

    def others(entry: Entry) -> tuple[str, ...]:
        values = {short.settings[one]: _setting(entry.record, one) for one in keys}
        words = [f"{k}={value_text(value)}" for k, value in values.items() if value is not _UNKNOWN]
        # The rest of a variant's name says how it was tuned or scaled.
        named = (word for word in entry.record.variant.split() if "=" in word)
        return (
            *words,
            *(one for one in named if one.partition("=")[0] not in entry.record.changes),
        )

    lines = {}
    for shared, entries in grouped(variants, others).items():
        values = ((_setting(entry.record, key), entry) for entry in entries)
        line = [(value, entry) for value, entry in values if value is not _UNKNOWN]
        if len({repr(value) for value, _ in line}) > 1:
            lines[shared] = sorted(line, key=lambda point: _level_order(point[0]))
    common = set.intersection(*map(set, lines)) if lines else set()
    return {
        " ".join([short.method, *(word for word in shared if word not in common)]): line
        for shared, line in lines.items()
    }


def _setting(record: Record, key: str) -> Any:
    """A setting as the variant changed it, or else as the combination has it."""
    if key in record.changes or record.tuning:
        return record.changes.get(key, _UNKNOWN)
    model, *path = key.split(".")
    found = record.settings.get("models", {}).get(model, _UNKNOWN)
    for part in path:
        inner = found.get("settings", found) if isinstance(found, dict) else {}
        found = inner.get(part, _UNKNOWN)
    return found


def _level_order(value: Any) -> tuple[list[float], str]:
    """Numbers and lists of numbers by size, and anything else by its text."""
    parts = value if isinstance(value, list) else [value]
    return [part for part in parts if isinstance(part, int | float)], value_text(value)


def _sweep_panel(board: Board, setting: str, lines: dict[str, Line]) -> Panel:
    values = {repr(value): value for line in lines.values() for value, _ in line}
    levels = sorted(values.values(), key=_level_order)
    numeric = all(type(level) in (int, float) for level in levels)
    places = {repr(level): level if numeric else index for index, level in enumerate(levels)}
    metric = board.metric

    def draw(axes: Axes) -> None:
        if numeric and levels[0] > 0 and levels[-1] >= 8 * levels[0] and len(levels) > 2:
            axes.set_xscale("log")
        axes.set_xlabel(wrapped(setting, 50))
        score_axis(axes, metric, [e.estimates[metric] for line in lines.values() for _, e in line])
        marks = []
        for index, (name, line) in enumerate(lines.items()):
            xs = [places[repr(value)] for value, _ in line]
            estimates = [entry.estimates[metric] for _, entry in line]
            points(axes, xs, estimates, color=colour(index), marker="o", joined=numeric)
            marks.append((name, xs[-1], estimates[-1].mean, colour(index)))
        shown = levels[:: (len(levels) + 7) // 8] if numeric else levels
        name_columns(axes, [*map(value_text, shown)], [places[repr(one)] for one in shown])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.margins(x=0.08)
        if len(marks) > 1:
            name_at_right(axes, marks)

    title = board.task if len(lines) > 1 else f"{next(iter(lines))}: {board.task}"
    return Panel(title, height_for(list(lines)), draw)


def frontier(board: Board, against: str) -> Panel:
    """The board's metric up the side and `against` along the foot, with all methods together."""
    entries = [entry for entry in board.entries if against in entry.estimates]
    sweeps = [_trade_off_lines(variants, against) for variants in _methods(entries)]
    count = sum(map(len, sweeps))
    places = {
        one: (one.estimates[against].mean, one.estimates[board.metric].mean) for one in entries
    }

    def draw(axes: Axes) -> None:
        xs = [x for x, _ in places.values()]
        # A collapsed model's rate is near zero, and would take up most of a log scale.
        if 0 < 16 * min(xs) <= max(xs) and all(one.is_sound(board.task) for one in entries):
            axes.set_xscale("log")
            plain_log(axes.xaxis, max(xs) / min(xs))
        axes.set_xlabel(against, parse_math=False)
        score_axis(axes, board.metric, [entry.estimates[board.metric] for entry in entries])
        keys = {}
        for index, lines in enumerate(sweeps):
            for number, (name, line) in enumerate(lines.items()):
                style = {"color": colour(index), "marker": "osD^v"[index % 5]}
                keys[name] = _draw_line(axes, board, against, line, ls=_DASHES[number % 4], **style)
        if best := sorted(places[entry] for entry in board.frontier):
            (keys["frontier"],) = axes.plot(*zip(*best, strict=True))
            keys["frontier"].set(color=GREY, lw=7, alpha=0.25, zorder=1, solid_capstyle="round")
        axes.margins(0.08)
        if len(entries) <= _MOST_LABELS:
            marks = (point for lines in sweeps for line in lines.values() for point in line)
            name_beside(axes, [(label, *places[entry]) for label, entry in marks if label])
        legend = axes.legend(keys.values(), [wrapped(name, 28) for name in keys], fontsize=8.5)
        if count > _MOST_LINES_INSIDE:
            legend.set(loc="upper left", bbox_to_anchor=(1, 1))

    return Panel(board.task, max(3.4, 0.9 + 0.2 * count), draw)


def _trade_off_lines(variants: Sequence[Entry], against: str) -> dict[str, Line]:
    """One method's line, whose points have the text to write beside them.

    A grid of several settings gets a line along the one that moves `against` most, for each value
    of the others. Variants that make no grid are joined in the order of `against`.
    """

    def level(entry: Entry) -> float:
        return entry.estimates[against].mean

    def reach(key: str) -> float:
        return max(np.ptp([level(entry) for _, entry in line]) for line in grids[key].values())

    short = variants[0].short
    grids = {key: _lines(variants, key) for key in _changed(variants)}
    if whole := [key for key in grids if sum(map(len, grids[key].values())) == len(variants)]:
        key = max(whole, key=reach)
        return {
            f"{name} ({short.settings[key]})": [(value_text(value), one) for value, one in line]
            for name, line in grids[key].items()
        }
    if len(variants) == 1:
        return {variants[0].short_name: [("", variants[0])]}
    ordered = sorted(variants, key=level)
    return {
        short.method: [(one.short_name.removeprefix(f"{short.method} "), one) for one in ordered]
    }


def _draw_line(axes: Axes, board: Board, against: str, line: Line, **style: str) -> Line2D:
    """Returns its key for the legend."""
    entries, shade = [entry for _, entry in line], style["color"]
    across, up = ([entry.estimates[name] for entry in entries] for name in (against, board.metric))
    xs, ys = ([estimate.mean for estimate in each] for each in (across, up))
    axes.plot(xs, ys, color=shade, ls=style["ls"], lw=1.4)
    axes.hlines(ys, *bounds(across), color=shade, lw=1)
    axes.vlines(xs, *bounds(up), color=shade, lw=1)
    for entry, x, y in zip(entries, xs, ys, strict=True):
        marker = style["marker"] if entry.is_sound(board.task) else "X"
        fill = shade if entry in board.frontier else PAPER
        axes.scatter(x, y, 24, marker=marker, facecolor=fill, edgecolor=shade, zorder=3)
    return Line2D([], [], lw=1.4 * (len(line) > 1), ms=4.5, **style)  # type: ignore[arg-type]
