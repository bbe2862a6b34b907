"""What turns samples into model input and back. Its JSON form is part of every model file."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import BaseModel, ConfigDict

from aezoo.data.samples import Samples
from aezoo.errors import AezooError, Unsuitable
from aezoo.progress import log
from aezoo.recipes import SCALINGS, Spec
from aezoo.splits import row_groups
from aezoo.table_options import TableOptions

if TYPE_CHECKING:
    import pandas as pd

LATER_CATEGORY, EMPTY_CELL, NEW_CATEGORY, CARRIED_FORWARD = -1, 1, 2, 3
"""The marks in `Preparation.gaps`. The last is for an empty cell of a series."""


class Stored(BaseModel):
    """Model files come from strangers, so every field is checked."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Preparation(Stored, ABC):
    """How samples become a model's input. A subclass's fields are what its kind has learned.

    They are stored as JSON in the model file, so that later data is prepared in the same way. A
    subclass needs `shape` and `transform`.
    """

    noun: ClassVar[str] = "samples"
    """What messages call the samples."""

    kind: str = ""
    """The name of the kind that learned it. aezoo fills it in."""
    kind_was_named: bool = False
    """Whether the user chose the kind. Later data is then read as that kind too."""
    unlabelled: str | None = None
    """The label that meant none in the training data, and so does in later data."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of one prepared sample, such as (height, width, channels) or (features,)."""

    @property
    def bounded(self) -> bool:
        """Whether prepared values lie in [0, 1]."""
        return False

    @property
    def options(self) -> TableOptions:
        """What the user said of the training data that holds for later data too."""
        named = self.kind if self.kind_was_named else None
        return TableOptions(unlabelled=self.unlabelled, kind=named)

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
        empty, and `NEW_CATEGORY` where it holds a category that the training rows lacked. One
        that an update brought is a `LATER_CATEGORY`: it has no feature, and yet is no flaw.
        """
        return None

    def masks(self, samples: Samples) -> np.ndarray | None:
        """int8, (n, height, width): where each picture's defects are. None if the data doesn't say.

        A pixel is 1 in a defect, 0 outside any, and -1 where that is not known, as in padding.
        """
        return None

    def transform_with_gaps(self, samples: Samples) -> tuple[np.ndarray, np.ndarray | None]:
        """`transform` and `gaps` together, reading each cell once."""
        return self._checked(self.transform(samples), samples), self.gaps(samples)

    def _checked(self, prepared: Any, samples: Samples) -> np.ndarray:
        """What `transform` gave, as float32, unless it breaks that method's promises."""
        shape, kind = self.shape, f'the kind "{self.kind}"'
        if not (isinstance(shape, tuple | list) and all(isinstance(n, Integral) for n in shape)):
            raise AezooError(
                f"{kind}: its preparation's `shape` must be a @property that gives a tuple of "
                f"whole numbers, such as (12,), and not {shape!r:.60}."
            )
        did, expected = f"{kind} prepared {samples.origin} to", (len(samples), *shape)
        promise = f"where its preparation's `shape` promises {expected}."
        try:
            x = np.asanyarray(prepared)
        except ValueError as error:
            raise AezooError(f"{did} samples that differ in shape, {promise}") from error
        if x.shape != expected:
            raise AezooError(f"{did} the shape {x.shape}, {promise}")
        if x.dtype.kind not in "biuf":
            raise AezooError(f"{did} the type {x.dtype}. Its `transform` must give real numbers.")
        with np.errstate(over="ignore"):
            x = x.astype(np.float32, copy=False)
        if not (finite := np.isfinite(x).all(axis=tuple(range(1, x.ndim)))).all():
            raise AezooError(
                f"{did} NaN or infinity, in sample {samples.names[finite.argmin()]}. Its "
                "`transform` must give numbers that are finite as float32."
            )
        return x

    def training_rows(self, samples: Samples) -> tuple[Any, np.ndarray | None]:
        """`transform_with_gaps`, whose array may be one of the stand-ins in `aezoo.lazy_rows`."""
        return self.transform_with_gaps(samples)

    def usual_labels(self) -> tuple[str, ...]:
        """The names under which later data may hold its labels, the likeliest first."""
        return ("label",)

    @property
    def offers_used(self) -> list[str]:
        """The names, in the hook `aezoo_kinds`, of the code that prepares the samples."""
        return [self.kind]

    def subject_ids(self, samples: Samples) -> Samples | None:
        """The little of a chunk of later data that says whose its samples are, if anything does."""
        return None

    def subjects(self, ids: Sequence[Any]) -> np.ndarray | None:
        """(n,) the groups that the `subject_ids` of consecutive chunks make."""
        return None

    def restore(self, x: np.ndarray) -> "pd.DataFrame | np.ndarray":
        """Prepared values in the units and form of the training data."""
        raise AezooError(
            f'data of the kind "{self.kind}" cannot be restored from a model\'s output.'
        )

    def origin_and_units(self) -> tuple[np.ndarray, np.ndarray]:
        """Both (features,), where a sample is `origin + units * prepared`; or else `Unsuitable`."""
        units = self.feature_units
        if tuple(self.shape) != (len(units),) or None in units:
            raise Unsuitable(f"this needs rows of numbers alone, and these {self.noun} are not.")
        return np.asarray(self.restore(np.zeros((1, len(units)))), float)[0], np.array(units)

    def describe(self) -> list[str]:
        """What data this expects, a line for each fact."""
        return [f'data of the kind "{self.kind}", prepared to the shape {self.shape}']

    def to_json(self) -> dict[str, Any]:
        unset = {name for name in ("unlabelled", "kind_was_named") if not getattr(self, name)}
        return self.model_dump(mode="json", exclude=unset)

    @cached_property
    def _warned(self) -> set[str]:
        return set()

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)


def groups_of(samples: Samples) -> np.ndarray | None:
    """(n,) the subjects and copies among all of `samples`."""
    if samples.reach:  # equal readings at two times are no copies
        return None
    if not samples.copies_stay_together:
        return samples.groups
    return row_groups(samples.fingerprints(), samples.groups, samples.labels)


def spec_of(preparation: Preparation, classes: int) -> Spec:
    """The spec of a model that reads prepared samples."""
    units = tuple(float(unit or 0) for unit in preparation.feature_units)
    shape, widths = tuple(preparation.shape), tuple(preparation.column_widths)
    return Spec(shape, shape, classes, preparation.bounded, units, widths, preparation.kind)


def scaling_of(preparation: Preparation) -> str | None:
    """Which of the `SCALINGS` it has, as its `scaling`. None if its kind has no such choice."""
    scaling = getattr(preparation, "scaling", None)
    return scaling if scaling in SCALINGS else None


def class_indices(labels: np.ndarray, classes: tuple[str, ...]) -> np.ndarray:
    position = {label: index for index, label in enumerate(classes)}
    return np.fromiter((position[label] for label in labels), np.int32, len(labels))
