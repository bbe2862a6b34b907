"""Figures of scores: against fit time or a condition; in training; and as mean ranks."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from aezoo.ranking.boards import Board, Overall
from aezoo.ranking.entries import Entry
from aezoo.ranking.runs import Samples, grouped
from aezoo.ranking.statistics import Estimate
from aezoo.records import Curve
from aezoo.report.canvas import (
    BLUE,
    GREY,
    INK,
    MUTED,
    Panel,
    abridged,
    colour,
    height_for,
    name_at_right,
    plain,
    wrapped,
)

MOST_NAMES = 20
_RATE_TICKS = (0.01, 0.05, 0.2, 0.4, 0.6, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.998, 0.999, 0.9999)
_LINE, _BAR = 0.15, 0.09
"""Inches of height for a line of text, and for a bar."""


def against_time(board: Board) -> Panel | None:
    timed = [one for one in board.standings if one.entry.net_fit_seconds][:MOST_NAMES]
    if not timed or board.metric == "fit_seconds":
        return None
    seconds = np.array([one.entry.net_fit_seconds for one in timed])
    estimates = [one.entry.estimates[board.metric] for one in timed]

    def draw(axes: Axes) -> None:
        axes.set(xscale="log", xlabel="fit time less compiling, seconds")
        axes.set_xlim(seconds.min() / 1.6, seconds.max() * 1.6)
        score_axis(axes, board.metric, estimates)
        marks = [
            (one.entry.short_name, x, estimate.mean, BLUE if one.pareto else GREY)
            for one, x, estimate in zip(timed, seconds, estimates, strict=True)
        ]
        front = sorted(mark[1:3] for mark, one in zip(marks, timed, strict=True) if one.pareto)
        if front:
            axes.step(*zip(*front, strict=True), where="post", color=BLUE, lw=1.2, alpha=0.5)
        for (_, x, _, shade), one, estimate in zip(marks, timed, estimates, strict=True):
            points(axes, [x], [estimate], color=shade, marker="D" if one.pareto else "o")
        plain_log(axes.xaxis, seconds.max() / seconds.min())
        name_at_right(axes, marks)

    return Panel(board.task, height_for([one.entry.short_name for one in timed]), draw)


def against_condition(
    boards: Sequence[Board], label: str, level: Callable[[Entry], float], *, log: bool
) -> Panel | None:
    """A line for each combination through `boards`, which differ in one condition."""
    entries = [entry for board in reversed(boards) for entry in board.entries]
    by_name = grouped(entries, lambda entry: entry.short_name)
    lines = [sorted(line, key=level) for line in by_name.values() if len(line) > 1][:MOST_NAMES]
    if not lines:
        return None
    metric = boards[0].metric

    def draw(axes: Axes) -> None:
        axes.set(xlabel=label, xscale="log" if log else "linear")
        score_axis(axes, metric, [entry.estimates[metric] for line in lines for entry in line])
        marks = []
        for index, line in enumerate(lines):
            xs, estimates = [*map(level, line)], [entry.estimates[metric] for entry in line]
            points(axes, xs, estimates, color=colour(index), marker="osD^v"[index // 2 % 5])
            marks.append((line[0].short_name, xs[-1], estimates[-1].mean, colour(index)))
        levels = sorted({level(entry) for entry in entries})
        levels = levels[:: (len(levels) + 5) // 6]
        axes.set_xticks(levels, [f"{x:,}" if log else f"{x:g}" for x in levels])
        axes.xaxis.set_minor_locator(NullLocator())
        name_at_right(axes, marks)

    return Panel(boards[0].task, height_for([line[0].short_name for line in lines]), draw)


def critical_difference(overall: Overall) -> Panel | None:
    """The critical-difference diagram of Demšar (2006)."""
    if overall.ranks is None or (distance := overall.critical_difference) is None:
        return None
    ranked = {row.entry.short_name: row.mean_rank for row in overall.standings if row.mean_rank}
    ranks, count = list(ranked.values()), len(ranked)
    labels = [wrapped(name, 17) for name in abridged(list(ranked))]
    groups, half = cliques(ranks, distance), (count + 1) // 2
    pitch = _LINE * (0.6 + max(label.count("\n") + 1 for label in labels))
    top = _BAR * (len(groups) + 1) + pitch / 2
    depth = top + pitch * (half - 0.5)

    def draw(axes: Axes) -> None:
        margin = 0.2 * (count - 1)
        axes.set(xlim=(1 - margin, count + margin), ylim=(depth, 0), yticks=[])
        axes.spines[:].set_visible(False)
        axes.spines["top"].set(visible=True, color=MUTED, bounds=(1, count))
        ticks = MaxNLocator(8, integer=True).tick_values(1, count)
        axes.set_xticks([tick for tick in ticks if 1 <= tick <= count])
        axes.xaxis.tick_top()
        axes.tick_params(color=MUTED)
        axes.xaxis.set_label_position("top")
        axes.set_xlabel(f"mean rank; critical difference {distance:.2f}")
        for index, (label, rank) in enumerate(zip(labels, ranks, strict=True)):
            left = index < half
            y = top + pitch * (index if left else count - 1 - index)
            end, side = (1 - margin, "right") if left else (count + margin, "left")
            axes.plot([rank, rank, end], [0, y, y], color=INK, lw=0.8)
            name = axes.annotate(
                label, (end, y), (-4 if left else 4, 0), textcoords="offset points"
            )
            name.set(ha=side, va="center", size=8.5)
            align = "left" if left else "right"
            axes.text(end, y - 0.01, f"{rank:.2f}", ha=align, va="bottom", size=7.5, color=MUTED)
        for row, (first, last) in enumerate(groups, 1):
            ends = ranks[first] - margin / 10, ranks[last] + margin / 10
            axes.plot(ends, [_BAR * row] * 2, color=BLUE, lw=3, solid_capstyle="round")

    return Panel(f"{count} methods on {len(overall.ranks)} datasets", depth + 0.8, draw)


def cliques(ranks: Sequence[float], distance: float) -> list[tuple[int, int]]:
    """The first and last index of each longest run of sorted `ranks` that lie within `distance`."""
    found: dict[int, int] = {}
    for first, rank in enumerate(ranks):
        found.setdefault(sum(other - rank <= distance for other in ranks) - 1, first)
    return [(first, last) for last, first in found.items() if first < last]


def plot(key: str, entry: Entry, _: Samples) -> list[Panel]:
    """The `aezoo.Plot` that a task stored under `key`, if it did."""
    if (stored := entry.record.plots.get(key)) is None:
        return []

    def draw(axes: Axes) -> None:
        marks, style = [], "-" if stored.style == "lines" else "."
        for index, (name, (x, y)) in enumerate(stored.series.items()):
            axes.plot(x, y, style, color=colour(index), rasterized=len(x) > 1000)
            marks.append((name, x[-1], y[-1], colour(index)))
        axes.set(xlabel=plain(stored.x_label, 60), ylabel=plain(stored.y_label, 40))
        axes.grid(axis="y")
        if len(marks) > 1:
            name_at_right(axes, marks[:MOST_NAMES])

    return [Panel(entry.short_name, 3.2, draw)]


def training(title: str, curves: Sequence[Curve]) -> list[Panel]:
    curves = [curve for curve in curves if curve.loss]
    # "bank/3" is one member of "bank".
    families = grouped(curves, lambda curve: curve.name.rpartition("/")[0] or curve.name)
    if not families:
        return []

    def draw(axes: Axes) -> None:
        marks = []
        for index, (name, members) in enumerate(families.items()):
            for curve in members[:50]:
                parts = [(losses, "--") for losses in curve.parts.values()]
                for losses, dashes in ((curve.loss, "-"), (curve.validation_loss, ":"), *parts):
                    axes.plot(
                        range(1, len(losses) + 1),
                        losses,
                        dashes,
                        color=colour(index),
                        lw=1.6 if len(members) == 1 else 0.8,
                        marker="o" if len(losses) == 1 else "",
                    )
            median = sorted(members, key=lambda curve: curve.loss[-1])[len(members) // 2]
            named = name if len(members) == 1 else f"{name} ({len(members)})"
            for label, last in [(named, median.loss), *median.parts.items()]:
                marks += [(label, len(last), last[-1], colour(index))] if last else []
        losses = [loss for line in axes.lines for loss in np.asarray(line.get_ydata()).tolist()]
        if min(losses) > 0 and max(losses) > 5 * min(losses):
            axes.set_yscale("log")
            plain_log(axes.yaxis, max(losses) / min(losses))
        axes.set(xlabel="epoch", ylabel="loss")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5], min_n_ticks=1))
        axes.grid(axis="y")
        name_at_right(axes, marks[-MOST_NAMES:])

    return [Panel(title, 2.6, draw)]


def points(
    axes: Axes,
    xs: Sequence[float],
    estimates: Sequence[Estimate],
    *,
    color: str,
    marker: str,
    joined: bool = True,
) -> None:
    means, (lows, highs) = [one.mean for one in estimates], bounds(estimates)
    axes.vlines(xs, lows, highs, color=color, lw=1.2)
    axes.plot(xs, means, color=color, marker=marker, ms=4.5, lw=1.4, ls="-" if joined else "")


def bounds(estimates: Sequence[Estimate]) -> np.ndarray:
    return np.array([one.interval or (one.mean, one.mean) for one in estimates]).T


def score_axis(axes: Axes, metric: str, estimates: Sequence[Estimate]) -> None:
    """Stretch the top of a rate's scale when the best would otherwise sit on one line."""
    lows, highs = bounds(estimates)
    low, high = lows.min(), highs.max()
    is_rate = all(one.is_rate for one in estimates)
    errors = [1 - one.mean for one in estimates]
    if is_rate and low > 0 and 4 * (1 - high) > min(errors) and max(errors) > 4 * min(errors):
        axes.set_yscale("logit")
        ticks = [tick for tick in _RATE_TICKS if low <= tick <= high]
        axes.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.yaxis.set_minor_locator(NullLocator())
        metric += ", logit scale"
    axes.set_ylabel(metric, parse_math=False)
    axes.grid(axis="y")


def plain_log(axis: Axis, ratio: float) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if ratio < 100 else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())
