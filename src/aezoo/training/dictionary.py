"""Sparse dictionaries: what such a model offers, and its codes as SciPy's CSR arrays.

A model's `encode` stays dense and traceable. It is called on a few rows at a time here, so the
codes of many rows are never one dense array, and a row may fire any number of latents.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from aezoo.files import release

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_DENSE_VALUES = 2**23
"""The most values of a code that are dense at once."""


class LinearDecoder(NamedTuple):
    """A flat sample is `code @ atoms + bias`.

    Attributes:
        atoms: (width, features) each latent's direction.
        bias: (features,).
    """

    atoms: np.ndarray
    bias: np.ndarray


class LinearEncoder(NamedTuple):
    """A code is `x @ weights + bias` where that is above `thresholds`, and zero elsewhere.

    Attributes:
        weights: (features, width).
        bias: (width,).
        thresholds: (width,), of which none is negative.
        active: If given, only this many of a row's largest values are kept.
    """

    weights: np.ndarray
    bias: np.ndarray
    thresholds: np.ndarray
    active: int | None = None


@runtime_checkable
class Dictionary(Protocol):
    """An encoder and decoder whose code is mostly zeros, and weights a sum of atoms.

    Its codes are kept as sparse arrays.
    """

    def linear_decoder(self) -> LinearDecoder:
        """What `decode` computes. Not traced."""


@runtime_checkable
class ThresholdedDictionary(Dictionary, Protocol):
    """A `Dictionary` whose encoder is one layer, and which can so be written in SAELens's form."""

    def linear_encoder(self) -> LinearEncoder:
        """What `encode` computes. Not traced."""


def sparse_codes(encode: Callable[[Any], np.ndarray], x: Any, width: int) -> "csr_array":
    """(n, width) what `encode` gives for the rows `x`, of which there is at least one.

    >>> sparse_codes(lambda x: np.maximum(x, 0), np.array([[1.0, -1], [-2, 3]]), 2).data.tolist()
    [1.0, 3.0]
    """
    from scipy import sparse

    # A power of two, as the batches of compiled code are.
    step, blocks = 1 << max(0, (_DENSE_VALUES // width).bit_length() - 1), []
    for start in range(0, len(x), step):
        codes = encode(x[start : start + step])
        # SciPy's own search for the entries takes several times as long.
        rows, latents = np.divmod(np.flatnonzero(codes != 0).astype(np.int32), width)
        blocks.append(sparse.csr_array((codes[rows, latents], (rows, latents)), codes.shape))
        release(x)
    return sparse.vstack(blocks, format="csr")
