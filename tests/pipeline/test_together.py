"""A bank's members, a run's repeats and a search's trials, in threads and stacked under vmap."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import aezoo
from aezoo import Batch, Spec
from aezoo.pipeline import StageCache, timing
from aezoo.pipeline.fitter import Fitter
from aezoo.records import Store
from aezoo.training import loader, together
from aezoo.training.devices import Execution, accelerated
from aezoo_plugins.autoencoder import Autoencoder, PlainAutoencoder
from aezoo_plugins.residual import ResidualBank

MEMBER = Autoencoder(sizes=(2,), epochs=4, batch_size=16, centre=True)
Y = np.repeat(np.arange(4), [40, 50, 60, 1])
X = np.random.default_rng(0).normal(size=(len(Y), 5)).astype(np.float32)


def fit(member=MEMBER, *, vmap, store=None, on_epoch=None, x=X):
    execution = Execution(checkpoint_seconds=0)
    fitter = Fitter(StageCache(store), 0, tuple("abcd"), execution=execution, on_epoch=on_epoch)
    spec = Spec((5,), (5,), 4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AEZOO_BATCH_CLASSES", str(int(vmap)))
        return fitter.fit("bank", ResidualBank(member), spec, Batch(x, Y, x), None)[1]


def assert_alike(one, other):
    for name, array in one.weights.items():
        np.testing.assert_allclose(other.weights[name], array, rtol=1e-4, atol=1e-6)


@pytest.fixture
def stacks(monkeypatch):
    """The members and the rows of each stacked call, with a CPU made to work as a GPU does."""
    stacked, calls = together.train_stack, []

    def counted(program, leaves, arrays, inputs):
        calls.append((len(inputs.seed), len(arrays[0])))
        return stacked(program, leaves, arrays, inputs)

    monkeypatch.setattr(together, "train_stack", counted)
    monkeypatch.setenv("AEZOO_BATCH_CLASSES", "1")
    return calls


def test_stacked_members_learn_what_they_would_alone(stacks):
    assert_alike(fit(vmap=True), fit(vmap=False))
    assert stacks == [(4, len(X))]


def test_a_member_that_finishes_early_waits_unchanged_in_its_stack(stacks, shrink):
    shrink(loader, _LONG_CALL_STEPS=4)
    assert_alike(fit(vmap=True), fit(vmap=False))
    assert stacks == [(4, len(X))] * 4


def test_stacked_members_are_resumed_and_cached_one_by_one(tmp_path, shrink):
    shrink(loader, _LONG_CALL_STEPS=4)
    store, heard = Store(tmp_path / "store"), []

    def interrupt(report):
        if (report.stage, report.epoch) == ("bank/c", 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(vmap=True, store=store, on_epoch=interrupt)
    assert_alike(fit(vmap=True, store=store, on_epoch=heard.append), fit(vmap=False))
    # The class of one row took all its four steps in the first call.
    assert sorted(report.epoch for report in heard) == [2] * 3 + [3] * 3 + [4] * 3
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


def run(combination, store, settings, **options):
    return aezoo.run(combination, data=(X[:-1], Y[:-1]), store=store, settings=settings, **options)


def final_losses(store):
    records = sorted(Store(Path(store)).records(), key=lambda record: record.seed)
    return [[curve.loss[-1] for curve in record.curves] for record in records]


SMALL_BANK = {"class-autoencoder.sizes": [2], "class-autoencoder.epochs": 3}
SMALL_CHAIN = {
    "sae.sizes": [3],
    "sae.epochs": 2,
    "softmax.epochs": 2,
    "sae-classifier.fine_tune.epochs": 2,
}


@pytest.mark.parametrize(
    ("combination", "settings", "members"),
    [("residual-ae", SMALL_BANK, [9]), ("sae-classifier", SMALL_CHAIN, [3, 3, 3])],
)
def test_repeats_are_one_computation_a_stage_and_learn_what_they_would_alone(
    combination, settings, members, stacks, monkeypatch
):
    rows = run(combination, "stacked", settings, repeats=3).iloc[0]["train_size"]
    assert [count for count, _ in stacks] == members
    assert stacks[0][1] == rows, "the repeats share one copy of the samples"
    monkeypatch.setenv("AEZOO_BATCH_CLASSES", "0")
    run(combination, "alone", settings, repeats=3)
    np.testing.assert_allclose(final_losses("stacked"), final_losses("alone"), rtol=1e-4)
    assert len(set(map(tuple, final_losses("stacked")))) == 3


def test_trials_of_other_rates_are_one_computation_and_one_that_diverges_fails_alone(stacks):
    search = {"mlp.learning_rate": [1e-5, 2e-3, 0.05, 1e38]}
    run("mlp", "store", {"mlp.sizes": [4], "mlp.epochs": 3}, tune=4, search=search)
    assert stacks[0][0] == 4
    [record] = Store(Path("store")).records()
    assert (record.status, record.tuning.failed) == ("finished", 1)


def test_a_stack_that_cannot_be_computed_leaves_its_members_to_train_alone(monkeypatch):
    def exhausted(*arguments):
        raise RuntimeError("RESOURCE_EXHAUSTED")

    monkeypatch.setattr(together, "train_stack", exhausted)
    assert_alike(fit(vmap=True), fit(vmap=False))


def test_the_members_of_a_stack_share_its_time(stacks, monkeypatch):
    now, stacked = [0.0], together.train_stack

    def slow(*arguments):
        now[0] += 60
        return stacked(*arguments)

    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(together, "train_stack", slow)
    run("residual-ae", "store", SMALL_BANK, repeats=3)
    seconds = [record.metrics["fit_seconds"].value for record in Store(Path("store")).records()]
    assert seconds == pytest.approx([20] * 3)


def test_the_documented_environment_variables_set_the_defaults(monkeypatch):
    variables = {"BATCH_CLASSES": 1, "DEVICE_BYTES": 40, "CHECKPOINT_SECONDS": 2, "DEVICES": 3}
    for name, value in variables.items():
        monkeypatch.setenv(f"AEZOO_{name}", str(value))
    assert accelerated()
    assert Execution.default() == Execution(device_bytes=40, checkpoint_seconds=2, devices=3)
