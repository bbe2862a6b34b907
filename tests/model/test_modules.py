"""A stage's Flax module, out of a model and back in; and a model file on a board."""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import aezoo
from aezoo.records import Store

SMALL = {"autoencoder.sizes": [5, 2], "autoencoder.epochs": 1}


@pytest.fixture(scope="module")
def parts(blobs):
    x, y = blobs
    return {"train": (x[:90], y[:90]), "test": (x[90:], y[90:])}


@pytest.fixture(scope="module")
def model(parts):
    """An autoencoder that is calibrated to reject, and has much left to learn."""
    x, _ = parts["train"]
    return aezoo.fit((x, ["good"] * len(x)), "autoencoder", settings=SMALL)


@pytest.fixture(scope="module")
def tuned(model, parts):
    """Its module, after more training in plain Flax."""
    module, x = model.module(), model.prepare(parts, part="train")
    optimizer = nnx.Optimizer(module, optax.adam(0.02), wrt=nnx.Param)

    @nnx.jit
    def step(module, optimizer):
        gradients = nnx.grad(lambda m: jnp.mean((m.decode(m.encode(x)) - x) ** 2))(module)
        optimizer.update(module, gradients)

    module.train()
    for _ in range(100):
        step(module, optimizer)
    return module


def error(model, x):
    return np.mean((model.reconstruct(x) - x) ** 2)


def test_a_module_fine_tuned_in_flax_gives_the_same_answers_after_saving_and_loading(
    model, tuned, parts
):
    x, _ = parts["test"]
    changed = model.with_module(tuned)
    changed.save("m.aezoo")
    loaded = aezoo.load("m.aezoo")

    np.testing.assert_allclose(loaded.encode(x), tuned.encode(model.prepare(x)), atol=1e-5)
    np.testing.assert_array_equal(loaded.reconstruct(x), changed.reconstruct(x))
    assert error(loaded, x) < 0.75 * error(model, x)
    assert "changed after the fit" in loaded.info()
    assert "changed after the fit" not in model.info()


def test_what_came_from_the_old_weights_is_dropped_and_it_says_so(model, tuned, blobs, caplog):
    changed = model.with_module(tuned)

    assert "drops its thresholds for rejecting samples and the mixture of codes" in caplog.text
    with pytest.raises(aezoo.AezooError, match="its weights were changed"):
        changed.predict(blobs[0], false_reject_rate=0.1)
    with pytest.raises(aezoo.AezooError, match="no mixture of its codes"):
        changed.sample(1)
    unchanged = model.with_module(model.module())
    assert unchanged.predict(blobs[0], false_reject_rate=0.1)["rejected"].any()


def test_a_module_is_a_copy_on_its_way_out_and_on_its_way_in(model, blobs):
    x, module = blobs[0], model.module()
    before = model.encode(x)
    module_state = nnx.state(module, nnx.Param)
    nnx.update(module, jax.tree.map(lambda array: array * 2, module_state))
    changed = model.with_module(module)
    nnx.update(module, jax.tree.map(lambda array: array * 0, module_state))

    np.testing.assert_array_equal(model.encode(x), before)
    assert changed.encode(x).std(axis=0).max() > 0


def test_prepare_reads_the_part_that_is_asked_for(model, parts):
    x, _ = parts["train"]
    np.testing.assert_allclose(
        model.prepare(parts, part="train"), (x - x.mean(axis=0)) / x.std(axis=0), atol=1e-6
    )
    assert model.prepare(parts).shape == (30, 6)


def _layers(module):
    return [each for _, each in nnx.iter_modules(module) if isinstance(each, nnx.Linear)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: setattr(m, "extra", nnx.Param(jnp.ones(2))), "differ in extra"),
        (lambda m: setattr(m, "temperature", 2.0), "temperature was changed"),
        (lambda m: setattr(_layers(m)[0], "dot_general", _doubled), "would not be kept"),
        (lambda m: setattr(_layers(m)[0], "kernel", nnx.Param(jnp.ones((9, 9)))), "does not fit"),
        (lambda m: _layers(m)[0].bias.set_value(_layers(m)[0].bias * np.nan), "not finite"),
    ],
)
def test_a_change_that_a_model_cannot_hold_is_refused(change, message, model):
    change(module := model.module())
    with pytest.raises(aezoo.AezooError, match=message):
        model.with_module(module)


def _doubled(*arguments, **options):
    return 2 * jax.lax.dot_general(*arguments, **options)


def test_one_of_several_stages_is_named_and_later_ones_are_said_to_be_behind(blobs, model, caplog):
    aezoo.register(combinations={"two": {"encoder": "pca2", "classifier": "nearest-neighbour"}})
    two = aezoo.fit(blobs, "two")
    with pytest.raises(aezoo.AezooError, match=r'stages "pca2".*"nearest-neighbour". Name one'):
        two.module()
    with pytest.raises(aezoo.AezooError, match=r"Start from `Model\.module`"):
        two.with_module(model.module(), "pca2")

    module = two.module("pca2")
    module.mean[...] += 1
    moved = two.with_module(module, "pca2").encode(blobs[0]) - two.encode(blobs[0])
    assert np.abs(moved).min() > 0
    assert 'fitted to its old codes: "nearest-neighbour"' in caplog.text


