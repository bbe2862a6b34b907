"""The map itself: landmarks among the rows, each with a position."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from aezoo import Spec

_GAIN = 30.0
"""A map is tens of units across, and Adam moves every weight at about the same pace."""
_BLUNT = 1e-3
"""Added to squared distances, well above their rounding, so that no weight is infinite."""
_REACH = 2.0
"""On the map, landmarks about this near to each other blend, and farther ones compete."""
_FIRST_SHARPNESS, _SETTLING_STEPS = 8.0, 4


def cauchy_kernel(a: Array, b: Array) -> Array:
    """(len(a), len(b)) values of 1 / (1 + d^2) between positions."""
    # A sum over the few dimensions fuses into one pass, where a three-way array would not.
    return 1 / sum(
        ((i[:, None] - j[None]) ** 2 for i, j in zip(a.T, b.T, strict=True)), jnp.ones(())
    )


class LandmarkMap(nnx.Module):
    """A normalised radial basis network, whose weights fall as a learned power of the distance.

    A power law has no scale of its own, so it suits dense and sparse regions alike.
    """

    def __init__(self, spec: Spec, components: int, dimensions: int, levelling: float) -> None:
        self.levelling = levelling if len(spec.input_shape) == 3 else 0.0
        self.axes = nnx.Variable(jnp.zeros((spec.features, components)))
        self.origin, self.scale = nnx.Variable(jnp.zeros(components)), nnx.Variable(jnp.ones(()))
        self.noise = nnx.Variable(jnp.zeros(()))
        self.log_sharpness = nnx.Param(np.log(np.float32(_FIRST_SHARPNESS)) * jnp.ones(()))
        self.start_from(np.zeros((1, components)), np.zeros((1, dimensions)))

    def start_from(self, centres: np.ndarray, positions: np.ndarray) -> None:
        self.centres = nnx.Param(jnp.asarray(centres))
        self.positions = nnx.Param(jnp.asarray(positions / _GAIN))
        self.bias = nnx.Param(jnp.zeros(len(centres)))

    def project(self, x: Array) -> Array:
        points = x.reshape(len(x), -1) @ self.axes[...]
        if self.levelling:
            points /= (jnp.sum(points**2, axis=1, keepdims=True) + 1e-6) ** (self.levelling / 2)
        return (points - self.origin[None]) / self.scale[...]

    def weights(self, points: Array, haze: Array | float = 0.0) -> Array:
        """(n, landmarks), at most one. `haze` is added to every squared distance."""
        centres = self.centres[...]
        squares = jnp.sum(points**2, axis=1)[:, None] + jnp.sum(centres**2, axis=1)[None]
        distances = jnp.maximum(squares - 2 * points @ centres.T, 0) + haze + _BLUNT
        logits = self.bias[None] - jnp.exp(self.log_sharpness[...]) * jnp.log(distances)
        return jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=1, keepdims=True)))

    def blend(self, weights: Array) -> Array:
        return _GAIN * (weights @ self.positions[...]) / weights.sum(axis=1, keepdims=True)

    def encode(self, x: Array) -> Array:
        points = self.project(x)
        # Training saw distances lengthened by its noise. Without that, rows would pile up on
        # their nearest landmarks.
        weights = self.weights(points, haze=points.shape[1] * self.noise[...] ** 2)
        position = self.blend(weights)
        # A row torn between two clusters would land in the gap, among strangers. Each of these
        # steps lowers the sum of weight * log(reach^2 + d^2), drawing it to the likelier one.
        for _ in range(_SETTLING_STEPS):
            nearness = cauchy_kernel(position / _REACH, _GAIN / _REACH * self.positions[...])
            position = self.blend(weights * nearness)
        return position
