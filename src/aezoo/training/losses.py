"""Per-row losses."""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array


@jax.custom_jvp
def sigmoid_cross_entropy(logits: Array, target: Array) -> Array:
    """-t log p - (1 - t) log(1 - p) for p = sigmoid(logits), element by element."""
    return jnp.maximum(logits, 0) - logits * target + jnp.log1p(jnp.exp(-jnp.abs(logits)))


# Differentiating the stable formula above term by term costs several more passes over the batch,
# and is wrong where a logit is exactly 0.
sigmoid_cross_entropy.defjvps(
    lambda tangent, _, logits, target: tangent * (jax.nn.sigmoid(logits) - target),
    lambda tangent, _, logits, target: -tangent * logits,
)


@jax.custom_jvp
def _summed_cross_entropy(logits: Array, target: Array) -> Array:
    """(n,) row sums of `sigmoid_cross_entropy`, with one logarithm for up to eight elements.

    log(1 + exp(-|z|)) is -log max(p, 1 - p), and the gradient needs p anyway. Such factors are at
    least a half, so that their product cannot underflow.
    """
    groups = max(count for count in range(1, 9) if logits.shape[1] % count == 0)
    p = jax.nn.sigmoid(logits)
    linear = jnp.split(jnp.maximum(logits, 0) - logits * target, groups, axis=1)
    likelier = jnp.split(jnp.maximum(p, 1 - p), groups, axis=1)
    return (reduce(jnp.add, linear) - jnp.log(reduce(jnp.multiply, likelier))).sum(axis=1)


_summed_cross_entropy.defjvps(
    lambda tangent, _, logits, target: (tangent * (jax.nn.sigmoid(logits) - target)).sum(axis=1),
    lambda tangent, _, logits, target: (-tangent * logits).sum(axis=1),
)


def squash(output: Array, bounded: bool) -> Array:
    """A decoder's last linear output as samples: through a sigmoid if those lie in [0, 1]."""
    return jax.nn.sigmoid(output) if bounded else output


def reconstruction_loss(output: Array, target: Array, bounded: bool) -> Array:
    """(n,) mean loss over features of `squash(output, bounded)` against `target`.

    It is the cross-entropy for targets in [0, 1], and the squared error for any others.
    """
    output, target = output.reshape(len(output), -1), target.reshape(len(target), -1)
    if bounded:
        return _summed_cross_entropy(output, target) / output.shape[1]
    return ((output - target) ** 2).mean(axis=1)


def one_versus_rest_loss(logits: Array, labels: Array) -> Array:
    """(n,) mean cross-entropy of one sigmoid output a class. `logits` is (n, classes)."""
    return sigmoid_cross_entropy(logits, jax.nn.one_hot(labels, logits.shape[1])).mean(axis=1)
