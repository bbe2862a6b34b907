"""Metric learning: the ways of measuring distance, each shared by all classes.

A scaling centres, divides and weights each coordinate, and then stretches a few directions.
Throughout, `u` is rows before that stretch, and `z` rows after it. `y` counts from 0 without gaps.
"""

from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from aezoo import Spec, row_identities
from aezoo.training.local_pca import principal_axes, without_lone_values
from aezoo_plugins.mixture.class_rows import mean_of_present
from aezoo_plugins.mixture.encoding import FAR, Additive, Encoding, as_weights, relevance

Name = Literal[
    "raw",
    "standard",
    "whitened",
    "relevant",
    "robust",
    "learned",
    "curves",
    "discriminant",
    "additive",
]
LabelFree = Literal["raw", "standard", "range", "whitened", "principal"]
ON_CURVES = ("curves", "discriminant", "additive")

_AXES, _SHRINKAGE, _LEAST_STRETCH = 32, 0.1, 0.03
_KERNEL_ROWS, _RIDGE, _PROBES = 1000, 0.03, 512
"""`class_gradients` is fitted to so many rows with this ridge, and measured at so many."""
_LEAST_CODE_SPREAD = 0.1
"""In log odds. A category whose code varies less says little, and is not blown up to match."""


class Stretch(NamedTuple):
    """The symmetric linear map I + axesᵀ diag(gains - 1) axes, which scales a few directions."""

    axes: Any
    """(axes, coordinates), orthonormal or zero."""
    gains: Any

    def __call__(self, x: Any) -> Any:
        """(..., coordinates) -> (..., coordinates)"""
        if not len(self.gains):
            return x
        return x + (x @ (self.axes.T * (self.gains[None] - 1))) @ self.axes

    @property
    def inverse(self) -> "Stretch":
        return Stretch(self.axes, 1 / self.gains)


class Scaling(NamedTuple):
    """Each coordinate is scaled by itself, which keeps a gap in its place. Then comes `stretch`."""

    sources: Any
    """The encoding's coordinates that it reads: for a number, either that or its curve."""
    centre: Any
    spread: Any
    squashed: Any
    """Which coordinates go through asinh, once centred and divided by their spread."""
    weights: Any
    stretch: Stretch

    def scale(self, encoded: Any) -> Any:
        xp = encoded.__array_namespace__()
        if xp is np and (self.sources == np.arange(len(self.sources))).all():
            encoded = encoded[:, : len(self.sources)]
        elif len(self.sources) < encoded.shape[1]:
            encoded = xp.take(encoded, self.sources, axis=1)
        u = encoded - self.centre[None]
        u /= self.spread[None]
        if xp is not np or self.squashed.any():
            u = xp.where(self.squashed[None], xp.asinh(u), u)
        u *= self.weights[None]
        return u.clip(-FAR, FAR, out=u) if xp is np else u.clip(-FAR, FAR)

    def unscale(self, u: Any) -> Any:
        xp = u.__array_namespace__()
        u = u / xp.where(self.weights > 0, self.weights, 1)[None]
        u = xp.where(self.squashed[None], xp.sinh(u.clip(-40, 40)), u)
        return u * self.spread[None] + self.centre[None]

    def padded(self, axes: int) -> "Scaling":
        """The same map with this many axes, so that it can be stacked with others."""
        more = axes - len(self.stretch.gains)
        gains = np.pad(self.stretch.gains, (0, more), constant_values=1)
        return self._replace(stretch=Stretch(np.pad(self.stretch.axes, ((0, more), (0, 0))), gains))


