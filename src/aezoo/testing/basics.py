"""The checks that every recipe must pass."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from flax import nnx

from aezoo.errors import Unsuitable
from aezoo.settings import has_loss, is_outside, roles
from aezoo.testing.problems import CLASSES
from aezoo.testing.subject import (
    CLASSWISE,
    FEW_EPOCHS,
    ROUNDING,
    SEED,
    CheckFailed,
    Mishap,
    SampleFit,
    Subject,
    described,
    first_difference,
    require,
    shortened,
)
from aezoo.training.inference import Unhashable, graph_of
from aezoo.training.weights import load_weights, save_weights, weights_of

_LEAST_ACCURACY, _MOST_ERROR = 0.7, 0.7
_UNLABELLED_ROWS = 180

_TRACEABLE = (
    "Methods are traced by jax.jit: use jax.numpy and not numpy, and jnp.where in place of `if`, "
    "float() or a mask on an array's values."
)


def roles_and_shapes(subject: Subject) -> None:
    model = subject.recipe.model
    require(
        is_outside(subject.recipe) or issubclass(model, nnx.Module),
        f"Make {model.__name__} a subclass of nnx.Module.",
    )
    require(
        roles(subject.recipe),
        f"{model.__name__} has no role. Give it `encode`, `decode`, `class_scores` or "
        "`anomaly_scores`.",
    )
    for method in CLASSWISE:
        require(
            not hasattr(model, method) or "classifier" in roles(subject.recipe),
            f"Only a classifier's `{method}` is ever called. Add `class_scores`.",
        )
    require(
        not hasattr(model, "anomaly_map")
        or hasattr(model, "anomaly_scores")
        or hasattr(model, "class_novelty"),
        "Only a detector's `anomaly_map` is ever called. Add `anomaly_scores`.",
    )
    if not any(isinstance(each, SampleFit) for each in subject.attempts):
        for mishap in subject.mishaps:
            if not mishap.in_tracing:
                raise CheckFailed(_report(mishap)) from mishap.error
    fit = subject.fits[0]
    subject.ask(fit, fit.problem.test.x[:1])
    if has_loss(fit.stage.recipe):
        for name, part in fit.losses().items():
            require(
                not name or np.isfinite(part).all(),
                f'The part "{name}" of `loss` is not finite on new rows. Put a floor under scales.',
            )


def works_under_jit(subject: Subject) -> None:
    for mishap in subject.mishaps:
        if isinstance(mishap.error, Unhashable):
            raise CheckFailed(str(mishap.error)) from mishap.error
        if mishap.in_tracing:
            raise CheckFailed(f"{described(mishap.error)} {_TRACEABLE}") from mishap.error
    try:
        graph_of(subject.fits[0].model)
    except Unhashable as error:
        raise CheckFailed(str(error)) from error


def flat_and_pictures(subject: Subject) -> None:
    declined = [each for each in subject.attempts if isinstance(each, Mishap) and each.declined]
    if len(declined) == len(subject.attempts):
        reasons = " ".join(map(_report, declined))
        raise CheckFailed(f"It declines every kind of input, and must take one. {reasons}")
    working = subject.fits[0].problem.name
    for mishap in subject.mishaps:
        raise CheckFailed(
            f"It works on {working}. {_report(mishap)} Take sizes from `spec` and flatten with "
            "x.reshape(len(x), -1), or raise aezoo.Unsuitable with the reason in `fit`."
        ) from mishap.error


def same_seed_same_model(subject: Subject) -> None:
    require(
        not any(fit.changed_its_rows for fit in subject.fits),
        "`fit` changes the arrays that it is given, which later fits share. Work on a copy.",
    )
    first, brief = subject.fits[0], shortened(subject.recipe, FEW_EPOCHS)
    if brief != first.stage.recipe:
        first = subject.fit(first.problem, brief)
    second = subject.fit(first.problem, brief)
    differing = first_difference(first.stage.weights, second.stage.weights)
    differing = differing or first_difference(first.answers, second.answers)
    require(
        not differing,
        f"Two fits with one seed differ in `{differing}`. Draw all randomness from ctx.rngs in "
        "`fit`, and from the `rngs` argument in `build` and `loss`.",
    )


def rows_are_independent(subject: Subject) -> None:
    fit = subject.fits[0]
    x = fit.problem.test.x
    # The same shape, with each kept row in another place and among quite different rows.
    kept = len(x) // 4
    others = np.repeat(x[-1:] / 2, len(x) - kept, axis=0)
    for batch, rows, how in (
        (np.concatenate([others, x[:kept]]), kept, "among other rows"),
        (x[:1], 1, "alone"),
    ):
        moved = {name: output[-rows:] for name, output in subject.ask(fit, batch).items()}
        usual = {name: output[:rows] for name, output in fit.answers.items()}
        method = first_difference(usual, moved, ROUNDING)
        require(
            not method,
            f"`{method}` gives a row another output {how}. Learn any statistics of the rows in "
            "`fit` and keep them in an nnx.Variable; draw noise only in `loss`.",
        )


def finite_on_constant_and_tiny_data(subject: Subject) -> None:
    advice = (
        "Put a floor under anything that is divided by, or whose root or logarithm is taken; "
        "or raise aezoo.Unsuitable with the reason in `fit`."
    )
    problems = [fit.problem.constant() for fit in subject.fits]
    problems.append(subject.fits[0].problem.tiny())
    for attempt in (*subject.fits, *(subject.attempt(each, FEW_EPOCHS) for each in problems)):
        if isinstance(attempt, Mishap):
            if not attempt.declined:
                raise CheckFailed(f"{_report(attempt)} {advice}") from attempt.error
            continue
        zeros = subject.ask(attempt, np.zeros_like(attempt.problem.test.x))
        for rows, answers in (("ordinary rows", attempt.answers), ("a row of zeros", zeros)):
            for method, output in answers.items():
                require(
                    np.isfinite(output).all(),
                    f"Fitted to {attempt.problem.name}, `{method}` is not finite for {rows}. "
                    + advice,
                )


def save_and_load(subject: Subject) -> None:
    advice = (
        "Only arrays are saved, and `build` makes the rest anew: keep all that `fit` learns in an "
        "nnx.Variable that `build` makes too, from the settings and the spec alone."
    )
    for fit in subject.fits:
        if error := fit.rebuilding_error:
            raise CheckFailed(f"{described(error)} {advice}") from error
    fit = subject.fits[0]
    with tempfile.TemporaryDirectory() as folder:
        save_weights(Path(folder, "weights"), fit.stage.weights)
        loaded = replace(fit.stage, weights=load_weights(Path(folder, "weights"))).model
    before, after = (
        subject.ask(fit, fit.problem.test.x, model) for model in (fit.returned, loaded)
    )
    method = first_difference(before, after)
    require(not method, f"`{method}` changes when the model is saved and loaded. {advice}")


def learns_something(subject: Subject) -> None:
    if not (shortfall := _shortfall(subject.fits[0])):
        return
    try:
        shortfall, rows = _shortfall(subject.thorough), len(subject.thorough.problem.train.x)
    except Unsuitable as error:
        raise CheckFailed(f"On few rows, {shortfall} It declines more: {error}") from error
    require(
        not shortfall,
        f"Fitted to {rows:,} easy rows, {shortfall} See that `fit` trains the model that it "
        "returns, that the loss falls as the answers improve, and that the defaults train enough.",
    )


def works_with_unlabelled_rows(subject: Subject) -> None:
    """The other checks give a recipe none, as data with every label does."""
    _ = subject.fits  # which skips this check if nothing works without them either
    given = Subject(subject.name, subject.recipe, _UNLABELLED_ROWS)
    try:
        for mishap in given.mishaps:
            raise CheckFailed(_report(mishap)) from mishap.error
        for check in (same_seed_same_model, finite_on_constant_and_tiny_data, learns_something):
            check(given)
        if not is_outside(subject.recipe):
            save_and_load(given)
    except CheckFailed as failure:
        raise CheckFailed(f"With unlabelled rows: {failure}") from failure


def _shortfall(fit: SampleFit) -> str | None:
    """How a fit falls short in any of its roles, on rows that it has not seen."""
    answers, test = fit.answers, fit.problem.test
    needed = f"where chance is {1 / CLASSES:.0%} and {_LEAST_ACCURACY:.0%} is needed"
    # A model of single patches cannot tell these classes apart. It must find outliers instead.
    if "class_scores" in answers and "anomaly_map" not in answers:
        accuracy = np.mean(answers["class_scores"].argmax(axis=1) == test.y)
        if accuracy < _LEAST_ACCURACY:
            return f"its highest score is the right class for {accuracy:.0%} of new rows, {needed}."
    if "decode" in answers:
        plain = np.mean((test.target - fit.problem.train.target.mean(axis=0)) ** 2)
        error = np.mean((test.target - answers["decode"]) ** 2) / plain
        if not error <= _MOST_ERROR:
            return (
                f"`decode` has {error:.2f} times the squared error of always giving the mean row, "
                f"where at most {_MOST_ERROR} is needed."
            )
    elif "encode" in answers:
        codes = answers["encode"].reshape(len(test.x), -1).astype(float)
        gaps = np.linalg.norm(codes[:, None] - codes[None], axis=2)
        np.fill_diagonal(gaps, np.inf)
        accuracy = np.mean(test.y[gaps.argmin(axis=1)] == test.y)
        if accuracy < _LEAST_ACCURACY:
            return f"the nearest code is of the same class for {accuracy:.0%} of rows, {needed}."
        # Even a random projection keeps these classes apart, and that is all a fixed encoder owes.
        if has_loss(fit.stage.recipe) and _is_as_built(fit):
            return "it has a `loss`, but its weights are still those that `build` draws."
    return None


def _is_as_built(fit: SampleFit) -> bool:
    built = fit.stage.recipe.build(fit.stage.spec, nnx.Rngs(SEED))
    return not first_difference(weights_of(built), fit.stage.weights)


def _report(mishap: Mishap) -> str:
    return f"On {mishap.problem.name}: {described(mishap.error)}"
