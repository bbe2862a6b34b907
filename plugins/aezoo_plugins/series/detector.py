"""The fitted model, which joins its judges' errors into one score."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from flax import nnx

from aezoo import Series
from aezoo.threads import one_thread
from aezoo_plugins.series.judges import SMOOTHINGS, Judge, Subspaces, Weights
from aezoo_plugins.series.signals import LONGEST_HOLD, Errors, Scaling, Signal, stride
from aezoo_plugins.series.units import Units

_PIECE_VALUES = 2**18
_MOST_MISFIT = 2
_PARTS: dict[str, Any] = {"view": Subspaces, "forecast": Weights, "relation": Weights}
ARRAYS = ["lengths", "scalings", "units"]
ARRAYS += [f"{part}_{name}" for part, model in _PARTS.items() for name in model._fields]


def as_arrays(
    lengths: list[int], scalings: list[Scaling], units: list[list[Units]], models: list[Any]
) -> dict[str, np.ndarray]:
    """The `ARRAYS`. Those of the views are stacked, since their number depends on the series."""
    *views, forecast, relation = models
    every = lengths, scalings, units, *map(_stacked, zip(*views, strict=True)), *forecast, *relation
    return {name: np.array(each, np.float32) for name, each in zip(ARRAYS, every, strict=True)}


def _stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Padded with zeros to one shape."""
    shape = np.max([each.shape for each in arrays], axis=0)
    return np.stack([np.pad(each, [(0, more) for more in shape - each.shape]) for each in arrays])


class SubspaceDetector(nnx.Module):
    """An `aezoo.SeriesDetector`. With z the `Units.excess` of each error of each channel,

    score = √(Σ over channels of the mean over errors of z²)
    """

    def __init__(self, judges: Callable[[list[int]], list[Judge]], arrays: dict[str, Any]) -> None:
        self.judges = judges
        self.stored = nnx.Dict({name: nnx.Variable(array) for name, array in arrays.items()})

    def step_scores(self, series: Series, *, live: bool) -> np.ndarray:
        return np.linalg.norm(self.channel_scores(series, live=live), axis=1)

    def channel_scores(self, series: Series, *, live: bool) -> np.ndarray:
        return self._scores(series, Errors.latest if live else Errors.mean, live=live)

    def own_scores(self, series: Series) -> np.ndarray:
        return np.linalg.norm(self._scores(series, Errors.least, live=False), axis=1)

    def expected(self, series: Series) -> np.ndarray:
        """Long windows follow a fault least, so a channel is drawn by the longest that fits it."""
        levels = [each for each in self._fitted_judges()[:-2] if each[0].reads == "level"]

        def draw(values: Signal) -> np.ndarray:
            drawn = np.array([v.expected(model, values) for v, model in levels[len(levels) // 2 :]])
            misfit = np.median(np.abs(drawn - values.values), axis=2)
            longest = (misfit <= _MOST_MISFIT * misfit[0]).cumsum(axis=0).argmax(axis=0)
            mean, deviation, *_ = (each[:, None] for each in values.scaling)
            return mean + deviation * drawn[longest, np.arange(len(longest))]

        return self._in_pieces(draw, series)

    def memory(self) -> int:
        *views, forecast, _ = self.judges(self._lengths())
        longest = max(*(view.length for view in views), forecast.length + max(SMOOTHINGS))
        # A roughness may be held through one gap, and have been measured across another.
        reach = longest + 3 * (LONGEST_HOLD + 1)
        return (reach // stride(longest) + 2) * stride(longest)

    def _scores(
        self, series: Series, by_step: Callable[[Errors, Series], np.ndarray], *, live: bool
    ) -> np.ndarray:
        """(steps, channels)"""
        judges = self._fitted_judges()
        units = [Units(*each) for each in self._array("units")[int(live)]]

        def score(values: Signal) -> np.ndarray:
            roughness = Signal(values.roughness(), Scaling(*self._array("scalings")[1]))
            errors = (
                by_step(each, values.series)
                for judge, model in judges
                for each in judge.errors(model, roughness if judge.reads == "roughness" else values)
            )
            squares = (own.excess(each) ** 2 for own, each in zip(units, errors, strict=True))
            return np.sqrt(sum(squares) / len(units))

        return self._in_pieces(score, series)

    def _in_pieces(self, answer: Callable[[Signal], np.ndarray], series: Series) -> np.ndarray:
        """(steps, channels) from overlapping pieces, so that little is held besides the answer."""
        found, memory = np.empty(series.values.shape, np.float32), self.memory()
        size = max(_PIECE_VALUES // series.values.shape[1], 16 * memory)
        scaling = Scaling(*self._array("scalings")[0])
        for start in range(0, len(series), size):
            first = max(start - memory, 0)
            first -= series.since_start[first] % memory
            piece = series.take(np.arange(first, min(start + size + memory, len(series))))
            with one_thread("blas"):
                answers = answer(Signal(piece, scaling))
            found[start : start + size] = answers.T[start - first :][:size]
        return found

    def _fitted_judges(self) -> list[tuple[Any, Any]]:
        """Each judge, with what it has learned. This undoes `as_arrays`."""
        stacked, *weights = (
            model(*(self._array(f"{part}_{name}") for name in model._fields))
            for part, model in _PARTS.items()
        )
        judges: list[Any] = self.judges(self._lengths())
        subspaces = []
        for view, means, axes, variances, *others in zip(judges[:-2], *stacked, strict=True):
            rank, segments = view.rank, view.segments
            own = means[..., :segments], axes[..., :rank, :segments], variances[..., :rank]
            subspaces.append(Subspaces(*map(np.ascontiguousarray, own), *others))
        return list(zip(judges, subspaces + weights, strict=True))

    def _lengths(self) -> list[int]:
        return self._array("lengths").astype(int).tolist()

    def _array(self, name: str) -> np.ndarray:
        # In 64 bits, since BLAS rounds a window differently beside other windows.
        return np.asarray(self.stored[name].get_value(), float)
