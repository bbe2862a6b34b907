"""What a model stores about each column that it uses, and how that column becomes features."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from aezoo.data import limits
from aezoo.data.labels import spelling_among
from aezoo.data.preparation import EMPTY_CELL, NEW_CATEGORY, Stored
from aezoo.kinds.tables import cells
from aezoo.kinds.tables.scaling import FARTHEST, standardised

if TYPE_CHECKING:
    from aezoo.kinds.tables.samples import TableSamples

_EMPTY, _UNSEEN = -1, -2


class NumberColumn(Stored):
    kind: Literal["number"] = "number"
    name: str
    mean: float
    scale: float = Field(gt=0)
    limit: float = Field(default=FARTHEST, gt=0, le=FARTHEST)
    """Standardised values are clipped to this size."""
    knee: float = Field(default=FARTHEST, gt=0, le=FARTHEST)
    """Beyond this size, they grow only as a square root."""
    bounds: tuple[float, float] | None = None
    """The least and the greatest value that an empty cell may be given. See `bounds_of`."""
    unit: str = ""
    """What its cells had after their numbers, as in "39.1 mm"."""
    symbol: str | None = None
    """The percent or currency sign of its cells, or "" for none. None if that is not known."""
    notation: Literal["number", "time", "date"] = "number"
    """Times are read as seconds, and dates as days since 1970."""
    whole: bool = False
    """Whether its training cells were all written as whole numbers."""

    width: ClassVar[int] = 1

    @property
    def features(self) -> list[str]:
        return [self.name]

    @property
    def scaling(self) -> tuple[float, float, float, float]:
        """The arguments of `standardised`."""
        return self.mean, self.scale, self.limit, self.knee

    def read(self, table: "TableSamples", name: str) -> np.ndarray:
        """(n,): the numbers in the table's column `name`, with NaN for an empty cell."""
        from aezoo.kinds.tables.numbers import read_numbers

        numbers = read_numbers(table, name, self.unit, self.notation)
        numbers.check_cells()
        if self.symbol is not None:
            numbers.check_symbol_is(self.symbol or self.unit)
        return numbers.values

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        """Write the feature of what `read` gave into `out`, (n, 1)."""
        out[:, 0] = standardised(values, *self.scaling)

    def gaps(self, values: np.ndarray) -> np.ndarray:
        return np.isnan(values) * EMPTY_CELL

    def decode(self, features: np.ndarray, figures: int) -> np.ndarray:
        """(..., 1) -> (...) numbers, rounded to these significant figures of the column's scale."""
        values = features[..., 0].astype(float) * self.scale + self.mean
        if not 1e-15 < self.scale < 1e15:  # where rounding would overflow
            return values
        return values.round(figures - 1 - math.floor(math.log10(self.scale))) + 0.0

    def written(self, value: float, like: Sequence[str] = (), decimal: str = ".") -> str:
        """`value` as a cell, with the column's unit or sign placed as in the cells `like`."""
        if self.notation != "number":
            return cells.time_text(value) if self.notation == "time" else cells.date_text(value)
        return cells.number_text(value, self.unit or self.symbol or "", like, decimal)


class CategoryColumn(Stored):
    kind: Literal["category"] = "category"
    name: str
    categories: tuple[str, ...] = Field(min_length=1, max_length=limits.CATEGORIES)
    shares: tuple[Annotated[float, Field(ge=0, le=1)], ...]
    """Of the training rows. They stand in for an empty cell, as the mean does for a number."""
    typed: bool = False
    """Whether the training data had nulls of its own, and so no word for an empty cell."""

    @model_validator(mode="after")
    def _one_share_each(self) -> Self:
        if len(self.shares) != len(self.categories):
            raise ValueError("each category needs one share")
        return self

    @property
    def features(self) -> list[str]:
        return [f"{self.name}={category}" for category in self.categories]

    @property
    def width(self) -> int:
        return len(self.categories)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {category: code for code, category in enumerate(self.categories)}

    @cached_property
    def _spelling(self) -> Callable[[str], str]:
        return spelling_among(self.categories)

    def read(self, table: "TableSamples", name: str) -> np.ndarray:
        """(n,): each cell's position among the categories, negative if it is empty or new."""
        texts, positions = table.texts(name)
        missing = self.missing() if table.typed else cells.MISSING
        unknown = (_EMPTY if cells.folded(text) in missing else _UNSEEN for text in texts)
        return np.array(list(map(self._code, texts, unknown)), int)[positions]

    def missing(self) -> frozenset[str]:
        """The folded texts that are empty cells even in typed data, unless they are categories."""
        return frozenset([""]) if self.typed else cells.MISSING

    def _code(self, text: str, unknown: int = _UNSEEN) -> int:
        return self._codes.get(self._spelling(cells.tidy(text)), unknown)

    def encode(self, codes: np.ndarray, out: np.ndarray) -> None:
        """Write the features of what `read` gave into `out`, (n, categories) of zeros."""
        known = np.flatnonzero(codes >= 0)
        out[known, codes[known]] = 1
        out[codes == _EMPTY] = self.shares

    def gaps(self, codes: np.ndarray) -> np.ndarray:
        return (codes == _EMPTY) * EMPTY_CELL + (codes == _UNSEEN) * NEW_CATEGORY

    def decode(self, features: np.ndarray, figures: int) -> np.ndarray:
        """(..., categories) -> (...) the name of the likeliest category."""
        return np.array(self.categories, object)[features.argmax(axis=-1)]

    def written(self, value: str, like: Sequence[str] = (), decimal: str = ".") -> str:
        """A category as a cell: spelled as in the cells `like`, if any of them holds it."""
        return next((text for text in like if self._code(text) == self._codes[value]), value)


Column = Annotated[NumberColumn | CategoryColumn, Field(discriminator="kind")]
