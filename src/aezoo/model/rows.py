"""New samples on their way into a model."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from aezoo.data import Preparation, Samples
from aezoo.errors import AezooError
from aezoo.progress import bar, log

_NAMED = 10


@dataclass(frozen=True)
class Chunk:
    samples: Samples
    x: np.ndarray
    incomplete: np.ndarray

    def finite(self, answers: np.ndarray) -> np.ndarray:
        """`answers`, unless some are not numbers: no class may come from comparing NaNs."""
        broken = ~np.isfinite(answers).reshape(len(answers), -1).all(axis=1)
        if broken.any():
            name = self.samples.names[int(broken.argmax())]
            raise AezooError(
                f"{self.samples.origin}, sample {name}: the model's answer is not finite. "
                "Its values may be far outside those that the model was fitted on."
            )
        return answers


def prepared(preparation: Preparation, parts: Iterable[Samples]) -> Iterator[Chunk]:
    """Prepare each part. At the end, say which rows had something filled in."""
    named: list[str] = []
    count = total = 0
    with bar("samples", None) as advance:
        for samples in filter(len, parts):
            chunk = Chunk(samples, preparation.transform(samples), preparation.incomplete(samples))
            count, total = count + int(chunk.incomplete.sum()), total + len(samples)
            if len(named) < _NAMED and chunk.incomplete.any():
                named += samples.take(chunk.incomplete).names[: _NAMED - len(named)]
            yield chunk
            advance(len(samples))
    if not total:
        raise AezooError("the data has no samples.")
    if count:
        log.warning(
            "Empty cells or unseen categories were imputed in %s: %s%s.",
            *(
                "row" if count == 1 else f"{count:,} rows",
                ", ".join(named),
                ", ..." * (count > _NAMED),
            ),
        )
