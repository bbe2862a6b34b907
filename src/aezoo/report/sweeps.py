"""Figures of a sweep: the score of a combination's variants against the setting that differs."""

from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from aezoo.ranking.boards import Board
from aezoo.ranking.entries import Entry
from aezoo.ranking.runs import grouped
from aezoo.ranking.tuning import value_text
from aezoo.records import Record
from aezoo.report import canvas
from aezoo.report.canvas import Panel
from aezoo.report.scores import MOST_NAMES, points, score_axis

_UNKNOWN = object()

Line = list[tuple[Any, Entry]]
"""Each value of the setting, with the variant that has it."""


def against_settings(board: Board) -> Iterator[Panel]:
    """A panel for each setting that was swept, with a line for each value of any other."""
    for name, variants in grouped(board.entries, lambda entry: entry.record.combination).items():
        keys = sorted({key for entry in variants for key in entry.record.changes})
        for key in keys:
            if lines := _lines(variants, key, keys):
                yield _panel(f"{name}: {board.task}", board.metric, key, lines)


def _lines(variants: Sequence[Entry], key: str, keys: Sequence[str]) -> dict[str, Line]:
    """By what else they share, the variants that differ in `key` alone."""

    def others(entry: Entry) -> tuple[str, ...]:
        values = ((one, _value(entry.record, one)) for one in keys if one != key)
        settings = (f"{one}={value_text(value)}" for one, value in values if value is not _UNKNOWN)
        return (*settings, *filter(None, ["tuned" if entry.tuning else "", entry.runs[0].origin]))

    lines = {}
    for shared, entries in grouped(variants, others).items():
        values = ((_value(entry.record, key), entry) for entry in entries)
        line = [(value, entry) for value, entry in values if value is not _UNKNOWN]
        if len({repr(value) for value, _ in line}) > 1:
            lines[shared] = line
    return {
        " ".join(word for word in shared if not all(word in other for other in lines)): line
        for shared, line in list(lines.items())[:MOST_NAMES]
    }


def _value(record: Record, key: str) -> Any:
    """A setting as the variant changed it, or else as the combination has it."""
    if key in record.changes or record.tuning:
        return record.changes.get(key, _UNKNOWN)
    model, *path = key.split(".")
    found = record.settings.get("models", {}).get(model, _UNKNOWN)
    for part in path:
        inner = found.get("settings", found) if isinstance(found, dict) else {}
        found = inner.get(part, _UNKNOWN)
    return found


def _panel(title: str, metric: str, key: str, lines: dict[str, Line]) -> Panel:
    values = {repr(value): value for line in lines.values() for value, _ in line}
    levels = sorted(values.values(), key=_order)
    numeric = all(type(level) in (int, float) for level in levels)
    places = {repr(level): level if numeric else index for index, level in enumerate(levels)}

    def draw(axes: Axes) -> None:
        if numeric and levels[0] > 0 and levels[-1] >= 8 * levels[0] and len(levels) > 2:
            axes.set_xscale("log")
        axes.set_xlabel(canvas.wrapped(key, 50))
        score_axis(axes, metric, [e.estimates[metric] for line in lines.values() for _, e in line])
        marks = []
        for index, (name, line) in enumerate(lines.items()):
            ordered = sorted(line, key=lambda point: places[repr(point[0])])
            xs = [places[repr(value)] for value, _ in ordered]
            estimates = [entry.estimates[metric] for _, entry in ordered]
            points(axes, xs, estimates, color=canvas.colour(index), marker="o", joined=numeric)
            marks.append((name, xs[-1], estimates[-1].mean, canvas.colour(index)))
        shown = levels[:: (len(levels) + 7) // 8] if numeric else levels
        canvas.name_columns(axes, [*map(value_text, shown)], [places[repr(one)] for one in shown])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.margins(x=0.08)
        if len(marks) > 1:
            canvas.name_at_right(axes, marks)

    return Panel(title, canvas.height_for(list(lines)), draw)


def _order(value: Any) -> tuple[list[float], str]:
    """Numbers and lists of numbers by size, and anything else by its text."""
    parts = value if isinstance(value, list) else [value]
    return [part for part in parts if isinstance(part, int | float)], value_text(value)
