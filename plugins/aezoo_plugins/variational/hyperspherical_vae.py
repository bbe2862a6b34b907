"""A variational autoencoder whose codes lie on the unit sphere.

Its posterior is von Mises-Fisher: q(z) is proportional to exp(kappa mean . z). Densities are
relative to the uniform distribution. All is worked out from the angle t between z and the mean,
whose density is proportional to f(t) = exp(kappa (cos t - 1)) sin(t)^(width - 2). Its integrals are
taken by quadrature, since JAX has no Bessel function of high order.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.lax import stop_gradient

import aezoo
from aezoo import Spec, unit_length

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(64)
_LEAST_DEVIATION = 1e-3
_LEAST_CONCENTRATION = 1.0
"""At 0 the mean direction gets no gradient, and a row that fell there would have no code."""


def _fall(angle: Array) -> Array:
    """1 - cos(angle), without cancellation."""
    return 2 * jnp.sin(angle / 2) ** 2


def _log_f(angle: Array, kappa: Array, width: int) -> Array:
    return -kappa * _fall(angle) + (width - 2) * jnp.log(jnp.maximum(jnp.sin(angle), 1e-30))


def _quadrature(end: Array, kappa: Array, width: int) -> tuple[Array, Array]:
    """Angles from 0 to `end` on a new first axis, and the logs of their parts of f's integral."""
    nodes, weights = (each.reshape(-1, *[1] * end.ndim) for each in (_NODES, _WEIGHTS))
    angles = end[None] * (nodes + 1) / 2
    return angles, _log_f(angles, kappa[None], width) + jnp.log(end[None] * weights / 2)


def _whole(kappa: Array, width: int) -> tuple[Array, Array]:
    """The log of f's whole integral, and the expected value of 1 - cos t."""
    # Past this angle f is negligible, and a narrow peak then still gets enough nodes.
    end = jnp.minimum(1.6 * (width**0.5 + 6) * jax.lax.rsqrt(stop_gradient(kappa)), jnp.pi)
    angles, parts = _quadrature(end, kappa, width)
    return jax.nn.logsumexp(parts, axis=0), jnp.sum(jax.nn.softmax(parts, 0) * _fall(angles), 0)


def _drawn_angles(kappa: Array, width: int, *, key: Array) -> Array:
    """One for each `kappa`, by Wood's (1994) rejection sampler, which accepts 2 in 3 or more."""
    b = (width - 1) / (2 * kappa + jnp.hypot(2 * kappa, width - 1))
    peak = 2 * b / (1 + b)

    def propose(state: tuple[Array, Array]) -> tuple[Array, Array]:
        falls, key = state
        key, for_beta, for_test = jax.random.split(key, 3)
        beta = (1 + unit_length(jax.random.normal(for_beta, (*kappa.shape, width)))[..., 0]) / 2
        fall = 2 * b * beta / (1 - beta + b * beta)
        ratio = (peak + fall - peak * fall) / (peak * (2 - peak))
        log_chance = kappa * (peak - fall) + (width - 1) * jnp.log(ratio)
        rejected = jnp.log(jax.random.uniform(for_test, kappa.shape)) > log_chance
        return jnp.where((falls < 0) & ~rejected, fall, falls), key

    start = jnp.full(kappa.shape, -1.0), key
    falls, _ = jax.lax.while_loop(lambda state: jnp.any(state[0] < 0), propose, start)
    return 2 * jnp.arcsin(jnp.sqrt(jnp.clip(falls / 2, 1e-20, 1)))


def _slope(angle: Array, kappa: Array, width: int) -> Array:
    """d angle / d kappa at a fixed quantile, -(dF / d kappa) / f (Figurnov et al., 2018)."""
    angles, parts = _quadrature(angle, kappa, width)
    excess = _fall(angles) - _whole(kappa, width)[1][None]
    return jnp.sum(excess * jnp.exp(parts - _log_f(angle, kappa, width)[None]), axis=0)


class VonMisesFisher(NamedTuple):
    centre: Array
    """(n, width) the mean directions."""
    kappa: Array
    """(n,) the concentrations."""

    def draw(self, draws: int, *, key: Array) -> tuple[Array, Array]:
        for_angle, for_direction = jax.random.split(key)
        mean, kappa, width = self.centre[None], self.kappa[None], self.centre.shape[1]
        fixed = stop_gradient(kappa)
        angle = _drawn_angles(jnp.repeat(fixed, draws, axis=0), width, key=for_angle)

        @jax.custom_jvp
        def following(kappa: Array, angle: Array) -> Array:
            return angle

        following.defjvps(lambda change, _, k, angle: change * _slope(angle, k, width), None)
        angle = following(kappa, angle)
        noise = jax.random.normal(for_direction, (draws, *self.centre.shape))
        across = unit_length(noise - mean * jnp.sum(mean * noise, axis=-1, keepdims=True))
        z = jnp.cos(angle)[..., None] * mean + jnp.sin(angle)[..., None] * across
        log_scale = _whole(kappa, width)[0] - _whole(jnp.zeros((1, 1)), width)[0]
        return z, -kappa * _fall(angle) - log_scale


class Uniform(NamedTuple):
    width: int

    def sample(self, n: int, *, key: Array) -> Array:
        return unit_length(jax.random.normal(key, (n, self.width)))

    def log_density(self, z: Array) -> Array:
        return jnp.zeros(z.shape[:-1])


class HypersphericalAutoencoder(aezoo.VariationalAutoencoder):
    def __init__(self, spec: Spec, recipe: "HypersphericalVae", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs, outputs=recipe.code_width(spec) + 1)

    def posterior(self, x: Array) -> VonMisesFisher:
        outputs = self.encoder(x)
        # Across the mean direction, a concentrated code has a variance of 1 / kappa.
        deviation = jax.nn.softplus(outputs[:, -1]) / self.width**0.5 + _LEAST_DEVIATION
        return VonMisesFisher(
            aezoo.unit_length(outputs[:, :-1]), deviation**-2 + _LEAST_CONCENTRATION
        )

    def prior(self) -> Uniform:
        return Uniform(self.width)

    def decode(self, z: Array) -> Array:
        """A point off the sphere, such as a blend of two codes, stands for its direction."""
        return super().decode(aezoo.unit_length(z))


@dataclass(frozen=True)
class HypersphericalVae(aezoo.Variational):
    """The hyperspherical VAE (Davidson et al., 2018).

    The prior is uniform on the unit sphere, and q(z | x) is von Mises-Fisher, proportional to
    exp(kappa mean . z). It maximises the evidence lower bound, with kappa's gradient from implicit
    reparameterisation. kappa is at least 1. The code is the mean direction, and is at least 2 wide.
    """

    model: ClassVar = HypersphericalAutoencoder

    def code_width(self, spec: Spec) -> int:
        return max(2, super().code_width(spec))
