"""Why a series raised its alarms: what it did, beside what the model expected."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from aezoo.data import Samples
from aezoo.datasets import Located
from aezoo.errors import AezooError, counted
from aezoo.explain import Explanation, class_names, named_samples, ranked_classes
from aezoo.kinds.series.alarms import alarm_rows, episodes
from aezoo.model.episodes import alarm_rate, verdicts
from aezoo.pipeline import Fitted
from aezoo.pipeline.answers import prepared
from aezoo.pipeline.watching import blame, trace
from aezoo.progress import printable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_CLOSE_UPS, _MOST_CLOSE_UPS, _MOST_LISTED = 2, 12, 30
_AROUND = 150
"""Rows on either side of a close-up's alarm or sample."""
_WIDTH = 10


@dataclass(frozen=True)
class SeriesExplanation(Explanation):
    """The samples are those that were named, or else the peaks of the worst alarms."""

    alarms: dict[str, Any]
    """The columns of `predict --episodes`."""
    summary: str
    views: list[tuple[str, dict[str, np.ndarray], np.ndarray]]
    """Each part of the figure: its title, its trace, and the times of its rows."""

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.alarms)

    def records(self) -> list[dict[str, Any]]:
        import json

        return json.loads(self.frame().to_json(orient="records", date_format="iso"))

    def text(self) -> str:
        worst = self.frame().nlargest(_MOST_LISTED, "peak_score").sort_index()
        lines = [self.summary + f"; the worst {len(worst)}" * (len(worst) == _MOST_LISTED)]
        for alarm in worst.to_dict("records"):
            whose = f"{alarm['group']}: " if "group" in alarm else ""
            blamed = f", in {alarm['columns'].replace(';', ', ')}" if alarm["columns"] else ""
            span = f"{alarm['start']} to {alarm['end']}, {counted(alarm['rows'], 'row')}"
            lines.append(f"  {whose}{span}, peak {alarm['peak_score']:.3g}{blamed}")
        return "\n".join(map(printable, lines)) + "\n"

    def figure(self) -> "Figure":
        from aezoo.report.canvas import FigureSpec
        from aezoo.report.series import trace_panel

        panels = [
            trace_panel(title, arrays, lambda row, times=times: str(times[row]))  # type: ignore[misc]
            for title, arrays, times in self.views
        ]
        return FigureSpec("", "", "", panels).stacked(_WIDTH)

    def _caption(self) -> str:
        return self.text()


def explain_series(
    fitted: Fitted, data: Located, parts: Iterator[Samples], wanted: Sequence[str]
) -> Explanation:
    preparation: Any = fitted.preparation
    preparation.require_rows("`explain`")
    if not fitted.calibration:
        raise AezooError(
            f"{fitted.combination} has no threshold, and so no alarms to explain. A detector has, "
            "and so has a residual classifier."
        )
    rate = alarm_rate(fitted)
    rows, scores, rejected = verdicts(fitted, prepared(fitted, parts), rate)
    x, samples = rows.x, rows.samples
    alarms = episodes(rows, scores, rejected, blame(fitted, x, rejected))
    order, carried = np.argsort(x.steps, kind="stable"), samples.carried_columns()
    times = carried.get(preparation.time_column, samples.rows)
    # Each class has a threshold of its own, so one line would not say which rows are rejected.
    threshold = fitted.calibration.thresholds(rate, 1)[0] if fitted.chain.detects else np.nan

    each_alarm, in_alarm = alarm_rows(x, rejected), np.zeros(len(x), bool)
    for own in each_alarm:
        in_alarm[own] = True

    def view(title: str, own: np.ndarray) -> tuple[str, dict[str, np.ndarray], np.ndarray]:
        return title, trace(fitted, x[own], scores[own], in_alarm[own], threshold), times[own]

    def around(own: np.ndarray) -> np.ndarray:
        first, last = x.steps[own[[0, -1]]]
        near = (x.steps >= first - _AROUND) & (x.steps <= last + _AROUND)
        return order[(near & (x.machines == x.machines[own[0]]))[order]]

    if wanted:
        [named] = named_samples([samples], wanted, _MOST_CLOSE_UPS)
        close = list(np.searchsorted(samples.rows, named.rows)[:, None])
    else:
        close = sorted(each_alarm, key=lambda own: -scores[own].max())[:_CLOSE_UPS]
    peaks = np.array([own[scores[own].argmax()] for own in close] or [scores.argmax()])
    chosen = rows.take(peaks)
    ranking, best = ranked_classes(fitted, [chosen])
    classes = class_names(fitted, ranking)
    views = [view("All the rows" + ", machine by machine" * bool(x.machines.any()), order)]
    for own, peak, (label, *others) in zip(close, peaks, classes, strict=False):
        whose = f" of {[*carried.values()][-1][peak]}" if preparation.group_column else ""
        title = f"Around sample {samples.rows[peak]}{whose}" + f": {label}" * bool(others)
        views.append(view(title, around(own)))
    summary = f"{counted(len(alarms['start']), 'alarm')} at a false-reject rate of {rate:g}"
    windows = np.asarray(chosen.x)
    undrawn = np.full((*classes.shape, *windows.shape[1:]), np.nan, np.float32)
    names = list(chosen.samples.names)
    return SeriesExplanation(
        preparation, names, windows, classes, best, undrawn, data, alarms, summary, views
    )
