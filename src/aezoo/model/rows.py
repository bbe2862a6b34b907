"""New samples on their way into a model."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from aezoo.data import Samples, limits
from aezoo.errors import AezooError
from aezoo.pipeline import Chain, Fitted
from aezoo.progress import bar, log

_NAMED = 10


@dataclass(frozen=True)
class Chunk:
    samples: Samples
    filled: np.ndarray
    """The prepared rows, with something in every gap."""
    gaps: np.ndarray | None
    """See `Preparation.gaps`."""
    x: np.ndarray
    """The rows as the model takes them: `filled`, or with NaN in the gaps if it marginalises."""

    @property
    def incomplete(self) -> np.ndarray:
        return np.zeros(len(self.x), bool) if self.gaps is None else self.gaps.max(axis=1) > 0

    def finite(self, answers: np.ndarray) -> np.ndarray:
        return finite(self.samples, answers)


def finite(samples: Samples, answers: np.ndarray) -> np.ndarray:
    """`answers`, unless some are not numbers: no class may come from comparing NaNs."""
    broken = ~np.isfinite(answers).reshape(len(answers), -1).all(axis=1)
    if broken.any():
        raise AezooError(
            f"{samples.origin}, sample {samples.names[int(broken.argmax())]}: the model's answer "
            "is not finite. Its values may be far outside those that the model was fitted on."
        )
    return answers


def in_chunks(fitted: Fitted, samples: Samples) -> Iterator[Chunk]:
    """Samples that are at hand, prepared a bounded number at a time."""
    step = limits.chunk_rows(len(samples), math.prod(fitted.preparation.shape))
    runs = np.split(np.arange(len(samples)), range(step, len(samples), step))
    return prepared(fitted, map(samples.take, runs), name_gaps=False)


def prepared(
    fitted: Fitted, parts: Iterable[Samples], *, name_gaps: bool = True
) -> Iterator[Chunk]:
    """Prepare each part. At the end, with `name_gaps`, say which rows had gaps."""
    named: list[str] = []
    count = total = 0
    with bar("samples", None) as advance:
        for samples in filter(len, parts):
            filled, gaps = fitted.preparation.transform_with_gaps(samples)
            chunk = Chunk(samples, filled, gaps, fitted.chain.model_input(filled, gaps))
            count, total = count + int(chunk.incomplete.sum()), total + len(samples)
            if len(named) < _NAMED and chunk.incomplete.any():
                named += samples.take(chunk.incomplete).names[: _NAMED - len(named)]
            yield chunk
            advance(len(samples))
    if not total:
        raise AezooError("the data has no samples.")
    if count and name_gaps:
        log.warning(
            "%s in %s: %s%s.",
            *(
                _treatment_of_gaps(fitted.chain),
                "row" if count == 1 else f"{count:,} rows",
                ", ".join(named),
                ", ..." * (count > _NAMED),
            ),
        )


def _treatment_of_gaps(chain: Chain) -> str:
    if not chain.marginalises:
        return "Empty cells or unseen categories were imputed"
    if math.isnan(chain.new_category):
        return "Empty cells or unseen categories were read as unknown, not imputed,"
    return "Empty cells were read as unknown, and unseen categories as strange,"
