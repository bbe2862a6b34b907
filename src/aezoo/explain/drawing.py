"""Figures of a model's answers. Text from users is never read as mathematics."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from aezoo.progress import printable
from aezoo.report.canvas import BLUE, GREY, ORANGE, PALETTE, NotebookFigure, colour

# JOINED: A short table of numbers with words beside each, which prints as text or is drawn as bars.
_LONGEST_TEXT = 40


def shortened(text: object, most: int = 18) -> str:
    text = printable(str(text))
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"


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


_PLAIN: Any = {"parse_math": False}
_MARKERS = "o^sDv"
"""They tell classes apart once the colours run out."""
_TEXT_COLUMNS = ((0.01, 26), (0.3, 20), (0.56, 17), (0.78, 17))
"""Where each of a panel's texts begins, and how many characters it has room for."""


def picture_explanation(
    names: list[str],
    samples: np.ndarray,
    classes: np.ndarray,
    scores: np.ndarray,
    reconstructions: np.ndarray,
) -> Figure:
    """Two rows a sample: each class's reconstruction, and under it where that differs."""
    n, k = classes.shape
    figure = NotebookFigure(figsize=(max(1.05 * (k + 1), 5), 2.45 * n + 0.5), layout="constrained")
    figure.suptitle("Each class's reconstruction, best first; below, where it differs", size=10)
    grid = figure.subplots(2 * n, k + 1, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for i, sample in enumerate(samples):
        drawn = np.clip(reconstructions[i], 0, 1)
        gaps = np.linalg.norm(drawn - sample, axis=-1)
        titles = [f"sample\n{shortened(names[i])}"]
        for label, score in zip(classes[i], scores[i], strict=True):
            titles.append(f"{shortened(label, 14)}\n{score:.4g}")
        for j, picture in enumerate([sample, *drawn]):
            shown = picture[..., :3] if picture.shape[-1] in (3, 4) else picture.mean(axis=-1)
            grid[2 * i, j].imshow(shown, cmap="gray", vmin=0, vmax=1)
            grid[2 * i, j].set_title(titles[j], size=8, weight="bold" if j == 1 else None, **_PLAIN)
        for j, gap in enumerate(gaps, start=1):
            grid[2 * i + 1, j].imshow(gap, cmap="magma", vmin=0, vmax=max(gaps.max(), 1e-6))
    return figure


def bar_panels(panels: Sequence[Panel]) -> Figure:
    """A chart for each panel: its values as bars, with its texts in columns beside them."""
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


def scatter(positions: np.ndarray, labels: np.ndarray | None) -> Figure:
    figure = NotebookFigure(figsize=(7, 6), layout="constrained")
    axes = figure.subplots()
    size = float(np.clip(20_000 / len(positions), 2, 25))
    groups = [] if labels is None else sorted(set(labels.tolist()))
    if not 1 < len(groups) <= len(PALETTE) * len(_MARKERS):
        axes.scatter(
            positions[:, 0],
            positions[:, 1],
            s=size,
            color=BLUE,
            linewidths=0,
            rasterized=True,
        )
        return figure
    handles = [
        axes.scatter(
            positions[labels == label, 0],
            positions[labels == label, 1],
            s=size,
            color=colour(i),
            marker=_MARKERS[i // len(PALETTE)],
            linewidths=0,
            rasterized=True,
        )
        for i, label in enumerate(groups)
    ]
    with matplotlib.rc_context({"text.parse_math": False}):
        names = [shortened(label or "(no label)", 30) for label in groups]
        figure.legend(handles, names, loc="outside right upper", markerscale=(36 / size) ** 0.5)
    return figure
