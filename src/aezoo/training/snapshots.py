"""A folder of arrays with notes beside them, written whole and checked when read."""

import json
from pathlib import Path
from typing import Any

from aezoo.files import discard, folder_hashes, replacing
from aezoo.progress import log
from aezoo.training.weights import Weights, load_weights, save_weights

_NOTES, _WEIGHTS = "notes.json", "weights"


def write_snapshot(folder: Path, weights: Weights, notes: dict[str, Any]) -> None:
    with replacing(folder) as scratch:
        scratch.mkdir()
        save_weights(scratch / _WEIGHTS, weights)
        # Orbax restores a flipped byte without complaint.
        written = {"notes": notes, "files": folder_hashes(scratch / _WEIGHTS)}
        (scratch / _NOTES).write_bytes(json.dumps(written).encode())
        discard(folder)


def read_snapshot(folder: Path) -> tuple[Weights, dict[str, Any]] | None:
    """The snapshot in `folder`; or None if there is none, or if it is damaged, which is logged."""
    if not folder.exists():
        return None
    try:
        written = json.loads((folder / _NOTES).read_bytes())
        if written["files"] != folder_hashes(folder / _WEIGHTS):
            raise ValueError("a checksum has changed")
        return load_weights(folder / _WEIGHTS), written["notes"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        log.warning("%s is damaged (%s), and will be fitted again.", folder, error)
        return None
