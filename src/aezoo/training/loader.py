"""Getting rows to the device: all at once where they fit, and otherwise a chunk at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Sharding

from aezoo.lazy_rows import Pixels, StreamedRows, stored
from aezoo.progress import bar
from aezoo.protocols import Batch
from aezoo.threads import one_ahead
from aezoo.training.devices import Execution, accelerated
from aezoo.training.inference import power_of_two

_MOST_PADDED_BYTES, _MOST_PADDED_BATCH = 2**26, 1024
_WINDOW_BYTES, _WINDOW_STEPS = 2**23, 128
_LONG_CALL_STEPS, _LONG_CALL_VALUES = 2048, 2**28
"""Nothing is shown, saved or interrupted during a call, so it must not be too long."""
_POOL_BYTES, _RUN_BYTES = 2**27, 2**17
"""Streamed rows are read in runs, and mixed within a pool of about a thousand of those."""


class RowFormat(NamedTuple):
    """For each of x, y and target, which arrive flat: a row's shape, and whether it is in bytes.

    A target of None stands for `x`, which is then neither stored nor gathered twice.
    """

    shapes: tuple[tuple[int, ...] | None, ...]
    in_bytes: tuple[bool, ...]

    def batch(self, arrays: Any, rows: Array) -> Batch:
        def gathered(array: Array, shape: Any, in_bytes: bool) -> Array:
            taken = array.at[rows].get(mode="promise_in_bounds")
            return (taken / jnp.float32(255) if in_bytes else taken).reshape(len(rows), *shape)

        fields = zip(arrays, self.shapes, self.in_bytes, strict=True)
        x, y, target = (None if field[0] is None else gathered(*field) for field in fields)
        return Batch(x, y, x if target is None else target)


class Steps(NamedTuple):
    """The steps of one call. All this is data and not shapes, and causes no recompiling."""

    rows: Any
    """(at least `count`, batch size) indices."""
    sizes: Any
    """How many of each batch's rows have any weight."""
    count: Any
    full: Any
    """The rows in a full batch. A last batch of fewer counts for no more than its share."""
    first: Any
    """How many steps came before these."""
    total: Any
    seed: Any = 0
    """Of the noise in the loss."""
    rates: tuple[Any, ...] = ()
    """The main optimiser's learning rate and the like."""


def _filled(array: np.ndarray, rows: int) -> np.ndarray:
    """`array`, followed by rows that are never read."""
    if len(array) == rows:
        return array
    filled = np.zeros((rows, *array.shape[1:]), array.dtype)
    filled[: len(array)] = array
    return filled


def _gathered(rows: np.ndarray, array: Any) -> np.ndarray:
    return np.asarray(array[rows.ravel()])


def _flat(array: Any) -> Any:
    if isinstance(array, StreamedRows) and 4 * math.prod(array.shape) > _POOL_BYTES:
        return array
    return np.asarray(stored(array)).reshape(len(array), -1)


@dataclass(eq=False)
class Table:
    """Flat rows for batches to be gathered from, which are padded to `capacity` on the device."""

    arrays: Any
    capacity: int
    lasting: bool = True
    """False for a chunk, which serves a single call."""
    _placed: Any = field(default=None, init=False)

    def on(self, sharding: Sharding) -> Any:
        if self._placed is None:
            padded = jax.tree.map(lambda array: _filled(array, self.capacity), self.arrays)
            self._placed = jax.device_put(padded, sharding)
        return self._placed


