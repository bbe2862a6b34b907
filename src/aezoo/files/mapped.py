"""Large arrays in files without a name, which the system may page out and always removes."""

import math
import mmap
import tempfile
from pathlib import Path
from typing import Any, cast

import numpy as np

from aezoo.files.atomic import writing

_MOST_BYTES_IN_MEMORY = 2**28
_ALIGNMENT = 64
"""JAX reads an array that starts at a multiple of this without copying it."""


def allocate(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An empty array: in memory if it is small, and otherwise in a mapped file."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= _MOST_BYTES_IN_MEMORY:
        return aligned(shape, dtype)
    with tempfile.TemporaryFile() as file, writing(Path(tempfile.gettempdir())):
        # Written out first, because a full disk would otherwise kill the process at some page.
        row = bytes(size // shape[0])
        file.writelines(row for _ in range(shape[0]))
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An empty array in memory."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def mapping(array: Any) -> mmap.mmap | None:
    """The map that holds an array from `allocate`, or None if the array is in memory."""
    while isinstance(array, np.ndarray) and isinstance(array.base, np.ndarray):
        array = array.base
    # A map that copies on writing would lose its changes when it was released.
    is_shared = isinstance(array, np.memmap) and array.mode == "r+"
    return cast("mmap.mmap", array.base) if is_shared else None


def release(array: Any) -> None:
    """Give a mapped array's pages back to the system. Its values stay, in its file."""
    if (pages := mapping(array)) and hasattr(mmap, "MADV_DONTNEED"):
        pages.madvise(mmap.MADV_DONTNEED)
