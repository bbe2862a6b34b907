"""Cutting a sample into patches, and hiding some of them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import aezoo
from aezoo import Spec

_USUAL_PATCHES_A_SIDE = 7


def patch_numbers(spec: Spec, side: int | None) -> np.ndarray:
    """(*sample) the patch of each value: a square of pixels, a table's column, or else itself."""
    if len(spec.input_shape) != 3:
        widths = spec.column_widths or (1,) * spec.features
        return np.repeat(np.arange(len(widths)), widths).reshape(spec.input_shape)
    side = side or -(-max(spec.input_shape[:2]) // _USUAL_PATCHES_A_SIDE)
    rows, columns, _ = np.indices(spec.input_shape) // side
    return rows * (columns.max() + 1) + columns


def hidden_values(patches: np.ndarray, rows: int, hidden: int, *, key: Array) -> Array:
    """(rows, *sample) true on `hidden` of the patches, which are drawn for each row by itself."""
    first = jnp.tile(jnp.arange(patches.max() + 1) < hidden, (rows, 1))
    return jax.random.permutation(aezoo.fast_key(key), first, 1, independent=True)[:, patches]
