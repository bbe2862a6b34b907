"""Getting rows to the device: all at once where they fit, and otherwise a chunk at a time."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from aezoo.protocols import Batch
from aezoo.training.epoch import BatchIndices, RowFormat
from aezoo.training.inference import power_of_two
from aezoo.training.pixels import Pixels, stored

_MOST_PADDED_BYTES, _MOST_PADDED_BATCH = 2**26, 1024
_WINDOW_BYTES, _WINDOW_STEPS = 2**23, 128


def _filled(array: np.ndarray, rows: int) -> np.ndarray:
    """`array`, followed by rows that are never read."""
    if len(array) == rows:
        return array
    filled = np.zeros((rows, *array.shape[1:]), array.dtype)
    filled[: len(array)] = array
    return filled


class BatchLoader:
    """Shuffled batches, which are the same whether or not the rows fit in `budget` bytes.

    With `uniform`, shapes do not depend on the number of rows, so that a bank compiles once: a
    small class is padded to a window of fixed size, and a large one passes through it in chunks.
    Only the batches that hold rows are ever computed.
    """

    def __init__(self, data: Batch, batch_size: int, budget: int, *, uniform: bool = False) -> None:
        arrays = (data.x, data.y, None if data.target is data.x else data.target)
        self.format = RowFormat(
            tuple(None if array is None else array.shape[1:] for array in arrays),
            tuple(isinstance(array, Pixels) for array in arrays),
        )
        self.count = len(data.x)
        # XLA gathers flat rows with vector instructions, and pictures one value at a time.
        flat = jax.tree.map(lambda array: np.asarray(stored(array)).reshape(self.count, -1), arrays)
        row_bytes = sum(array[0].nbytes for array in jax.tree.leaves(flat))
        padded = power_of_two(self.count)
        if uniform:
            self.size = min(batch_size, max(padded, _MOST_PADDED_BATCH))
            fitting = min(_WINDOW_BYTES, budget // 8) // (self.size * row_bytes)
            capacity = self.size * max(1, min(fitting, _WINDOW_STEPS))
        else:
            # Small data is padded, so that repeats and folds of like size share one compilation.
            capacity = padded if padded * row_bytes <= _MOST_PADDED_BYTES else self.count
            self.size = min(batch_size, capacity)
            if self.count * row_bytes > budget:
                capacity = self.size * max(1, budget // 8 // (self.size * row_bytes))
        self.steps, self._slots = (math.ceil(n / self.size) for n in (self.count, capacity))
        self._resident, self._arrays = self.count <= capacity, flat
        if self._resident:
            self._arrays = jax.device_put(jax.tree.map(lambda a: _filled(a, capacity), flat))

    def epoch(
        self, rng: np.random.Generator, epoch: int, epochs: int
    ) -> Iterator[tuple[Any, BatchIndices]]:
        """The arrays and the batch indices for each call of the compiled epoch."""
        shuffled = rng.permutation(self.count).astype(np.int32)
        window = self._slots * self.size
        for step in range(0, self.steps, self._slots):
            start, steps = step * self.size, min(self._slots, self.steps - step)
            places = np.arange(start, start + steps * self.size, dtype=np.int32)
            arrays, rows = self._arrays, shuffled[places % self.count]
            if not self._resident:
                chunk = jax.tree.map(lambda array, at=rows: _filled(array[at], window), arrays)
                arrays, rows = jax.device_put(chunk), places - start
            yield (
                arrays,
                BatchIndices(
                    _filled(rows, window).reshape(self._slots, self.size),
                    count=self.count - start,
                    full=min(self.size, self.count),
                    steps=steps,
                    first_step=epoch * self.steps + step,
                    total_steps=float(epochs * self.steps),
                ),
            )
