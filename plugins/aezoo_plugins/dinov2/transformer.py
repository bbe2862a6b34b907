"""The vision transformer of Oquab and others, "DINOv2" (2023), for inference."""

from dataclasses import dataclass
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import Ge, Gt, Le
from flax import nnx
from jax import Array

_Count = Annotated[int, Ge(1), Le(2**16)]
_MEAN = np.array([[[0.485, 0.456, 0.406]]], np.float32)
_DEVIATION = np.array([[[0.229, 0.224, 0.225]]], np.float32)
"""Of ImageNet's colours, by which the network's pictures were standardised."""


@dataclass(frozen=True)
class Architecture:
    """The sizes of one network of the family. The defaults are those of the small one.

    Attributes:
        width: The values in a token.
        heads: Attention heads.
        depth: Blocks.
        hidden: The width of a block's feed-forward layer.
        gated: Whether that layer is a SwiGLU.
        patch: The side of a patch, in pixels.
        epsilon: Added to the variance in layer normalisation.
    """

    width: _Count = 384
    heads: _Count = 6
    depth: Annotated[int, Ge(1), Le(64)] = 12
    hidden: _Count = 1536
    gated: bool = False
    patch: _Count = 14
    epsilon: Annotated[float, Gt(0)] = 1e-6

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"{self.heads} heads cannot share a width of {self.width}")


class Affine(nnx.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        self.kernel = nnx.Variable(jnp.zeros((inputs, outputs)))
        self.bias = nnx.Variable(jnp.zeros((1, outputs)))

    def __call__(self, x: Array) -> Array:
        return x @ self.kernel[...] + self.bias[...]


def standardised(tokens: Array, epsilon: float) -> Array:
    """Layer normalisation, without its scale and bias."""
    centred = tokens - tokens.mean(axis=-1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.mean(centred**2, axis=-1, keepdims=True) + epsilon)


def attention(query: Array, key: Array, value: Array) -> Array:
    """One head, (tokens, width) each. The query is already divided by the root of the width."""
    logits = query @ key.T
    weights = jnp.exp(logits - logits.max(axis=1, keepdims=True))
    return weights @ value / weights.sum(axis=1, keepdims=True)


class Block(nnx.Module):
    """Attention, then a feed-forward layer. Every learned scale is folded into an `Affine`."""

    def __init__(self, sizes: Architecture) -> None:
        self.sizes = sizes
        self.query_key_value = Affine(sizes.width, 3 * sizes.width)
        self.attended = Affine(sizes.width, sizes.width)
        self.up = Affine(sizes.width, sizes.hidden * (2 if sizes.gated else 1))
        self.down = Affine(sizes.hidden, sizes.width)

    def __call__(self, tokens: Array) -> Array:
        """(tokens, width) -> (tokens, width), for one picture."""
        projected = self.query_key_value(standardised(tokens, self.sizes.epsilon))
        by_head = projected.reshape(len(tokens), 3, self.sizes.heads, -1).transpose(2, 1, 0, 3)
        # One head's logits stay in the processor's cache, which halves attention's time at 448.
        mixed = jax.lax.map(lambda head: attention(*head), by_head)
        tokens += self.attended(mixed.transpose(1, 0, 2).reshape(tokens.shape))
        hidden = self.up(standardised(tokens, self.sizes.epsilon))
        if self.sizes.gated:
            gate, linear = jnp.split(hidden, 2, axis=1)
            return tokens + self.down(jax.nn.silu(gate) * linear)
        return tokens + self.down(hidden * (1 + jax.lax.erf(hidden * 0.5**0.5)) / 2)


class Transformer(nnx.Module):
    """The first `depth` blocks, for pictures of `grid` patches. No training moves its weights."""

    def __init__(self, sizes: Architecture, grid: tuple[int, int], depth: int) -> None:
        self.sizes, self.grid = sizes, grid
        self.embedding = Affine(sizes.patch**2 * 3, sizes.width)
        self.positions = nnx.Variable(jnp.zeros((1 + int(np.prod(grid)), sizes.width)))
        """The first row holds the class token too."""
        self.blocks = nnx.List(Block(sizes) for _ in range(depth))
        self.scale = nnx.Variable(jnp.ones((1, sizes.width)))
        self.bias = nnx.Variable(jnp.zeros((1, sizes.width)))

    def embedded(self, picture: Array) -> Array:
        """(height, width, 3) in [0, 1] -> (1 + patches, width): the class token, then each row."""
        (rows, columns), side = self.grid, self.sizes.patch
        patches = ((picture - _MEAN) / _DEVIATION).reshape(rows, side, columns, side, 3)
        tokens = self.embedding(patches.transpose(0, 2, 1, 3, 4).reshape(rows * columns, -1))
        return jnp.pad(tokens, ((1, 0), (0, 0))) + self.positions[...]

    def hidden_states(self, picture: Array) -> list[Array]:
        """The embedded picture, and then each block's output."""
        states = [self.embedded(picture)]
        for block in self.blocks:
            states.append(block(states[-1]))
        return states

    def normalised(self, tokens: Array) -> Array:
        """Through the layer normalisation that ends the network."""
        return standardised(tokens, self.sizes.epsilon) * self.scale[...] + self.bias[...]
