"""A 3 by 3 convolution that is quick on a CPU.

XLA's CPU convolution runs at half the rate of its matrix product, and inside a compiled loop its
gradients are tens of times slower still. So on a CPU, the convolution and its two gradients are
three matrix products. Under `jax.grad` their factors are bfloat16, summed in float32; a fitted
model is applied in float32 throughout. Other devices use XLA's own convolution.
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


def _across(x: Array) -> Array:
    """(n, h, w, c) -> (n h w, 3 c): each position, between its left and right neighbours."""
    return jnp.concatenate(_neighbours(x, _WIDTH), axis=-1).reshape(-1, 3 * x.shape[-1])


def _windows(x: Array) -> Array:
    """(n, h, w, c) -> (n h w, 9 c): the 3 by 3 window around each position."""
    wide = _across(x).reshape(*x.shape[:3], -1)
    return jnp.concatenate(_neighbours(wide, _HEIGHT), axis=-1).reshape(-1, 9 * x.shape[-1])


def _rows(kernel: Array) -> Array:
    """(3, 3, inputs, outputs) -> (3 inputs, 3 outputs): the kernel's rows, side by side."""
    return kernel.transpose(1, 2, 0, 3).reshape(3 * kernel.shape[2], -1)


def _summed(by_row: Array, x: Array) -> Array:
    """The convolution, from `_across(x) @ _rows(kernel)`: each row's part shifted into place.

    That way copies the input three times, where whole windows copy it nine times.
    """
    parts = jnp.split(by_row.reshape(*x.shape[:3], -1), 3, axis=-1)
    above, level, below = (_neighbours(part, _HEIGHT)[i] for i, part in enumerate(parts))
    return above + level + below


def _widens(kernel: Array) -> bool:
    """As a first layer does, whose input is so narrow that whole windows are the cheaper."""
    return 4 * kernel.shape[2] <= kernel.shape[3]


@jax.custom_vjp
def _by_products(x: Array, kernel: Array) -> Array:
    return _native(x, kernel) if _widens(kernel) else _summed(_across(x) @ _rows(kernel), x)


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    if not _widens(kernel):
        return _summed(_product(_across(_bits(x)), _rows(_bits(kernel))), x), (x, kernel)
    y = _product(_windows(_bits(x)), _bits(kernel).reshape(-1, kernel.shape[-1]))
    return y.reshape(*x.shape[:3], -1), (x, kernel)


def _backward(saved: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    """Neighbours across are laid out on the slope's side, and neighbours down on the input's."""
    x, kernel = saved
    inputs, outputs = kernel.shape[2:]
    across, turned = _across(_bits(slope)), _bits(kernel)[::-1, ::-1].swapaxes(2, 3)
    by_x = _summed(_product(across, _rows(turned)), x)
    if _widens(kernel):
        by_kernel = _product(_windows(_bits(x)).T, _bits(slope).reshape(-1, outputs))
        return by_x, by_kernel.reshape(kernel.shape)
    # Channels go first by a copy, since XLA's product of a transposed factor is float32 only.
    down = jnp.concatenate(_neighbours(jnp.moveaxis(_bits(x), -1, 0), _HEIGHT + 1))
    by_kernel = _product(down.reshape(3 * inputs, -1), across)
    return by_x, by_kernel.reshape(3, inputs, 3, outputs).swapaxes(1, 2)[:, ::-1]


_by_products.defvjp(_forward, _backward)
