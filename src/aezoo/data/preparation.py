"""What turns samples into model input and back. Its JSON form is part of every model file."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from aezoo.data.samples import Samples
from aezoo.progress import log

if TYPE_CHECKING:
    import pandas as pd

EMPTY_CELL, NEW_CATEGORY = 1, 2
"""The marks in `Preparation.gaps`."""


class Stored(BaseModel):
    """Model files come from strangers, so every field is checked."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Preparation(Stored, ABC):
    kind: Literal["pictures", "table"]
    unlabelled: str | None = None
    """The label that meant none in the training data, and so does in later data."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """One prepared sample: (height, width, channels) or (features,)."""

    @property
    def bounded(self) -> bool:
        """Whether prepared values lie in [0, 1]."""
        return self.kind == "pictures"

    @property
    def feature_names(self) -> list[str]:
        """For a table, each prepared feature's name, such as "mass" or "island=Dream"."""
        return []

    @property
    def feature_units(self) -> list[float | None]:
        """For a table, the original units in one prepared unit. None for a category's feature."""
        return []

    @property
    def column_widths(self) -> list[int]:
        """For a table, how many features each column has."""
        return []

    @abstractmethod
    def transform(self, samples: Samples) -> np.ndarray:
        """Finite float32, (n, *shape). A row's values don't depend on the other rows."""

    def gaps(self, samples: Samples) -> np.ndarray | None:
        """int8, (n, features): what is missing. None for pictures, or if nothing is.

        All the features of a column have 0 where its cell was read, `EMPTY_CELL` where that is
        empty, and `NEW_CATEGORY` where it holds a category that the training rows lacked.
        """
        return None

    def masks(self, samples: Samples) -> np.ndarray | None:
        """int8, (n, height, width): where each picture's defects are. None if the data doesn't say.

        A pixel is 1 in a defect, 0 outside any, and -1 where that is not known, as in padding.
        """
        return None

    def transform_with_gaps(self, samples: Samples) -> tuple[np.ndarray, np.ndarray | None]:
        """`transform` and `gaps` together, reading each cell once."""
        return self.transform(samples), self.gaps(samples)

    def incomplete(self, samples: Samples) -> np.ndarray:
        """(n,): true where an empty cell is filled in or a category is new."""
        gaps = self.gaps(samples)
        return np.zeros(len(samples), bool) if gaps is None else gaps.max(axis=1) > 0

    @abstractmethod
    def restore(self, x: np.ndarray) -> "pd.DataFrame | np.ndarray":
        """Prepared values in the units and form of the training data."""

    @abstractmethod
    def describe(self) -> list[str]:
        """What data this expects, a line for each fact."""

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=None if self.unlabelled else {"unlabelled"})

    @cached_property
    def _warned(self) -> set[str]:
        return set()

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)
