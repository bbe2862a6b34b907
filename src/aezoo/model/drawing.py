"""Figures of a model's answers. Text from users is never read as mathematics."""

from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from aezoo.progress import printable

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS_SHOWN = 12
_PLAIN: Any = {"parse_math": False}
# Okabe and Ito's colours stay apart for the colour-blind; markers take over when they run out.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#555555")
_MARKERS = "o^sDv"


def _short(text: object, most: int = 18) -> str:
    text = printable(str(text))
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"


def number(value: Any) -> str:
    return _short(value) if isinstance(value, str) else f"{value:.5g}"


def picture_explanation(
    names: list[str],
    samples: np.ndarray,
    classes: np.ndarray,
    scores: np.ndarray,
    reconstructions: np.ndarray,
) -> Figure:
    """Two rows a sample: each class's reconstruction, and under it where that differs."""
    n, k = classes.shape
    figure = Figure(figsize=(max(1.05 * (k + 1), 5), 2.45 * n + 0.5), layout="constrained")
    figure.suptitle("Each class's reconstruction, best first; below, where it differs", size=10)
    grid = figure.subplots(2 * n, k + 1, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for i, sample in enumerate(samples):
        drawn = np.clip(reconstructions[i], 0, 1)
        gaps = np.linalg.norm(drawn - sample, axis=-1)
        titles = [f"sample\n{_short(names[i])}"]
        for label, score in zip(classes[i], scores[i], strict=True):
            titles.append(f"{_short(label, 14)}\n{score:.4g}")
        for j, picture in enumerate([sample, *drawn]):
            shown = picture[..., :3] if picture.shape[-1] in (3, 4) else picture.mean(axis=-1)
            grid[2 * i, j].imshow(shown, cmap="gray", vmin=0, vmax=1)
            grid[2 * i, j].set_title(titles[j], size=8, weight="bold" if j == 1 else None, **_PLAIN)
        for j, gap in enumerate(gaps, start=1):
            grid[2 * i + 1, j].imshow(gap, cmap="magma", vmin=0, vmax=max(gaps.max(), 1e-6))
    return figure


def table_explanation(
    names: list[str],
    samples: np.ndarray,
    classes: np.ndarray,
    scores: np.ndarray,
    reconstructions: np.ndarray,
    frame: "pd.DataFrame",
) -> Figure:
    """For each sample, what each class expects in the columns that tell the classes apart most."""
    n, k = classes.shape
    cells = {name: frame[name].to_numpy().reshape(n, k, -1) for name in frame}
    squares = ((reconstructions - samples[:, None]) ** 2).sum(axis=2)
    sizes = np.sqrt(cells["share"].astype(float) * squares[..., None])
    shown = min(sizes.shape[2], _COLUMNS_SHOWN)
    size = (max(3.4 + 1.05 * k, 6.5), n * (1.1 + 0.3 * shown) + 0.3)
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle("What each class expects, best class first", size=10)
    for i, axes in enumerate(figure.subplots(n, squeeze=False)[:, 0]):
        columns = np.argsort(-sizes[i, :2].max(axis=0), kind="stable")[:shown]
        gaps = sizes[i][:, columns].T
        image = axes.imshow(gaps, cmap="Oranges", vmin=0, vmax=max(3, gaps.max()), aspect="auto")
        for (row, j), gap in np.ndenumerate(gaps):
            colour = "white" if image.norm(gap) > 0.6 else "black"
            text = number(cells["expected"][i, j, columns[row]])
            axes.text(j, row, text, ha="center", va="center", size=8, color=colour, **_PLAIN)
        rows = (
            f"{_short(cells['column'][i, 0, c], 24)} = {number(cells['value'][i, 0, c])}"
            for c in columns
        )
        pairs = zip(classes[i], scores[i], strict=True)
        axes.set_yticks(range(shown), list(rows), size=8, **_PLAIN)
        axes.set_xticks(range(k), [f"{_short(c, 14)}\n{s:.4g}" for c, s in pairs], size=8, **_PLAIN)
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
        axes.set_title(f"sample {_short(names[i])}", size=9, loc="left", **_PLAIN)
        figure.colorbar(image, ax=axes).set_label("difference (s.d.)", size=8)
    return figure


def scatter(positions: np.ndarray, labels: np.ndarray | None) -> Figure:
    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = figure.subplots()
    size = float(np.clip(20_000 / len(positions), 2, 25))
    groups = [] if labels is None else sorted(set(labels.tolist()))
    if not 1 < len(groups) <= len(_COLOURS) * len(_MARKERS):
        axes.scatter(
            positions[:, 0],
            positions[:, 1],
            s=size,
            color=_COLOURS[0],
            linewidths=0,
            rasterized=True,
        )
        return figure
    handles = [
        axes.scatter(
            positions[labels == label, 0],
            positions[labels == label, 1],
            s=size,
            color=_COLOURS[i % len(_COLOURS)],
            marker=_MARKERS[i // len(_COLOURS)],
            linewidths=0,
            rasterized=True,
        )
        for i, label in enumerate(groups)
    ]
    with matplotlib.rc_context({"text.parse_math": False}):
        names = [_short(label or "(no label)", 30) for label in groups]
        figure.legend(handles, names, loc="outside right upper", markerscale=(36 / size) ** 0.5)
    return figure
