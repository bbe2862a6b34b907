"""New samples on their way into a model."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from aezoo.data import Samples, limits
from aezoo.data.rows import Rows
from aezoo.errors import AezooError
from aezoo.pipeline import Chain, Fitted
from aezoo.progress import bar, log

_NAMED = 10


def in_chunks(fitted: Fitted, samples: Samples) -> Iterator[Rows]:
    """Samples that are at hand, prepared a bounded number at a time."""
    step = limits.chunk_rows(len(samples), math.prod(fitted.preparation.shape))
    runs = np.split(np.arange(len(samples)), range(step, len(samples), step))
    return prepared(fitted, map(samples.take, runs), name_gaps=False)


def prepared(fitted: Fitted, parts: Iterable[Samples], *, name_gaps: bool = True) -> Iterator[Rows]:
    """Prepare each part. At the end, with `name_gaps`, say which rows had gaps."""
    named: list[str] = []
    count = total = 0
    with bar("samples", None) as advance:
        for samples in filter(len, parts):
            filled, gaps = fitted.preparation.transform_with_gaps(samples)
            chunk = Rows(fitted.chain.model_input(filled, gaps), filled, gaps=gaps, source=samples)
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
