"""Answers as DataFrames, lined up with the caller's own."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from aezoo.data.locating import given_parts
from aezoo.kinds.tables.records import as_frame

if TYPE_CHECKING:
    import pandas as pd


def answers_for(
    data: Any, parts: Iterable[Mapping[str, Any]], id_column: str | None
) -> "pd.DataFrame":
    """Runs of rows, each given as columns by name, with the index and ids that `data` has."""
    import pandas as pd

    answers, frame = pd.concat(map(pd.DataFrame, parts), ignore_index=True), _frame(data)
    if frame is None or len(frame) != len(answers):
        return answers
    if id_column and id_column in frame.columns:
        answers[answers.columns[1]] = frame[id_column].array  # in the caller's own type
    return answers.set_axis(frame.index)


def indexed_as(data: Any, answers: "pd.DataFrame") -> "pd.DataFrame":
    frame = _frame(data)
    return answers if frame is None else answers.set_axis(frame.index)


def _frame(data: Any) -> Any:
    """The DataFrame that holds `data`'s samples, or None."""
    if parts := given_parts(data):
        return _frame(parts[0] if parts[1] is None else parts[1])
    x = as_frame(data[0] if isinstance(data, tuple) else data)
    return x if hasattr(x, "iloc") else None
