"""The prepared row set: samples as the arrays that models read, and what is known of each row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from aezoo.data.samples import Samples
from aezoo.errors import AezooError


@dataclass(frozen=True)
class Rows:
    samples: Samples
    filled: Any
    """The prepared rows, with something in every gap."""
    gaps: np.ndarray | None
    """See `Preparation.gaps`."""
    x: Any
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
