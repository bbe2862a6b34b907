"""A short table of numbers with words beside each, which prints as text or is drawn as bars."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from aezoo.output import shortened
from aezoo.progress import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LONGEST_TEXT = 40
_PLAIN: Any = {"parse_math": False}
"""Text from users is never read as mathematics."""
_TEXT_COLUMNS = ((0.01, 26), (0.3, 20), (0.56, 17), (0.78, 17))
"""Where each of a panel's texts begins, and how many characters it has room for."""


@dataclass(frozen=True)
class Bar:
    value: float
    texts: tuple[str, ...]


@dataclass(frozen=True)
class Panel:
    title: str
    subtitle: str
    header: tuple[str, ...]
    """The name of the values, and then of each text."""
    bars: list[Bar]
    signed: bool

    def values(self) -> list[str]:
        """Each to the decimals that give the largest three significant figures."""
        largest = max(abs(bar.value) for bar in self.bars) or 1
        decimals = min(max(2 - math.floor(math.log10(largest)), 0), 6)
        form = f"{'+' * self.signed}.{decimals}f"
        return [format(bar.value, form) if round(bar.value, decimals) else "0" for bar in self.bars]

    def text(self) -> str:
        rows = [
            self.header,
            *((v, *bar.texts) for v, bar in zip(self.values(), self.bars, strict=True)),
        ]
        columns = [[shortened(cell, _LONGEST_TEXT) for cell in column]
                   for column in zip_longest(*rows, fillvalue="")]  # fmt: skip
        padded = [
            [(cell.ljust if i else cell.rjust)(max(map(len, column))) for cell in column]
            for i, column in enumerate(columns)
        ]
        table = ("  " + "  ".join(row).rstrip() for row in zip(*padded, strict=True))
        return "".join(
            f"{printable(line)}\n" for line in (self.title, f"  {self.subtitle}", *table)
        )


def bar_panels(panels: Sequence[Panel]) -> "Figure":
    """A chart for each panel: its values as bars, with its texts in columns beside them."""
    from aezoo.report.canvas import BLUE, GREY, ORANGE, NotebookFigure

    heights = [len(panel.bars) + 1 for panel in panels]
    figure = NotebookFigure(
        figsize=(10, 0.24 * sum(heights) + 0.65 * len(panels)), layout="constrained"
    )
    grid = figure.subplots(
        len(panels), 2, squeeze=False, height_ratios=heights, width_ratios=(2, 3)
    )
    for (chart, table), panel in zip(grid, panels, strict=True):
        values = [bar.value for bar in panel.bars]
        colours = [BLUE if value > 0 else ORANGE for value in values]
        bars = chart.barh(range(len(values)), values, color=colours if panel.signed else GREY)
        chart.bar_label(bars, panel.values(), padding=3, size=8)
        chart.axvline(0, color="black", linewidth=0.6)
        low, high = min(0, *values), max(0, *values)
        room = 0.25 * (high - low) or 1
        chart.set_xlim(low - room * (low < 0), high + room)
        chart.text(0, -1, f" {panel.header[0]}", va="center", size=8, weight="bold")
        title = f"{shortened(panel.title, 50)} ({shortened(panel.subtitle, 80)})"
        chart.set_title(title, size=10, loc="left", **_PLAIN)
        for row, texts in enumerate([panel.header[1:], *(bar.texts for bar in panel.bars)], -1):
            style = {"va": "center", "size": 8, "weight": "bold" if row < 0 else None, **_PLAIN}
            for (left, most), text in zip(_TEXT_COLUMNS, texts, strict=False):
                table.text(left, row, shortened(text, most), **style)
            if row % 2 == 0:
                for axes in (chart, table):
                    axes.axhspan(row - 0.5, row + 0.5, color="#F2F2F2", linewidth=0, zorder=0)
        for axes in (chart, table):
            axes.set_ylim(len(values) - 0.5, -1.5)
            axes.set_axis_off()
    return figure
