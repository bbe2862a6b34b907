"""The types of column: what a model stores about each, and how its cells become features.

Numbers and categories are built in. A plugin adds a type by offering a `ColumnType`, which
`PluginColumn` presents to the rest of this package as one more `Column`.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Protocol, Self

import numpy as np
from pydantic import Field, JsonValue, TypeAdapter, model_validator

from aezoo.data import limits
from aezoo.data.labels import folded, lookalikes, spelling_among, tidy
from aezoo.data.preparation import EMPTY_CELL, LATER_CATEGORY, NEW_CATEGORY, Stored
from aezoo.data.samples import listed, quoted
from aezoo.errors import AezooError, Unsuitable, counted
from aezoo.kinds.tables import cells
from aezoo.kinds.tables.scaling import (
    FARTHEST,
    Summary,
    are_whole,
    bounds_of,
    learn_scaling,
    shared_scale,
    standardised,
    summary_of,
)
from aezoo.threads import threaded_map, usable_cores

if TYPE_CHECKING:
    from aezoo.kinds.tables.samples import TableSamples

# Why a column has no type, and is left out. Model files hold these words.
EMPTY = "it is empty"
FREE_TEXT = "its text differs from row to row, as ids and remarks do"
ID = "it is an id"
DATES = "it holds dates or times"
REASON_BY_ROLE = {
    "ignore": "--ignore-column names it",
    "group": "it groups the rows",
    "index": "it is the saved DataFrame's index",
}

_EMPTY, _UNSEEN, _LATER = -1, -2, -3
"""The codes of an empty cell, a category that training lacked, and one that an update brought."""

_Share = Annotated[float, Field(ge=0, le=1)]
_UNKNOWN_SHARE = 0.8
"""Where a model file does not say, only a column that is all blank or stuck is called so."""
_SHARE_ROWS, _THREADED_ROWS = 2000, 2**16


class Column(Stored, ABC):
    """One column that a model uses. Its cells are read as values, and those are encoded."""

    kind: str
    name: str
    blank_share: _Share = _UNKNOWN_SHARE
    """Of the training rows, those in which it was empty."""

    numeric: ClassVar[bool] = False
    """Whether `read` and `decode` give the cells' own numbers."""

    @property
    @abstractmethod
    def features(self) -> list[str]:
        """The name of each of its features."""

    @property
    def width(self) -> int:
        return len(self.features)

    @property
    def feature_unit(self) -> float | None:
        """The original size of one prepared unit. None if the features are one-hot."""
        return 1.0

    @property
    def filling(self) -> Sequence[float]:
        """The features of an empty cell."""
        return [0] * self.width

    @abstractmethod
    def read(self, table: "TableSamples", name: str) -> np.ndarray:
        """(n,) the values in the table's column `name`."""

    @abstractmethod
    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        """Write the features of what `read` gave into `out`, (n, width) of zeros."""

    def gaps(self, values: np.ndarray) -> np.ndarray:
        """(n,) 0, or one of the marks of `Preparation.gaps`."""
        return np.zeros(len(values), np.int8)

    @abstractmethod
    def decode(self, features: np.ndarray, figures: int | None = None) -> np.ndarray:
        """(..., width) -> (...) texts; or numbers, to these significant figures of their scale."""

    def estimate(self, features: np.ndarray) -> np.ndarray:
        """What `decode` gives, as a value that an empty cell may be filled with."""
        return self.decode(features)

    def written(self, value: Any, like: Sequence[str] = (), decimal: str = ".") -> str:
        """A decoded value as a cell, in the manner of the cells `like`."""
        return str(value)

    def widened(self, table: "TableSamples", name: str) -> Self:
        """The column once it has also seen these further training rows, which call it `name`."""
        return self

    @abstractmethod
    def describe(self) -> list[str]:
        """Its lines in `aezoo info`."""


