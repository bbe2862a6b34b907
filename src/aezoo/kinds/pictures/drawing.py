"""The figures that explain pictures. Text from users is never read as mathematics."""

import math
from collections.abc import Iterable

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from aezoo.output import FIGURE_DPI, shortened
from aezoo.report.canvas import NotebookFigure

_STRANGE = LinearSegmentedColormap.from_list(
    "strange", [(0, "#ffe60000"), (0.1, "#ffd00090"), (0.45, "#ff6a00b0"), (1, "#e00020c0")]
)
_AGAINST_OR_FOR = LinearSegmentedColormap.from_list(
    "against or for",
    [
        *((0, "#0040ffd0"), (0.25, "#0090ffa0"), (0.47, "#0090ff00")),
        *((0.53, "#ff700000"), (0.75, "#ff7000a0"), (1, "#f00000d0")),
    ],
)
_LEAST_PIXELS, _MOST_PIXELS, _FIGURE_PIXELS = 280, 1400, 8_000_000


def reconstructions_figure(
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
            weight = "bold" if j == 1 else None
            grid[2 * i, j].set_title(titles[j], size=8, weight=weight, parse_math=False)
        for j, gap in enumerate(gaps, start=1):
            grid[2 * i + 1, j].imshow(gap, cmap="magma", vmin=0, vmax=max(gaps.max(), 1e-6))
    return figure


def heat_map_figure(
    pictures: list[np.ndarray],
    maps: Iterable[np.ndarray],
    names: list[str],
    verdicts: list[str],
    scale: tuple[float, float] | None,
    legend: str,
) -> Figure:
    """Each picture, and beside it the same in grey under its map, which is of its size.

    Without a `scale`, the maps are signed, and each is scaled by its own largest value.
    """
    across = 1 if len(pictures) < 4 else 2
    down, (width, height) = math.ceil(len(pictures) / across), _panel_inches(pictures)
    size = (2 * across * (width + 0.1), down * (height + 0.3) + 0.7)
    figure = NotebookFigure(figsize=size, layout="constrained")
    grid = figure.subplots(down, 2 * across, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    key = ScalarMappable(Normalize(*(scale or (-1, 1))), _STRANGE if scale else _AGAINST_OR_FOR)
    panels = zip(grid.reshape(-1, 2), pictures, maps, names, verdicts, strict=False)
    for (plain, heated), picture, heat, name, verdict in panels:
        shown = picture[..., :3] if picture.shape[2] in (3, 4) else picture.mean(2, keepdims=True)
        colours = key.to_rgba(heat if scale else _standing_out(heat))
        grey, opacity = shown.mean(axis=2, keepdims=True), colours[..., 3:]
        plain.imshow(np.broadcast_to(shown, (*heat.shape, 3)).astype(np.uint8))
        heated.imshow((grey + opacity * (255 * colours[..., :3] - grey)).astype(np.uint8))
        for axes, title in ((plain, name), (heated, verdict)):
            axes.set_title(shortened(title, round(14 * width)), size=9, parse_math=False)
    bar = figure.colorbar(key, ax=grid, location="bottom", pad=0.01, aspect=8 * size[0], shrink=0.7)
    bar.set_label(legend, size=8)
    bar.ax.tick_params(labelsize=8)
    if not scale:
        bar.set_ticks([])
    return figure


def _standing_out(heat: np.ndarray) -> np.ndarray:
    """A signed map in [-1, 1]. Where all regions agree, only the stronger half get colour."""
    middle = np.median(heat)
    heat = heat - heat.clip(min(middle, 0), max(middle, 0))
    return heat / (np.abs(heat).max() or 1)


def _panel_inches(pictures: list[np.ndarray]) -> tuple[float, float]:
    """Room for the largest picture at its own size, as far as the figure can hold that."""
    sides = np.max([picture.shape[1::-1] for picture in pictures], axis=0)
    most = min(_MOST_PIXELS, math.sqrt(_FIGURE_PIXELS / (2 * len(pictures))))
    width, height = sides * np.clip(sides.max(), _LEAST_PIXELS, most) / sides.max()
    return max(width, _LEAST_PIXELS) / FIGURE_DPI, height / FIGURE_DPI
