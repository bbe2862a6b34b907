"""A fixed encoder of a series' windows, which describes each channel whatever its phase."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import jax.numpy as jnp
import numpy as np
from annotated_types import Ge, Le
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec

_FAINT = 0.03
"""In standard deviations of a channel. Less variation than this counts for little."""
_SAMPLE = 2000
_LEAST_UNIT = 0.02
"""A feature that hardly changes in training must not be magnified without bound."""


def taper(steps: int, centre: float, width: float) -> np.ndarray:
    """(1, steps, 1) Hann's weights, which sum to 1, over `width` steps around the step `centre`."""
    offsets = (np.arange(steps) - centre) / (width + 1)
    weights = np.where(abs(offsets) < 0.5, np.cos(np.pi * offsets) ** 2, 0)
    return (weights / weights.sum()).astype(np.float32)[None, :, None]


def band_members(steps: int, bands: int) -> np.ndarray:
    """(steps // 2, at most `bands`) which frequencies, from one cycle a window up, are in each.

    The bands widen geometrically.
    """
    edges = np.unique(np.geomspace(1, steps // 2 + 1, bands + 1).round())
    cycles = np.arange(1, steps // 2 + 1)[:, None]
    return ((edges[None, :-1] <= cycles) & (cycles < edges[None, 1:])).astype(np.float32)


class SpectralEncoder(nnx.Module):
    def __init__(self, bands: int, reach: int) -> None:
        self.bands, self.reach = bands, reach
        self.units = nnx.Variable(np.ones(1, np.float32))

    def encode(self, x: Array) -> Array:
        steps = x.shape[1]
        return self.described(x, (steps - 1) // 2, steps) / self.units[None]

    def change(self, x: Array) -> Array:
        """(n, features) from the first half of each window to the second."""
        half = x.shape[1] / 2
        return self.described(x, 1.5 * half - 0.5, half) - self.described(x, half / 2 - 0.5, half)

    def described(self, x: Array, centre: float, width: float) -> Array:
        """(n, features) of the `width` steps around the step `centre`."""
        _, steps, channels = x.shape
        weights, near = taper(steps, centre, width), taper(steps, centre, max(width / 8, 1))

        def mean(values: Array) -> Array:
            return jnp.sum(weights * values, axis=1, keepdims=True)

        def deviation(values: Array) -> Array:
            return jnp.sqrt(mean(values**2) + _FAINT**2)

        centred, slopes = x - mean(x), jnp.asarray(jnp.gradient(x, axis=1))
        z, dz = centred / deviation(centred), slopes / deviation(slopes)
        spectrum = jnp.abs(jnp.fft.rfft(centred * np.sqrt(weights / steps), axis=1)[:, 1:]) ** 2
        powers = jnp.einsum("nfc,fb->nbc", spectrum, band_members(steps, self.bands))
        parts = [mean(x), jnp.sum(near * x, axis=1), jnp.log(deviation(centred))]
        parts += [jnp.log(powers + _FAINT**2) / 2]
        parts += [jnp.arcsinh(mean(each)) for each in (z**3, dz**3, z**4)]
        for apart in range(1, min(self.reach, channels - 1) + 1):
            parts += [mean(z[..., :-apart] * other[..., apart:]) for other in (z, dz)]
        return jnp.concatenate([part.reshape(len(x), -1) for part in parts], axis=1)


@dataclass(frozen=True)
class Spectra:
    """Each channel's level, spread, spectrum and shape in a window, and how channels go together.

    The shape is the skewness of the values and of their slopes, and the values' kurtosis. A channel
    is correlated with another's values, and with its slopes, which shows which of them leads. Steps
    near the window's centre count most.

    Only each feature's unit is fitted, with no labels. It is the feature's median change from one
    half of a training window to the other, so that what is steady within a state counts most.

    Attributes:
        bands: The most bands of frequency, which widen geometrically.
        reach: Channels are correlated if they are at most this many columns apart.
    """

    model: ClassVar = SpectralEncoder
    reads_in_batches: ClassVar = True

    bands: Annotated[int, Ge(1), Le(256)] = 20
    reach: Annotated[int, Ge(0), Le(256)] = 4

    def build(self, spec: Spec, rngs: nnx.Rngs) -> SpectralEncoder:
        if spec.kind != "series" or spec.input_shape[0] < 2:
            raise aezoo.Unsuitable(
                "spectra need windows of a series, of two steps or more. Give --time-column or "
                "--kind series."
            )
        return SpectralEncoder(self.bands, self.reach)

    def fit(self, data: Batch, ctx: Context) -> SpectralEncoder:
        model = self.build(ctx.spec, ctx.rngs)
        sample = data.x[np.random.default_rng(ctx.seed).permutation(len(data.x))[:_SAMPLE]]
        usual = np.median(np.abs(aezoo.apply(model.change, sample)), axis=0)
        model.units = nnx.Variable(np.maximum(usual, _LEAST_UNIT))
        return model