class NumberColumn(Column):
    """One standardised feature. An empty cell is read as NaN, and encoded as the mean."""

    kind: Literal["number"] = "number"
    mean: float
    scale: float = Field(gt=0)
    centre: float | None = None
    """What is subtracted in place of its `mean`, where columns are not scaled each by itself."""
    divisor: float | None = Field(default=None, gt=0)
    """The same for its `scale`."""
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
    commonest_share: _Share = _UNKNOWN_SHARE
    """Of the training rows, those that had its commonest value."""

    numeric: ClassVar[bool] = True

    @property
    def features(self) -> list[str]:
        return [self.name]

    @property
    def feature_unit(self) -> float:
        return self.divisor or self.scale

    @property
    def origin(self) -> float:
        """The value that is prepared as 0."""
        return self.mean if self.centre is None else self.centre

    @property
    def filling(self) -> list[float]:
        return [(self.mean - self.origin) / self.feature_unit]

    @property
    def plain(self) -> bool:
        """Whether its cells are neither times nor dates, and have no unit."""
        return self.notation == "number" and not self.unit

    @property
    def scaling(self) -> tuple[float, ...]:
        """The arguments of `standardised`."""
        return self.origin, self.feature_unit, self.limit, self.knee, *self.filling

    def read(self, table: "TableSamples", name: str) -> np.ndarray:
        from aezoo.kinds.tables.numbers import read_numbers

        numbers = read_numbers(table, name, self.unit, self.notation)
        numbers.check_cells()
        if self.symbol is not None:
            numbers.check_symbol_is(self.symbol or self.unit)
        return numbers.values

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        out[:, 0] = standardised(values, *self.scaling)

    def gaps(self, values: np.ndarray) -> np.ndarray:
        return np.isnan(values) * EMPTY_CELL

    def decode(self, features: np.ndarray, figures: int | None = None) -> np.ndarray:
        values = features[..., 0].astype(float) * self.feature_unit + self.origin
        if figures is None or not 1e-15 < self.scale < 1e15:  # where rounding would overflow
            return values
        return values.round(figures - 1 - math.floor(math.log10(self.scale))) + 0.0

    def estimate(self, features: np.ndarray) -> np.ndarray:
        values = self.decode(features, figures=4)
        if self.bounds:
            values = values.clip(*self.bounds)
        return values.round(2 if self.symbol == "%" else 0) + 0.0 if self.whole else values

    def written(self, value: float, like: Sequence[str] = (), decimal: str = ".") -> str:
        if self.notation != "number":
            return cells.time_text(value) if self.notation == "time" else cells.date_text(value)
        return cells.number_text(value, self.unit or self.symbol or "", like, decimal)

    def widened(self, table: "TableSamples", name: str) -> Self:
        if not self.bounds:
            return self
        both = *self.bounds, *(bounds_of(self.read(table, name), table.groups) or ())
        return self.model_copy(update={"bounds": (min(both), max(both))})

    def describe(self) -> list[str]:
        unit = {"time": "seconds", "date": "days since 1970"}.get(self.notation)
        return [f"{quoted(self.name)} is read as {unit}"] if unit else []


