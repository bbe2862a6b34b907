"""The inputs of a file for a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
import onnx_ir as ir
import pandas as pd

from aezoo.data import Samples
from aezoo.data.preparation import EMPTY_CELL, NEW_CATEGORY
from aezoo.data.tables.cells import MISSING
from aezoo.data.tables.features import CategoryColumn, Column, NumberColumn
from aezoo.data.tables.preparation import TablePreparation
from aezoo.data.tables.samples import TableSamples
from aezoo.data.tables.scaling import FARTHEST, standardised
from aezoo.model.exporting import spellings
from aezoo.model.exporting.building import Builder
from aezoo.model.exporting.outputs import OUTPUTS

_USUAL_ROWS, _WIDE_ROWS, _GAPPY_ROWS, _MOST_TURNS = 32, 8, 8, 64
_UNITS = {"time": "seconds", "date": "days since 1970"}


@dataclass(frozen=True)
class TableInterface:
    """An `Interface` of one input a column. A sample has each column's number or category code."""

    preparation: TablePreparation

    @cached_property
    def inputs(self) -> dict[str, tuple[Any, tuple[int, ...]]]:
        """An input may not share its name with an output, and so gets "column:" in front."""
        taken = {*OUTPUTS, "", *(each.name for each in self._columns)}
        inputs: dict[str, tuple[Any, tuple[int, ...]]] = {}
        for column in self._columns:
            name = column.name
            if name in OUTPUTS or not name:
                while name in taken:
                    name = f"column:{name}"
            inputs[name] = np.dtype(float if column.kind == "number" else object), (1,)
        return inputs

    @property
    def sample(self) -> tuple[Any, tuple[int, ...]]:
        return np.float64, (len(self._columns),)

    @property
    def metadata(self) -> dict[str, Any]:
        columns = dict(zip(self.inputs, map(_described, self._columns), strict=True))
        return {"columns": columns, "features": self.preparation.feature_names}

    def joined(self, op: Builder, inputs: list[ir.Value]) -> ir.Value:
        cells = (
            values if column.kind == "number" else spellings.category_codes(op, column, values)
            for column, values in zip(self._columns, inputs, strict=True)
        )
        return op("Concat", *cells, axis=1)

    def incomplete(self, op: Builder, samples: ir.Value) -> ir.Value:
        """(rows,) whether each has an empty cell or a new category."""
        least = [-np.inf if each.kind == "number" else spellings.FIRST for each in self._columns]
        known = op("GreaterOrEqual", samples, np.array(least, float))  # false for NaN
        return op("Not", op("ReduceMin", known, [1], keepdims=0))

    def prepared(self, samples: Any) -> tuple[Any, Any]:
        widths = self.preparation.column_widths
        cells = samples[:, np.repeat(np.arange(len(widths)), widths)]
        is_number = np.repeat([each.kind == "number" for each in self._columns], widths)[None]
        own_code = np.concatenate([spellings.FIRST + np.arange(width) for width in widths])[None]
        empty = jnp.isnan(cells) | (~is_number & (cells == spellings.EMPTY))
        one_hot = jnp.where(empty, self.preparation.empty_row()[None], cells == own_code)
        x = jnp.where(is_number, standardised(cells, *self._scaling).astype(np.float32), one_hot)
        new = ~is_number & (cells == spellings.NEW)
        return x, empty * EMPTY_CELL + new * NEW_CATEGORY

    def restored(self, x: Any) -> Any:
        mean, scale, *_ = self._scaling
        return x * scale + mean

    def made_up(self, rng: np.random.Generator) -> Any:
        kinds = _kinds_of_cell(self._columns, rng)
        if not self.preparation.named:
            return np.where(kinds == "empty", np.nan, self.restored(_made_up_features(kinds, rng)))
        pairs = zip(self._columns, kinds.T, strict=True)
        return pd.DataFrame({each.name: _made_up_cells(each, own, rng) for each, own in pairs})

    def feeds(self, samples: Samples) -> list[np.ndarray]:
        numbers = self.preparation.cells(samples)[1]
        return [
            samples.cells(column.name)[:, None]
            if column.kind == "category" and isinstance(samples, TableSamples)
            else numbers[:, [position]]
            for position, column in enumerate(self._columns)
        ]

    @property
    def _columns(self) -> tuple[Column, ...]:
        return self.preparation.columns

    @cached_property
    def _scaling(self) -> np.ndarray:
        """(4, 1, features) the arguments of `standardised`. They leave a category as it is."""
        by_column = [
            each.scaling if isinstance(each, NumberColumn) else (0.0, 1, 1, 1)
            for each in self._columns
        ]
        return np.repeat(by_column, self.preparation.column_widths, axis=0).T[:, None]


def _described(column: Column) -> dict[str, Any]:
    if isinstance(column, CategoryColumn):
        return {"column": column.name, "categories": column.categories}
    sign = "fraction of 1" if column.symbol == "%" else column.symbol
    return {"column": column.name, "unit": _UNITS.get(column.notation, column.unit or sign or "")}


def _kinds_of_cell(columns: Sequence[Column], rng: np.random.Generator) -> np.ndarray:
    """(rows, columns) what to make up for each cell."""
    is_number = np.array([column.kind == "number" for column in columns])
    categories = max(column.width for column in columns)

    def rows(kind: str, count: int) -> np.ndarray:
        return np.full((count, len(columns)), kind, object)

    def in_turn(kind: str, chosen: np.ndarray) -> np.ndarray:
        """Each chosen column gets `kind` in a row of its own, unless they are very many."""
        block, places = rows("usual", min(chosen.sum(), _MOST_TURNS)), np.flatnonzero(chosen)
        block[np.arange(len(places)) % _MOST_TURNS, places] = kind
        return block

    gappy = rows("usual", _GAPPY_ROWS)
    gappy[rng.random(gappy.shape) < 0.25] = "new"
    gappy[rng.random(gappy.shape) < 0.5] = "empty"
    blocks = [
        *(rows("usual", max(_USUAL_ROWS, categories)), rows("wide", _WIDE_ROWS)),
        *(in_turn("empty", np.ones_like(is_number)), gappy, rows("empty", 1)),
        *(in_turn("huge", is_number), in_turn("new", ~is_number)),
    ]
    if not is_number.all():
        blocks += [rows("upper", categories), rows("lower", categories)]
        blocks += [rows("word for empty", len(MISSING)), rows("new", 1)]
    return np.concatenate(blocks)


def _made_up_features(kinds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    spreads = np.select([kinds == "wide", kinds == "huge"], [2, FARTHEST], 0.5)
    return rng.normal(size=kinds.shape) * spreads


def _made_up_cells(column: Column, kinds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if isinstance(column, NumberColumn):
        values = _made_up_features(kinds, rng) * column.scale + column.mean
        texts = np.array(list(map(column.written, values.tolist())), object)
    else:
        # Any run of as many rows as there are categories holds them all.
        texts = np.resize(rng.permutation(np.array(column.categories, object)), len(kinds))
        texts[kinds == "upper"] = [text.upper() for text in texts[kinds == "upper"]]
        texts[kinds == "lower"] = [f" {text.lower()} " for text in texts[kinds == "lower"]]
        texts[kinds == "word for empty"] = [word.upper() for word in sorted(MISSING)]
        texts[kinds == "new"] += " (new)"
    texts[kinds == "empty"] = ""
    return texts
