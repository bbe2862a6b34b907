"""A bank's members, in threads and stacked under vmap."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import aezoo
from aezoo import Batch, Spec
from aezoo.pipeline import StageCache
from aezoo.pipeline.fitter import Fitter
from aezoo.records import Store
from aezoo.training import together
from aezoo.training.execution import Execution
from aezoo_plugins.autoencoder.dense import Autoencoder, PlainAutoencoder
from aezoo_plugins.residual.bank import ResidualBank

MEMBER = Autoencoder(sizes=(2,), epochs=4, batch_size=16, centre=True)
Y = np.repeat(np.arange(4), [40, 50, 60, 1])
X = np.random.default_rng(0).normal(size=(len(Y), 5)).astype(np.float32)


def fit(member=MEMBER, *, vmap, store=None, on_epoch=None, x=X):
    execution = Execution(vmap, checkpoint_seconds=0)
    fitter = Fitter(StageCache(store), 0, tuple("abcd"), execution=execution, on_epoch=on_epoch)
    return fitter.fit("bank", ResidualBank(member), Spec((5,), (5,), 4), Batch(x, Y, x), None)[1]


def assert_alike(one, other):
    for name, array in one.weights.items():
        np.testing.assert_allclose(other.weights[name], array, rtol=1e-4, atol=1e-6)


def test_stacked_members_learn_what_they_would_alone(monkeypatch):
    stacked, sizes = together.stacked_epoch, []
    monkeypatch.setattr(
        together, "stacked_epoch", lambda p, each: sizes.append(len(each)) or stacked(p, each)
    )
    assert_alike(fit(vmap=True), fit(vmap=False))
    # The class of one row takes far fewer steps, and so trains by itself.
    assert sizes == [3] * 4


def test_stacked_members_are_resumed_and_cached_one_by_one(tmp_path):
    store, heard = Store(tmp_path / "store"), []

    def interrupt(report):
        if report.epoch == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(vmap=True, store=store, on_epoch=interrupt)
    assert_alike(fit(vmap=True, store=store, on_epoch=heard.append), fit(vmap=False))
    assert sorted(report.epoch for report in heard) == [2] * 4 + [3] * 4 + [4] * 4
    heard.clear()
    fit(vmap=True, store=store, on_epoch=heard.append, x=X + np.float32(Y == 1)[:, None])
    assert {report.stage for report in heard} == {"bank/b"}


@dataclass(frozen=True)
class OwnFit(Autoencoder):
    def fit(self, data, ctx):
        return self.train(super().fit(data, ctx), data, ctx)


def test_a_member_with_its_own_fit_has_it_called():
    result = fit(OwnFit(sizes=(2,), epochs=4, batch_size=16, centre=True), vmap=True)
    assert [curve["name"] for curve in result.curves[:2]] == ["/#0", "/#0 (2)"]


@dataclass(frozen=True)
class Bare:
    model = PlainAutoencoder
    epochs: int = 3

    def build(self, spec, rngs):
        return MEMBER.build(spec, rngs)


def test_a_recipe_that_inherits_nothing_and_has_no_fit_is_trained_with_its_settings():
    assert [len(curve["loss"]) for curve in fit(Bare(), vmap=False).curves] == [3] * 4


@pytest.mark.parametrize("vmap", [False, True])
def test_a_member_that_diverges_is_named_with_its_curve(vmap):
    with pytest.raises(aezoo.Diverged, match="bank/c diverged in epoch 1") as caught:
        fit(replace(MEMBER, learning_rate=1e30), vmap=vmap)
    assert [curve["name"] for curve in caught.value.curves] == ["bank/c"]


def test_a_diverged_combination_keeps_the_curves_of_its_earlier_stages(blobs):
    settings = {"sae.sizes": [4], "sae.epochs": 2, "softmax.learning_rate": 1e38}
    Path("registry.toml").write_text('[combinations.doomed]\nencoder="sae"\nclassifier="softmax"')
    with pytest.raises(aezoo.Diverged) as caught:
        aezoo.fit(blobs, "doomed", settings=settings)
    first, last = caught.value.curves
    assert (first["name"], len(first["loss"]), last["name"]) == ("sae/layer 1", 2, "softmax")


def test_the_documented_environment_variables_set_the_defaults(monkeypatch):
    for name, value in {"BATCH_CLASSES": 1, "DEVICE_BYTES": 40, "CHECKPOINT_SECONDS": 2}.items():
        monkeypatch.setenv(f"AEZOO_{name}", str(value))
    assert Execution.default() == Execution(True, 40, 2)
