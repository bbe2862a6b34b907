"""The ways of measuring distance that all classes share, among which tuning chooses."""

from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from aezoo_plugins.mixture.relevance import as_weights, relevance, slopes
from aezoo_plugins.mixture.spectra import spectra

Name = Literal["raw", "standard", "whitened", "relevant", "robust", "learned"]

FAR = 1e9
"""Values are clipped here, so that their squares stay finite in float32."""

_AXES, _SHRINKAGE, _LEAST_STRETCH = 32, 0.1, 0.03
_KERNEL_ROWS = 1000


class Scaling(NamedTuple):
    """An invertible map of rows. It takes NumPy arrays and JAX arrays alike."""

    centre: Any
    spread: Any
    squashed: Any
    """Which columns go through asinh, once centred and divided by their spread."""
    weights: Any
    axes: Any
    """(axes, features), orthonormal or zero."""
    gains: Any
    """The factor along each of `axes`."""

    def forward(self, x: Any) -> Any:
        xp = x.__array_namespace__()
        z = (xp.clip(x, -FAR, FAR) - self.centre[None]) / self.spread[None]
        z = xp.where(self.squashed[None], xp.asinh(z), z) * self.weights[None]
        return self._stretch(xp.clip(z, -FAR, FAR), self.gains)

    def backward(self, z: Any) -> Any:
        xp = z.__array_namespace__()
        z = self._stretch(z, 1 / self.gains) / self.weights[None]
        z = xp.where(self.squashed[None], xp.sinh(xp.clip(z, -40, 40)), z)
        return z * self.spread[None] + self.centre[None]

    def _stretch(self, z: Any, gains: Any) -> Any:
        return z + ((z @ self.axes.T) * (gains[None] - 1)) @ self.axes


def identity(features: int) -> Scaling:
    zeros, ones = np.zeros(features, np.float32), np.ones(features, np.float32)
    axes = np.zeros((min(features, _AXES), features), np.float32)
    return Scaling(zeros, ones, zeros > 0, ones, axes, ones[: len(axes)])


class Scalings:
    """Learns scalings from labelled rows. Under each, the variance within a class is about 1."""

    def __init__(
        self, x: np.ndarray, y: np.ndarray, units: tuple[float, ...], rng: np.random.Generator
    ) -> None:
        self.x, self.y, self.units = x, y, np.array(units)
        self.few = rng.permutation(len(x))[:_KERNEL_ROWS]

    def learn(self, name: Name) -> Scaling:
        match name:
            case "raw":
                scaling = self._raw()
            case "standard":
                scaling = self._standard
            case "whitened":
                scaling = self._whitened(self._standard)
            case "relevant":
                scaling = self._standard._replace(weights=relevance(self.x, self.y))
            case "robust":
                scaling = self._reweighted(self._squashed(), rounds=3)
            case "learned":
                scaling = self._stretched(self._reweighted(self._standard, rounds=2))
        z = scaling.forward(self.x)
        # The share of the total keeps the unit sane when classes are single points.
        variance = np.mean(self._within(z) ** 2) + 0.05 * z.var(axis=0).mean()
        unit = np.sqrt(variance) if variance > 1e-12 else 1
        return scaling._replace(weights=(scaling.weights / unit).astype(np.float32))

    @cached_property
    def _categories(self) -> np.ndarray:
        return self.units == 0 if len(self.units) else np.zeros(self.x.shape[1], bool)

    @cached_property
    def _standard(self) -> Scaling:
        deviation = self.x.std(axis=0, dtype=np.float64)
        typical = np.sqrt(np.mean(deviation**2)) or 1
        # A column that hardly varies here must not turn a later small change into a vast one.
        spread = np.where(self._categories, 0.5, np.maximum(deviation, 0.1 * typical))
        return self._raw()._replace(
            spread=spread.astype(np.float32), weights=np.ones_like(self.x[0])
        )

    def _raw(self) -> Scaling:
        centre = self.x.mean(axis=0, dtype=np.float64).astype(np.float32)
        scaling = identity(self.x.shape[1])._replace(centre=centre)
        if self._categories.all() or not len(self.units):
            return scaling
        units = np.where(self._categories, np.median(self.units[~self._categories]), self.units)
        return scaling._replace(weights=np.maximum(units / units.max(), 1e-4).astype(np.float32))

    def _squashed(self) -> Scaling:
        low, median, high = np.quantile(self.x, [0.25, 0.5, 0.75], axis=0).astype(np.float32)
        standard = self._standard.spread
        spread = np.where(high - low > 1e-4 * standard, high - low, standard)
        spread = np.where(self._categories, standard, spread)
        return self._standard._replace(centre=median, spread=spread, squashed=~self._categories)

    def _whitened(self, scaling: Scaling) -> Scaling:
        """Evens out the pooled covariance within classes, shrunk towards a sphere."""
        within = self._within(scaling.forward(self.x))
        found = spectra(within, [np.arange(len(within))], len(scaling.axes))
        ridge = _SHRINKAGE * np.mean(within**2) + 1e-12
        gains = np.sqrt((found.rest[0] + ridge) / (found.variances[0] + ridge))
        return scaling._replace(axes=found.axes[0], gains=gains.astype(np.float32))

    def _reweighted(self, scaling: Scaling, rounds: int) -> Scaling:
        """Weights each column by how fast the class changes along it."""
        for _ in range(rounds):
            steepness = np.linalg.norm(self._slopes(scaling), axis=0) * scaling.weights
            scaling = scaling._replace(weights=as_weights(steepness))
        return scaling

    def _stretched(self, scaling: Scaling) -> Scaling:
        """Lengthens the directions in which the class changes fastest."""
        steps = self._slopes(scaling)
        steps = np.concatenate([steps, -steps]) / (np.sqrt(np.mean(steps**2)) or 1)
        found = spectra(steps, [np.arange(len(steps))], len(scaling.axes))
        along = np.maximum(found.variances[0], found.rest[0])
        gains = np.sqrt((along + _LEAST_STRETCH) / (found.rest[0] + _LEAST_STRETCH))
        return scaling._replace(axes=found.axes[0], gains=gains.astype(np.float32))

    def _slopes(self, scaling: Scaling) -> np.ndarray:
        return slopes(scaling.forward(self.x[self.few]), self.y[self.few])

    def _within(self, z: np.ndarray) -> np.ndarray:
        counts = np.bincount(self.y)
        sums = np.add.reduceat(z[np.argsort(self.y)], np.cumsum(counts) - counts)
        return z - (sums / counts[:, None]).astype(np.float32)[self.y]
