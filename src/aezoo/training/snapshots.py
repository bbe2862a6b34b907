"""A folder of arrays with notes beside them, written whole and checked when read."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aezoo.files import discard, folder_hashes, replacing
from aezoo.progress import log
from aezoo.training.weights import Weights

_NOTES, _WEIGHTS = "notes.json", "weights"


@dataclass(frozen=True)
class Snapshots:
    """`save` makes a new folder that holds the arrays, and `load` reads it."""

    save: Callable[[Path, Weights], None]
    load: Callable[[Path], Weights]

    def write(self, folder: Path, weights: Weights, notes: dict[str, Any]) -> None:
        with replacing(folder) as scratch:
            scratch.mkdir()
            self.save(scratch / _WEIGHTS, weights)
            # A flipped byte would otherwise be restored without complaint.
            written = {"notes": notes, "files": folder_hashes(scratch / _WEIGHTS)}
            (scratch / _NOTES).write_bytes(json.dumps(written).encode())
            discard(folder)

    def read(self, folder: Path) -> tuple[Weights, dict[str, Any]] | None:
        """The snapshot in `folder`; or None if there is none, or it is damaged, which is logged."""
        if not folder.exists():
            return None
        try:
            written = json.loads((folder / _NOTES).read_bytes())
            if written["files"] != folder_hashes(folder / _WEIGHTS):
                raise ValueError("a checksum has changed")
            return self.load(folder / _WEIGHTS), written["notes"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            log.warning("%s is damaged (%s), and will be fitted again.", folder, error)
            return None
