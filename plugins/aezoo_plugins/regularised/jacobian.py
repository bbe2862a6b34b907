"""The size of a network's Jacobian, for the cost of one backward pass."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

import aezoo


def with_sensitivity(f: Callable[[Array], Array], x: Array, *, key: Array) -> tuple[Array, Array]:
    """f(x), and an unbiased estimate of each row's |df / dx|^2, the squared Frobenius norm.

    The estimate is Hutchinson's: |v^T J|^2, for a vector v of random signs.
    """
    output, pull_back = jax.vjp(f, x)
    (gradient,) = pull_back(jax.random.rademacher(aezoo.fast_key(key), output.shape, output.dtype))
    return output, jnp.sum(gradient.reshape(len(x), -1) ** 2, axis=1)
