"""Figures of all the test rows, by class: confusions, residuals and positions."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array

from aezoo.ranking.entries import Entry
from aezoo.ranking.runs import Samples
from aezoo.report import canvas
from aezoo.report.canvas import Panel, plain

_MOST_CLASSES, _MOST_COUNTED, _MOST_LINES = 26, 12, 2000


def confusion(entry: Entry, samples: Samples) -> list[Panel]:
    if not {"labels", "predictions"} <= samples.keys():
        return []
    labels, predictions, names = samples["labels"], samples["predictions"], entry.classes
    wrong = labels != predictions
    trouble = np.bincount(np.append(labels[wrong], predictions[wrong]), minlength=len(names))
    shown = np.sort(np.argsort(-trouble, kind="stable")[:_MOST_CLASSES])
    counts = np.array(
        [np.bincount(predictions[labels == c], minlength=len(names))[shown] for c in shown]
    )
    sizes = np.bincount(labels, minlength=len(names))[shown]

    def draw(axes: Axes) -> None:
        mistakes = counts - np.diag(np.diag(counts))
        strength = mistakes / max(mistakes.max(), 5)
        canvas.tint(axes, strength - np.diag(np.diag(counts) / np.maximum(sizes, 1)))
        canvas.name_columns(axes, [names[c] for c in shown])
        axes.set_yticks(range(len(shown)), [plain(names[c], 14) for c in shown])
        part = f" (the {len(shown)} most confused of {len(names):,})"
        axes.set(xlabel="predicted" + (part if len(shown) < len(names) else ""), ylabel="true")
        if len(shown) > _MOST_COUNTED:
            axes.tick_params(labelsize=7)
            return
        for row, column in np.argwhere(counts):
            axes.text(column, row, counts[row, column], ha="center", va="center", size=8)

    return [Panel(entry.name, min(3.9, 2.0 + 0.2 * len(shown)), draw)]


def residuals(entry: Entry, samples: Samples) -> list[Panel]:
    """The class that the residuals tell apart best, and the one that they tell apart worst."""
    if not {"labels", "class_residuals"} <= samples.keys():
        return []
    labels, distances = samples["labels"], samples["class_residuals"]
    modelled = [int(c) for c in np.unique(labels) if c < distances.shape[1]]
    nearest = distances.argmin(axis=1)
    by_recall = sorted(modelled, key=lambda c: float(np.mean(nearest[labels == c] == c)))
    return [
        _residual_lines(entry, distances[labels == c], c)
        for c in dict.fromkeys(by_recall[-1:] + by_recall[:1])
    ]


def _residual_lines(entry: Entry, distances: np.ndarray, own: int) -> Panel:
    typical = np.median(distances, axis=0)
    shown = sorted({own, *np.argsort(typical)[:_MOST_COUNTED].tolist()})
    drawn = distances[:_MOST_LINES]
    right = drawn.argmin(axis=1) == own

    def draw(axes: Axes) -> None:
        lines = np.stack(np.broadcast_arrays(np.arange(len(shown)), drawn[:, shown]), axis=-1)
        for rows, shade in ((right, canvas.BLUE), (~right, canvas.ORANGE)):
            alpha = float(np.clip(2 / np.sqrt(max(rows.sum(), 1)), 0.03, 0.6))
            bundle = LineCollection(list(lines[rows]), color=shade, alpha=alpha, lw=0.6)
            bundle.set_rasterized(True)
            axes.add_collection(bundle)
        axes.plot(typical[shown], "o-", color=canvas.INK, lw=1.4, ms=3.5)
        canvas.name_columns(axes, [entry.classes[c] for c in shown])
        axes.get_xticklabels()[shown.index(own)].set(color=canvas.INK, weight="bold")
        # A row near the origin has a huge relative residual, which would flatten all the others.
        finite = drawn[:, shown][np.isfinite(drawn[:, shown])]
        axes.set_ylim(0, 1.1 * np.quantile(finite, 0.995) if finite.any() else 1)
        axes.set(xlabel="the model of class", ylabel="relative residual")
        axes.grid(axis="y")

    return Panel(f"{entry.name}: rows of class {entry.classes[own]}", 2.9, draw)


def positions(entry: Entry, samples: Samples) -> list[Panel]:
    if "positions" not in samples:
        return []
    points, labels = samples["positions"], samples.get("labels")

    def draw(axes: Axes) -> None:
        classes = np.zeros(len(points), int) if labels is None else labels
        shades = to_rgba_array(canvas.PALETTE)[classes % len(canvas.PALETTE)]
        size = float(np.clip(25_000 / len(points), 2.5, 22))
        axes.scatter(
            points[:, 0], points[:, 1], c=shades, s=size, lw=0, alpha=0.75, rasterized=True
        )
        # The whole unit square, unless the points would be lost in it.
        if points.min() >= 0 and points.max() <= 1 and np.ptp(points, axis=0).max() > 0.5:
            axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        axes.margins(0.15)
        axes.set_box_aspect(1)
        axes.spines[:].set_visible(True)
        if labels is not None:
            _name_clusters(axes, points, labels, entry.classes)

    return [Panel(entry.name, 4.4, draw)]


def _name_clusters(
    axes: Axes, points: np.ndarray, labels: np.ndarray, names: Sequence[str]
) -> None:
    """Write each class's name just above its middle, so that colour is never the only clue."""
    present, counts = np.unique(labels, return_counts=True)
    for c in present[np.argsort(-counts, kind="stable")[:_MOST_CLASSES]]:
        box = {"boxstyle": "round,pad=0.25", "fc": canvas.PAPER, "ec": canvas.colour(c), "lw": 1.4}
        x, y = np.median(points[labels == c], axis=0)
        name = axes.annotate(plain(names[c], 14), (x, y), (0, 9), textcoords="offset points")
        name.set(ha="center", size=9, weight="bold", bbox=box)
