"""The checks of a `SeriesDetector`, which reads a whole series and so takes none of the others."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from aezoo.data.rows import Rows
from aezoo.pipeline import Stage
from aezoo.recipes import Recipe, Spec
from aezoo.series import Series, Windows
from aezoo.testing.subject import (
    ROUNDING,
    Blocked,
    first_difference,
    fitter,
    require,
    require_shape,
)

_STEPS, _PERIODS, _WINDOW = 1200, (20, 20, 48), 64
_SPIKE, _CHANNEL = _STEPS // 2, 1


def _waves(steps: int, seed: int) -> np.ndarray:
    """(steps, channels) noisy and standardised."""
    phases = 2 * np.pi * np.arange(steps)[:, None] / _PERIODS + np.arange(len(_PERIODS))
    return 1.4 * np.sin(phases) + np.random.default_rng(seed).normal(0, 0.1, phases.shape)


def _answers(model: Any, series: Series, *, live: bool) -> dict[str, np.ndarray]:
    methods = ("step_scores", "channel_scores")
    return {name: np.asarray(getattr(model, name)(series, live=live)) for name in methods}


def _difference(model: Any, one: Series, other: Series, steps: slice, *, live: bool) -> str | None:
    """A method whose answers to the two series differ at these steps."""
    answers = (_answers(model, series, live=live) for series in (one, other))
    ours, theirs = ({name: each[steps] for name, each in found.items()} for found in answers)
    return first_difference(ours, theirs, ROUNDING)


class SeriesSubject:
    """A recipe under examination, and the fit that its checks share."""

    def __init__(self, name: str, recipe: Recipe) -> None:
        self.name, self.recipe = name, recipe
        self.new = Series.of(_waves(_STEPS, seed=1))

    def fit(self) -> Any:
        """The model as aezoo rebuilds it from its arrays."""
        x = Windows(Series.of(_waves(_STEPS, seed=0)), np.arange(_STEPS), _WINDOW)
        spec = Spec(x.shape[1:], x.shape[1:], kind="series")
        return Stage.of(*fitter().fit(self.name, self.recipe, spec, Rows(x, x, None), None)).model

    @cached_property
    def fitted(self) -> Any:
        return self.fit()

    @property
    def model(self) -> Any:
        try:
            return self.fitted
        except Exception as error:
            raise Blocked("It needs a working model.") from error


def roles_and_shapes(subject: SeriesSubject) -> None:
    model, values = subject.fitted, subject.new.values.copy()
    values[100:103, 0] = values[200] = np.nan
    series = Series.of(values, starts=[0, 1, _STEPS - 3])
    for live in (False, True):
        found = _answers(model, series, live=live) | {"expected": model.expected(series)}
        for method, output in found.items():
            axes = ("steps",) if method == "step_scores" else ("steps", "channels")
            require_shape(method, output, values.shape[: len(axes)], ", ".join(axes))
            require(
                np.isfinite(output).all(),
                f"`{method}` is not finite on a series with gaps, and stretches of a few steps.",
            )
        require(found["channel_scores"].min() >= 0, "`channel_scores` must not be negative.")


def same_seed_same_model(subject: SeriesSubject) -> None:
    one, other = (_answers(m, subject.new, live=False) for m in (subject.model, subject.fit()))
    method = first_difference(one, other)
    require(not method, f"`{method}` differs between two fits. Seed all draws with `ctx.seed`.")


def live_scores_ignore_later_steps(subject: SeriesSubject) -> None:
    for steps in (1, 37, _STEPS // 2):
        so_far = subject.new.take(np.arange(steps))
        method = _difference(subject.model, so_far, subject.new, slice(steps), live=True)
        require(not method, f"With `live`, `{method}` changes when later steps arrive.")


def stretches_are_independent(subject: SeriesSubject) -> None:
    alone, loud = subject.new, 3 * _waves(77, seed=2)
    before = Series.of(np.vstack([loud, alone.values]), starts=[0, len(loud)])
    after = Series.of(np.vstack([alone.values, loud]), starts=[0, _STEPS])
    for live in (False, True):
        for joined, steps in (before, slice(-_STEPS, None)), (after, slice(_STEPS)):
            method = _difference(subject.model, alone, joined, steps, live=live)
            require(not method, f"`{method}` reads across `series.starts`. No window may.")


def memory_is_enough(subject: SeriesSubject) -> None:
    memory = subject.model.memory()
    long = Series.of(_waves(3 * memory + _STEPS, seed=1))
    end, start = long.take(np.arange(memory, len(long))), long.take(np.arange(_STEPS + memory))
    for live in (False, True):
        for part, steps in (end, slice(-memory - _STEPS, None)), (start, slice(_STEPS)):
            method = _difference(subject.model, long, part, steps, live=live)
            require(not method, f"`{method}` reaches further than `memory()`, {memory} steps.")


def a_spike_is_found_and_blamed(subject: SeriesSubject) -> None:
    values = subject.new.values.copy()
    values[_SPIKE - 2 : _SPIKE + 1, _CHANNEL] += 6
    for live in (False, True):
        found = _answers(subject.model, Series.of(values), live=live)
        usual = np.quantile(subject.model.step_scores(subject.new, live=live), 0.95)
        require(
            found["step_scores"][_SPIKE] > usual,
            "`step_scores` must be higher at a tall spike than at nearly all normal steps.",
        )
        blamed = found["channel_scores"][_SPIKE].argmax()
        require(blamed == _CHANNEL, "`channel_scores` blames a channel that has no spike.")


CHECKS: tuple[Callable[[SeriesSubject], None], ...] = (
    roles_and_shapes,
    same_seed_same_model,
    live_scores_ignore_later_steps,
    stretches_are_independent,
    memory_is_enough,
    a_spike_is_found_and_blamed,
)
