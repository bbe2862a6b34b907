"""Folders of pictures. A picture's class is the name of the folder it lies in, or below."""

import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np

from aezoo.data import limits
from aezoo.data.parts import ReadRequest
from aezoo.data.pictures import decoding
from aezoo.data.pictures.masks import Mask, is_good
from aezoo.data.pictures.samples import PictureSamples
from aezoo.data.samples import listed, reading
from aezoo.errors import AezooError
from aezoo.wording import counted

TRAIN, TEST = ("train", "training"), ("test", "testing")
_GROUND_TRUTH = re.compile(r"ground[-_ ]?truths?", re.I)
_MASK_ENDING = re.compile(r"_mask$")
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


def ground_truth(part: Path) -> Path | None:
    """The folder of masks among a part's class folders, or beside it if it is a test part.

    Its own folders must be named after classes, or else it is just a class with that name.
    """
    classes = {name.casefold() for name in listing(part).folders}
    named = part if part.name not in ("", "..") else part.resolve()
    for above in [part, named.parent] if named.name.lower() in TEST else [part]:
        with suppress(AezooError):  # the folder above may be someone else's
            for name in filter(_GROUND_TRUTH.fullmatch, listing(above).folders):
                if classes & {kind.casefold() for kind in listing(above / name).folders}:
                    return above / name
    return None


class _Masks:
    """The files in a folder of masks, by the pictures that they belong to."""

    def __init__(self, folder: Path, part: Path) -> None:
        self._part = part
        paths = {_stem_below(folder, path): path for path in pictures_below(folder)}
        marked = {
            _MASK_ENDING.sub("", key): paths[key] for key in paths if _MASK_ENDING.search(key)
        }
        self._paths = paths | marked
        beside = [name for name in listing(folder.parent).folders if name.lower() in TRAIN]
        self._trained = [kind for name in beside for kind in listing(folder.parent / name).folders]

    def of(self, picture: Path, folder: str) -> Mask:
        path = self._paths.get(_stem_below(self._part, picture))
        return Mask(path, is_good(folder, self._trained))


def _stem_below(folder: Path, path: Path) -> str:
    return _class_name(path.relative_to(folder).with_suffix("").as_posix()).casefold()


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
        truth = ground_truth(self.path) if is_folder else None
        masks, unmasked = truth and _Masks(truth, self.path), []
        classes = listing(self.path).folders if is_folder else []
        empty = [name for name in classes if not holds_pictures(self.path / name)]
        paths = _walk(self.path, skipped) if is_folder else iter([self.path])
        if truth and truth.parent == self.path:
            paths = (path for path in paths if truth not in path.parents)
        done, depth = 0, len(self.path.parts)
        while run := list(islice(paths, rows)):
            folders = [path.parts[depth] if len(path.parts) > depth + 1 else "" for path in run]
            labels = [_class_name(name) for name in folders]
            own = list(map(masks.of, run, folders)) if masks else None
            unmasked += [
                str(path) for path, mask in zip(run, own or (), strict=False) if mask == Mask()
            ]
            yield PictureSamples(
                origin=str(self.path),
                rows=np.arange(done + 1, done + len(run) + 1),
                labels=np.array(labels) if len(empty) < len(classes) else None,
                paths=run,
                masks=own,
            )
            done += len(run)
        if not done:
            raise AezooError(f"{self.path} holds no pictures.")
        if skipped:
            notes.append(
                f"{self.path}: skipped {counted(len(skipped), 'hidden or stray item')}: "
                f"{listed(skipped, 5)}."
            )
        if unmasked:
            notes.append(
                f"{truth} has no mask for {counted(len(unmasked), 'defective picture')}, whose "
                f"pixels count as unknown: {listed(unmasked, 5)}."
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
