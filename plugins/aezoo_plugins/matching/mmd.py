"""The maximum mean discrepancy between codes and N(0, I) (Gretton et al., 2012)."""

import jax
import jax.numpy as jnp
from jax import Array

import aezoo

_SCALES = (0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0)


def _kernel(a: Array, b: Array) -> Array:
    """(n, n) inverse multiquadrics, whose heavy tails still pull on a code that is far out."""
    squared = jnp.sum(a**2, axis=1)[:, None] + jnp.sum(b**2, axis=1)[None] - 2 * a @ b.T
    typical = 2 * a.shape[1]  # between two draws from N(0, I)
    terms = [scale / (scale + jnp.maximum(squared, 0) / typical) for scale in _SCALES]
    return sum(terms[1:], terms[0])


def squared_mmd(z: Array, *, key: Array) -> Array:
    """(n,) terms whose mean is an unbiased estimate of E k(z, z') + E k(p, p') - 2 E k(z, p).

    p is drawn from N(0, I), and k(a, b) is the sum over scales C of C / (C + |a - b|^2).
    """
    p = jax.random.normal(aezoo.fast_key(key), z.shape)
    pairs = _kernel(z, z) + _kernel(p, p) - 2 * _kernel(z, p)
    return jnp.where(jnp.eye(len(z), dtype=bool), 0, pairs).sum(axis=1) / max(len(z) - 1, 1)