def test_saving_warns_of_arrays_that_were_changed_in_place(blobs, caplog):
    model = aezoo.fit(blobs[0], "pca-2d")
    model.save("m.aezoo")
    assert "in place" not in caplog.text
    model.fitted.chain.stages["pca2"].model.mean[...] += 1
    model.save("m.aezoo")
    assert "changed in place" in caplog.text


def test_a_model_file_is_measured_as_it_is_and_flagged_and_a_new_file_replaces_it(
    model, tuned, parts, cli
):
    x = model.prepare(parts)
    for each in model, model.with_module(tuned):
        each.save("m.aezoo")
        aezoo.run("m.aezoo", "pca", data=parts, repeats=2)
        board = aezoo.leaderboard(metric="reconstruction_mse").set_index("combination")
        module = each.module()
        expected = float(np.mean((module.decode(module.encode(x)) - x) ** 2))
        assert board.loc["m.aezoo", "reconstruction_mse"] == pytest.approx(expected, rel=1e-4)
        assert board["repeats"].to_dict() == {"pca": 2, "m.aezoo": 1}
    assert (
        "m.aezoo: it is a model file, which may have seen the test rows" in cli("leaderboard").out
    )


def test_a_model_file_with_wider_units_does_not_win_by_them(parts):
    x, _ = parts["train"]
    aezoo.fit(x, "pca", settings={"pca.components": 2}).save("better.aezoo")
    aezoo.fit(10 * x - 9 * x.mean(axis=0), "pca", settings={"pca.components": 1}).save("wide.aezoo")

    aezoo.run("better.aezoo", "wide.aezoo", data=parts)

    errors = aezoo.leaderboard(metric="reconstruction_mse").set_index("combination")
    assert errors["reconstruction_mse"].idxmin() == "wide.aezoo"
    assert errors.loc["better.aezoo", "task"] == "reconstruct"
    assert errors.loc["wide.aezoo", "task"].startswith("reconstruct (stored units ")
    fair = aezoo.leaderboard(metric="explained_variance")
    assert fair[["combination", "task"]].values.tolist() == [
        ["better.aezoo", "reconstruct"],
        ["wide.aezoo", "reconstruct"],
    ]


def test_a_saved_classifier_keeps_its_classes_whatever_their_order(parts):
    x, y = parts["train"]
    late = aezoo.fit((x[y > 0], y[y > 0]), "residual-svd")
    late.save("two.aezoo")
    late.add_class(x[y == 0], name=0).save("three.aezoo")
    aezoo.fit(x[:, :3], "pca-2d").save("narrow.aezoo")

    board = aezoo.run("three.aezoo", "two.aezoo", "narrow.aezoo", data=parts)

    own = aezoo.load("three.aezoo").predict(parts["test"][0])["prediction"] == parts["test"][1]
    assert board["accuracy"].tolist() == [pytest.approx(own.mean())]
    assert own.mean() > 0.6
    reasons = {each.name: each.reason for each in Store(Path("aezoo-runs")).records()}
    assert 'it has the classes "1", "2"' in reasons["two.aezoo"]
    assert "fitted on rows of 3 numbers" in reasons["narrow.aezoo"]


def test_load_run_gives_the_model_behind_a_row(parts, cli):
    for components in 1, 2:
        settings = {"pca.components": components}
        board = aezoo.run("pca", data=parts, settings=settings, test_noise=[0, 0.5])
    model = aezoo.load_run("aezoo-runs", "pca pca.components=2")

    x = model.prepare(parts)
    found = np.mean((model.prepare(model.reconstruct(parts)) - x) ** 2)
    assert found == pytest.approx(board["reconstruction_mse"].min(), rel=1e-4)
    with pytest.raises(aezoo.AezooError, match="could be any of"):
        aezoo.load_run("aezoo-runs", "pca")
    with pytest.raises(aezoo.AezooError, match=r"has no seed 3\. It has 0\."):
        aezoo.load_run("aezoo-runs", "pca pca.components=2", seed=3)


def test_load_run_picks_a_condition_by_its_heading_and_a_fold_by_its_number(blobs):
    np.savez("rows.npz", x=blobs[0], y=blobs[1])
    aezoo.run("nearest-neighbour", data="rows.npz", train_size=[12, 30])
    with pytest.raises(aezoo.AezooError, match=r'ran on "rows, train size 12".* Give one'):
        aezoo.load_run("aezoo-runs", "nearest-neighbour", "rows")
    model = aezoo.load_run("aezoo-runs", "nearest-neighbour", "rows, train size 30")
    assert model.fitted.train_size == 30

    shutil.rmtree("aezoo-runs")
    aezoo.run("pca-2d", data="rows.npz", folds=2)
    with pytest.raises(aezoo.AezooError, match="Give one from 0 to 1"):
        aezoo.load_run("aezoo-runs", "pca-2d")
    first, second = (aezoo.load_run("aezoo-runs", "pca-2d", fold=fold) for fold in (0, 1))
    assert not np.allclose(first.encode(blobs[0]), second.encode(blobs[0]))
