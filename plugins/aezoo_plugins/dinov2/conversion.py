"""From the arrays of transformers' `Dinov2Model` to those of our network."""

from collections.abc import Callable

import jax
import numpy as np
from flax import nnx

from aezoo_plugins.dinov2.transformer import Affine, Block, Transformer

Reader = Callable[[str], np.ndarray]
"""Gives the float32 array of this name."""

_KEYS_A = -0.75
"""The slope of PyTorch's bicubic kernel. That of JAX and Pillow is -0.5."""


def fill(network: Transformer, read: Reader) -> None:
    kernel = read("embeddings.patch_embeddings.projection.weight").transpose(2, 3, 1, 0)
    bias = read("embeddings.patch_embeddings.projection.bias")
    _set(network.embedding, kernel.reshape(-1, len(bias)), bias)
    first, *rest = np.split(read("embeddings.position_embeddings")[0], [1])
    positions = [first + read("embeddings.cls_token")[0], resampled(*rest, grid=network.grid)]
    _put(network.positions, np.concatenate(positions))
    _put(network.scale, read("layernorm.weight")[None])
    _put(network.bias, read("layernorm.bias")[None])
    for index, block in enumerate(network.blocks):
        _fill_block(block, read, f"encoder.layer.{index}")


def _fill_block(block: Block, read: Reader, prefix: str) -> None:
    def linear(*names: str) -> tuple[np.ndarray, np.ndarray]:
        kernel, bias = (
            np.concatenate([read(f"{prefix}.{name}.{part}") for name in names])
            for part in ("weight", "bias")
        )
        return kernel.T, bias

    def after_norm(norm: str, *names: str) -> tuple[np.ndarray, np.ndarray]:
        kernel, bias = linear(*names)
        scale, shift = read(f"{prefix}.{norm}.weight"), read(f"{prefix}.{norm}.bias")
        return scale[:, None] * kernel, shift @ kernel + bias

    sizes = block.sizes
    names = (f"attention.attention.{part}" for part in ("query", "key", "value"))
    factors = np.repeat([(sizes.heads / sizes.width) ** 0.5, 1, 1], sizes.width).astype(np.float32)
    _set(block.query_key_value, *after_norm("norm1", *names), factors)
    _set(block.attended, *linear("attention.output.dense"), read(f"{prefix}.layer_scale1.lambda1"))
    up, down = ("mlp.weights_in", "mlp.weights_out") if sizes.gated else ("mlp.fc1", "mlp.fc2")
    _set(block.up, *after_norm("norm2", up))
    _set(block.down, *linear(down), read(f"{prefix}.layer_scale2.lambda1"))


def _set(
    layer: Affine, kernel: np.ndarray, bias: np.ndarray, factors: np.ndarray | float = 1.0
) -> None:
    _put(layer.kernel, kernel * factors)
    _put(layer.bias, (bias * factors)[None])


def _put(variable: nnx.Variable[jax.Array], array: np.ndarray) -> None:
    if array.shape != variable.shape:
        raise ValueError(f"an array has shape {array.shape} where {variable.shape} is needed")
    variable.set_value(jax.device_put(array))


def resampled(positions: np.ndarray, *, grid: tuple[int, int]) -> np.ndarray:
    """The position embeddings of a square of patches, interpolated to those of `grid`."""
    side = round(len(positions) ** 0.5)
    down, across = (_bicubic(side, size) for size in grid)
    square = positions.reshape(side, side, -1)
    moved = np.einsum("ri,cj,ijw->rcw", down, across, square, optimize=True)
    return moved.reshape(-1, positions.shape[1]).astype(np.float32)


def _bicubic(old: int, new: int) -> np.ndarray:
    """(new, old) weights, as in PyTorch's `interpolate`: edges repeated, and no antialiasing."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    gap = np.abs(taps - centres)
    near = ((_KEYS_A + 2) * gap - (_KEYS_A + 3)) * gap**2 + 1
    far = _KEYS_A * (((gap - 5) * gap + 8) * gap - 4)
    return np.einsum(
        "nt,nto->no", np.where(gap <= 1, near, far), np.eye(old)[taps.clip(0, old - 1)]
    )
