"""The task "likelihood": how probable a latent variable model finds each test row."""

import math
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from aezoo.errors import AezooError, Unsuitable
from aezoo.metrics import UNBOUNDED, Score
from aezoo.pipeline import Chain
from aezoo.protocols import LatentVariableModel
from aezoo.tasks.experiment import Arrays, Experiment, Outputs
from aezoo.training.devices import accelerated
from aezoo.training.inference import batched

DRAWS = 1000
_VALUES_AT_ONCE = 2**17
"""Of decoded samples. With eight times as many, a convolutional decoder takes twice as long."""
_ROWS_ON_AN_ACCELERATOR = 32


class Likelihood:
    """Give the test rows a high probability, as estimated by importance sampling.

    With w_k = p(x, z_k) / q(z_k | x) for K = 1,000 draws of z from q, `nll` is -log mean_k w_k
    (Burda et al., 2016), and `negative_elbo` is -mean_k log w_k. Both are in nats a row, and in
    expectation neither is below the true -log p(x).
    """

    ranked_by = ("nll", "negative_elbo")
    on_request = True
    by_size = True

    def board(self, experiment: Experiment) -> str:
        return str(_model_of(experiment.chain).observation_model())

    def per_row(self, outputs: Outputs) -> Arrays:
        model = _model_of(outputs.experiment.chain)
        if outputs.held_noisy is not outputs.held_clean:
            raise Unsuitable("it is measured only without test noise")
        # What was filled into a gap is no observation, and an anomaly is meant to be improbable.
        counted = np.ones(outputs.count, bool) if outputs.anomalous is None else ~outputs.anomalous
        if outputs.gaps is not None:
            counted &= ~outputs.gaps.any(axis=1)
        x = outputs.clean[counted]
        if model.observation_model() == "bernoulli":
            x = binarised(x)
        bounds = log_likelihoods(model, x) if len(x) else np.empty((0, 2), np.float32)
        return {"bounds": bounds, "counted": counted}

    def scores(self, experiment: Experiment, rows: Arrays) -> dict[str, Score | str]:
        if not rows["counted"].any():
            raise Unsuitable("every test row has a gap or is an anomaly")
        return {
            name: Score.mean(-bounds, False, UNBOUNDED).among(rows["counted"])
            if np.isfinite(bounds).all()
            else "the model's `log_weights` are not finite for some test rows"
            for name, bounds in zip(self.ranked_by, rows["bounds"].T, strict=True)
        }


def binarised(x: np.ndarray) -> np.ndarray:
    """Each value in [0, 1] becomes 1 with that probability, and otherwise 0.

    A row's own values seed its draws, so they are the same whatever rows come with it.
    """
    if x.min(initial=0) < 0 or x.max(initial=1) > 1:
        raise Unsuitable("a Bernoulli model needs values from 0 to 1")
    binary = np.empty(x.shape, np.float32)
    for index, row in enumerate(x):
        seed = zlib.crc32(np.rint(255 * row).astype(np.uint8).tobytes())
        binary[index] = np.random.default_rng(seed).random(row.shape) < row
    return binary


def log_likelihoods(model: Any, x: np.ndarray, draws: int = DRAWS) -> np.ndarray:
    """(n, 2) two lower bounds on each row's log p(x): the importance-weighted one, and the ELBO."""
    fitting = max(1, _VALUES_AT_ONCE // math.prod(x.shape[1:]))
    at_once = max(size for size in range(1, min(fitting, draws) + 1) if draws % size == 0)
    return batched(_ImportanceSampler(model, draws, at_once).bounds, heavy=True)(x)


class _ImportanceSampler(nnx.Module):
    """It takes few rows and `at_once` draws at a time, which bounds the memory."""

    def __init__(self, model: Any, draws: int, at_once: int) -> None:
        self.model, self.draws, self.at_once = model, draws, at_once
        self.rows_at_once = _ROWS_ON_AN_ACCELERATOR if accelerated() else None

    def bounds(self, x: jax.Array) -> jax.Array:
        return jax.lax.map(self._bounds_of_row, x, batch_size=self.rows_at_once)

    def _bounds_of_row(self, row: jax.Array) -> jax.Array:
        def weigh(key: jax.Array) -> jax.Array:
            found = self.model.log_weights(row[None], self.at_once, key=key)
            if found.shape != (self.at_once, 1):
                raise AezooError(f"`log_weights` must return (draws, n), and gave {found.shape}.")
            return found

        keys = jax.random.split(row_key(row), self.draws // self.at_once)
        log_weights = jax.lax.map(weigh, keys)
        return jnp.stack([jax.nn.logsumexp(log_weights) - math.log(self.draws), log_weights.mean()])


def row_key(row: jax.Array) -> jax.Array:
    """From its values: each row has draws of its own, whose errors average out over the rows."""
    bits = jax.lax.bitcast_convert_type(row.ravel(), jnp.uint32)
    places = jnp.arange(1, row.size + 1, dtype=jnp.uint32)
    return jax.random.key(jnp.sum(((bits >> 16) ^ bits) * places))


def _model_of(chain: Chain) -> Any:
    """The first stage's model, since no later one reads the samples."""
    able = [
        name for name, one in chain.stages.items() if isinstance(one.model, LatentVariableModel)
    ]
    first, stage = next(iter(chain.stages.items()))
    if not able:
        raise Unsuitable("it has no latent variable model, with `log_weights`")
    if first not in able:
        raise Unsuitable(f"{able[0]} models what {first} gives it, and not the samples")
    if not isinstance(stage.model, nnx.Module):
        raise Unsuitable(f"{first} is an outside model, and `log_weights` is traced by JAX")
    return stage.model
