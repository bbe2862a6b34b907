"""The layers that the convolutional models are made of."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

import aezoo
from aezoo_plugins.convolutional.convolution import convolve
from aezoo_plugins.convolutional.resolution import max_pool


class Convolution(nnx.Module):
    """3 by 3, with a bias."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.kernel = nnx.Param(aezoo.glorot(rngs.params(), (3, 3, inputs, outputs)))
        self.bias = nnx.Param(jnp.zeros((1, 1, 1, outputs)))

    def __call__(self, x: Array) -> Array:
        return convolve(x, self.kernel[...]) + self.bias[...]


class Residuals(nnx.Module):
    """x + convolution(relu(x)), `depth` times over."""

    def __init__(self, width: int, depth: int, rngs: nnx.Rngs) -> None:
        self.layers = nnx.List(Convolution(width, width, rngs) for _ in range(depth))

    def __call__(self, x: Array) -> Array:
        for layer in self.layers:
            x = x + layer(jax.nn.relu(x))
        return x


class NormalisedConvolution(nnx.Module):
    """Convolution, batch normalisation and relu. Pooling comes early, to save work."""

    def __init__(self, inputs: int, outputs: int, pools: bool, rngs: nnx.Rngs) -> None:
        self.kernel = nnx.Param(aezoo.glorot(rngs.params(), (3, 3, inputs, outputs)))
        self.norm = nnx.BatchNorm(outputs, momentum=0.9, rngs=rngs)
        self.pools = pools

    def __call__(self, x: Array) -> Array:
        x = convolve(x, self.kernel[...])
        return jax.nn.relu(self.norm(max_pool(x) if self.pools else x))
