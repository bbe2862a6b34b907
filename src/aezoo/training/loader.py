"""Getting rows to the device: all at once where they fit, and otherwise a chunk at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.sharding import Sharding

from aezoo.lazy_rows import Pixels, stored
from aezoo.protocols import Batch
from aezoo.training.execution import Execution
from aezoo.training.inference import power_of_two
from aezoo.training.steps import RowFormat, Steps

_MOST_PADDED_BYTES, _MOST_PADDED_BATCH = 2**26, 1024
_WINDOW_BYTES, _WINDOW_STEPS = 2**23, 128
_LONG_CALL_STEPS, _LONG_CALL_VALUES = 2048, 2**28
"""Nothing is shown, saved or interrupted during a call, so it must not be too long."""


def _filled(array: np.ndarray, rows: int) -> np.ndarray:
    """`array`, followed by rows that are never read."""
    if len(array) == rows:
        return array
    filled = np.zeros((rows, *array.shape[1:]), array.dtype)
    filled[: len(array)] = array
    return filled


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
    """

    def __init__(
        self, data: Batch, batch_size: int, execution: Execution, *, uniform: bool = False
    ) -> None:
        arrays = (data.x, data.y, None if data.target is data.x else data.target)
        self.format = RowFormat(
            tuple(None if array is None else array.shape[1:] for array in arrays),
            tuple(isinstance(array, Pixels) for array in arrays),
        )
        self.count, budget = len(data.x), execution.device_bytes
        # XLA gathers flat rows with vector instructions, and pictures one value at a time.
        flat = jax.tree.map(lambda array: np.asarray(stored(array)).reshape(self.count, -1), arrays)
        row_bytes = sum(array[0].nbytes for array in jax.tree.leaves(flat))
        # Small data is padded, so that repeats and folds of like size share one compilation.
        padded = power_of_two(self.count)
        capacity = padded if padded * row_bytes <= _MOST_PADDED_BYTES else self.count
        self.size = min(batch_size, max(padded, _MOST_PADDED_BATCH) if uniform else capacity)
        if uniform and not execution.accelerated:
            fitting = min(_WINDOW_BYTES, budget // 8) // (self.size * row_bytes)
            capacity = self.size * max(1, min(fitting, _WINDOW_STEPS))
        elif self.count * row_bytes > budget:
            capacity = self.size * max(1, budget // 8 // (self.size * row_bytes))
        self.steps, self._slots = (math.ceil(n / self.size) for n in (self.count, capacity))
        self._resident, self.table = self.count <= capacity, Table(flat, capacity)
        if self._resident and execution.accelerated:
            fitting = _LONG_CALL_VALUES // (self.size * max(flat[0].shape[1], 1))
            self._slots = max(1, min(fitting, _LONG_CALL_STEPS))
        whole = self._slots // self.steps if execution.accelerated else 1
        self.epochs_a_call = max(1, whole)

    def calls(
        self, shufflers: Sequence[np.random.Generator], first_epoch: int, epochs: int
    ) -> Iterator[tuple[Table, Steps]]:
        """The rows and the batches of each call, for as many epochs as there are `shufflers`."""
        places = np.arange(self.steps * self.size)
        orders = [rng.permutation(self.count).astype(np.int32) for rng in shufflers]
        order = np.take(orders, places, axis=1, mode="wrap").reshape(-1, self.size)
        sizes = np.tile(np.minimum(self.count - places[:: self.size], self.size), len(orders))
        for step in range(0, len(order), self._slots):
            table, rows = self.table, order[step : step + self._slots]
            if not self._resident:
                chunk = jax.tree.map(lambda array, at=rows: array[at.ravel()], table.arrays)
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
