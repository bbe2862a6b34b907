"""What a model expected of a series, and which channels it blames for a high score."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from aezoo.data import limits
from aezoo.pipeline.fitting import Fitted
from aezoo.pipeline.reconstruction import draws_classes, reconstructor
from aezoo.series import Windows

_CHANNELS, _POINTS = 4, 600


def expected(fitted: Fitted, x: Windows) -> np.ndarray:
    """(n, channels) each row as the model would have had it. NaN if it rebuilds nothing."""
    if detector := fitted.chain.series_detector:
        return detector.expected(x.series)[x.steps]
    found = np.full((len(x), x.shape[2]), np.nan, np.float32)
    for rows, _, rebuilt in _rebuilt(fitted, x):
        own = x[rows]
        found[rows] = rebuilt[np.arange(len(own)), own.steps - own.ends - 1]
    return found


def blame(fitted: Fitted, x: Windows, rejected: np.ndarray) -> np.ndarray:
    """(n, channels) each channel's part in a `rejected` row's score. 0 if the model cannot say."""
    found, x = np.zeros((len(x), x.shape[2]), np.float32), x[rejected]
    if not len(x):
        return found
    if detector := fitted.chain.series_detector:
        found[rejected] = x.of_rows(detector.channel_scores(x.series, live=x.live)) ** 2
        return found
    positions = np.flatnonzero(rejected)
    for rows, windows, rebuilt in _rebuilt(fitted, x):
        found[positions[rows]] = np.square(windows - rebuilt).mean(axis=1)
    return found


def _rebuilt(fitted: Fitted, x: Windows) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Runs of rows, with their windows as they are and as they are rebuilt, if they can be."""
    if fitted.chain.decoder or draws_classes(fitted.chain):
        draw, step = reconstructor(fitted), limits.chunk_rows(len(x), x.length * x.shape[2])
        for rows in (slice(start, start + step) for start in range(0, len(x), step)):
            yield rows, (windows := np.asarray(x[rows])), draw(windows)


def trace(
    fitted: Fitted,
    x: Windows,
    scores: np.ndarray,
    alarms: np.ndarray,
    threshold: float,
    anomalous: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Small arrays from which to draw these rows, which are in time order.

    They hold the few channels that are most to blame for the `alarms`. Of a long series, each short
    run of rows is kept as its least and its greatest value, so that no spike is lost.
    """
    strangest = np.zeros(len(x), bool)
    strangest[np.argsort(-scores)[: np.clip(alarms.sum(), 1, _POINTS)]] = True
    shown = np.argsort(-blame(fitted, x, strangest).sum(axis=0), kind="stable")[:_CHANNELS]
    values = np.where(x.series.missing[:, shown], np.nan, x.series.values[:, shown])[x.steps]
    starts = np.unique(np.linspace(0, len(x), _POINTS, endpoint=False).astype(int))

    def ranges(rows: np.ndarray) -> np.ndarray:
        both = np.stack([np.fmin.reduceat(rows, starts), np.fmax.reduceat(rows, starts)], axis=1)
        return both.reshape(-1, *rows.shape[1:])

    marks = {"trace_alarms": alarms, "trace_anomalous": anomalous}
    return {
        "trace_rows": starts.repeat(2),
        "trace_names": np.array(cast(Any, fitted.preparation).table.feature_names)[shown],
        "trace_values": ranges(values),
        "trace_expected": ranges(expected(fitted, x)[:, shown]),
        "trace_scores": ranges(scores),
        "trace_threshold": np.array(threshold),
        **{k: np.maximum.reduceat(v, starts).repeat(2) for k, v in marks.items() if v is not None},
    }
