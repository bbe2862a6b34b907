"""The checks of further abilities, such as sampling, each for the models that have it."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from flax import nnx
from scipy.special import logsumexp

from aezoo.metrics.classification import auroc, resized
from aezoo.pipeline import Stage
from aezoo.pipeline.classwise import refit
from aezoo.protocols import Growable, LatentVariableModel, Marginaliser, Quantiser, Sampler
from aezoo.recipes import Refitter
from aezoo.tasks.likelihood import log_likelihoods
from aezoo.testing.problems import CLASSES
from aezoo.testing.subject import (
    CLASSWISE,
    ROUNDING,
    SAMPLES,
    SEED,
    Blocked,
    SampleFit,
    Subject,
    first_difference,
    fitter,
    require,
    require_shape,
)
from aezoo.training import apply
from aezoo.training.losses import updates_of
from aezoo.training.weights import weights_of

_DISTANCES = (1e1, 1e2, 1e3)
_LEAST_AUROC = 0.8
_CORNERS = ((0, 1), (1, 0))

_IMITATED, _PROBES, _DRAWS = 1000, 512, 25
_STANDARD_ERRORS = 4
_MOST_CORRELATED_FEATURES = 32


def probabilities_are_in_range(subject: Subject) -> None:
    for fit in subject.fits:
        found = fit.answers["class_probabilities"]
        require(
            np.all((found >= 0) & (found <= 1)),
            f"`class_probabilities` runs from {found.min():.3g} to {found.max():.3g}. "
            "Keep it in [0, 1], with a softmax or a sigmoid.",
        )


def each_class_reconstructs(subject: Subject) -> None:
    def own_class_is_best(fit: SampleFit) -> bool:
        test = fit.problem.test
        gaps = fit.answers["reconstruct_by_class"] - test.x[:, None]
        errors = np.mean(gaps.reshape(len(gaps), CLASSES, -1) ** 2, axis=2)
        return bool(np.mean(errors.argmin(axis=1) == test.y) > 0.5)

    require(
        own_class_is_best(subject.fits[0]) or own_class_is_best(subject.thorough),
        "A row's own class does not draw it best. Make `reconstruct_by_class(x)[:, k]` the rows "
        "as class k's model draws them, with the classes in the order of `class_scores`.",
    )


def novelty_grows_far_away(subject: Subject) -> None:
    for fit in subject.fits:
        train, test = fit.problem.train, fit.problem.test
        centres = np.stack([train.x[train.y == label].mean(axis=0) for label in test.y])
        # Half the rays run along a class's own axes, where a residual alone never grows.
        rays = np.stack([train.x[train.y == label][0] for label in test.y]) - centres
        rays[::2] = np.random.default_rng(0).normal(size=rays[::2].shape)
        near, middle, far = (
            subject.ask(fit, centres + distance * rays)["class_novelty"] for distance in _DISTANCES
        )
        familiar = fit.answers["class_novelty"][np.arange(len(test.y)), test.y]
        # The logarithm of a distance gains the same at each step; a bounded score gains far less.
        grows = (middle > near) & (far - middle > (middle - near) / 4)
        require(
            np.isfinite(far).all() and grows.all() and far.min() > np.median(familiar),
            f"On {fit.problem.name}, `class_novelty` does not keep growing as a row moves away "
            "from a class. Make it a distance, or its logarithm, that counts every direction.",
        )


def outliers_score_higher(subject: Subject) -> None:
    method = "anomaly_scores" if "anomaly_scores" in subject.fits[0].answers else "class_novelty"

    def area(fit: SampleFit) -> float:
        normal, strange = fit.answers[method], subject.ask(fit, fit.problem.outliers())[method]
        scores = np.concatenate([normal, strange]).reshape(2 * len(normal), -1).min(axis=1)
        return auroc(np.arange(len(scores)) >= len(normal), scores).value

    if area(subject.fits[0]) < _LEAST_AUROC:
        found = area(subject.thorough)
        require(
            found >= _LEAST_AUROC,
            f"`{method}` puts rows of noise above normal ones in {found:.0%} of pairs, where "
            f"chance is 50% and {_LEAST_AUROC:.0%} is needed. Make it higher for stranger rows.",
        )


def maps_point_at_the_defect(subject: Subject) -> None:
    def finds(fit: SampleFit, down: int, across: int) -> bool:
        x = fit.problem.test.x.copy()
        height, width = (size // 2 for size in x.shape[1:3])
        place = np.s_[:, down * height :, across * width :]
        x[place][:, :height, :width] = fit.problem.outliers()[:, :height, :width]
        rise = subject.ask(fit, x)["anomaly_map"] - fit.answers["anomaly_map"]
        rise = resized(rise.mean(axis=0), (2 * height, 2 * width))
        quarters = rise.reshape(2, height, 2, width).mean(axis=(1, 3))
        return bool(np.sum(quarters >= quarters[down, across]) == 1)

    for fit in (each for each in subject.fits if "anomaly_map" in each.answers):
        # These two corners show a map that is flipped either way, or transposed.
        require(
            all(finds(fit, *corner) or finds(subject.thorough, *corner) for corner in _CORNERS),
            "With noise in one quarter of a picture, `anomaly_map` does not rise most there. "
            "Make it higher where the picture is stranger, with its rows running down the picture.",
        )


def numpy_answers_match(subject: Subject) -> None:
    for fit in subject.fits:
        whole = fit.problem.test.x
        cases = [(whole, fit.answers, "rows")]
        if fit.stage.marginalises:
            missing = np.random.default_rng(0).random(whole.shape) < 0.2
            x = np.where(missing, np.nan, whole)
            cases.append((x, subject.ask(fit, x, fit.model.for_gaps(missing)), "rows with gaps"))
        for x, compiled, rows in cases:
            for method in compiled:
                given = compiled.get("encode", x) if method == "decode" else x
                if not fit.model.runs_in_numpy(method, given):
                    continue
                found = getattr(fit.model, method)(given.copy())
                require(
                    isinstance(found, np.ndarray)
                    and not first_difference({method: compiled[method]}, {method: found}, ROUNDING),
                    f"On NumPy {rows}, `{method}` does not give its compiled answer as a NumPy "
                    "array. Compute both alike, or make `runs_in_numpy` false for it.",
                )


def classes_can_change(subject: Subject) -> None:
    require(
        issubclass(subject.recipe.model, Growable) and isinstance(subject.recipe, Refitter),
        "To add and drop classes, the model needs both `select` and `extend`, and the recipe "
        "needs `refit`.",
    )
    fit = subject.fits[0]
    if fit.rebuilding_error:
        raise Blocked("It needs a model that can be saved.")
    train, x = fit.problem.train, fit.problem.test.x

    def stored(model: Any, classes: int) -> Stage:
        return Stage(fit.stage.recipe, replace(fit.stage.spec, classes=classes), weights_of(model))

    def scores(stage: Stage, method: str) -> np.ndarray:
        found = apply(stage.model.class_scores, x)
        require_shape(
            f"{method}(...).class_scores", found, (len(x), stage.spec.classes), "n, classes"
        )
        return found

    whole = stored(fit.model, CLASSES)
    before = scores(whole, "fit")
    kept = stored(whole.model.select([2, 0]), 2)
    independent = "Let a class's scores depend on its own model alone, computed by itself."
    require(
        np.array_equal(scores(kept, "select"), before[:, [2, 0]]),
        f"`select([2, 0])` does not give exactly the scores of classes 2 and 0. {independent}",
    )
    rows = train.take(train.y == 1)
    rows = rows._replace(y=np.zeros_like(rows.y))
    lone = refit(kept, rows.take(slice(1)), ("new",), fitter())
    require(
        np.isfinite(scores(lone, "refit")).all(),
        "After `refit` to a class of one row, the scores are not finite. Put a floor under scales.",
    )
    added = refit(kept, rows, ("new",), fitter())
    grown = scores(stored(kept.model.extend(added.model), CLASSES), "extend")
    require(
        np.array_equal(grown, np.hstack([before[:, [2, 0]], scores(added, "refit")])),
        f"`extend` does not give exactly the old classes' scores, then the new. {independent}",
    )
    require(
        not any(first_difference(s.weights, weights_of(s.model)) for s in (whole, kept, added)),
        "`select`, `extend` or `refit` changed a model that it was given. Return a new one.",
    )


def objectives_are_trained(subject: Subject) -> None:
    fit = subject.fits[0]
    built = fit.stage.recipe.build(fit.stage.spec, nnx.Rngs(SEED))
    for update in updates_of(fit.model, tuple(fit.losses())):
        before, after = (
            jax.tree.leaves(update.split(nnx.state(model, nnx.Param))[0])
            for model in (built, fit.model)
        )
        require(
            not all(map(np.array_equal, before, after)),
            f"The objective of {', '.join(sorted(update.parts))} never moved its parameters. "
            "Make those parts of `loss` depend on what it `trains`, with no stop_gradient between.",
        )


def gaps_are_marginalised(subject: Subject) -> None:
    require(
        issubclass(subject.recipe.model, Marginaliser),
        "To take empty cells, the model needs both `for_gaps` and `impute`.",
    )
    for fit in (each for each in subject.fits if each.problem.spec.units):
        whole = fit.problem.test.x
        missing = np.random.default_rng(0).random(whole.shape) < 0.2
        missing[::2], missing[1] = False, True
        x, model = np.where(missing, np.nan, whole), fit.model.for_gaps(missing)
        for method in filter(fit.answers.__contains__, CLASSWISE):
            found, usual = apply(getattr(model, method), x), fit.answers[method]
            require(
                np.isfinite(found).all(),
                f"After `for_gaps`, `{method}` is not finite for rows with NaN. Skip the gaps.",
            )
            require(
                not first_difference({method: usual[::2]}, {method: found[::2]}, ROUNDING),
                f"`for_gaps` changes `{method}` for rows without gaps. Leave those as they are.",
            )
        filled = apply(model.impute, x)
        require_shape("impute", filled, x.shape, "n, features")
        require(
            np.isfinite(filled).all() and np.allclose(filled[~missing], x[~missing], atol=1e-5),
            "`impute` must fill every NaN and change nothing else. End it with "
            "jnp.where(jnp.isnan(x), expected, x).",
        )


def indices_decide_the_code(subject: Subject) -> None:
    require(
        issubclass(subject.recipe.model, Quantiser),
        "To have a rate, a quantised model needs both `code_indices` and `codebook_size`.",
    )
    for fit in subject.fits:
        # Rows that differ a little mostly choose the same entries.
        x = np.concatenate([fit.problem.test.x, 0.99 * fit.problem.test.x])
        indices, size = apply(fit.model.code_indices, x), fit.model.codebook_size()
        require(
            indices.ndim == 2 and np.isin(indices, np.arange(size)).all(),
            f"`code_indices` must give (n, slots) whole numbers from 0 to {size - 1}, which is "
            "one less than `codebook_size()`.",
        )
        _, first, alike = np.unique(indices, axis=0, return_index=True, return_inverse=True)
        codes = apply(fit.model.encode, x)
        require(
            np.allclose(codes, codes[first[alike.ravel()]], atol=1e-5 * np.abs(codes).max()),
            "Rows with the same `code_indices` have different codes, so their rate would be too "
            "low. Give an index for every choice that `encode` makes, and pass on nothing else.",
        )


def samples_follow_the_key(subject: Subject) -> None:
    for fit in subject.fits:
        first, again, other = map(fit.samples, (0, 0, 1))
        shape = (SAMPLES, *fit.problem.spec.target_shape)
        require_shape("sample", first, shape, "n, *spec.target_shape")
        require(np.isfinite(first).all(), "`sample` is not finite. Put a floor under scales.")
        require(
            np.array_equal(first, again) and not np.array_equal(first, other),
            "`sample` must give the same samples for the same key, and others for another. "
            "Draw all its randomness from `key`.",
        )


def likelihood_is_not_inflated(subject: Subject) -> None:
    """Gibbs' inequality: on rows drawn from any distribution r, E[log p(x) - log r(x)] <= 0.

    That holds only if p sums to at most 1. Here r imitates the model, so there is little slack.
    """
    require(
        issubclass(subject.recipe.model, LatentVariableModel),
        "To give a likelihood, the model needs both `observation_model` and `log_weights`.",
    )
    for fit in subject.fits:
        is_binary = fit.model.observation_model() == "bernoulli"
        like = fit.problem.train.x
        if isinstance(fit.model, Sampler):
            like = np.concatenate([fit.samples(seed) for seed in range(_IMITATED // SAMPLES)])
        imitate = _from_bernoulli_mixture if is_binary else _from_gaussian_mixture
        x, log_r = imitate(like.reshape(len(like), -1).astype(float))
        x = x.reshape(-1, *fit.problem.spec.input_shape).astype(np.float32)
        excess = log_likelihoods(fit.model, x, _DRAWS)[:, 0] - log_r
        require(
            np.isfinite(excess).all(),
            f"On {fit.problem.name}, `log_weights` is not finite. Put a floor under scales.",
        )
        require(
            excess.mean() <= 1e-3 + _STANDARD_ERRORS * excess.std() / np.sqrt(_PROBES),
            f"On {fit.problem.name}, `log_weights` overstates the likelihood by at least "
            f"{excess.mean():.2g} nats a row, so its p(x) sums to more than 1. Return "
            "log p(x | z) + log p(z) - log q(z | x), summed over the features, with every "
            "normalising constant and with no weight such as beta.",
        )


def _from_bernoulli_mixture(means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Binary rows from an even mixture with these (components, features) means, and their log r."""
    rng, means = np.random.default_rng(0), np.clip(means, 1e-3, 1 - 1e-3)
    x = rng.random((_PROBES, means.shape[1])) < rng.choice(means, _PROBES)
    log_components = x @ np.log(means).T + ~x @ np.log1p(-means).T
    return x, logsumexp(log_components, axis=1) - np.log(len(means))


def _from_gaussian_mixture(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows from a mixture that is fitted to these, and their log r."""
    from sklearn.mixture import GaussianMixture

    kind = "full" if rows.shape[1] <= _MOST_CORRELATED_FEATURES else "diag"
    mixture = GaussianMixture(3, covariance_type=kind, tol=0.01, reg_covar=1e-4, random_state=0)
    x, _ = mixture.fit(rows).sample(_PROBES)
    return x, mixture.score_samples(x)
