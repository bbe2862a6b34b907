"""A network that tells two distributions of codes apart."""

import jax
from flax import nnx
from jax import Array

import aezoo


class Critic(nnx.Module):
    def __init__(self, width: int, hidden: tuple[int, ...], rngs: nnx.Rngs) -> None:
        self.network = aezoo.Dense([width, *hidden, 1], rngs=rngs)

    def __call__(self, z: Array) -> Array:
        """(n,) logits. At the optimum, the log of the codes' density over the reference's."""
        return self.network(z)[:, 0]

    def error(self, codes: Array, reference: Array) -> Array:
        """(n,) the mean cross-entropy on a code and a reference draw. Guessing gives log 2."""
        return (jax.nn.softplus(-self(codes)) + jax.nn.softplus(self(reference))) / 2
