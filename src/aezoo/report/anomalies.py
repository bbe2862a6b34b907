"""Figures of detectors: ROC curves, histograms of scores, and the strangest pictures."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from aezoo.metrics.detection import resized
from aezoo.ranking.entries import Entry
from aezoo.ranking.runs import Samples
from aezoo.report import canvas
from aezoo.report.canvas import Panel, plain
from aezoo.report.examples import sheet, write_under
from aezoo.report.scores import plain_log

_BINS, _MOST_POINTS, _TILE_PIXELS = 40, 400, 128
_HEAT = to_rgb("#ff2a00")


def roc_points(anomalous: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shares of normal rows and of anomalies that are flagged, as the threshold falls."""
    level = np.unique(-scores, return_inverse=True)[1]
    counts = (np.append(0, np.bincount(level, side)) for side in (~anomalous, anomalous))
    false, true = (np.cumsum(count) / count.sum() for count in counts)
    # Evenly spaced along the curve, so that its steep start keeps its points.
    kept = np.unique(np.floor((false + true) * _MOST_POINTS / 2), return_index=True)[1]
    return false[kept], true[kept]


def roc(scored: Sequence[tuple[Entry, Samples]]) -> Panel:
    names = canvas.short_names([entry.name for entry, _ in scored])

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
    if not {"anomalous", "anomaly_scores"} <= samples.keys():
        return []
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

    return [Panel(entry.name, 2.5, draw)]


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


def strangest(entry: Entry, samples: Samples) -> list[Panel]:
    if not {"strangest_rows", "strangest_input", "labels"} <= samples.keys():
        return []
    rows, pictures = samples["strangest_rows"], samples["strangest_input"].astype(np.float32)
    lines = [list(pictures)]
    if "strangest_maps" in samples:
        lines.append(_under_heat(pictures, samples["strangest_maps"]))

    def draw(axes: Axes) -> None:
        sheet(axes, lines, most_pixels=_TILE_PIXELS)
        axes.set_xlim(0, max(len(rows), 6))
        for x, row in enumerate(rows):
            name = plain(entry.classes[samples["labels"][row]], 10)
            write_under(axes, x, len(lines) - 1, f"{name}\n{samples['anomaly_scores'][row]:.3g}")

    return [Panel(entry.name, 0.5 + 0.75 * len(lines), draw)]


def _under_heat(pictures: np.ndarray, maps: np.ndarray) -> list[np.ndarray]:
    """Grey pictures that turn red where their maps are high, on one scale for them all."""
    low, high = np.median(maps), maps.max()
    heated = []
    for picture, grid in zip(pictures, maps, strict=True):
        heat = np.clip((resized(grid, picture.shape) - low) / ((high - low) or 1), 0, 1)[..., None]
        grey = 0.15 + 0.7 * picture[..., :3].mean(axis=2, keepdims=True)
        heated.append(grey + 0.9 * heat * (np.array(_HEAT) - grey))
    return heated
