"""The checks of models that draw samples or give a likelihood."""

import numpy as np
from scipy.special import logsumexp

from aezoo.protocols import LatentVariableModel, Sampler
from aezoo.tasks.likelihood import log_likelihoods
from aezoo.testing.answers import require_shape
from aezoo.testing.subject import SAMPLES, Subject
from aezoo.testing.verdicts import require

_IMITATED, _PROBES, _DRAWS = 1000, 512, 25
_STANDARD_ERRORS = 4
_MOST_CORRELATED_FEATURES = 32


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
