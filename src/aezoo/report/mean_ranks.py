"""The critical-difference diagram of Demšar (2006)."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from aezoo.ranking.overall import Overall
from aezoo.report import canvas
from aezoo.report.canvas import BLUE, INK, MUTED, Panel

_LINE, _BAR = 0.15, 0.09
"""Inches of height for a line of text, and for a bar."""


def critical_difference(overall: Overall) -> Panel | None:
    if overall.ranks is None or (distance := overall.critical_difference) is None:
        return None
    ranked = {row.name: row.mean_rank for row in overall.standings if row.mean_rank is not None}
    ranks, count = list(ranked.values()), len(ranked)
    labels = [canvas.wrapped(name, 17) for name in canvas.short_names(list(ranked))]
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
