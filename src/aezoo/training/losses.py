"""Per-row losses."""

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


def squash(output: Array, bounded: bool) -> Array:
    """A decoder's last linear output as samples: through a sigmoid if those lie in [0, 1]."""
    return jax.nn.sigmoid(output) if bounded else output


def reconstruction_loss(output: Array, target: Array, bounded: bool) -> Array:
    """(n,) mean loss over features of `squash(output, bounded)` against `target`.

    It is the cross-entropy for targets in [0, 1], and the squared error for any others.
    """
    output, target = output.reshape(len(output), -1), target.reshape(len(target), -1)
    loss = sigmoid_cross_entropy(output, target) if bounded else (output - target) ** 2
    return loss.mean(axis=1)


def one_versus_rest_loss(logits: Array, labels: Array) -> Array:
    """(n,) mean cross-entropy of one sigmoid output a class. `logits` is (n, classes)."""
    return sigmoid_cross_entropy(logits, jax.nn.one_hot(labels, logits.shape[1])).mean(axis=1)
