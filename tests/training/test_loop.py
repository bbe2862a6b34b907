import math
import shutil
import threading

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import aezoo
from aezoo import AezooError, Batch, Diverged
from aezoo.errors import explain
from aezoo.training import Objective, loader, loop, together
from aezoo.training.devices import Execution
from aezoo.training.steps import train_steps
from aezoo.training.weights import weights_of

SGD, ADAM, STILL = optax.sgd(0.25), optax.adam(0.05), optax.set_to_zero()


EVERY_EPOCH = Execution(checkpoint_seconds=0)


class Loop(loop.Loop):
    def train(self, *arguments, **settings):
        together.train_alone(self.trainer(*arguments, **settings))
        return self.history


class Mean(nnx.Module):
    def __init__(self):
        self.value = nnx.Param(jnp.zeros(()))

    def loss(self, batch, rngs):
        return (batch.x[:, 0] - self.value[...]) ** 2


class Noisy(nnx.Module):
    """Every kind of state that a checkpoint must hold."""

    def __init__(self):
        rngs = nnx.Rngs(0)
        self.norm, self.drop = nnx.BatchNorm(1, rngs=rngs), nnx.Dropout(0.3, rngs=rngs)
        self.linear = nnx.Linear(1, 1, rngs=rngs)

    def loss(self, batch, rngs):
        x = batch.x + jax.random.normal(rngs.noise(), batch.x.shape)
        return (self.linear(self.drop(self.norm(x))) - batch.target)[:, 0] ** 2


def rows(*values):
    x = np.array(values, np.float32)[:, None]
    return Batch(x, None, x)


def test_a_resumed_training_keeps_the_compile_time_of_its_first_part(tmp_path):
    for epochs, clock in [(1, lambda: 30), (2, lambda: 4)]:
        loop = Loop(
            "mean", (0,), None, tmp_path / "saved", execution=EVERY_EPOCH, compile_clock=clock
        )
        history = loop.train(Mean(), rows(1, 2), SGD, epochs=epochs, batch_size=2)
    assert history.compile_seconds == 34


def test_one_step_is_the_gradient_step_worked_by_hand():
    model = Mean()
    history = Loop("m", (0,)).train(model, rows(1, 2, 6), SGD, epochs=1, batch_size=100)
    assert model.value[...] == pytest.approx(0.25 * 2 * 3)
    assert history.loss == [pytest.approx((1 + 4 + 36) / 3)]


@pytest.mark.parametrize("uniform", [False, True])
@pytest.mark.parametrize("count", [1, 32, 33, 34, 63, 4096, 4097])
def test_an_epoch_counts_every_row_once_whatever_the_last_batch_holds(count, uniform):
    data, loop = rows(*range(count)), Loop("m", (0,), uniform=uniform)
    history = loop.train(Mean(), data, STILL, epochs=1, batch_size=32)
    assert history.loss == [pytest.approx(np.mean(data.x**2))]


@pytest.mark.parametrize("count", [3, 5000])
def test_uniform_shapes_change_nothing_and_take_only_the_steps_that_the_rows_need(
    count, monkeypatch
):
    data, steps = rows(*np.random.default_rng(0).normal(size=count)), []

    def counted(program, state, arrays, call):
        steps.append(call.count)
        return train_steps(program, state, arrays, call)

    plain, uniform = Mean(), Mean()
    Loop("m", (0,)).train(plain, data, ADAM, epochs=2, batch_size=16)
    monkeypatch.setattr(together, "train_steps", counted)
    Loop("m", (0,), uniform=True).train(uniform, data, ADAM, epochs=2, batch_size=16)
    np.testing.assert_allclose(uniform.value[...], plain.value[...], rtol=1e-5)
    assert sum(steps) == 2 * math.ceil(count / 16)


def test_a_wide_step_is_compiled_by_itself_and_is_the_same_step(shrink):
    shrink(together, WIDE=1, train_steps=None)
    model = Mean()
    Loop("m", (0,)).train(model, rows(4), SGD, epochs=1, batch_size=1)
    assert model.value[...] == pytest.approx(0.25 * 8)


def test_the_schedule_scales_the_step():
    model = Mean()
    Loop("m", (0,)).train(model, rows(4), SGD, epochs=1, batch_size=1, schedule=lambda t: t / 5)
    assert model.value[...] == pytest.approx(0.25 * 8 * 0.5 / 5)


@pytest.mark.parametrize("rate", [3.0, 1e30])
def test_a_loss_that_blows_up_is_divergence_even_while_it_is_finite(rate):
    with pytest.raises(Diverged, match="m diverged"):
        Loop("m", (0,)).train(Mean(), rows(1, 2), optax.sgd(rate), epochs=6, batch_size=2)


def test_early_stopping_keeps_the_best_epoch():
    # The value goes 4, 6, 7, 7.5, ... towards 8, and the validation row is at 6.
    model = Mean()
    history = Loop("m", (0,), rows(6)).train(
        model, rows(8), SGD, epochs=50, batch_size=1, patience=2
    )
    assert model.value[...] == 6
    assert history.validation_loss == [4, 0, 1, 2.25]


