"""A series over time: its channels, what a model expected of them, its score and its alarms."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from aezoo.ranking.entries import Entry
from aezoo.ranking.runs import Samples
from aezoo.report import canvas
from aezoo.report.canvas import Panel

_FILL = 0.84
"""Of a lane's height."""


def trace_panel(title: str, trace: Samples, time_at: Callable[[int], str] = str) -> Panel:
    """A lane for each channel, over one for the score. `aezoo.pipeline.watching` makes traces."""
    names, at = trace["trace_names"], trace["trace_rows"]

    def draw(axes: Axes) -> None:
        lanes = zip(trace["trace_values"].T, trace["trace_expected"].T, strict=True)
        for level, (values, expected) in zip(range(len(names), 0, -1), lanes, strict=True):
            lift = _into_lane(np.append(values, expected), level)
            axes.plot(at, lift(expected), color=canvas.BLUE, lw=0.9, alpha=0.75)
            axes.plot(at, lift(values), color=canvas.INK, lw=0.5)
        scores, threshold = trace["trace_scores"], trace["trace_threshold"]
        lift = _into_lane(np.append(scores, threshold), 0)
        axes.plot(at, lift(scores), color=canvas.ORANGE, lw=0.9)
        top, shade = len(names) + 1, dict[str, Any](lw=0.8, step="post")
        axes.fill_between(
            at, 0, top, trace["trace_alarms"], color=canvas.ORANGE, alpha=0.2, **shade
        )
        keys: dict[str, Any] = {"alarm": Patch(color=canvas.ORANGE, alpha=0.2)}
        if np.isfinite(trace["trace_expected"]).any():
            keys["expected"] = Line2D([], [], color=canvas.BLUE)
        if np.isfinite(threshold):
            height = float(lift(threshold))
            keys["threshold"] = axes.axhline(height, color=canvas.MUTED, lw=0.7, ls=":")
        if "trace_anomalous" in trace:
            marked = trace["trace_anomalous"]
            keys["anomaly"] = axes.fill_between(
                at, -0.14, -0.04, marked, color=canvas.PALETTE[2], **shade
            )
        axes.set_yticks(
            np.arange(top) + 0.5, ["score", *(canvas.plain(n, 16) for n in names[::-1])]
        )
        axes.set_yticks(np.arange(top), minor=True)
        axes.grid(axis="y", which="minor")
        axes.tick_params(axis="y", which="both", length=0)
        axes.set(xlim=(at[0], at[-1] + (len(at) == 1)), ylim=(-0.18, top))
        ticks = np.unique(np.linspace(at[0], at[-1], 9)[1::2].astype(int))
        axes.set_xticks(ticks, [canvas.wrapped(time_at(row), 14) for row in ticks.tolist()])
        place: dict[str, Any] = {
            "loc": "lower right",
            "bbox_to_anchor": (1, 0.99),
            "borderaxespad": 0,
        }
        axes.legend(
            keys.values(), keys, ncols=4, fontsize=8, handlelength=1.2, columnspacing=1, **place
        )

    return Panel(title, 1.7 + 0.6 * len(names), draw)


def _into_lane(values: np.ndarray, level: int) -> Callable[[np.ndarray], np.ndarray]:
    known = values[np.isfinite(values)]
    low, span = (known.min(), np.ptp(known)) if len(known) else (0, 0)
    return lambda own: level + 0.5 + _FILL * ((own - low) / span - 0.5 if span else 0 * own)


def traces(entry: Entry, samples: Samples) -> list[Panel]:
    return [trace_panel(entry.short_name, samples, lambda row: f"{row + 1:,}")]
