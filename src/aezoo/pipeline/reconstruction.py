"""Samples from a fitted chain: rebuilt by its decoder or by each class, or decoded from codes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from aezoo.errors import AezooError
from aezoo.lazy_rows import SparseRows, finite_rows
from aezoo.pipeline import Chain, Fitted
from aezoo.pipeline.answers import class_scores
from aezoo.protocols import ClassReconstructor, Decoder

_VALUES = 2**23
_NO_DECODER = "this model has no decoder. Fit one with --combination autoencoder."


def draws_classes(chain: Chain) -> bool:
    """Whether each class can draw a sample, all the way back through any encoders."""
    if not chain.classifier:
        return False
    decodes = (isinstance(chain.stages[name].model, Decoder) for name, _ in _way_back(chain))
    return isinstance(chain.stages[chain.classifier].model, ClassReconstructor) and all(decodes)


def _way_back(chain: Chain) -> list[tuple[str, str]]:
    return [] if chain.decoder else [(name, "decode") for name, _ in chain.to_head[::-1]]


def by_class(chain: Chain) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """A function from (n, *sample) samples and (n, k) classes to (n, k, *sample) drawings."""
    stage = chain.stages[chain.classifier] if chain.classifier else None
    if not (stage and isinstance(stage.model, ClassReconstructor)):
        raise AezooError(
            "this model has no reconstruction for each class. A residual classifier has."
        )
    back = _way_back(chain)
    for name, _ in back:
        if not isinstance(chain.stages[name].model, Decoder):
            raise AezooError(f'the classes reconstruct the codes of "{name}", which cannot decode.')
    fitting = max(1, _VALUES // (stage.spec.classes * stage.spec.features))
    step = 1 << (fitting.bit_length() - 1)

    def draw(x: np.ndarray, classes: np.ndarray) -> np.ndarray:
        own, chosen = chain.through(chain.to_head, x), []
        for start in range(0, len(x), step):
            every = stage.apply("reconstruct_by_class", own[start : start + step])
            chosen.append(every[np.arange(len(every))[:, None], classes[start : start + step]])
        drawn = chain.through(back, np.concatenate(chosen).reshape(-1, *own.shape[1:]))
        return drawn.reshape(*classes.shape, *x.shape[1:])

    return draw


def reconstructor(fitted: Fitted) -> Callable[[np.ndarray], np.ndarray]:
    """The decoder's reconstruction; or, for a residual classifier, the winning class's."""
    chain = fitted.chain
    if chain.decoder:
        return chain.reconstruct
    if not (
        chain.classifier and isinstance(chain.stages[chain.classifier].model, ClassReconstructor)
    ):
        raise AezooError(_NO_DECODER)
    draw = by_class(chain)
    return lambda x: draw(x, class_scores(fitted, x).argmax(axis=1)[:, None])[:, 0]


def decoded(fitted: Fitted, codes: ArrayLike) -> np.ndarray:
    """The decoder's samples for (n, *code) or flat codes, which may be one of SciPy's arrays."""
    from scipy import sparse

    chain = fitted.chain
    if not chain.decoder:
        raise AezooError(_NO_DECODER)
    blank = chain.encode(np.zeros((1, *fitted.preparation.shape), np.float32))
    try:
        if sparse.issparse(codes):
            given: Any = SparseRows(sparse.csr_array(codes, dtype=np.float32))
        else:
            given = np.asarray(codes, np.float32)
    except (TypeError, ValueError) as error:
        raise AezooError(f"the codes must be an array of numbers: {error}.") from error
    if given.shape[1:] not in (blank.shape[1:], (blank.size,)) or not len(given):
        raise AezooError(
            f"the codes have shape {given.shape}, but this model decodes one or more codes of "
            f"shape {blank.shape[1:]}, as `encode` gives them."
        )
    if not finite_rows(given).all():
        raise AezooError("the codes must be finite numbers.")
    if given.shape[1:] != blank.shape[1:]:
        given = np.reshape(given, (-1, *blank.shape[1:]))
    return chain.decode(given)
