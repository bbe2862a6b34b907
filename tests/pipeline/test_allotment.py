import numpy as np

from aezoo.data import read_dataset
from aezoo.data.preparing import spec_of
from aezoo.pipeline import Prepared
from aezoo.pipeline.allotment import Allotment
from aezoo.registry import Registry


def test_a_row_with_very_many_copies_is_never_kept_back_from_a_detector():
    x = np.random.default_rng(0).normal(size=(3000, 4))
    x[:1000] = 0
    train = Prepared.of(read_dataset(x).train).as_one_class("lof")
    lof, spec = Registry.load().combination("lof"), spec_of(train.preparation, 1)
    for seed in range(40):
        plan = Allotment.of(lof, train, spec, seed, calibrate=True)
        assert len(plan.calibrating) == 300 and plan.calibrating.min() >= 1000
        assert sorted([*plan.fitted, *plan.calibrating]) == list(range(3000))
