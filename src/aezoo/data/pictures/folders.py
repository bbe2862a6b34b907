"""Folders of pictures. A picture's class is the name of the folder it lies in, or below."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from aezoo.data import limits
from aezoo.data.parts import ReadRequest
from aezoo.data.pictures import decoding
from aezoo.data.samples import Samples, array_content, listed, reading
from aezoo.errors import AezooError
from aezoo.progress import bar
from aezoo.wording import counted

_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found")


@dataclass(frozen=True, eq=False, kw_only=True)
class PictureSamples(Samples):
    labelled_by_folder = True

    paths: Sequence[Path]
    decoded: Sequence[decoding.Picture] | None = None
    """The pictures at the kept size, where they will be needed more than once."""

    @property
    def names(self) -> Sequence[str]:
        # A file's name need not be valid text, but output must be.
        return [os.fsencode(path).decode(errors="backslashreplace") for path in self.paths]

    def pictures(self, pixels: int = limits.KEPT_PIXELS) -> Iterator[decoding.Picture]:
        """Each picture, shrunk no further than to `pixels`."""
        if self.decoded is not None and pixels <= limits.KEPT_PIXELS:
            return iter(self.decoded)
        return (decoding.decode(path, max(pixels, limits.KEPT_PIXELS)) for path in self.paths)

    def held(self) -> Self:
        """These samples with their pictures decoded, within the limits."""
        decoded, values = [], 0
        with bar(f"reading {self.origin}", len(self)) as advance:
            for picture in self.pictures():
                decoded.append(picture)
                values += picture.values.size
                # Judged from the first few, so that nobody waits an hour for a refusal.
                if len(decoded) % 100 == 0:
                    limits.check_size(self.origin, len(self), values // len(decoded))
                advance()
        return replace(self, decoded=decoded)

    def _values_at(self, indices: np.ndarray) -> dict[str, Any]:
        decoded = None if self.decoded is None else [self.decoded[i] for i in indices]
        return {"paths": [self.paths[i] for i in indices], "decoded": decoded}

    def _content(self) -> Iterator[bytes | memoryview]:
        for picture in self.pictures():
            yield from array_content(picture.values)
            if picture.values.dtype != np.uint8:
                yield repr(picture.white).encode()


def is_picture(name: str) -> bool:
    return name[name.rfind(".") :].lower() in decoding.SUFFIXES


def _natural(name: str) -> tuple[list[str], str]:
    """Orders 2.png before 10.png, as file managers do."""
    return [
        run.zfill(30) if run.isdigit() else run for run in re.split(r"(\d+)", name.lower())
    ], name


@dataclass(frozen=True)
class Listing:
    files: list[str]
    folders: list[str]
    hidden: list[str]


def listing(folder: Path) -> Listing:
    found = Listing([], [], [])
    with reading(folder, "a folder"), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith((".", "~$")) or entry.name in _SYSTEM_FOLDERS:
                found.hidden.append(entry.name)
            else:
                (found.folders if entry.is_dir() else found.files).append(entry.name)
    for names in (found.files, found.folders, found.hidden):
        names.sort(key=_natural)
    return found


def _walk(folder: Path, skipped: list[str], above: tuple[Path, ...] = ()) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # a link that leads back up
        skipped.append(folder.name)
        return
    found = listing(folder)
    skipped += found.hidden
    for name in found.files:
        if is_picture(name):
            yield folder / name
        else:
            skipped.append(name)
    for name in found.folders:
        yield from _walk(folder / name, skipped, (*above, real))


def pictures_below(folder: Path) -> Iterator[Path]:
    return _walk(folder, [])


def holds_pictures(folder: Path) -> bool:
    return next(pictures_below(folder), None) is not None


@dataclass(frozen=True)
class PicturePart:
    """One picture, a plain folder of them, or a folder of class folders."""

    path: Path

    def read(self, request: ReadRequest, notes: list[str]) -> PictureSamples:
        for samples in self.chunks(request, notes, limits.ROWS + 1):
            limits.check_size(samples.origin, len(samples), 1)
        return samples.held()

    def chunks(self, request: ReadRequest, notes: list[str], rows: int) -> Iterator[PictureSamples]:
        skipped: list[str] = []
        is_folder = self.path.is_dir()
        classes = listing(self.path).folders if is_folder else []
        empty = [name for name in classes if not holds_pictures(self.path / name)]
        paths = _walk(self.path, skipped) if is_folder else iter([self.path])
        done, depth = 0, len(self.path.parts)
        while run := list(islice(paths, rows)):
            folders = [path.parts[depth] if len(path.parts) > depth + 1 else "" for path in run]
            labels = [_class_name(name) for name in folders]
            yield PictureSamples(
                origin=str(self.path),
                rows=np.arange(done + 1, done + len(run) + 1),
                labels=np.array(labels) if len(empty) < len(classes) else None,
                paths=run,
            )
            done += len(run)
        if not done:
            raise AezooError(f"{self.path} holds no pictures.")
        if skipped:
            notes.append(
                f"{self.path}: skipped {counted(len(skipped), 'hidden or stray item')}: "
                f"{listed(skipped, 5)}."
            )
        if empty:
            notes.append(
                f"{self.path}: skipped {counted(len(empty), 'folder')} without pictures: "
                f"{listed(empty, 5)}."
            )


@lru_cache(maxsize=16)
def _class_name(folder: str) -> str:
    # macOS stores accents apart from their letters; a class must match across machines.
    return unicodedata.normalize("NFC", os.fsencode(folder).decode(errors="backslashreplace"))
