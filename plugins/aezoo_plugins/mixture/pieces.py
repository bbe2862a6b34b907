"""What a kind of class model must do, and how the models of many classes are stored together."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Array

Pieces = dict[str, Any]
"""Arrays with one entry a piece: a local subspace, say, or a training row."""


class Packed(NamedTuple):
    """The pieces of many class models, end to end, so that a small class costs little."""

    pieces: Pieces
    spans: Any
    """(models, 2): where each model's pieces start and stop."""


class Expert(Protocol):
    """A kind of class model, which sees only scaled rows.

    A *layout* is a setting that takes a fit of its own. A *reading* is a setting that only changes
    how a fit is scored, so that all readings come from one pass.
    """

    def layouts(self, rows: int, features: int) -> Sequence[int]:
        """Those worth trying when the largest class has this many rows."""

    def usual(self, rows: int, features: int) -> tuple[int, int]:
        """The indices of the layout and the reading to use where held-out rows show no better."""

    def fit(
        self, z: np.ndarray, classes: Sequence[np.ndarray], layout: int, rng: np.random.Generator
    ) -> Packed:
        """One model for each of `classes`, which are indices into the rows of `z`."""

    def score(self, pieces: Pieces, span: Array, z: Array, reading: Array | None = None) -> Array:
        """(readings, n): one model's log density a feature, under one reading or else all."""

    def redraw(self, pieces: Pieces, span: Array, z: Array, reading: Array) -> Array:
        """(n, features): the nearest thing to each row that one model would produce."""


def end_to_end(pieces: Pieces, sizes: Sequence[int] | np.ndarray) -> Packed:
    stops = np.cumsum(sizes)
    return Packed(pieces, np.stack([stops - sizes, stops], axis=1).astype(np.int32))


def joined(packs: Sequence[Packed]) -> Packed:
    """The models that `packs` point to, in order, padded so that like sizes compile once."""
    sizes = np.concatenate([pack.spans[:, 1] - pack.spans[:, 0] for pack in packs])
    count = int(sizes.sum())
    step = max(16, 1 << max(count.bit_length() - 2, 0))
    pieces = {}
    for name, like in packs[0].pieces.items():
        pieces[name] = np.zeros((-(-count // step) * step, *like.shape[1:]), like.dtype)
        used = [pack.pieces[name][start:stop] for pack in packs for start, stop in pack.spans]
        np.concatenate(used, out=pieces[name][:count])
    return end_to_end(pieces, sizes)


def nearest_in_ratio(values: Sequence[float], wanted: float) -> int:
    return int(np.argmin(np.abs(np.log(np.divide(values, wanted)))))


def rows_by_class(y: np.ndarray) -> list[np.ndarray]:
    """The indices of each class's rows. `y` counts from 0 without gaps."""
    return np.split(np.argsort(y, kind="stable"), np.cumsum(np.bincount(y))[:-1])
