"""Each check of a series' detector passes a sound one, and fails one that breaks its promise."""

from dataclasses import dataclass
from itertools import count

import numpy as np
import pytest
from flax import nnx

from aezoo.testing import checks_of

FITS = count(1)


class Jumps(nnx.Module):
    """How far each value is from the one three steps before, in its own stretch."""

    lag, gain = 3, 1.0

    def __init__(self, scale):
        self.scale = nnx.Variable(np.float32(scale))

    def expected(self, series):
        return series.values[np.arange(len(series)) - np.minimum(series.since_start, self.lag)]

    def channel_scores(self, series, *, live):
        return abs(series.values - self.expected(series)) * self.gain / float(self.scale[...])

    def step_scores(self, series, *, live):
        return self.channel_scores(series, live=live).sum(axis=1)

    def memory(self):
        return 3


def recipe(fit=None, **methods):
    model = type("Model", (Jumps,), methods)

    def fitted(self, data, ctx):
        return fit(model) if fit else model(data.x.values.std())

    members = {"model": model, "build": lambda self, spec, rngs: model(1), "fit": fitted}
    return dataclass(frozen=True)(type("Recipe", (), members))


def failures(recipe):
    return [check.name for check in checks_of(recipe) if check.result().status == "failed"]


def with_a_plain_attribute(model):
    fitted = model(1)
    fitted.gain = 2.0
    return fitted


def from_the_next_step(self, series):
    is_last = series.since_start == series.lengths[series.stretch] - 1
    return series.values[np.arange(len(series)) + ~is_last]


def across_stretches(self, series):
    return series.values[np.maximum(np.arange(len(series)) - 3, 0)]


def blaming_the_first(self, series, *, live):
    return Jumps.channel_scores(self, series, live=live)[:, [1, 0, 2]]


def test_a_sound_detector_passes_every_check():
    assert [check.result().status for check in checks_of(recipe())] == ["passed"] * 6


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ({"expected": lambda self, series: np.zeros(3, np.float32)}, "roles-and-shapes"),
        ({"fit": lambda model: 1 / 0}, "roles-and-shapes"),
        ({"fit": lambda model: model(next(FITS))}, "same-seed-same-model"),
        ({"fit": with_a_plain_attribute}, "roles-and-shapes"),
        ({"expected": from_the_next_step}, "live-scores-ignore-later-steps"),
        ({"expected": across_stretches}, "stretches-are-independent"),
        ({"memory": lambda self: 2}, "memory-is-enough"),
        ({"gain": 0.0}, "a-spike-is-found-and-blamed"),
        ({"channel_scores": blaming_the_first}, "a-spike-is-found-and-blamed"),
    ],
)
def test_a_broken_promise_fails_its_own_check_alone(fault, check):
    assert failures(recipe(**fault)) == [check]
