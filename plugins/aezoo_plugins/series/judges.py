"""Models of normal windows. Each gives every channel an error of its own, which places the blame.

With t a judge's typical error in training, and s the slack that a window's gaps give it, an error e
counts as e · t / √(t² + s²).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from aezoo.training.local_pca import Components, kmeans, local_pca
from aezoo_plugins.series.signals import Errors, Signal, running_sums, scored_windows, stride

_VALUES_AT_ONCE = 2**17
_CLUSTER_WINDOWS = 40
_LEAST_PLACES, _MOST_LEFT_OUT = 4, 0.1
_LEAST_TYPICAL = 1e-4
_FORGIVENESS = 0.1
SMOOTHINGS = (1, 8, 32)
_FORECAST_RIDGE, _RELATION_RIDGE = 1e-3, 1e-2


class Subspaces(NamedTuple):
    """One view's clusters of normal windows, for each channel."""

    means: np.ndarray
    """(channels, clusters, segments)"""
    axes: np.ndarray
    """(channels, clusters, rank, segments)"""
    variances: np.ndarray
    """(channels, clusters, rank)"""
    scatter: np.ndarray
    """(channels,) the mean squared distance from a segment to its cluster's mean."""
    typical: np.ndarray
    """(channels,) the root mean square of the training windows' residuals."""


