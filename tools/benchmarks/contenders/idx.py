"""MNIST as the peers' users would read it."""

import gzip
from pathlib import Path

import numpy as np


def mnist(data: str, part: str) -> tuple[np.ndarray, np.ndarray]:
    """Flat float32 pictures in [0, 1] and their labels, for the part "train" or "t10k"."""

    def read(name: str, offset: int) -> np.ndarray:
        packed = Path(data, "mnist", f"{part}-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=offset)

    x = read("images-idx3", 16).reshape(-1, 784).astype(np.float32) / 255
    return x, read("labels-idx1", 8).astype(np.int64)