class BatchLoader:
    """Shuffled batches, which are the same however they are divided among calls and chunks.

    With `uniform`, shapes do not depend on the number of rows, so that a bank compiles once. For
    threads, a small class is padded to a window of fixed size, and a large one passes through it in
    chunks. Only the batches that hold rows are ever computed.

    `StreamedRows` that fill more than one pool are never read whole. Their runs of consecutive rows
    are shuffled, and then the rows within each pool. One pool is read while the last is trained on.
    """

    def __init__(self, data: Batch, *, size: int, execution: Execution, uniform: bool) -> None:
        arrays = (data.x, data.y, None if data.target is data.x else data.target)
        self.format = RowFormat(
            tuple(None if array is None else array.shape[1:] for array in arrays),
            tuple(isinstance(array, Pixels) for array in arrays),
        )
        self.count = len(data.x)
        # XLA gathers flat rows with vector instructions, and pictures one value at a time.
        flat = jax.tree.map(_flat, arrays)
        row_bytes = sum(array[0].nbytes for array in jax.tree.leaves(flat))

        # Small data is padded, so that repeats and folds of like size share one compilation.
        padded = power_of_two(self.count)
        capacity = padded if padded * row_bytes <= _MOST_PADDED_BYTES else self.count
        self.size = min(size, max(padded, _MOST_PADDED_BATCH) if uniform else capacity)
        batch_bytes, chunk_bytes = self.size * row_bytes, execution.device_bytes // 8
        self._run = None
        if any(isinstance(array, StreamedRows) for array in flat):
            self._run = max(1, _RUN_BYTES // row_bytes)
            capacity = self.size * max(1, _POOL_BYTES // batch_bytes)
        elif uniform and not accelerated():
            window = min(_WINDOW_BYTES, chunk_bytes) // batch_bytes
            capacity = self.size * max(1, min(window, _WINDOW_STEPS))
        elif self.count * row_bytes > execution.device_bytes:
            capacity = self.size * max(1, chunk_bytes // batch_bytes)
        self.table = Table(flat, capacity)
        self._resident = self.count <= capacity and not self._run

        self.steps = math.ceil(self.count / self.size)  # in an epoch
        self._slots = math.ceil(capacity / self.size)  # the most steps in a call
        if self._resident and accelerated():
            fitting = _LONG_CALL_VALUES // (self.size * max(flat[0].shape[1], 1))
            self._slots = max(1, min(fitting, _LONG_CALL_STEPS))
        self.epochs_a_call = max(1, self._slots // self.steps) if accelerated() else 1

    def calls(
        self, shufflers: Sequence[np.random.Generator], first_epoch: int, epochs: int
    ) -> Iterator[tuple[Table, Steps]]:
        """The rows and the batches of each call, for as many epochs as there are `shufflers`."""
        calls = self._calls(shufflers, first_epoch, epochs)
        if not self._run:
            yield from calls
            return
        with bar("steps", self.steps * len(shufflers)) as advance:
            for table, steps in one_ahead(calls):
                yield table, steps
                advance(steps.count)

    def _order(self, rng: np.random.Generator) -> np.ndarray:
        if not self._run:
            return rng.permutation(self.count).astype(np.int32)
        runs = rng.permutation(math.ceil(self.count / self._run)).astype(np.int32)
        order = np.add.outer(runs * self._run, np.arange(self._run, dtype=np.int32))
        order = order[order < self.count]
        for start in range(0, self.count, pool := self.table.capacity):
            rng.shuffle(order[start : start + pool])
        return order

    def _calls(
        self, shufflers: Sequence[np.random.Generator], first_epoch: int, epochs: int
    ) -> Iterator[tuple[Table, Steps]]:
        # An epoch's last batch is filled up from its first rows, which `sizes` gives no weight.
        order = np.concatenate(
            [np.resize(self._order(rng), (self.steps, self.size)) for rng in shufflers]
        )
        left = self.count - np.arange(self.steps) * self.size
        sizes = np.tile(np.minimum(left, self.size), len(shufflers))
        for step in range(0, len(order), self._slots):
            table, rows = self.table, order[step : step + self._slots]
            if not self._resident:
                chunk = jax.tree.map(partial(_gathered, rows), table.arrays)
                table = Table(chunk, table.capacity, lasting=False)
                rows = np.arange(rows.size, dtype=np.int32).reshape(rows.shape)
            yield (
                table,
                Steps(
                    _filled(rows, self._slots),
                    _filled(sizes[step : step + self._slots].astype(np.int32), self._slots),
                    count=len(rows),
                    full=min(self.size, self.count),
                    first=first_epoch * self.steps + step,
                    total=float(epochs * self.steps),
                ),
            )
