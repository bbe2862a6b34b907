import numpy as np
import pytest
from flax import nnx
from sklearn.metrics import roc_auc_score

import aezoo
from aezoo import Batch, Spec
from aezoo_plugins.svdd import DeepSvdd


def test_the_loss_is_the_squared_distance_from_the_centre():
    model = DeepSvdd(sizes=(2, 2)).build(Spec((2,), (2,)), nnx.Rngs(0))
    model.layers[0].kernel[...] = np.float32([[1, -1], [2, 0]])
    model.layers[1].kernel[...] = np.float32([[1, 0], [10, 10]])
    model.centre[...] = np.float32([1, 2])
    x = np.float32([[3, 1], [0, 0]])
    # (3, 1) -> (5, -3) -> (5, -0.3) -> (2, -3). With no biases, (0, 0) stays where it is.
    found = model.loss(Batch(x, None, x), nnx.Rngs(0))
    np.testing.assert_allclose(found, [1 + 25, 1 + 4], rtol=1e-6)


@pytest.fixture(scope="module")
def threes(digits):
    return aezoo.fit(digits[0][digits[1] == 3][:120], "deep-svdd")


def test_training_cannot_collapse_the_sphere(threes):
    model = threes.fitted.chain.stages["deep-svdd"].model
    assert {path[-1] for path, _ in nnx.to_flat_state(nnx.state(model, nnx.Param))} == {"kernel"}
    assert np.abs(model.centre[...]).min() >= np.float32(0.1)


def test_other_digits_score_higher_than_unseen_threes(threes, digits):
    unseen = np.delete(np.arange(len(digits[1])), np.flatnonzero(digits[1] == 3)[:120])
    assert roc_auc_score(digits[1][unseen] != 3, threes.anomaly_scores(digits[0][unseen])) > 0.85