class ScalingLearner:
    """Learns scalings from labelled rows. Under each, the variance within a class is about 1."""

    whitened_axes, shrinkage = _AXES, _SHRINKAGE

    def __init__(
        self,
        x: np.ndarray,
        y: np.ndarray,
        spec: Spec,
        model: Additive | Encoding,
        rng: np.random.Generator,
    ) -> None:
        """`model` gives the coordinates. The scalings in `ON_CURVES` need an additive one."""
        self.additive = model if isinstance(model, Additive) else None
        self.encoding = model.encoding if isinstance(model, Additive) else model
        encoded, self.y = self.encoding(x), y
        self.mean = mean_of_present(encoded)
        self.encoded = np.where(np.isnan(encoded), self.mean, encoded)
        self.deviation = self.encoded.std(axis=0, dtype=np.float64).astype(np.float32)
        self.few = rng.permutation(len(x))[:_KERNEL_ROWS]
        self.size = encoded.shape[1] - (len(self.additive.curved) if self.additive else 0)
        self.units = np.zeros(self.size)
        """The original size of each number's unit, and 0 for other coordinates."""
        plain = self.encoding.plain
        self.units[: len(plain)] = np.array(spec.units)[plain] if spec.units else 1

    def learn(self, name: Name | LabelFree) -> Scaling:
        match name:
            case "raw":
                scaling = self._raw()
            case "standard":
                scaling = self._standard
            case "range":
                extents = np.ptp(self.encoded[:, : self.size], axis=0)
                scaling = self._standard._replace(
                    spread=np.maximum(extents, 2 * self._standard.spread)
                )
            case "whitened":
                scaling = self._whitened(self._standard)
            case "principal":
                # With as many axes as the rows span, their subspace would pass through every one.
                most_axes = min(_AXES, len(self._distinct) // 2)
                stretch = self._whitening(self._standard, most_axes, _SHRINKAGE)
                scaling = self._standard._replace(stretch=stretch.inverse)
            case "relevant":
                weights = relevance(self.encoded[:, : self.size], self.y)
                scaling = self._standard._replace(weights=weights * self._standard.weights)
            case "robust":
                scaling = self._reweighted(self._squashed(), rounds=3)
            case "learned":
                scaling = self._stretched(self._reweighted(self._standard, rounds=2))
            case "curves":
                scaling = self._whitened(self._curves)
            case "discriminant":
                scaling = self._along_logits(gain=2)
            case "additive":
                scaling = self._along_logits(gain=20)
        z = self._rows(scaling)
        # The share of the total keeps the unit sane when classes are single points.
        variance = np.mean(self._within(z) ** 2) + 0.05 * z.var(axis=0).mean()
        unit = np.sqrt(variance) if variance > 1e-12 else 1
        return scaling._replace(weights=(scaling.weights / unit).astype(np.float32))

    @cached_property
    def _distinct(self) -> np.ndarray:
        """One position for each row, however often it is repeated."""
        return np.unique(row_identities(self.encoded)[0], return_index=True)[1]

    def _centred(self, sources: np.ndarray, weights: np.ndarray) -> Scaling:
        ones, none = np.ones(self.size, np.float32), np.zeros((0, self.size), np.float32)
        stretch, weights = Stretch(none, ones[:0]), weights.astype(np.float32)
        return Scaling(
            sources.astype(np.int32), self.mean[sources], ones, ones < 0, weights, stretch
        )

    @cached_property
    def _standard(self) -> Scaling:
        """In standard deviations. It leaves out the pairs, which only curves are comparable to."""
        deviation, own = self.deviation[: self.size], np.arange(self.size)
        numbers = self.units > 0
        typical = np.sqrt(np.mean(deviation[numbers] ** 2)) if numbers.any() else 0
        # A column that hardly varies here must not turn a later small change into a vast one.
        least = np.where(numbers, 0.1 * (typical or 1), _LEAST_CODE_SPREAD)
        spread = np.maximum(deviation, least * self._floored())
        spread[np.flatnonzero(self.encoding.one_hot >= 0)] = 0.5
        pairs = self.additive.pairs if self.additive else 0
        return self._centred(own, own < self.size - pairs)._replace(
            spread=spread.astype(np.float32)
        )

    def _floored(self) -> np.ndarray:
        """Which coordinates have a floor under their spread."""
        return np.ones(self.size, bool)

    def _raw(self) -> Scaling:
        """In the columns' own units, which the preparation had divided out."""
        if not (numbers := self.units > 0).any():
            return self._standard
        units = np.where(numbers, self.units, np.median(self.units[numbers]))
        weights = np.maximum(units / units.max(), 1e-4) * self._standard.weights
        spread = np.where(numbers, np.float32(1), self._standard.spread)
        return self._standard._replace(spread=spread, weights=weights.astype(np.float32))

    def _squashed(self) -> Scaling:
        """asinh((x - median) / interquartile range), which pulls in outliers."""
        # Sorting is vectorised, and leaves little for the partitions of `quantile` to do.
        ordered = np.sort(self.encoded[:, : self.size].T)
        quartiles = np.quantile(ordered, [0.25, 0.5, 0.75], axis=1, overwrite_input=True)
        low, median, high = quartiles.astype(np.float32)
        standard, numbers = self._standard.spread, self.units > 0
        spread = np.where(numbers & (high - low > 1e-4 * standard), high - low, standard)
        return self._standard._replace(centre=median, spread=spread, squashed=numbers)

    @cached_property
    def _curves(self) -> Scaling:
        """In log odds. A number without a curve is left out."""
        assert self.additive
        sources, curved = np.arange(self.size), self.additive.curved
        sources[curved] = self.size + np.arange(len(curved))
        return self._centred(sources, sources >= len(self.encoding.plain))

    def _whitened(self, scaling: Scaling) -> Scaling:
        return scaling._replace(
            stretch=self._whitening(scaling, self.whitened_axes, self.shrinkage)
        )

    def _whitening(self, scaling: Scaling, most_axes: int, shrinkage: float) -> Stretch:
        """Evens out the pooled covariance within classes, shrunk towards a sphere."""
        within = self._within(without_lone_values(scaling.scale(self.encoded), self._distinct))
        axes, variances, rest = principal_axes(within, min(max(most_axes, 1), self.size))
        ridge = shrinkage * np.mean(within**2) + 1e-12
        gains = np.sqrt((rest + ridge) / (variances + ridge)).astype(np.float32)
        return Stretch(axes, np.where(variances > 0, gains, 1))

    def _reweighted(self, scaling: Scaling, rounds: int) -> Scaling:
        """Weights each coordinate by how fast the class changes along it."""
        for _ in range(rounds):
            steepness = np.linalg.norm(self._gradients(scaling), axis=0) * scaling.weights
            scaling = scaling._replace(weights=as_weights(steepness) * self._standard.weights)
        return scaling

    def _stretched(self, scaling: Scaling) -> Scaling:
        """Lengthens the directions in which the class changes fastest."""
        steps = self._gradients(scaling)
        steps /= np.sqrt(np.mean(steps**2)) or 1
        axes, variances, rest = principal_axes(steps, min(_AXES, self.size))
        gains = np.sqrt((np.maximum(variances, rest) + _LEAST_STRETCH) / (rest + _LEAST_STRETCH))
        return scaling._replace(stretch=Stretch(axes, gains.astype(np.float32)))

    def _along_logits(self, gain: float) -> Scaling:
        """Lengthens the directions in which the curves add up to the additive model's logits."""
        axes, sizes = self._logit_directions
        return self._curves._replace(stretch=Stretch(axes, (1 + gain * sizes).astype(np.float32)))

    @cached_property
    def _logit_directions(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.additive
        used = np.flatnonzero(self._curves.weights)
        logits = self.additive.logits - self.additive.logits.mean(axis=0)
        slopes = np.zeros((logits.shape[1], self.size), np.float32)
        slopes[:, used] = np.linalg.lstsq(self._rows(self._curves)[:, used], logits, 1e-3)[0].T
        axes, squares, _ = principal_axes(slopes, min(_AXES, *slopes.shape))
        return axes, np.sqrt(squares / (squares[0] or 1))

    def _rows(self, scaling: Scaling, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return scaling.stretch(scaling.scale(self.encoded[rows]))

    def _gradients(self, scaling: Scaling) -> np.ndarray:
        return class_gradients(self._rows(scaling, self.few), self.y[self.few])

    def _within(self, z: np.ndarray) -> np.ndarray:
        """Each row less its class's mean."""
        counts = np.bincount(self.y)
        sums = np.add.reduceat(z[np.argsort(self.y)], np.cumsum(counts) - counts)
        return z - (sums / counts[:, None]).astype(np.float32)[self.y]


class DetectorScalings(ScalingLearner):
    """For rows that have been trimmed, and for a model that looks for what they never do."""

    # A broken relation between columns shows along the thinnest axes, so those must be stretched.
    whitened_axes, shrinkage = 128, 0.001

    def _floored(self) -> np.ndarray:
        """Only the mostly constant ones. Another's spread is small if outliers set its unit."""
        low, high = np.quantile(self.encoded[:, : self.size], [0.25, 0.75], axis=0)
        return high == low


def class_gradients(z: np.ndarray, y: np.ndarray) -> np.ndarray:
    """At the first rows, the gradient of a kernel ridge regression on being of that row's class.

    Unlike `relevance`, these notice columns that matter only together. Stretching the rows along
    them, and repeating, is the recursive feature machine (Radhakrishnan and others 2024).
    """
    from scipy.linalg import lu_factor, lu_solve  # every command loads every plugin

    norms = np.sum(z**2, axis=1)
    distances = np.sqrt(np.maximum(norms[:, None] + norms[None] - 2 * z @ z.T, 0))
    width = 2 * distances.mean() + 1e-9
    kernel = np.exp(-distances / width)
    targets = (y[:, None] == np.arange(y.max() + 1)).astype(np.float32)
    ridged = kernel + _RIDGE * np.eye(len(z), dtype=np.float32)
    # Not Cholesky: rounding among near-duplicate rows can make the matrix indefinite.
    fitted = lu_solve(lu_factor(ridged), targets - targets.mean(axis=0))
    near = distances[:_PROBES]
    # The kernel has a cusp at each row, so a row and its duplicates pull in no direction.
    pulls = kernel[:_PROBES] / np.where(near > 0.01 * width, near, np.inf) * fitted.T[y[:_PROBES]]
    return pulls @ z - pulls.sum(axis=1, keepdims=True) * z[:_PROBES]