def dropped(x, key):
    return aezoo.dropout(x, 0.5, key=key)


class Dropping(Mean):
    def __init__(self, how):
        super().__init__()
        self.drop = nnx.Dropout(0.5) if how is nnx.Dropout else None
        self.how = how

    def loss(self, batch, rngs):
        x = self.drop(batch.x, rngs=rngs) if self.drop else self.how(batch.x, rngs.dropout())
        return super().loss(batch._replace(x=x), rngs)


@pytest.mark.parametrize("how", [dropped, jax.jit(dropped), nnx.Dropout])
def test_dropout_is_on_in_training_and_off_in_the_validation_loss(how):
    ones = rows(*[1] * 64)
    history = Loop("m", (0,), ones).train(Dropping(how), ones, STILL, epochs=3, batch_size=64)
    assert history.validation_loss == [1, 1, 1]
    # A value is dropped or doubled, so that its square is 2 on average.
    assert np.mean(history.loss) == pytest.approx(2, abs=0.4)


@pytest.mark.parametrize("own_stream", [False, True])
def test_noise_that_is_part_of_the_objective_is_the_same_at_every_validation(own_stream):
    class Denoising(Mean):
        def __init__(self):
            super().__init__()
            self.rngs = nnx.Rngs(1) if own_stream else None

        def loss(self, batch, rngs):
            key = (self.rngs if own_stream else rngs).noise()
            return super().loss(batch._replace(x=jax.random.normal(key, batch.x.shape)), rngs)

    zeros = rows(*[0] * 8)
    history = Loop("m", (0,), zeros).train(Denoising(), zeros, STILL, epochs=3, batch_size=4)
    assert len(set(history.loss)) == 3
    assert len(set(history.validation_loss)) == 1 and history.validation_loss[0] > 0


class Logarithm(Mean):
    def loss(self, batch, rngs):
        return jnp.log(batch.x[:, 0]) * self.value[...]


@pytest.mark.parametrize(("train", "validation"), [((1, 2, -1), (1,)), ((1, 2), (-1,))])
def test_debugging_nans_finds_the_line_of_the_model_that_made_one(train, validation):
    loop = Loop("m", (0,), rows(*validation))
    with jax.debug_nans(True), pytest.raises(FloatingPointError) as caught:
        loop.train(Logarithm(), rows(*train), SGD, epochs=1, batch_size=1)
    line = Logarithm.loss.__code__.co_firstlineno + 1
    assert explain(caught.value).endswith(f"(nan) encountered in log (test_loop.py, line {line})")


def test_an_error_within_the_loop_is_not_put_down_to_the_line_that_started_it():
    unfit = optax.add_decayed_weights(0.1, mask={"no such weight": True})
    with pytest.raises((ValueError, TypeError)) as caught:
        Loop("m", (0,)).train(Mean(), rows(1), unfit, epochs=1, batch_size=1)
    assert explain(caught.value).endswith("(in training)")


def test_a_loss_that_is_not_by_row_is_named():
    class Pooled(Mean):
        def loss(self, batch, rngs):
            return super().loss(batch, rngs).mean()

    with pytest.raises(AezooError, match="one value a row"):
        Loop("m", (0,)).train(Pooled(), rows(1, 2), SGD, epochs=1, batch_size=2)


class StopAfter(threading.Event):
    def __init__(self, epochs):
        self.left = epochs

    def is_set(self):
        self.left -= 1
        return self.left < 0


def noisy_weights(loop):
    model = Noisy()
    history = loop.train(model, rows(*range(21)), ADAM, epochs=6, batch_size=8, patience=9)
    return weights_of(model), history.loss


@pytest.mark.optimised
@pytest.mark.parametrize("damaged", [False, True])
def test_an_interrupted_training_ends_as_an_unbroken_one(tmp_path, damaged):
    same = ("m", (3,), rows(1, 5))
    with pytest.raises(KeyboardInterrupt):
        noisy_weights(Loop(*same, tmp_path / "c", StopAfter(4), execution=EVERY_EPOCH))
    assert [path.name for path in (tmp_path / "c").iterdir()] == ["4"]
    if damaged:
        shutil.rmtree(tmp_path / "c/4/weights/d")
    resumed = noisy_weights(Loop(*same, tmp_path / "c", StopAfter(6 if damaged else 2)))
    np.testing.assert_equal(resumed, noisy_weights(Loop(*same)))


@pytest.mark.optimised
def test_training_in_chunks_is_training_on_the_device():
    resident = noisy_weights(Loop("m", (3,), rows(*range(19))))
    chunked = noisy_weights(Loop("m", (3,), rows(*range(19)), execution=Execution(device_bytes=40)))
    np.testing.assert_equal(chunked[0], resident[0])
    np.testing.assert_allclose(chunked[1], resident[1], rtol=1e-6)


