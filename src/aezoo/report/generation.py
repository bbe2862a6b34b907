"""Figures of what a model draws: new samples, and the paths between two codes."""

import numpy as np
from matplotlib.axes import Axes

from aezoo.ranking.entries import Entry
from aezoo.ranking.runs import Samples
from aezoo.report import canvas
from aezoo.report.canvas import Panel
from aezoo.report.examples import MOST_COLUMNS, column_names, columns_grid, sheet

_ACROSS = 8


def samples(entry: Entry, stored: Samples) -> list[Panel]:
    if "generated_columns" in stored:
        return [_by_column(entry, *stored["generated_columns"])]
    if "generated" not in stored:
        return []
    pictures = stored["generated"]
    return [_pictures(entry, pictures.reshape(-1, _ACROSS, *pictures.shape[1:]))]


def interpolations(entry: Entry, stored: Samples) -> list[Panel]:
    if (paths := stored.get("interpolations")) is None:
        return []
    if entry.record.sample_kind == "pictures":
        return [_pictures(entry, paths)]

    def draw(axes: Axes) -> None:
        columns_grid(axes, entry, paths[0])
        axes.set_xticks([0, len(paths[0]) - 1], ["from", "to"])
        axes.set_xlabel("scaled values along the path")

    return [Panel(entry.name, 1.1 + 0.2 * min(paths.shape[2], MOST_COLUMNS), draw)]


def _pictures(entry: Entry, lines: np.ndarray) -> Panel:
    def draw(axes: Axes) -> None:
        sheet(axes, [list(line) for line in lines])

    return Panel(entry.name, 0.15 + len(lines) * 4.5 / lines.shape[1], draw)


def _by_column(entry: Entry, real: np.ndarray, drawn: np.ndarray) -> Panel:
    """Each side is (5, features): the 5th, 25th, 50th, 75th and 95th percentiles."""
    shown = np.argsort(-np.abs(real - drawn).mean(axis=0), kind="stable")[:MOST_COLUMNS]

    def draw(axes: Axes) -> None:
        for side, shift, colour in ((real, -0.18, canvas.GREY), (drawn, 0.18, canvas.BLUE)):
            places, (least, low, middle, high, most) = np.arange(len(shown)) + shift, side[:, shown]
            axes.hlines(places, least, most, colour, lw=1)
            axes.hlines(places, low, high, colour, lw=3)
            axes.plot(middle, places, "o", color=colour, ms=5)
        axes.set_yticks(range(len(shown)), column_names(entry, shown))
        axes.invert_yaxis()
        axes.set_xlabel("scaled value, or a category's share")
        axes.grid(axis="x")

    return Panel(entry.name, 1.1 + 0.25 * len(shown), draw)
