"""Folders of pictures. A picture's class is the name of the folder it lies in, or below."""

import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from aezoo.data import limits
from aezoo.data.parts import HeldPart, ReadRequest
from aezoo.data.samples import Samples, listed, reading
from aezoo.errors import AezooError, counted
from aezoo.kinds.part_names import part_and_rest, roles
from aezoo.kinds.pictures import decoding
from aezoo.kinds.pictures.masks import Mask, find_masks, is_marked
from aezoo.kinds.pictures.samples import PictureSamples

IMAGES = re.compile(r"((train|test|val)[a-z]*[-_ ]?)?(images?|imgs?)", re.I)
"""The names of a folder that sets pictures apart from their masks."""
_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found")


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


def mask_folders(part: Path) -> list[Path]:
    """The folders outside `part` that may hold its masks: beside test/, or beside images/."""
    folder = part if part.name not in ("", "..") else part.resolve()
    with suppress(AezooError):  # the folder above may be someone else's
        names = listing(folder.parent).folders
        if roles(names).get(folder.name) == "test" or IMAGES.fullmatch(folder.name):
            parts = (None, part_and_rest(folder.name)[0])  # train_masks are not a test part's
            marked = [name for name in names if name != folder.name and is_marked(name)]
            own = [name for name in marked if part_and_rest(name)[0] in parts]
            return [folder.parent / name for name in own] + mask_folders(folder.parent)
    return []


def _training_classes(part: Path) -> list[str]:
    """Of the training part beside a test part."""
    with suppress(AezooError):
        above = part.absolute().parent
        role_of = roles(listing(above).folders)
        if role_of.get(part.absolute().name) == "test":
            trained = [name for name in role_of if role_of[name] == "train"]
            return [_class_name(kind) for name in trained for kind in listing(above / name).folders]
    return []


@dataclass(frozen=True)
class PicturePart:
    """One picture, a plain folder of them, or a folder of class folders."""

    path: Path

    def read(self, request: ReadRequest, notes: list[str]) -> PictureSamples:
        samples = self._samples(notes)
        limits.check_size(samples.origin, len(samples), 1)
        return samples.held()

    def chunks(self, request: ReadRequest, notes: list[str], rows: int) -> Iterator[Samples]:
        return HeldPart(self._samples(notes)).chunks(request, notes, rows)

    def _samples(self, notes: list[str]) -> PictureSamples:
        if not self.path.is_dir():
            return PictureSamples(origin=str(self.path), rows=np.array([1]), paths=[self.path])
        skipped: list[str] = []
        beside = {folder: list(pictures_below(folder)) for folder in mask_folders(self.path)}
        found = find_masks(self.path, list(_walk(self.path, skipped)), beside)
        if not (paths := found.pictures):
            raise AezooError(f"{self.path} holds no pictures.")
        depth = len(self.path.parts)
        labels = [_class_name(p.parts[depth]) if len(p.parts) > depth + 1 else "" for p in paths]
        masks = found.of(paths, labels, _training_classes(self.path))
        if skipped:
            notes.append(
                f"{self.path}: skipped {counted(len(skipped), 'hidden or stray item')}: "
                f"{listed(skipped, 5)}."
            )
        found.note(self.path, notes)
        if unmasked := [str(p) for p, m in zip(paths, masks or (), strict=False) if m == Mask()]:
            notes.append(
                f"{self.path} has no mask for {counted(len(unmasked), 'defective picture')}, whose "
                f"pixels count as unknown: {listed(unmasked, 5)}."
            )
        classes = listing(self.path).folders
        if empty := [name for name in classes if not holds_pictures(self.path / name)]:
            notes.append(
                f"{self.path}: skipped {counted(len(empty), 'folder')} without pictures: "
                f"{listed(empty, 5)}."
            )
        return PictureSamples(
            origin=str(self.path),
            rows=np.arange(1, len(paths) + 1),
            labels=np.array(labels) if any(labels) else None,
            paths=paths,
            masks=masks,
        )


@lru_cache(maxsize=16)
def _class_name(folder: str) -> str:
    # macOS stores accents apart from their letters; a class must match across machines.
    return unicodedata.normalize("NFC", os.fsencode(folder).decode(errors="backslashreplace"))
