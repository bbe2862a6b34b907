"""The form that a filled table takes: that of its source, or another that the user names."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from aezoo.data.arrays import ArrayPart
from aezoo.data.filling import copies
from aezoo.data.filling.fills import FilledRun, as_read
from aezoo.data.filling.typed import filled_array, filled_frame, filled_table
from aezoo.data.locating import find_parts
from aezoo.data.samples import ArraySamples
from aezoo.data.tables.preparation import TablePreparation
from aezoo.data.tables.records import as_frame
from aezoo.data.tables.samples import TableSamples
from aezoo.data.tables.writing import SUFFIXES, write_table
from aezoo.files import check_destination

if TYPE_CHECKING:
    import pandas as pd

_TABBED = (".tsv", ".tab")


def write_filled(
    path: Path,
    source: Any,
    preparation: TablePreparation,
    runs: Iterator[FilledRun],
    *,
    encoding: str | None,
    inputs: Iterable[Path],
) -> None:
    """Write `runs` as a copy of their file, unless `path` names another format.

    Args:
        path: The file to write. Nothing appears unless all of it does.
        source: The data that `runs` were read from.
        preparation: That of the model which filled them.
        runs: At least one.
        encoding: That of a source which is text.
        inputs: The files that `path` must not replace.
    """
    first, suffix = next(runs), path.suffix.lower()
    runs, origin, read = chain([first], runs), Path(first.samples.origin), as_read(first.samples)
    parts = find_parts(source, []) if isinstance(first.samples, ArraySamples) else None
    part = parts and (parts.test or parts.train)
    array = part.x if isinstance(part, ArrayPart) else None
    own = [".npz" if array.member else ".npy"] if array else [".txt", ""] * bool(read.separator)
    check_destination(path, [*SUFFIXES, *own], inputs)
    if array and suffix in own:
        copies.copy_arrays(path, array, runs)
    elif read.separator and _keeps_separator(suffix, origin, read.separator):
        copies.copy_text(path, origin, runs, read.separator, encoding or "UTF-8")
    elif read.sheet is not None and suffix == ".xlsx":
        copies.copy_workbook(path, origin, runs, read.sheet)
    elif suffix in (".parquet", ".pq") and origin.suffix.lower() in (".parquet", ".pq"):
        copies.copy_parquet(path, origin, runs)
    elif suffix in (".csv", *_TABBED):
        write_table(path, map(filled_table, runs))
    else:
        write_table(path, (_with_numbers(preparation, run) for run in runs))


def _keeps_separator(suffix: str, source: Path, separator: str) -> bool:
    if suffix not in SUFFIXES or suffix == source.suffix.lower():
        return True
    return suffix in (_TABBED if separator == "\t" else [".csv"] * (separator != " "))


def filled_in_memory(
    source: Any, preparation: TablePreparation, runs: Iterator[FilledRun]
) -> "pd.DataFrame | np.ndarray":
    """An array for an array, and otherwise a DataFrame."""
    import pandas as pd

    x, first = as_frame(source[0] if isinstance(source, tuple) else source), next(runs)
    runs = chain([first], runs)
    if isinstance(first.samples, ArraySamples):
        return np.concatenate([filled_array(run) for run in runs])
    if isinstance(x, pd.DataFrame):
        return filled_frame(x, runs)
    if isinstance(x, np.ndarray | list):  # of objects or text
        return filled_frame(pd.DataFrame(np.asarray(x)), runs).to_numpy()
    return pd.concat(
        (_with_numbers(preparation, run).to_pandas() for run in runs), ignore_index=True
    )


def _with_numbers(preparation: TablePreparation, run: FilledRun) -> pa.Table:
    """The filled table, in which the model's columns of bare numbers are no longer text."""
    table, samples = filled_table(run), run.samples
    if not isinstance(samples, TableSamples):
        return table
    columns, places = table.columns, as_read(samples).places
    fills = {fill.name: fill for fill in run.fills}
    for column, name in zip(preparation.columns, preparation.source_names(samples), strict=True):
        if column.kind != "number" or not pa.types.is_string(columns[places[name]].type):
            continue
        if column.notation == "number" and not (column.unit or column.symbol):
            values = column.read(samples, name).copy()
            if name in fills:
                values[fills[name].positions] = fills[name].numbers
            columns[places[name]] = pa.array(values)
    return pa.table(columns, table.column_names)
