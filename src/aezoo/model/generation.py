"""Samples made from no data: drawn at random, or decoded from codes. Both are in prepared units."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from aezoo.errors import AezooError
from aezoo.model.label_values import class_named
from aezoo.pipeline import Fitted
from aezoo.pipeline.fitting import check_seed
from aezoo.pipeline.sampling import generated

MOST_SAMPLES = 100_000


def drawn(fitted: Fitted, count: int, seed: int, class_: object = None) -> Iterator[np.ndarray]:
    """`count` new samples, a batch at a time. The request is checked at once."""
    if not 1 <= count <= MOST_SAMPLES:
        raise AezooError(f"the number of samples must be from 1 to {MOST_SAMPLES:,}.")
    values = fitted.label_values or fitted.classes
    name = None if class_ is None else class_named(class_, fitted.classes, values)
    return generated(fitted, count, check_seed(seed), name)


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
    return chain.decode(given.reshape(-1, *blank.shape[1:]))
