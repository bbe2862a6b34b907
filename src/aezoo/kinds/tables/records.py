"""Tables in memory that have named columns, and are not DataFrames."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def as_frame(data: Any) -> Any:
    """A DataFrame for a list of dicts or named tuples, a structured array or an Arrow table.

    Any other `data` comes back as it is.

    >>> as_frame([{"site": "NA", "depth": 2}, {"site": "EU"}]).columns.tolist()
    ['site', 'depth']
    """
    if hasattr(data, "to_pandas") and hasattr(data, "schema"):
        return data.to_pandas()
    are_records = isinstance(data, list) and len(data) > 0 and all(map(_is_record, data))
    if are_records or (isinstance(data, np.ndarray) and data.dtype.names and data.ndim == 1):
        import pandas as pd

        return pd.DataFrame(data)
    return data


def _is_record(row: object) -> bool:
    return isinstance(row, Mapping) or hasattr(row, "_fields")