class NumberLearner:
    """Learns a table's columns of numbers. Each one's scale may depend on the others' ranges.

    It takes one at a time: all of them in float64 would be the largest thing in memory.
    """

    def __init__(self, groups: np.ndarray | None, scaling: str) -> None:
        self.groups, self.scaling = groups, scaling
        self.found: list[tuple[dict[str, Any], Summary]] = []

    def add(self, values: np.ndarray, **fields: Any) -> None:
        """`fields` are those of `NumberColumn` that name it and say how its cells are written."""
        self.found.append(self._measured(values, fields))

    def add_array(self, rows: np.ndarray) -> None:
        """Each column of these rows. Long ones are measured in threads."""

        def measured(position: int) -> tuple[dict[str, Any], Summary]:
            return self._measured(np.ascontiguousarray(rows[:, position]), {"name": f"x{position}"})

        workers = min(usable_cores(), 4) if len(rows) >= _THREADED_ROWS else 1
        self.found += threaded_map(measured, range(rows.shape[1]), workers)

    def _measured(self, values: np.ndarray, fields: Any) -> tuple[dict[str, Any], Summary]:
        fields["whole"] = are_whole(values, percent=fields.get("symbol") == "%")
        some = values[:: 1 + len(values) // _SHARE_ROWS]
        counts = np.unique(some[~np.isnan(some)], return_counts=True)[1]
        fields["blank_share"] = round(1 - counts.sum() / len(some), 2)
        fields["commonest_share"] = round(counts.max(initial=0) / len(some), 2)
        if fields.get("notation") != "date":  # new dates lie beyond the old
            fields["bounds"] = bounds_of(values, self.groups)
        return fields, summary_of(values)

    def columns(self) -> list[NumberColumn]:
        summaries = [summary for _, summary in self.found]
        alike: dict[str, Any] = {}
        if self.scaling == "shared":
            alike = {"divisor": shared_scale(summaries), "knee": FARTHEST}
        elif self.scaling == "none":
            self._refuse_huge()
            alike = {"centre": 0, "divisor": 1, "knee": FARTHEST}
        learned = zip(self.found, learn_scaling(summaries), strict=True)
        return [
            NumberColumn.model_validate(dict(fields, mean=mean, scale=scale, knee=knee) | alike)
            for (fields, _), (mean, scale, knee) in learned
        ]

    def _refuse_huge(self) -> None:
        for fields, (_, _, low, high, _) in self.found:
            if max(-low, high) > FARTHEST:
                raise Unsuitable(
                    f"column {quoted(fields['name'])} has numbers beyond {FARTHEST:,.0f}, which is "
                    "the most that a model is given unscaled. Try --scaling shared."
                )


class CategoryColumn(Column):
    """One-hot features. A cell is read as its position among the categories."""

    kind: Literal["category"] = "category"
    categories: tuple[str, ...] = Field(min_length=1, max_length=limits.CATEGORIES)
    shares: tuple[_Share, ...]
    """Of the training rows. They stand in for an empty cell, as the mean does for a number."""
    typed: bool = False
    """Whether the training data had nulls of its own, and so no word for an empty cell."""
    later: tuple[str, ...] = Field(default=(), max_length=limits.CATEGORIES)
    """The categories that updates brought. A feature of theirs would move every class's score."""

    @model_validator(mode="after")
    def _one_share_each(self) -> Self:
        if len(self.shares) != len(self.categories):
            raise ValueError("each category needs one share")
        return self

    @classmethod
    def of(cls, name: str, counts: Counter[str], rows: int, *, typed: bool) -> Self:
        """From how many of the training `rows` are in each category."""
        categories = tuple(sorted(counts, key=lambda text: (folded(text), text)))
        filled = counts.total()
        shares = tuple(counts[category] / filled for category in categories)
        blank = round(1 - filled / rows, 2)
        return cls(name=name, categories=categories, shares=shares, typed=typed, blank_share=blank)

    @property
    def features(self) -> list[str]:
        return [f"{self.name}={category}" for category in self.categories]

    @property
    def width(self) -> int:
        return len(self.categories)

    @property
    def feature_unit(self) -> None:
        return None

    @property
    def filling(self) -> Sequence[float]:
        return self.shares

    @cached_property
    def _codes(self) -> dict[str, int]:
        codes = {category: code for code, category in enumerate(self.categories)}
        return dict.fromkeys(self.later, _LATER) | codes

    @cached_property
    def _spelling(self) -> Callable[[str], str]:
        return spelling_among(self._codes)

    def _code(self, text: str, unknown: int = _UNSEEN) -> int:
        return self._codes.get(self._spelling(tidy(text)), unknown)

    def missing(self) -> frozenset[str]:
        """The folded texts that are empty cells even in typed data, unless they are categories."""
        return frozenset([""]) if self.typed else cells.MISSING

    def read(self, table: "TableSamples", name: str) -> np.ndarray:
        texts, positions = table.texts(name)
        missing = self.missing() if table.typed else cells.MISSING
        unknown = (_EMPTY if folded(text) in missing else _UNSEEN for text in texts)
        return np.array(list(map(self._code, texts, unknown)), int)[positions]

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        known = np.flatnonzero(values >= 0)
        out[known, values[known]] = 1
        out[values == _EMPTY] = self.shares

    def gaps(self, values: np.ndarray) -> np.ndarray:
        found = [values == code for code in (_EMPTY, _UNSEEN, _LATER)]
        return np.select(found, [EMPTY_CELL, NEW_CATEGORY, LATER_CATEGORY])

    def decode(self, features: np.ndarray, figures: int | None = None) -> np.ndarray:
        return np.array(self.categories, object)[features.argmax(axis=-1)]

    def written(self, value: str, like: Sequence[str] = (), decimal: str = ".") -> str:
        return next((text for text in like if self._code(text) == self._codes[value]), value)

    def widened(self, table: "TableSamples", name: str) -> Self:
        texts, positions = table.texts(name)
        unseen = np.unique(positions[self.read(table, name) == _UNSEEN])
        later = (*self.later, *sorted({tidy(texts[position]) for position in unseen}))
        if (count := self.width + len(later)) > limits.CATEGORIES:
            raise AezooError(
                f"{table.origin} would give the column {quoted(name)} {count:,} categories; the "
                f"limit is {limits.CATEGORIES:,}."
            )
        return self.model_validate(self.model_dump() | {"later": later})  # and no cached codes

    def describe(self) -> list[str]:
        name = quoted(self.name)
        lines = [f"category column {name}: {listed(self.categories, 10)}"]
        if self.later:
            lines.append(f"in {name}, no longer strange: {listed(self.later, 10)}")
        if words := [each for each in self.categories if folded(each) in cells.MISSING]:
            lines.append(f"in {name}, {listed(words)} is a category, not an empty cell")
        if alike := lookalikes(set(self.categories)):
            lines.append(f"in {name}, {listed(alike, 6)} differ only in letter case")
        return lines


class ColumnType(Protocol):
    """A plugin's type of column: a frozen dataclass, whose fields a model file holds as JSON.

    A plugin offers one through the hook `aezoo_kinds`. In each method, `cells` is (n,) text as it
    was written, with "" for an empty cell. The manual's page on types of column has an example.
    """

    extends: ClassVar[str]
    """The kind of data that it adds to, which is "table"."""

    def recognises(self, name: str, cells: np.ndarray) -> bool:
        """Whether the column `name` is of this type. It is asked before the built-in types."""

    def learn(self, cells: np.ndarray) -> Self:
        """A copy whose fields hold what it needs to know of the training rows."""

    def encode(self, cells: np.ndarray) -> np.ndarray:
        """(n,) -> (n, features) finite numbers, each row from its own cell alone."""


class Offer(NamedTuple):
    """A type of column, with its name and that of the plugin that offers it."""

    name: str
    column_type: ColumnType
    plugin: str


class MissingType(LookupError):
    """A stored column's plugin is absent. Pydantic would take a ValueError for a damaged file."""


class PluginColumn(Column):
    """A column of a plugin's type. To a model, each of its features is a number that is never
    missing. It is validated with the `Offer`s as the context, which must hold its own.
    """

    kind: Literal["plugin"] = "plugin"
    type: str
    plugin: str
    size: int = Field(ge=1, le=limits.FEATURES)
    """The number of features."""
    state: dict[str, JsonValue]
    """The fields of what `ColumnType.learn` returned."""
    _learned: ColumnType

    @classmethod
    def learn(cls, name: str, texts: np.ndarray, offer: Offer) -> Self:
        """By way of JSON, so that a model answers the same before and after it is saved."""
        learned = offer.column_type.learn(texts)
        fields = {
            "name": name,
            "type": offer.name,
            "plugin": offer.plugin,
            "size": np.size(learned.encode(texts[:1])),
            "state": TypeAdapter(type(offer.column_type)).dump_python(learned, mode="json"),
        }
        return cls.model_validate(fields, context=[offer])

    def model_post_init(self, offers: Sequence[Offer] | None, /) -> None:
        types = {offer.name: type(offer.column_type) for offer in offers or ()}
        if self.type not in types:
            raise MissingType(
                f"its column {quoted(self.name)} has the type {quoted(self.type)} of the plugin "
                f"{quoted(self.plugin)}, which is not loaded. Install it, or name its file in "
                "registry.toml."
            )
        self._learned = TypeAdapter(types[self.type]).validate_python(self.state)

    def refusal(self, action: str) -> AezooError:
        return AezooError(
            f"cannot {action} this model: its column {quoted(self.name)} has the type "
            f"{quoted(self.type)}, which does not offer that."
        )

    @property
    def features(self) -> list[str]:
        return [f"{self.name}[{position}]" for position in range(self.size)]

    def read(self, table: "TableSamples", name: str) -> np.ndarray:
        return table.cells(name)

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        features = np.asarray(self._learned.encode(values), float)
        if features.shape != out.shape or not np.isfinite(features).all():
            raise AezooError(
                f"the type {quoted(self.type)} must encode column {quoted(self.name)} as finite "
                f"numbers of shape {out.shape}, and gave the shape {features.shape}."
            )
        out[:] = features.clip(-FARTHEST, FARTHEST)

    def decode(self, features: np.ndarray, figures: int | None = None) -> np.ndarray:
        raise self.refusal("write the rows of")

    def describe(self) -> list[str]:
        features = counted(self.size, "feature")
        return [f"column {quoted(self.name)} has the type {quoted(self.type)}: {features}"]


def ways_in(reasons: Collection[str]) -> list[str]:
    """Advice for the columns that were left out for these reasons, a line each."""
    lines = []
    # As categories, texts that never recur would teach nothing about a new row.
    if FREE_TEXT in reasons:
        lines.append(
            "aezoo does not read the words in a text: to learn from sentences, first turn them "
            "into columns of numbers, such as word counts or embeddings"
        )
    if set(reasons) - {EMPTY, FREE_TEXT}:
        lines.append("fitting with --keep-column brings in a column of ids, row numbers or dates")
    return lines
