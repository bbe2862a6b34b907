from pathlib import Path

import numpy as np
import pytest

from aezoo.records import Store, current

REGISTRY = """
[models.sae1]
sizes = [8]
epochs = 3
[models.sae2]
sizes = [8, 4]
epochs = 3
[models.mlp]
sizes = [8]
epochs = 3
[models.class-autoencoder]
sizes = [2]
epochs = 3
"""


@pytest.fixture
def small(blobs, _in_an_empty_folder):
    """A registry of tiny models, and rows.npz to run them on."""
    Path("registry.toml").write_text(REGISTRY)
    np.savez("rows.npz", x=blobs[0], y=blobs[1])


@pytest.fixture
def numbers():
    """numbers(store) gives all of its current results that don't depend on the clock."""

    def read(store="aezoo-runs"):
        return {
            (record.combination, record.variant, record.seed, record.test_noise): (
                {k: m.value for k, m in record.metrics.items() if not k.endswith("_seconds")},
                [curve.loss for curve in record.curves],
            )
            for record in current(Store(Path(store)).records())
        }

    return read
