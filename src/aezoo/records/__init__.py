"""The run store: JSON and npz only, so that reading it needs no JAX."""

from aezoo.records.record import (
    COSTS,
    FORMAT,
    Curve,
    Measurement,
    Plot,
    Record,
    Tuning,
    overlap_note,
)
from aezoo.records.store import DEFAULT_STORE, DamagedRun, Store
from aezoo.records.superseding import clean, current, latest, outdated

__all__ = [
    "COSTS",
    "DEFAULT_STORE",
    "FORMAT",
    "Curve",
    "DamagedRun",
    "Measurement",
    "Plot",
    "Record",
    "Store",
    "Tuning",
    "clean",
    "current",
    "latest",
    "outdated",
    "overlap_note",
]
