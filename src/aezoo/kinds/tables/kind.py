"""The kind "table": files of rows and columns, DataFrames, and arrays of rows."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from aezoo.errors import AezooError
from aezoo.kinds.tables.abilities import TableAbilities
from aezoo.recipes import NO_NEEDS, Needs

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    import numpy as np

    from aezoo.data.parts import Parts
    from aezoo.data.samples import Samples
    from aezoo.kinds.tables.columns import ColumnType, Offer
    from aezoo.kinds.tables.preparation import TablePreparation
    from aezoo.kinds.tables.samples import TableSamples
    from aezoo.table_options import TableOptions


class Tables(TableAbilities):
    """CSV, Parquet and Excel files, DataFrames, and arrays of rows."""

    name = "table"
    defaults: ClassVar = {
        "classifier": "residual-mixture",
        "detector": "anomaly",
        "outliers": "anomaly-robust",
    }

    def __init__(self, offers: Sequence[Offer] = ()) -> None:
        self.offers = tuple(offers)
        """The types of column that plugins add, in the order in which they are asked."""

    def extended(self, name: str, column_type: ColumnType, plugin: str) -> Self:
        """The kind with a further type of column, which goes before the others."""
        from aezoo.kinds.tables.columns import Offer

        return type(self)([Offer(name, column_type, plugin), *self.offers])

    def restored(self, stored: dict[str, Any]) -> TablePreparation:
        """The preparation that a model file holds, with its plugins' types of column."""
        from aezoo.kinds.tables.columns import MissingType

        try:
            return self.preparation.model_validate(stored, context=self.offers)
        except MissingType as error:
            raise AezooError(f"cannot load this model: {error}") from None

    @property
    def preparation(self) -> type[TablePreparation]:
        from aezoo.kinds.tables.preparation import TablePreparation

        return TablePreparation

    def read(self, source: Any, options: TableOptions, notes: list[str]) -> Parts | None:
        from aezoo.data.parts import Parts
        from aezoo.kinds.on_disk import stored_parts

        if (frame := _frame(source)) is None:
            return stored_parts(source, notes)
        from aezoo.kinds.tables.reading import frame_part

        return Parts("data", frame_part(frame))

    def adopt(self, samples: Samples, options: TableOptions) -> Samples | None:
        """Asked to, it takes each value of an array's picture as a column."""
        from aezoo.data.samples import ArraySamples

        if not isinstance(samples, ArraySamples):
            return samples if hasattr(samples, "table") else None  # without importing pyarrow
        if samples.values.ndim > 2 and options.kind == self.name:
            return replace(samples, values=samples.values.reshape(len(samples), -1))
        return samples if samples.values.ndim == 2 else None

    def group(self, samples: Any, notes: list[str]) -> Samples:
        if not hasattr(samples, "table"):
            return samples
        from aezoo.kinds.tables.groups import with_groups

        return with_groups(samples, notes)

    def learn(self, train: Any) -> TablePreparation:
        return self.learn_for(train, NO_NEEDS)

    def learn_for(self, train: Any, needs: Needs) -> TablePreparation:
        return self.preparation.learn(train, needs.scaling or "columns")

    def pooled_values(self, train: TableSamples, test: TableSamples) -> dict[str, Any]:
        from aezoo.kinds.tables.pooling import pooled_values

        return pooled_values(train, test)

    def as_series(self, samples: Samples) -> str:
        """The option that would make these rows a series."""
        from aezoo.data.samples import quoted

        name = next((name for name, _ in samples.dates()), None)
        return "--kind series" if name is None else f"--time-column {quoted(name)}"

    def dates(self, samples: TableSamples) -> Iterator[tuple[str, np.ndarray]]:
        from aezoo.kinds.tables.groups import date_columns

        return date_columns(samples)


def _frame(source: Any) -> Any:
    """`source` as a DataFrame, if it is in memory and has named columns or holds text."""
    import numpy as np

    from aezoo.data.samples import as_frame

    source = as_frame(source)
    if hasattr(source, "iloc") and source.ndim == 2:
        return source
    try:
        values = np.asarray(source)
    except ValueError:  # which is reported as the fault of an array
        return None
    if values.dtype.kind not in "OU" or values.ndim != 2:
        return None
    import pandas as pd

    return pd.DataFrame(np.asarray(source, object))
