"""The run store: JSON and npz only, so that reading it needs no JAX."""

from aezoo.records.cleaning import clean
from aezoo.records.record import FORMAT, Curve, Measurement, Record, Task, overlap_note
from aezoo.records.store import DEFAULT_STORE, DamagedRun, Store
from aezoo.records.superseding import current, latest, outdated

__all__ = [
    "DEFAULT_STORE",
    "FORMAT",
    "Curve",
    "DamagedRun",
    "Measurement",
    "Record",
    "Store",
    "Task",
    "clean",
    "current",
    "latest",
    "outdated",
    "overlap_note",
]