@pytest.mark.optimised
@pytest.mark.parametrize("slots", [2, 7, 2048])
def test_many_epochs_in_a_call_give_the_bits_and_curves_of_one_at_a_time(
    slots, monkeypatch, shrink
):
    shrink(loader, _LONG_CALL_STEPS=slots)
    calls = []
    monkeypatch.setattr(together, "train_steps", lambda *a: calls.append(1) or train_steps(*a))

    def trained(accelerated):
        monkeypatch.setenv("AEZOO_BATCH_CLASSES", accelerated)
        calls.clear()
        model, loop = Noisy(), Loop("m", (3,))
        history = loop.train(model, rows(*range(21)), ADAM, epochs=5, batch_size=8)
        return weights_of(model), history.loss

    np.testing.assert_equal(trained("0"), trained("1"))
    # An epoch has three steps, so it takes two calls, or two epochs or all five share one.
    assert len(calls) == {2: 10, 7: 3, 2048: 1}[slots]


def test_an_optimiser_starts_from_its_own_first_state():
    model = Mean()
    adagrad = optax.adagrad(1, initial_accumulator_value=36, eps=0)
    Loop("m", (0,)).train(model, rows(4), adagrad, epochs=1, batch_size=1)
    assert model.value[...] == pytest.approx(8 / math.sqrt(36 + 8**2))


class TwoParts(Mean):
    def loss(self, batch, rngs):
        return {"error": super().loss(batch, rngs), "pull": batch.x[:, 0] * self.value[...]}


def test_named_parts_are_summed_for_the_gradient_and_each_is_reported():
    model, heard = TwoParts(), []
    loop = Loop("m", (0,), rows(1), on_epoch=heard.append)
    history = loop.train(model, rows(4), SGD, epochs=2, batch_size=1)
    # The gradient is 2 (value - 4) + 4, so the value goes 0, 1, 1.5.
    assert model.value[...] == 1.5
    assert (history.loss, history.parts) == ([16, 13], {"error": [16, 9], "pull": [0, 4]})
    assert heard[1] == ("m", 2, 2, 13, {"error": 9, "pull": 4}, 0.25 + 1.5)


def test_divergence_names_the_epoch_and_the_part_that_began_it():
    class Rooted(Mean):
        def loss(self, batch, rngs):
            root = 1e-3 * jnp.sqrt(7.25 - self.value[...]) * jnp.ones(len(batch.x))
            return {"error": super().loss(batch, rngs), "root": root}

    # The value goes 4, 6, 7, 7.5, and after that every part is NaN.
    loop = Loop("m", (0,))
    with pytest.raises(Diverged, match=r'm diverged in epoch 2: .*"root" reached nan'):
        loop.train(Rooted(), rows(8, 8, 8, 8), SGD, epochs=5, batch_size=1)
    assert len(loop.history.loss) == len(loop.history.parts["root"]) == 1


class Chased(Mean):
    """`follower` chases `value`, which its loss would pull back if it were allowed to."""

    def __init__(self, part="chase", shared=False):
        super().__init__()
        self.follower, self.part, self.shared = Mean(), part, shared

    def loss(self, batch, rngs):
        gap = (self.follower.value[...] - self.value[...]) * jnp.ones(len(batch.x))
        return {"fit": super().loss(batch, rngs) - self.follower.value[...], "chase": gap**2}

    def objectives(self):
        return [Objective(self.part, self.follower, optax.sgd(0.125, momentum=0.5), self.shared)]


@pytest.mark.parametrize(("shared", "follower"), [(False, 1), (True, 0.25 + 3.75 / 4)])
def test_each_objective_moves_its_own_parameters_with_its_own_optimiser(shared, follower):
    model = Chased(shared=shared)
    history = Loop("m", (0,)).train(model, rows(8), SGD, epochs=1, batch_size=1)
    assert (model.value[...], model.follower.value[...]) == (4, follower)
    assert history.loss == [64]


def test_an_objective_of_no_known_part_is_refused():
    with pytest.raises(AezooError, match=r'no part named "chaze"\. Did you mean "chase"'):
        Loop("m", (0,)).train(Chased("chaze"), rows(8), SGD, epochs=1, batch_size=1)


def test_two_objectives_resume_exactly_and_compile_once(tmp_path):
    def trained(*arguments, **options):
        model, loop = Chased(), Loop("m", (0,), rows(5), *arguments, **options)
        history = loop.train(model, rows(*range(9)), ADAM, epochs=5, batch_size=4, patience=2)
        return weights_of(model), history.curves()

    with pytest.raises(KeyboardInterrupt):
        trained(tmp_path / "c", StopAfter(3), execution=EVERY_EPOCH)
    compiled = train_steps._cache_size()
    np.testing.assert_equal(trained(tmp_path / "c", StopAfter(2)), trained())
    assert train_steps._cache_size() == compiled
