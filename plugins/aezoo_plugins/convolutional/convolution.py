"""A 3 by 3 convolution that trains quickly on a CPU.

XLA's CPU convolution runs at half the rate of its matrix product, and inside a compiled loop its
gradients are tens of times slower still. So under `jax.grad` on a CPU, the convolution and its two
gradients are three matrix products, of bfloat16 factors summed in float32. A fitted model is
always applied by XLA's own convolution, and other devices use that for training too.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

_HEIGHT, _WIDTH = 1, 2


def convolve(x: Array, kernel: Array) -> Array:
    """(n, h, w, inputs) and (3, 3, inputs, outputs) -> (n, h, w, outputs), padded with zeros."""
    return _by_products(x, kernel) if jax.default_backend() == "cpu" else _native(x, kernel)


def _native(x: Array, kernel: Array) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)


def _bits(x: Array) -> Array:
    """`x` as the bits of bfloat16. XLA copies integers, where it would widen and round floats."""
    return lax.bitcast_convert_type(x.astype(jnp.bfloat16), jnp.uint16)


def _product(left: Array, right: Array) -> Array:
    """The product of two matrices that are given as `_bits`."""
    left, right = (lax.bitcast_convert_type(bits, jnp.bfloat16) for bits in (left, right))
    return jnp.matmul(left, right, preferred_element_type=jnp.float32)


def _neighbours(x: Array, axis: int) -> list[Array]:
    """Each position's previous neighbour along `axis`, itself, and its next; zero past the edge."""
    padded = jnp.pad(x, [(1, 1) if each == axis else (0, 0) for each in range(x.ndim)])
    return [lax.slice_in_dim(padded, i, i + x.shape[axis], axis=axis) for i in range(3)]


def _side_by_side(parts: list[Array]) -> Array:
    """Arrays of (..., channels) as one matrix, with a row a position."""
    return jnp.concatenate(parts, axis=-1).reshape(-1, len(parts) * parts[0].shape[-1])


def _windows(x: Array) -> Array:
    """(n, h, w, c) -> (n h w, 9 c): the bits of the 3 by 3 window around each position."""
    _, height, width, _ = x.shape
    padded = jnp.pad(_bits(x), ((0, 0), (1, 1), (1, 1), (0, 0)))
    return _side_by_side(
        [padded[:, i : i + height, j : j + width] for i in range(3) for j in range(3)]
    )


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    y = _product(_windows(x), _bits(kernel).reshape(-1, kernel.shape[-1]))
    return y.reshape(*x.shape[:3], -1), (x, kernel)


def _backward(saved: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    """Neighbours across are laid out on the slope's side, and neighbours down on the input's.

    That copies each array three times, where whole windows would copy the slope nine times.
    """
    x, kernel = saved
    inputs, outputs = kernel.shape[2:]
    across = _side_by_side(_neighbours(_bits(slope), _WIDTH))

    turned = _bits(kernel)[::-1, ::-1].transpose(1, 3, 0, 2).reshape(3 * outputs, 3 * inputs)
    by_row = jnp.split(_product(across, turned).reshape(*x.shape[:3], -1), 3, axis=-1)
    above, level, below = (_neighbours(part, _HEIGHT)[i] for i, part in enumerate(by_row))
    by_x = above + level + below

    if 4 * inputs <= outputs:
        # As in a first layer, which needs no `by_x`: whole windows of the input are the cheaper.
        by_kernel = _product(_windows(x).T, _bits(slope).reshape(-1, outputs))
        return by_x, by_kernel.reshape(kernel.shape)
    # Channels go first by a copy, since XLA's product of a transposed factor is float32 only.
    down = jnp.concatenate(_neighbours(jnp.moveaxis(_bits(x), -1, 0), _HEIGHT + 1))
    by_kernel = _product(down.reshape(3 * inputs, -1), across)
    return by_x, by_kernel.reshape(3, inputs, 3, outputs).swapaxes(1, 2)[:, ::-1]


_by_products = jax.custom_vjp(_native)
_by_products.defvjp(_forward, _backward)
