"""The kind "series": a table with a column of times, or one that is said to be in time order.

Every command loads the kinds, so this one imports the rest of its code only when it is used.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from aezoo.errors import AezooError
from aezoo.kinds.tables.kind import Tables
from aezoo.recipes import NO_NEEDS, Needs

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    import numpy as np

    from aezoo.data.parts import Part, Parts, ReadRequest
    from aezoo.data.rows import Rows
    from aezoo.data.samples import Samples
    from aezoo.datasets import Located
    from aezoo.explain import Explanation
    from aezoo.kinds.series.preparation import SeriesPreparation
    from aezoo.kinds.series.stream import Stream
    from aezoo.model import Model
    from aezoo.pipeline import Fitted
    from aezoo.table_options import TableOptions


class TimeSeries:
    """Logs of sensors or servers, and arrays of windows that are cut already."""

    name = "series"
    defaults: ClassVar = {
        "classifier": "residual-series",
        "detector": "anomaly-series",
        "unlabelled": "anomaly-series",
    }

    @property
    def preparation(self) -> type[SeriesPreparation]:
        from aezoo.kinds.series.preparation import SeriesPreparation

        return SeriesPreparation

    def read(self, source: Any, options: TableOptions, notes: list[str]) -> Parts | None:
        if not (options.kind == self.name or options.time_column is not None):
            return None
        from aezoo.data.locating import find_parts
        from aezoo.data.parts import Parts

        source, time_column = _with_index(source, options)
        parts = find_parts(source, notes, replace(options, kind=None), {"table": _Readings()})
        train = SeriesPart(parts.train, source, replace(options, time_column=time_column))
        return Parts(parts.name, train, parts.test and replace(train, part=parts.test))

    def learn(self, train: Samples) -> SeriesPreparation:
        return self.learn_for(train, NO_NEEDS)

    def learn_for(self, train: Samples, needs: Needs) -> SeriesPreparation:
        return self.preparation.learn(train, needs)

    def live(self, fitted: Fitted) -> Fitted:
        from aezoo.kinds.series.stream import live

        return live(fitted)

    def stream(self, model: Model, false_reject_rate: float | None) -> Stream:
        from aezoo.kinds.series.stream import Stream

        return Stream(model, false_reject_rate)

    def episodes(
        self, rows: Rows, scores: np.ndarray, rejected: np.ndarray, blame: np.ndarray
    ) -> dict[str, Any]:
        from aezoo.kinds.series.alarms import episodes

        return episodes(rows, scores, rejected, blame)

    def changes(self, preparation: SeriesPreparation, samples: Any, least: float) -> list[str]:
        is_rows = preparation.clock is not None
        return Tables().changes(preparation.table, samples.readings, least) if is_rows else []

    def can_explain(self, fitted: Fitted) -> bool:
        return bool(fitted.chain.classifier or fitted.chain.detects)

    def explain(
        self, fitted: Fitted, data: Located, parts: Iterator[Samples], wanted: Sequence[str]
    ) -> Explanation:
        from aezoo.kinds.series.explaining import explain_series

        return explain_series(fitted, data, parts, wanted)


class _Readings(Tables):
    """Tables, and also arrays of windows, which would otherwise be taken for pictures."""

    def adopt(self, samples: Samples, options: TableOptions) -> Samples | None:
        shape = getattr(samples, "values", samples)
        if getattr(shape, "ndim", 0) == 3 or super().adopt(samples, options) is not None:
            return samples
        raise AezooError(
            f"{samples.origin} holds no series, which is a table, an array of (steps, channels), "
            "or an array of ready-cut windows: (samples, steps, channels)."
        )


@dataclass(frozen=True)
class SeriesPart:
    """A table, read whole: its last row may be its earliest."""

    part: Part
    source: Any
    options: TableOptions

    def read(self, request: ReadRequest, notes: list[str]) -> Samples:
        from aezoo.kinds.series.samples import SeriesSamples

        as_table = replace(request.options, kind="table")
        readings = self.part.read(replace(request, options=as_table), notes)
        if getattr(getattr(readings, "values", None), "ndim", 0) == 3:
            return replace(readings.with_options(self.options), kind=None)
        samples = SeriesSamples.of(readings, self.options)
        # The caller gets times and machines back in their own types.
        given = {str(name).strip(): name for name in getattr(self.source, "columns", ())}
        own = {name: self.source[given[name]].array for name in samples.carried if name in given}
        return replace(samples, carried=samples.carried | own)

    def chunks(self, request: ReadRequest, notes: list[str], rows: int) -> Iterator[Samples]:
        yield self.read(request, notes)


def _with_index(source: Any, options: TableOptions) -> tuple[Any, str | None]:
    """`source` as rows, with a DataFrame's index of times as a column; and that column's name."""
    import numpy as np

    from aezoo.data.samples import as_frame

    source, time = as_frame(source), options.time_column
    if not hasattr(source, "iloc"):
        is_flat = isinstance(source, np.ndarray | list) and np.ndim(source) == 1
        return (np.asarray(source)[:, None] if is_flat else source), time
    import pandas as pd

    frame = pd.DataFrame(source)
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        if isinstance(level, pd.DatetimeIndex | pd.TimedeltaIndex | pd.PeriodIndex):
            time = time or level.name or "time"
            level = level.rename(time)
        if level.name in {time, options.group_column} - {None, *frame.columns}:
            frame = frame.assign(**{level.name: level})
    return frame, time
