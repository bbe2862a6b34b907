"""The recipe: it fits each judge, and measures its errors on held-out blocks of time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from annotated_types import Ge, Le, MaxLen, MinLen
from flax import nnx

from aezoo import Batch, Context, Series, Spec, Unsuitable
from aezoo.threads import one_thread
from aezoo_plugins.series import layout
from aezoo_plugins.series.detector import ARRAYS, SubspaceDetector, as_arrays
from aezoo_plugins.series.judges import Judge, Regression, View
from aezoo_plugins.series.signals import Scaling, Signal
from aezoo_plugins.series.units import HeldOutScores, in_faults

_ROUGHNESS_SEGMENTS, _ROUGHNESS_LENGTHS = 2, (16, 64)
_FORECAST_STEPS, _RELATION_STEPS = 32, 16
_REGRESSION_WINDOWS = 8000
_PERIOD_REACH = 2048
_DRIFTS_ALLOWED = 10

Length = Annotated[int, Ge(4), Le(2**14)]


@dataclass(frozen=True)
class WindowSubspaces:
    """A detector for a time series, by how far its windows lie from subspaces of normal ones.

    Attributes:
        lengths: The windows' lengths in steps, besides one period and two.
        segments: A longer window is averaged down to so many values.
        clusters: The most subspaces for one channel and length.
        rank: The most dimensions of a subspace.
        windows: How many training windows of each length are drawn.
    """

    model: ClassVar = SubspaceDetector

    lengths: Annotated[tuple[Length, ...], MinLen(1), MaxLen(16)] = (16, 64, 256)
    segments: Annotated[int, Ge(2), Le(256)] = 32
    clusters: Annotated[int, Ge(1), Le(256)] = 16
    rank: Annotated[int, Ge(1), Le(64)] = 8
    windows: Annotated[int, Ge(100)] = 1500

    def build(self, spec: Spec, rngs: nnx.Rngs) -> SubspaceDetector:
        """Only the names of the arrays. Their shapes come from the fit."""
        return SubspaceDetector(self.judges, dict.fromkeys(ARRAYS, np.zeros(1, np.float32)))

    def judges(self, lengths: list[int]) -> list[Judge]:
        """The views of windows of these rising `lengths`, and then the two regressions."""

        def view(reads: Any, length: int, segments: int) -> View:
            segments = min(segments, length)
            return View(reads, length, segments, self.clusters, min(self.rank, segments))

        longest = lengths[-1]
        rough = sorted({min(each, longest) for each in _ROUGHNESS_LENGTHS})
        # Of the other channels: the step itself, the mean of the 3 before, and that of the rest.
        reach = min(_RELATION_STEPS, longest)
        relation_edges = np.unique([0, max(reach - 4, 0), reach - 1, reach])
        return [
            *(view(reads, each, self.segments) for each in lengths for reads in ("level", "shape")),
            *(view("roughness", each, _ROUGHNESS_SEGMENTS) for each in rough),
            Regression(np.arange(min(_FORECAST_STEPS, longest // 2) + 2), across=False),
            Regression(relation_edges, across=True),
        ]

    def fit(self, data: Batch, ctx: Context) -> SubspaceDetector:
        series: Any = data.x
        if ctx.spec.kind != "series" or not isinstance(series, Series):
            raise Unsuitable(
                "window-subspaces needs a time series. Name the column of times with "
                "--time-column, or give --kind series."
            )
        rng, scaling = np.random.default_rng(ctx.seed), Scaling.of(series)
        steps, lengths = self._layout(series, scaling, rng)
        values = Signal(series.take(steps), scaling)
        roughness = Signal(rough := values.roughness(), Scaling.of(rough))
        fold, models = layout.folds(values.series, lengths[-1]), []
        usual, live = HeldOutScores(values, fold), HeldOutScores(values, fold)
        with one_thread("blas"):
            for judge in self.judges(lengths):
                signal = roughness if judge.reads == "roughness" else values
                models.append(self._learn(judge, signal, fold >= 0, rng))
                for (centred, latest), least in self._held_out(judge, signal, fold, rng):
                    usual.add(centred, judge.weight, least)
                    live.add(latest, judge.weight, least)
        seen = ~values.series.missing.all(axis=1)
        scores = np.column_stack([usual.scores(), live.scores()])[seen]
        good = ~(in_faults(scores[:, 0]) | in_faults(scores[:, 1]))
        ctx.report_held_out(steps[seen][good], scores[good])
        scalings, units = [scaling, roughness.scaling], [usual.units, live.units]
        return SubspaceDetector(self.judges, as_arrays(lengths, scalings, units, models))

    def _layout(
        self, whole: Series, scaling: Scaling, rng: np.random.Generator
    ) -> tuple[np.ndarray, list[int]]:
        """The steps to learn from, and the windows' lengths."""
        long_blocks = whole.take(layout.sampled_steps(whole, _PERIOD_REACH, rng))
        period = layout.period(Signal(long_blocks, scaling).values)
        wanted = [*self.lengths, period, 2 * period]
        steps = layout.sampled_steps(whole, max(wanted), rng)
        if not (lengths := layout.fitting_lengths(whole.take(steps), wanted)):
            shortest = min(self.lengths)
            raise Unsuitable(
                f"window-subspaces needs {4 * shortest} steps or more, in unbroken stretches that "
                f"hold 18 windows of {shortest}. This series has {len(whole):,}, and its longest "
                f"stretch has {whole.lengths.max():,}."
            )
        return steps, lengths

    def _learn(
        self, judge: Judge, signal: Signal, usable: np.ndarray, rng: np.random.Generator
    ) -> Any:
        ends = layout.whole_windows(signal.series, usable, judge.length)
        most = self.windows if isinstance(judge, View) else _REGRESSION_WINDOWS
        return judge.fit(signal, rng.permutation(ends)[:most], rng)

    def _held_out(
        self, judge: Judge, signal: Signal, fold: np.ndarray, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each error, its (2, channels, steps) usual and live values, and its least spread.

        A step's values are by a fit without its fold. If the early and the late folds give unlike
        relations, the channels only happen to move together, and are not held to it.
        """
        found, usual = np.zeros(()), []
        for each in range(layout.FOLDS):
            errors = judge.errors(self._learn(judge, signal, fold != each, rng), signal)
            by_step = [[own.mean(signal.series), own.latest(signal.series)] for own in errors]
            found = np.where(fold == each, by_step, found)
            usual.append([centred for centred, _ in by_step])
        drift = np.abs(np.subtract(usual[0], usual[-1])).mean(axis=2)
        is_relation = isinstance(judge, Regression) and judge.across
        return zip(found, _DRIFTS_ALLOWED * is_relation * drift, strict=True)
