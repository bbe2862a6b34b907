"""Figures of all the test rows: confusions, residuals, positions, and a detector's scores."""

from collections.abc import Sequence
from functools import partial

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

from aezoo.output import shortened
from aezoo.ranking.entries import Entry
from aezoo.ranking.runs import Samples
from aezoo.report import canvas
from aezoo.report.canvas import Panel, plain
from aezoo.report.scores import plain_log

_MOST_CLASSES, _MOST_COUNTED, _MOST_LINES = 26, 12, 2000
_BINS, _MOST_POINTS = 40, 400
_MARKERS = "o^sDv"
"""They tell classes apart once the colours run out."""


def confusion(entry: Entry, samples: Samples) -> list[Panel]:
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

    return [Panel(entry.short_name, min(3.9, 2.0 + 0.2 * len(shown)), draw)]


def residuals(entry: Entry, samples: Samples) -> list[Panel]:
    """The class that the residuals tell apart best, and the one that they tell apart worst."""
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

    return Panel(f"{entry.short_name}: rows of class {entry.classes[own]}", 2.9, draw)


def positions(entry: Entry, samples: Samples) -> list[Panel]:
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

    return [Panel(entry.short_name, 4.4, draw)]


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


def embedding_figure(points: np.ndarray, labels: np.ndarray | None) -> Figure:
    """What `aezoo embed` draws: a larger figure than `positions`, with a legend."""
    figure = canvas.NotebookFigure(figsize=(7, 6), layout="constrained")
    size, colours = float(np.clip(20_000 / len(points), 2, 25)), len(canvas.PALETTE)
    scatter = partial(figure.subplots().scatter, s=size, linewidths=0, rasterized=True)
    groups = [] if labels is None else sorted(set(labels.tolist()))
    if not 1 < len(groups) <= colours * len(_MARKERS):
        scatter(*points.T, color=canvas.BLUE)
        return figure
    handles = [
        scatter(*points[labels == label].T, color=canvas.colour(i), marker=_MARKERS[i // colours])
        for i, label in enumerate(groups)
    ]
    with matplotlib.rc_context({"text.parse_math": False}):
        names = [shortened(label or "(no label)", 30) for label in groups]
        figure.legend(handles, names, loc="outside right upper", markerscale=(36 / size) ** 0.5)
    return figure


def roc_points(anomalous: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shares of normal rows and of anomalies that are flagged, as the threshold falls."""
    level = np.unique(-scores, return_inverse=True)[1]
    counts = (np.append(0, np.bincount(level, side)) for side in (~anomalous, anomalous))
    false, true = (np.cumsum(count) / count.sum() for count in counts)
    # Evenly spaced along the curve, so that its steep start keeps its points.
    kept = np.unique(np.floor((false + true) * _MOST_POINTS / 2), return_index=True)[1]
    return false[kept], true[kept]


def roc(scored: Sequence[tuple[Entry, Samples]]) -> Panel:
    names = canvas.abridged([entry.short_name for entry, _ in scored])

    def draw(axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], ":", color=canvas.MUTED, lw=0.8)
        lines = [
            axes.plot(
                *roc_points(samples["anomalous"], samples["anomaly_scores"]),
                ("-", "--", "-.")[index % 3],
                color=canvas.colour(index),
                lw=1.5,
                zorder=3 - index / len(scored),
            )[0]
            for index, (_, samples) in enumerate(scored)
        ]
        axes.set(xlabel="share of normal rows flagged", ylabel="share of anomalies caught")
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        axes.legend(lines, [plain(name, 28) for name in names], loc="lower right", fontsize=8.5)
        axes.grid()

    return Panel("all detectors", 4.2, draw)


def histograms(entry: Entry, samples: Samples) -> list[Panel]:
    scores, anomalous = samples["anomaly_scores"].astype(float), samples["anomalous"]
    edges, log = _edges(scores, scores[~anomalous])

    def draw(axes: Axes) -> None:
        for name, rows, shade in (
            ("normal", ~anomalous, canvas.BLUE),
            ("anomalies", anomalous, canvas.ORANGE),
        ):
            shares = np.histogram(scores[rows].clip(*edges[[0, -1]]), edges)[0] / rows.sum()
            label = f"{name} ({rows.sum():,})"
            axes.stairs(shares, edges, fill=True, color=shade, alpha=0.55, label=label)
        axes.set(xlabel="anomaly score", ylabel="share of rows", xscale="log" if log else "linear")
        if log:
            plain_log(axes.xaxis, edges[-1] / edges[0])
        axes.set_ylim(0, 1.2 * axes.get_ylim()[1])
        axes.legend(loc="upper center", ncols=2, fontsize=8.5, borderaxespad=0)

    return [Panel(entry.short_name, 2.5, draw)]


def _edges(scores: np.ndarray, normal: np.ndarray) -> tuple[np.ndarray, bool]:
    """Bins in which far outliers leave room for the normal rows, and whether on a log scale."""
    low, high = np.quantile(scores, [0.005, 0.995])
    first, median, third = np.quantile(normal, [0.25, 0.5, 0.75])
    log = bool(low > 0 and high > 10 * max(low, median))
    if not log and third > first:
        high = min(high, third + 20 * (third - first))
    if high <= low:
        low, high = low - 0.5, low + 0.5
    bins = int(np.clip(2 * np.sqrt(len(scores)), 10, _BINS))
    return (np.geomspace if log else np.linspace)(low, high, bins + 1), log
