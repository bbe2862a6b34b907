from dataclasses import replace

import numpy as np

from aezoo.data import read_dataset
from aezoo.data.rows import Rows
from aezoo.pipeline.cross_fitting import assign_roles
from aezoo.registry import Registry


def test_a_row_with_very_many_copies_is_never_kept_back_from_a_detector():
    x = np.random.default_rng(0).normal(size=(3000, 4))
    x[:1000] = 0
    train = replace(Rows.of(read_dataset(x).train), groups=np.arange(3000).clip(999))
    for seed in range(40):
        roles = assign_roles(Registry.load().combination("lof"), train, seed, True, None)
        assert len(roles.calibrating) == 300 and roles.calibrating.min() >= 1000
        assert sorted([*roles.fitted, *roles.calibrating]) == list(range(3000))
