"""Samples made from no data: drawn at random, or decoded from codes. Both are in prepared units."""

from collections.abc import Iterator

import jax
import numpy as np
from numpy.typing import ArrayLike

from aezoo.errors import AezooError
from aezoo.pipeline import Fitted
from aezoo.pipeline.fitting import check_seed
from aezoo.protocols import Sampler
from aezoo.training.inference import standard_settings

MOST_SAMPLES = 100_000
_BATCH = 256


def generated(fitted: Fitted, count: int, seed: int) -> Iterator[np.ndarray]:
    """`count` new samples, a batch at a time. The request is checked at once."""
    first = next(iter(fitted.chain.stages.values())).model
    if not isinstance(first, Sampler):
        raise AezooError(
            f'{fitted.combination} cannot generate samples. The combination "vae" can.'
        )
    if not 1 <= count <= MOST_SAMPLES:
        raise AezooError(f"the number of samples must be from 1 to {MOST_SAMPLES:,}.")
    check_seed(seed)

    @standard_settings()
    def batch(start: int) -> np.ndarray:
        key = jax.random.fold_in(jax.random.key(seed), start)
        return np.asarray(first.sample(min(_BATCH, count - start), key=key))

    return map(batch, range(0, count, _BATCH))


def decoded(fitted: Fitted, codes: ArrayLike) -> np.ndarray:
    """The decoder's samples for (n, *code) or flat codes."""
    chain = fitted.chain
    if not chain.decoder:
        raise AezooError("this model has no decoder. Fit one with --combination autoencoder.")
    blank = chain.encode(np.zeros((1, *fitted.preparation.shape), np.float32))
    try:
        given = np.asarray(codes, np.float32)
    except (TypeError, ValueError) as error:
        raise AezooError(f"the codes must be an array of numbers: {error}.") from error
    if given.shape[1:] not in (blank.shape[1:], (blank.size,)) or not len(given):
        raise AezooError(
            f"the codes have shape {given.shape}, but this model decodes one or more codes of "
            f"shape {blank.shape[1:]}, as `encode` gives them."
        )
    if not np.isfinite(given).all():
        raise AezooError("the codes must be finite numbers.")
    return chain.stages[chain.decoder].apply("decode", given.reshape(-1, *blank.shape[1:]))
