"""The recipe, and the fitted model that joins its judges' errors into one score."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from annotated_types import Ge, Le, MaxLen, MinLen
from flax import nnx

from aezoo import Batch, Context, Series, Spec, Unsuitable
from aezoo.threads import one_thread
from aezoo_plugins.series import layout
from aezoo_plugins.series.judges import SMOOTHINGS, Regression, Subspaces, View, Weights
from aezoo_plugins.series.signals import LONGEST_HOLD, Scaling, Signal, stride

_ROUGHNESS_SEGMENTS, _ROUGHNESS_LENGTHS = 2, (16, 64)
_ORDER = 32
_RELATION_EDGES = np.array([0, 12, 15, 16])
_REGRESSION_WINDOWS = 8000
_LEAST_SPREAD, _LEAST_AMONG_SEVERAL, _CONSTANT_SPREAD = 1e-3, 0.06, 0.25
_PIECE_VALUES = 2**18
_PERIOD_REACH = 2048

Judge = View | Regression


class Signals(NamedTuple):
    values: Signal
    roughness: Signal

    def read_by(self, judge: Judge) -> Signal:
        rough = isinstance(judge, View) and judge.reads == "roughness"
        return self.roughness if rough else self.values


class SubspaceDetector(nnx.Module):
    """An `aezoo.SeriesDetector`."""

    def __init__(self, recipe: "WindowSubspaces", arrays: dict[str, Any]) -> None:
        self.recipe = recipe
        self.stored = nnx.Dict({name: nnx.Variable(array) for name, array in arrays.items()})

    def _array(self, name: str) -> np.ndarray:
        # In 64 bits, since BLAS rounds a window differently beside other windows.
        return np.asarray(self.stored[name].get_value(), float)

    @property
    def lengths(self) -> list[int]:
        return self._array("lengths").astype(int).tolist()

    def _judges(self) -> list[tuple[Any, Any]]:
        """Each judge, with what it has learned."""
        *views, forecast, relation = self.recipe.judges(self.lengths)
        stacked = [self._array(f"view_{name}") for name in Subspaces._fields]
        found: list[tuple[Any, Any]] = []
        for view, means, axes, variances, *others in zip(views, *stacked, strict=True):
            k, r, s = view.clusters, view.rank, view.segments
            own = means[:, :k, :s], axes[:, :k, :r, :s], variances[:, :k, :r]
            found.append((view, Subspaces(*map(np.ascontiguousarray, own), *others)))
        for name, judge in ("forecast", forecast), ("relation", relation):
            found.append((judge, Weights(*(self._array(f"{name}_{f}") for f in Weights._fields))))
        return found

    def _signals(self, series: Series) -> Signals:
        of_values, of_roughness = (Scaling(*each) for each in self._array("scalings"))
        values = Signal(series, of_values)
        return Signals(values, Signal(values.roughness(), of_roughness))

    def step_scores(self, series: Series, *, live: bool) -> np.ndarray:
        return np.linalg.norm(self.channel_scores(series, live=live), axis=1)

    def channel_scores(self, series: Series, *, live: bool) -> np.ndarray:
        judges, medians, spreads = self._judges(), self._array("medians"), self._array("spreads")

        def score(signals: Signals) -> np.ndarray:
            errors = (
                each.by_step(signals.values.series, live=live)
                for judge, model in judges
                for each in judge.errors(model, signals.read_by(judge))
            )
            units = zip(errors, medians[:, int(live)], spreads[:, int(live)], strict=True)
            return np.sqrt(sum(_excess(*each) ** 2 for each in units) / len(medians))

        return self._in_pieces(score, series)

    def expected(self, series: Series) -> np.ndarray:
        levels = [each for each in self._judges()[:-2] if each[0].reads == "level"]
        view, model = levels[len(levels) // 2]

        def draw(signals: Signals) -> np.ndarray:
            mean, deviation, _ = (each[:, None] for each in signals.values.scaling)
            return mean + deviation * view.expected(model, signals.values)

        return self._in_pieces(draw, series)

    def memory(self) -> int:
        longest = max(*self.lengths, _ORDER + max(SMOOTHINGS))
        # A roughness may be held through one gap, and have been measured across another.
        reach = longest + 3 * (LONGEST_HOLD + 1)
        return (reach // stride(longest) + 2) * stride(longest)

    def _in_pieces(self, answer: Callable[[Signals], np.ndarray], series: Series) -> np.ndarray:
        """(steps, channels) from overlapping pieces, so that little is held besides the answer."""
        found, memory = np.empty(series.values.shape, np.float32), self.memory()
        size = max(_PIECE_VALUES // found.shape[1], 16 * memory)
        with one_thread("blas"):
            for start in range(0, len(series), size):
                first = max(start - memory, 0)
                first -= series.since_start[first] % memory
                piece = series.take(np.arange(first, min(start + size + memory, len(series))))
                found[start : start + size] = answer(self._signals(piece)).T[start - first :][:size]
        return found


def _excess(errors: np.ndarray, medians: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    return np.maximum(errors - medians[:, None], 0) / spreads[:, None]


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

    lengths: Annotated[tuple[Annotated[int, Ge(4), Le(2**14)], ...], MinLen(1), MaxLen(16)] = (
        16,
        64,
        256,
    )
    segments: Annotated[int, Ge(2), Le(256)] = 32
    clusters: Annotated[int, Ge(1), Le(256)] = 16
    rank: Annotated[int, Ge(1), Le(64)] = 8
    windows: Annotated[int, Ge(100)] = 1500

    def build(self, spec: Spec, rngs: nnx.Rngs) -> SubspaceDetector:
        """Only the names of the arrays. Their shapes come from the fit."""
        names = ["lengths", "scalings", "medians", "spreads"]
        names += [f"view_{name}" for name in Subspaces._fields]
        names += [f"{kind}_{name}" for kind in ("forecast", "relation") for name in Weights._fields]
        return SubspaceDetector(self, dict.fromkeys(names, np.zeros(1, np.float32)))

    def judges(self, lengths: list[int]) -> list[Any]:
        def view(reads: Any, length: int, segments: int) -> View:
            segments = min(segments, length)
            return View(reads, length, segments, self.clusters, min(self.rank, segments))

        longest = lengths[-1]
        rough = sorted({min(each, longest) for each in _ROUGHNESS_LENGTHS})
        return [
            *(view(reads, each, self.segments) for each in lengths for reads in ("level", "shape")),
            *(view("roughness", each, _ROUGHNESS_SEGMENTS) for each in rough),
            Regression(np.arange(min(_ORDER, longest // 2) + 2), across=False),
            Regression(np.unique((_RELATION_EDGES - 16 + min(16, longest)).clip(0)), across=True),
        ]

    def fit(self, data: Batch, ctx: Context) -> SubspaceDetector:
        series: Any = data.x
        if ctx.spec.kind != "series" or not isinstance(series, Series):
            raise Unsuitable(
                "window-subspaces needs a time series. Name the column of times with "
                "--time-column, or give --kind series."
            )
        with one_thread("blas"):
            arrays, steps, scores = self.fitted(series, np.random.default_rng(ctx.seed))
        ctx.report_held_out(steps, scores)
        return SubspaceDetector(self, arrays)

    def fitted(self, whole: Series, rng: np.random.Generator) -> Any:
        scaling = Scaling.of(whole)
        long_blocks = whole.take(layout.sampled_steps(whole, _PERIOD_REACH, rng))
        period = layout.period(Signal(long_blocks, scaling).values)
        wanted = [*self.lengths, period, 2 * period]
        steps = layout.sampled_steps(whole, max(wanted), rng)
        series = whole.take(steps)
        if not (lengths := layout.fitting_lengths(series, wanted)):
            shortest = min(self.lengths)
            raise Unsuitable(
                f"window-subspaces needs {4 * shortest} steps or more, in unbroken stretches that "
                f"hold 18 windows of {shortest}. This series has {len(whole):,}, and its longest "
                f"stretch has {whole.lengths.max():,}."
            )
        values = Signal(series, scaling)
        roughness = values.roughness()
        signals = Signals(values, Signal(roughness, Scaling.of(roughness)))
        fold, judges = layout.folds(series, lengths[-1]), self.judges(lengths)
        switches = np.array(
            [
                len(np.unique(each[~gaps])) == 2
                for each, gaps in zip(series.values.T, series.missing.T, strict=True)
            ]
        )
        least = _LEAST_AMONG_SEVERAL if len(switches) > 1 else _LEAST_SPREAD
        least = np.where(scaling.deviation > 0, least, _CONSTANT_SPREAD)
        models, units, squares = [], [], np.zeros((2, len(series)))
        for judge in judges:
            signal = signals.read_by(judge)
            models.append(self._learn(judge, signal, fold >= 0, rng))
            for errors in self._held_out(judge, signal, fold, rng):
                units.append([_units(each, series.missing.T, switches, least) for each in errors])
                for total, each, own in zip(squares, errors, units[-1], strict=True):
                    total += np.sum(_excess(each, *own) ** 2, axis=0)
        *views, forecast, relation = models
        medians, spreads = np.moveaxis(np.array(units), 2, 0)
        arrays = {"lengths": lengths, "medians": medians, "spreads": spreads}
        arrays["scalings"] = [each.scaling for each in signals]
        for name, each in zip(Subspaces._fields, zip(*views, strict=True), strict=True):
            arrays[f"view_{name}"] = _stacked(each)
        for kind, model in ("forecast", forecast), ("relation", relation):
            arrays |= {f"{kind}_{name}": each for name, each in model._asdict().items()}
        seen = ~series.missing.all(axis=1)
        arrays = {name: np.array(each, np.float32) for name, each in arrays.items()}
        return arrays, steps[seen], np.sqrt(squares / len(units)).T[seen]

    def _learn(self, judge: Any, signal: Signal, usable: np.ndarray, rng: Any) -> Any:
        ends = layout.whole_windows(signal.series, usable, judge.length)
        most = self.windows if isinstance(judge, View) else _REGRESSION_WINDOWS
        return judge.fit(signal, rng.permutation(ends)[:most], rng)

    def _held_out(self, judge: Any, signal: Signal, fold: np.ndarray, rng: Any) -> Iterator[Any]:
        """(errors, 2, channels, steps) usual and live, by a fit without each step's fold."""
        found: Any = 0
        for each in range(layout.FOLDS):
            errors = judge.errors(self._learn(judge, signal, fold != each, rng), signal)
            by_step = [
                [e.by_step(signal.series, live=live) for live in (False, True)] for e in errors
            ]
            found = np.where(fold == each, by_step, found)
        return found


def _units(errors: np.ndarray, missing: np.ndarray, switches: np.ndarray, least: Any) -> Any:
    found = []
    for own, gaps, switch in zip(errors, missing, switches, strict=True):
        own = own[~gaps] if not gaps.all() else own
        median, high = np.quantile(own, [0.5, 0.95])
        found.append((median, max((own.max() if switch else high) - median, own.std())))
    medians, spreads = np.array(found).T
    return medians, np.maximum(spreads, least)


def _stacked(arrays: tuple[np.ndarray, ...]) -> np.ndarray:
    """Padded with zeros to one shape."""
    shape = np.max([each.shape for each in arrays], axis=0)
    return np.stack([np.pad(each, [(0, more) for more in shape - each.shape]) for each in arrays])
