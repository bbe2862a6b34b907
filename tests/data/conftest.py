import gzip
import struct
from pathlib import Path

import numpy as np
import pytest

from aezoo.data import learn_preparation, read_dataset
from aezoo.table_options import TableOptions


@pytest.fixture
def cases():
    return Path(__file__).parents[1] / "cases"


@pytest.fixture
def write(tmp_path):
    """write(text or bytes, name) puts it in a file, exactly, and gives the path."""

    def make(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return make


@pytest.fixture
def prepare():
    """prepare(source) gives its training samples, their preparation and the prepared values."""

    def make(source, need_labels=False, **options):
        train = read_dataset(source, TableOptions.of(**options), need_labels=need_labels).train
        preparation = learn_preparation(train)
        return train, preparation, preparation.transform(train)

    return make


@pytest.fixture
def idx():
    """idx(folder) writes the four files of a tiny MNIST, and gives the training part."""

    def make(folder, rows=12):
        folder.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(0)
        for start, count in [("t10k", 5), ("train", rows)]:
            x = rng.integers(0, 256, (count, 28, 28), dtype=np.uint8)
            y = rng.integers(0, 10, count, dtype=np.uint8)
            images = struct.pack(">4I", 2051, count, 28, 28) + x.tobytes()
            labels = struct.pack(">2I", 2049, count) + y.tobytes()
            (folder / f"{start}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
            (folder / f"{start}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
        return x, y

    return make
