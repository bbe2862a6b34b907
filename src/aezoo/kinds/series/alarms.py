"""Rejected rows as an operator wants them: one line an alarm, with the columns to blame."""

from typing import Any

import numpy as np

from aezoo.data.rows import Rows
from aezoo.model.episodes import alarm_rows

_LEAST_BLAME, _MOST_BLAMED = 0.25, 5
"""A column is named if it has this share of the worst one's blame."""


def episodes(
    whole: Rows, scores: np.ndarray, rejected: np.ndarray, blame: np.ndarray
) -> dict[str, Any]:
    """The alarms by column, in time order for each machine. See `aezoo.model.abilities.Watcher`."""
    preparation, samples, x = whole.preparation, whole.samples, whole.x
    preparation.require_rows("--episodes")
    alarms, carried = alarm_rows(x, rejected), samples.carried_columns()
    firsts, lasts = (np.array([rows[end] for rows in alarms], int) for end in (0, -1))
    times = carried.get(str(preparation.time_column), samples.rows)
    found = {"start": times[firsts], "end": times[lasts]}
    found["rows"] = np.array(list(map(len, alarms)), int)
    found["peak_score"] = np.array([scores[rows].max() for rows in alarms], np.float32)
    by_alarm = (blame[rows[rejected[rows]]].sum(axis=0) for rows in alarms)
    found["columns"] = [";".join(_blamed(preparation.channel_names, each)) for each in by_alarm]
    if preparation.group_column:
        found["group"] = [*carried.values()][-1][firsts]
    return found


def _blamed(channel_names: list[str], blame: np.ndarray) -> list[str]:
    """The worst first. There are none where the model cannot say."""
    names, column = np.unique(channel_names, return_inverse=True)
    total = np.bincount(column, blame)
    worst = np.argsort(-total, kind="stable")[:_MOST_BLAMED]
    return names[worst[total[worst] > _LEAST_BLAME * total.max()]].tolist()
