"""The inputs of a file for a table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
import onnx_ir as ir
import pandas as pd

from aezoo.data import Samples
from aezoo.data.preparation import EMPTY_CELL, NEW_CATEGORY
from aezoo.data.tables.features import CategoryColumn, Column, NumberColumn
from aezoo.data.tables.preparation import TablePreparation
from aezoo.data.tables.scaling import standardised
from aezoo.model.exporting import spellings
from aezoo.model.exporting.building import Builder
from aezoo.model.exporting.outputs import OUTPUTS

_MADE_UP_A_KIND = 8
_KINDS = ("usual", "usual", "wide", "respelled", "one gap", "many gaps", "new", "empty")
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
            values
            if column.kind == "number"
            else spellings.category_codes(op, column.categories, values)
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
        mean, scale, _ = self._scaling
        return x * scale + mean

    def made_up(self, rng: np.random.Generator) -> Any:
        kinds = np.repeat(_KINDS, _MADE_UP_A_KIND)
        draws = rng.random((len(kinds), len(self._columns)))
        empty = (kinds == "one gap")[:, None] & (draws == draws.min(axis=1, keepdims=True))
        empty |= ((kinds == "many gaps")[:, None] & (draws < 0.5)) | (kinds == "empty")[:, None]
        if not self.preparation.named:
            numbers = self.restored(rng.normal(size=draws.shape) * _spreads(kinds)[:, None])
            return np.where(empty, np.nan, numbers)
        table = {column.name: _made_up_cells(column, kinds, rng) for column in self._columns}
        return pd.DataFrame(table).mask(empty, "")

    def feeds(self, samples: Samples) -> list[np.ndarray]:
        texts, numbers = self.preparation.cells(samples)
        return [
            (numbers if column.kind == "number" else texts)[:, [position]]
            for position, column in enumerate(self._columns)
        ]

    @property
    def _columns(self) -> tuple[Column, ...]:
        return self.preparation.columns

    @cached_property
    def _scaling(self) -> np.ndarray:
        """(3, 1, features) means, scales and limits, which leave a category's features alone."""
        by_column = [
            (each.mean, each.scale, each.limit) if isinstance(each, NumberColumn) else (0.0, 1, 1)
            for each in self._columns
        ]
        return np.repeat(by_column, self.preparation.column_widths, axis=0).T[:, None]


def _described(column: Column) -> dict[str, Any]:
    if isinstance(column, CategoryColumn):
        return {"column": column.name, "categories": column.categories}
    sign = "fraction of 1" if column.symbol == "%" else column.symbol
    return {"column": column.name, "unit": _UNITS.get(column.notation, column.unit or sign or "")}


def _spreads(kinds: np.ndarray) -> np.ndarray:
    return np.where(kinds == "wide", 2, 0.5)


def _made_up_cells(column: Column, kinds: np.ndarray, rng: np.random.Generator) -> list[str]:
    if isinstance(column, NumberColumn):
        features = rng.normal(size=len(kinds)) * _spreads(kinds)
        return list(map(column.written, (features * column.scale + column.mean).tolist()))
    texts = rng.choice(np.array(column.categories, object), len(kinds))
    texts[kinds == "respelled"] = [f" {text.lower()} " for text in texts[kinds == "respelled"]]
    texts[(kinds == "new") & (rng.random(len(kinds)) < 0.5)] += " (new)"
    return texts.tolist()
