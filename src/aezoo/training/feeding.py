"""Getting rows to the device: all at once where they fit, and otherwise a chunk at a time."""

import math
import os
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from aezoo.protocols import Batch
from aezoo.training.epoch import Layout, Order
from aezoo.training.inference import pad_rows, power_of_two
from aezoo.training.pixels import Pixels, stored

_MOST_PADDED_BYTES = 2**26
_HOST_BYTES = 2**28
"""On a CPU the device's copy doubles the memory, which is worth it only for small data."""


def _device_budget() -> int:
    memory = (jax.devices()[0].memory_stats() or {}).get("bytes_limit", 4 * _HOST_BYTES)
    return int(os.environ.get("AEZOO_DEVICE_BYTES", memory // 4))


class Feed:
    """Either way, the model sees the same batches in the same order."""

    def __init__(self, data: Batch, batch_size: int) -> None:
        arrays = (data.x, data.y, None if data.target is data.x else data.target)
        self.layout = Layout(
            tuple(None if array is None else array.shape[1:] for array in arrays),
            tuple(isinstance(array, Pixels) for array in arrays),
        )
        self.count = len(data.x)
        # XLA gathers flat rows with vector instructions, and pictures one value at a time.
        flat = jax.tree.map(lambda array: np.asarray(stored(array)).reshape(self.count, -1), arrays)
        row_bytes = sum(array[0].nbytes for array in jax.tree.leaves(flat))
        padded, budget = power_of_two(self.count), _device_budget()
        # Small data is padded, so that classes and repeats of like size share one compilation.
        capacity = padded if padded * row_bytes <= _MOST_PADDED_BYTES else self.count
        self.size = min(batch_size, capacity)
        self.steps = math.ceil(self.count / self.size)
        self._resident = self.count * row_bytes <= budget
        if self._resident:
            self._slots = math.ceil(capacity / self.size)
            self._arrays = jax.device_put(jax.tree.map(lambda a: pad_rows(a, capacity), flat))
        else:
            self._slots, self._arrays = max(1, budget // 8 // (self.size * row_bytes)), flat

    def epoch(
        self, rng: np.random.Generator, epoch: int, epochs: int
    ) -> Iterator[tuple[Any, Order]]:
        """The arrays and the order for each call of the compiled epoch."""
        shuffled = rng.permutation(self.count).astype(np.int32)
        for step in range(0, self.steps, self._slots):
            start = step * self.size
            places = np.arange(start, start + self._slots * self.size, dtype=np.int32)
            arrays, rows = self._arrays, shuffled[places % self.count]
            if not self._resident:
                arrays = jax.tree.map(lambda array, rows=rows: array[rows], arrays)
                rows = places - start
            yield (
                arrays,
                Order(
                    rows.reshape(self._slots, self.size),
                    count=self.count - start,
                    full=min(self.size, self.count),
                    steps=min(self._slots, self.steps - step),
                    first_step=epoch * self.steps + step,
                    total_steps=float(epochs * self.steps),
                ),
            )