@dataclass(frozen=True)
class View:
    """Judges windows of one length by their residual from the nearest of some local subspaces.

    An axis of variance v forgives v / (v + r) of a window's squared projection on it, where r is
    a tenth of the scatter within clusters. So the subspaces have soft edges.
    """

    reads: Literal["level", "shape", "roughness"]
    """The values; the values less the window's mean; or the logs of their changes."""
    length: int
    segments: int
    clusters: int
    rank: int

    @property
    def weight(self) -> float:
        """Of its errors in the score. Levels count for less, since sound machines drift."""
        return 0.7 if self.reads == "level" else 1

    @property
    def edges(self) -> np.ndarray:
        return np.linspace(0, self.length, self.segments + 1).round().astype(int)

    def _windows(self, signal: Signal, ends: np.ndarray) -> np.ndarray:
        windows = signal.windows(ends, self.edges)
        return windows - windows.mean(axis=2, keepdims=True) if self.reads == "shape" else windows

    def fit(self, signal: Signal, ends: np.ndarray, rng: np.random.Generator) -> Subspaces:
        found, places = [], ends // self.length
        every = zip(self._windows(signal, ends), signal.fullest(ends, self.length), strict=True)
        for windows, full in every:
            own = self._components(windows[full].astype(np.float32), places[full], rng)
            shares, spanned = own.weights / own.weights.sum(), np.sum(own.variances > 0, axis=1)
            outside = own.rest * (self.segments - spanned)
            scatter = shares @ (own.variances.sum(axis=1) + outside) / self.segments
            left = own.variances * (1 - _forgiven(own.variances, scatter))
            typical = np.sqrt(shares @ (left.sum(axis=1) + outside) / self.segments)
            # Repeating clusters gives every channel as many, and changes no residual.
            each = np.arange(self.clusters) % len(shares)
            found.append((own.means[each], own.axes[each], own.variances[each], scatter, typical))
        return Subspaces(*(np.array(each, np.float32) for each in zip(*found, strict=True)))

    def _components(
        self, windows: np.ndarray, places: np.ndarray, rng: np.random.Generator
    ) -> Components:
        """A subspace for each cluster whose windows come from several places in time.

        Any other would spell out one piece of the series, and vouch for an anomaly that happened
        there. If that leaves out many windows, there were too many clusters.
        """
        # Equal windows have equal projections, and no others do.
        keys = (windows * rng.normal(size=self.segments)).sum(axis=1).round(6)
        _, first, copy_of, counts = np.unique(keys, True, True, True)
        distinct, clusters = windows[first], [np.arange(len(first))]
        count = min(self.clusters, len(first) // _CLUSTER_WINDOWS)
        while count > 1:
            kept = [
                rows
                for rows in kmeans(distinct, count, 1, rng)
                if len(set(places[np.bincount(rows, minlength=len(first))[copy_of] > 0].tolist()))
                >= _LEAST_PLACES
            ]
            if sum(counts[rows].sum() for rows in kept) >= (1 - _MOST_LEFT_OUT) * len(windows):
                clusters = kept
                break
            count //= 2
        return local_pca(distinct, [(rows, counts[rows]) for rows in clusters], self.rank)

    def errors(self, model: Subspaces, signal: Signal) -> list[Errors]:
        ends = scored_windows(signal.series, self.length, stride(self.length))
        found = np.zeros((2, len(model.means), len(ends)))
        # The part of each projection to take away, so that what is left has the forgiven length.
        taken = 1 - np.sqrt(1 - _forgiven(model.variances, model.scatter[:, None, None]))
        for block in _blocks(len(ends), model.variances.size + model.means[:, 0].size):
            windows = self._windows(signal, ends[block])
            nearest, along = _nearest(model, windows)
            squares = (windows - _points(model, nearest, along * taken[nearest])) ** 2
            recent = squares[..., -max(1, self.segments // 4) :]
            found[..., block] = np.sqrt([squares.mean(axis=2), recent.mean(axis=2)])
            if signal.has_gaps:
                slack = np.sqrt(np.mean(signal.slack(ends[block], self.edges) ** 2, axis=2))
                found[..., block] *= _discount(model.typical, slack)
        return [Errors(self.length, stride(self.length), *found)]

    def expected(self, model: Subspaces, signal: Signal) -> np.ndarray:
        """(channels, steps) the mean of the windows' projections, each within two deviations.

        Steps that no window covers keep their values.
        """
        ends = scored_windows(signal.series, self.length, stride(self.length))
        middles, offsets = (self.edges[1:] + self.edges[:-1] - 1) / 2, np.arange(self.length)
        to_steps = np.array([np.interp(offsets, middles, unit) for unit in np.eye(self.segments)])
        total, count = np.zeros(signal.values.shape), np.zeros(len(signal.series))
        for block in _blocks(len(ends), model.variances.size + len(total) * self.length):
            nearest, along = _nearest(model, self._windows(signal, ends[block]))
            reach = 2 * np.sqrt(model.variances[nearest])
            drawn = _points(model, nearest, along.clip(-reach, reach)) @ to_steps
            steps = ends[block, None] + 1 - self.length + offsets
            np.add.at(count, steps, 1)
            for sums, own in zip(total, drawn, strict=True):
                np.add.at(sums, steps.ravel(), own.ravel())
        return np.where(count > 0, total / np.maximum(count, 1), signal.values)


def _forgiven(variances: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    return variances / (variances + _FORGIVENESS * scatter + 1e-12)


def _nearest(model: Subspaces, windows: np.ndarray) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The index of each window's best cluster, and its (channels, windows, rank) projections."""
    channels, clusters, rank, segments = model.axes.shape
    along = windows @ model.axes.reshape(channels, -1, segments).mT
    along = along.reshape(channels, -1, clusters, rank)
    along -= np.einsum("ckrs,cks->ckr", model.axes, model.means)[:, None]
    forgiven = _forgiven(model.variances, model.scatter[:, None, None])
    # The squared residual, less the window's own squared length, which no cluster changes.
    residuals = np.sum(model.means**2, axis=2)[:, None] - 2 * windows @ model.means.mT
    residuals -= np.einsum("cwkr,cwkr,ckr->cwk", along, along, forgiven)
    channel, best = np.arange(channels)[:, None], residuals.argmin(axis=2)
    return (channel, best), along[channel, np.arange(windows.shape[1]), best]


def _points(model: Subspaces, nearest: tuple[np.ndarray, ...], along: np.ndarray) -> np.ndarray:
    """(channels, windows, segments) the windows that have these coordinates in these clusters."""
    return model.means[nearest] + np.einsum("cwr,cwrs->cws", along, model.axes[nearest])


class Weights(NamedTuple):
    """A channel's error is the size of the weighted sum of a window's segments, less the offset."""

    weights: np.ndarray
    """(channels, inputs), with 1 for the channel's own latest value."""
    offsets: np.ndarray
    typical: np.ndarray
    """(channels,) the root mean square of the errors in training."""


@dataclass(frozen=True, eq=False)
class Regression:
    """Judges each step by a ridge regression, whose errors it averages over each of `SMOOTHINGS`.

    A forecast from the channel's own past catches spikes. One `across` channels, from the others'
    present and past alone, catches sensors that stop agreeing.
    """

    edges: np.ndarray
    """Those of a window's segments, of which the last is the step itself."""
    across: bool
    reads: ClassVar = "level"

    @property
    def length(self) -> int:
        return int(self.edges[-1])

    @property
    def weight(self) -> float:
        """Of its errors in the score. A forecast counts for more, as it marks the very rows."""
        return 1 if self.across else 1.4

    def fit(self, signal: Signal, ends: np.ndarray, rng: np.random.Generator) -> Weights:
        windows = signal.windows(ends, self.edges)
        (channels, _, segments), where = windows.shape, signal.fullest(ends, self.length)
        if self.across:
            inputs = windows.mT.reshape(channels * segments, -1)
            precision = _precision(inputs, _RELATION_RIDGE).reshape(channels, segments, -1)
            # Of a Gaussian x with precision P, the block B less its regression on all the rest
            # is P_BB⁻¹ P_B x.
            own = np.einsum("csct->cst", precision.reshape(channels, segments, channels, segments))
            weights = np.linalg.solve(own, precision)[:, -1]
        else:
            every = zip(windows, where, strict=True)
            weights = np.array(
                [_precision(own[full].T, _FORECAST_RIDGE)[-1] for own, full in every]
            )
            weights /= weights[:, -1:]
        sums = self._weighted(weights, windows)
        found = weights, sums.mean(axis=1, where=where), sums.std(axis=1, where=where)
        return Weights(*(each.astype(np.float32) for each in found))

    def _weighted(self, weights: np.ndarray, windows: np.ndarray) -> np.ndarray:
        """(channels, windows)"""
        if self.across:
            every = np.broadcast_to(windows, (len(weights), *windows.shape[1:]))
            return weights @ every.mT.reshape(weights.shape[1], -1)
        return (windows @ weights[..., None])[..., 0]

    def errors(self, model: Weights, signal: Signal) -> list[Errors]:
        series, steps = signal.series, np.arange(len(signal.series))
        found = np.zeros(signal.values.shape)
        for block in _blocks(len(steps), len(found) * len(self.edges)):
            sums = self._weighted(model.weights, signal.windows(steps[block], self.edges))
            slack = self._weighted(np.abs(model.weights), signal.slack(steps[block], self.edges))
            found[:, block] = np.abs(sums - model.offsets[:, None]) * _discount(
                model.typical, slack
            )
        totals, smoothed, echo = running_sums(found), [], 0 if self.across else self.length - 1
        for length in SMOOTHINGS:
            stops = scored_windows(series, length, 1) + 1
            means = (totals.take(stops, axis=1) - totals.take(stops - length, axis=1)) / length
            smoothed.append(Errors(length, 1, means, means, echo))
        return smoothed


Judge = View | Regression


def _precision(inputs: np.ndarray, ridge: float) -> np.ndarray:
    """The inverse of the covariance of (inputs, n), with `ridge` added to its diagonal."""
    return np.linalg.inv(np.cov(inputs, bias=True) + ridge * np.eye(len(inputs)))


def _discount(typical: np.ndarray, slack: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(1 + (slack / np.maximum(typical, _LEAST_TYPICAL)[:, None]) ** 2)


def _blocks(count: int, width: int) -> Iterator[slice]:
    """Of so many windows, each with `width` numbers to its name, as many as stay in the cache."""
    step = max(_VALUES_AT_ONCE // width, 16)
    return (slice(start, start + step) for start in range(0, count, step))
