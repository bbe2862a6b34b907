"""What a store keeps once for all the runs of a pretrained encoder: its weights, and its codes."""

import hashlib
import io
import re
import shutil
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from aezoo.files import remembered_sha256, replacing, writing

SHA256 = "[0-9a-f]{64}"

_LIST = "pretrained.txt"
_LEAST_SHARED_BYTES = 2**16
_SPARE_BYTES = 10**9
"""Codes only save time, so they never take the last of a disk."""


@dataclass(frozen=True)
class SharedArrays:
    """Files that are named by their contents. Each folder that needs some has a list of them."""

    folder: Path

    def share(self, arrays: Mapping[str, np.ndarray], holder: Path) -> dict[str, str]:
        """Keep the large `arrays` for the folder `holder`, and give each one's digest by name."""
        large = {name: each for name, each in arrays.items() if each.nbytes >= _LEAST_SHARED_BYTES}
        digests = {name: self._write(array) for name, array in large.items()}
        if digests:
            (holder / _LIST).write_text("\n".join(digests.values()), encoding="ascii")
        return digests

    def read(self, digests: Mapping[str, str]) -> dict[str, np.ndarray]:
        """The arrays by name. A ValueError names a file that is missing or has changed."""
        self.check(digests.values())
        return {name: np.load(self.path(digest)) for name, digest in digests.items()}

    def check(self, digests: Iterable[str]) -> None:
        for digest in digests:
            if not self._holds(digest):
                raise ValueError(f"{self.path(digest)} is missing or has changed")

    def path(self, digest: str) -> Path:
        return self.folder / f"{digest}.npy"

    def unneeded(self, holders: Iterable[Path]) -> list[Path]:
        """The files that none of these folders lists."""
        needed = {digest for holder in holders for digest in needed_by(holder)}
        ours = (path for path in self.folder.glob("*.npy") if re.fullmatch(SHA256, path.stem))
        return [path for path in ours if path.stem not in needed]

    def _holds(self, digest: str) -> bool:
        return self.path(digest).is_file() and remembered_sha256(self.path(digest)) == digest

    def _write(self, array: np.ndarray) -> str:
        content = io.BytesIO()
        np.save(content, np.ascontiguousarray(array))
        digest = hashlib.sha256(content.getbuffer()).hexdigest()
        if not self._holds(digest):
            with replacing(self.path(digest)) as scratch:
                scratch.write_bytes(content.getbuffer())
        return digest


def needed_by(holder: Path) -> list[str]:
    """The digests of the shared arrays that a run's or a stage's folder rests on."""
    lists = (path.read_text("ascii", errors="replace") for path in holder.rglob(_LIST))
    return re.findall(SHA256, "\n".join(lists))


class Code(NamedTuple):
    values: np.ndarray
    seconds: float
    """What encoding the sample took, without any compiling."""


@dataclass(frozen=True)
class CodeFiles:
    """A file for each code, so that processes need no lock and a kill loses nothing finished."""

    folder: Path

    def get(self, key: str) -> Code | None:
        # A zip has checksums. A damaged code is simply made again.
        with (
            suppress(OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile),
            (self.folder / f"{key}.npz").open("rb") as handle,
            np.load(handle) as arrays,
        ):
            return Code(arrays["values"], float(arrays["seconds"]))
        return None

    def put(self, key: str, code: Code) -> None:
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(self.folder).free > _SPARE_BYTES:
            with replacing(self.folder / f"{key}.npz") as scratch:
                np.savez(scratch, values=code.values, seconds=code.seconds)

    def paths(self) -> list[Path]:
        return list(self.folder.glob("[0-9a-f]" * 24 + ".npz"))
