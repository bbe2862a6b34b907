import inspect
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from flax import nnx

import aezoo
from aezoo.data import read_dataset
from aezoo.data.rows import Rows
from aezoo.pipeline import StageCache, fit_combination
from aezoo.registry import Combination, Registry
from aezoo_plugins.references import Pca

REGISTRY = """
[models.sae]
sizes = [8, 4]
epochs = 2
[models.softmax]
epochs = 2
[models.mlp]
epochs = 2
[models.mirror]
epochs = 2
[models.denoiser]
epochs = 2
[combinations.plain]
encoder = ["pca", "sae"]
classifier = "softmax"
[combinations.tuned]
encoder = ["pca", "sae"]
classifier = "softmax"
fine_tune = { epochs = 2 }
"""


@pytest.fixture
def fit(blobs):
    Path("registry.toml").write_text(REGISTRY)
    registry, cache = Registry.load(), StageCache()
    train = Rows.of(read_dataset(blobs).train)

    def call(combination):
        named = isinstance(combination, str)
        combination = registry.combination(combination) if named else combination
        return fit_combination(combination, train, 0, cache).chain

    return call


def changed(before, after):
    return {name for name in before if not np.array_equal(before[name], after[name])}


def test_fine_tuning_moves_a_copy_of_the_trailing_trainable_stages(fit):
    plain = fit("plain")
    tuned = fit("tuned")
    moved = {
        name: changed(s.weights, tuned.stages[name].weights) for name, s in plain.stages.items()
    }
    assert not moved["pca"]
    assert {name.split(".")[2] for name in moved["sae"]} == {"encoder"}
    assert moved["softmax"]
    assert not changed(plain.stages["sae"].weights, fit("plain").stages["sae"].weights)


def test_the_denoiser_stands_before_the_very_same_mlp(fit, blobs):
    alone, chain = fit("mlp"), fit("denoise-mlp")
    assert not changed(alone.stages["mlp"].weights, chain.stages["mlp"].weights)
    x = blobs[0].astype(np.float32)
    np.testing.assert_array_equal(chain.class_scores(x), alone.class_scores(chain.reconstruct(x)))


def test_parameters_leave_out_what_only_training_uses(fit):
    assert fit("plain").parameters() == (6 + 6 * 6) + (7 * 8 + 9 * 4) + 5 * 3


class Scaler(nnx.Module):
    def __init__(self):
        self.factor = 1.0

    def encode(self, x):
        return x * self.factor


@dataclass(frozen=True)
class Spy:
    model = Scaler
    factor: float = 1.0

    def build(self, spec, rngs):
        return Scaler()

    def fit(self, data, ctx):
        assert (data.y, ctx.spec.classes, ctx.validation.y) == (None, 0, None)
        assert (len(data.x), len(ctx.validation.x)) == (90, 30)
        model = Scaler()
        model.factor = self.factor
        return model


SPYING = Combination("spy", {"spy": Spy()}, ("spy",), validation=0.25)


def test_a_label_free_recipe_is_not_shown_the_labels(fit):
    assert fit(SPYING).stages["spy"].spec.classes == 0


def test_learning_that_would_not_be_saved_is_refused(fit):
    with pytest.raises(aezoo.AezooError, match=r"Scaler\.factor.*nnx\.Variable"):
        fit(replace(SPYING, recipes={"spy": Spy(2.0)}))


def test_few_frames_lie_between_fit_and_a_recipes_own(blobs, monkeypatch):
    stacks, fit = [], Pca.fit
    monkeypatch.setattr(Pca, "fit", lambda *given: stacks.append(inspect.stack(0)) or fit(*given))
    aezoo.fit(blobs, "pca")
    between = [frame.function for frame in stacks[0][1:]]
    between = between[: between.index("fit_dataset") + 1]
    assert len(between) <= 6, between
